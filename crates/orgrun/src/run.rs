//! A run's handle: calls, controls and views.

use std::sync::Arc;

use futures_util::future::join_all;
use orgrun_core::{
    AgentId, Call, CallId, Caller, Command, CommandResponse, Control, Invocation, Json, Machine,
    Principal, Query, Redactor, Reply, Request, RequiredTasks, RunId, RunView, State, Summary,
    TaskId, TaskSpec, Team, Text, Time, ToolCall, Why,
};
use serde_json::Value;
use tracing::Instrument;

use crate::actors::{Guard, Responder, RunMessage, StateVisitor};
use crate::engine::EngineOwner;
use crate::host::Host;
use crate::{Agents, CommandContext, Error, load};

/// The handle of one run. It remains valid when the run is unloaded and reloaded.
#[derive(Clone)]
pub struct Run {
    pub(crate) host: Arc<Host>,
    pub(crate) id: RunId,
    pub(crate) guard: Option<Guard>,
    pub(crate) is_for_model: bool,
    /// Overrides the engine's context for suggested commands.
    pub(crate) command_context: Option<Arc<CommandContext>>,
    /// `None` in the engine's internal handles, which must not keep the engine alive.
    pub(crate) _owner: Option<Arc<EngineOwner>>,
}

impl Run {
    pub(crate) fn unowned(host: &Arc<Host>, id: &RunId) -> Self {
        Self {
            host: host.clone(),
            id: id.clone(),
            guard: None,
            is_for_model: false,
            command_context: None,
            _owner: None,
        }
    }

    /// The run's name.
    pub fn id(&self) -> &RunId {
        &self.id
    }

    /// Returns a handle whose requests fail with [`Error::Denied`] unless the run exists and
    /// `allows` returns true. The run actor evaluates `allows` atomically with each request.
    pub fn guarded(self, allows: impl Fn(&State) -> bool + Send + Sync + 'static) -> Self {
        Self { guard: Some(Arc::new(allows)), ..self }
    }

    /// Returns a handle for calls that a model makes. Its `task_complete` is refused, with the
    /// message, while the turn has not been shown a message from the user.
    pub fn for_model(self) -> Self {
        Self { is_for_model: true, ..self }
    }

    /// A handle whose views suggest commands with the options of `context`.
    pub fn with_command_context(self, context: Arc<CommandContext>) -> Self {
        Self { command_context: Some(context), ..self }
    }

    /// The context in which this handle renders suggested commands.
    pub fn command_context(&self) -> &CommandContext {
        self.command_context.as_deref().unwrap_or(&self.host.options.command_context)
    }

    pub(crate) async fn launch(&self, mut team: Team, agents: Agents) -> Result<(), Error> {
        if let Some(name) = &agents.check_name {
            team.verification.get_or_insert_default().check.get_or_insert_with(|| name.clone());
        }
        let team = Redactor::default().redact_team(team);
        team.check()?;
        let launch =
            Command::Launch { team: Box::new(team), instance: self.host.generate_instance_id() };
        self.execute(launch).await?.result?;
        self.attach(agents).await
    }

    /// Prepares in-process agents and has them take their members' turns from now on.
    ///
    /// They are kept until the run is archived, deleted or [detached](Run::detach).
    pub async fn attach(&self, agents: Agents) -> Result<(), Error> {
        let ids: Vec<_> = agents.by_id.keys().cloned().collect();
        let attached =
            self.host.agents.get(&self.id).is_some_and(|agents| agents.executor.is_some());
        let (has_executor, has_check) =
            (attached || agents.executor.is_some(), agents.check_name.is_some());
        self.read_state(RequiredTasks::Current, move |state, _| {
            ids.iter().try_for_each(|id| state.get_revocation_count(id).map(drop))?;
            let has_jobs = state.verification().is_some_and(|gates| gates.has_jobs());
            let message = if has_jobs && !has_executor && !ids.is_empty() {
                "The team has a workspace or a check, so its agents need `with_executor` or `with_check`."
            } else if has_check && !has_jobs {
                "The run was launched without a check, so this check would never be called. Reconcile it with a team whose `verification` names one."
            } else {
                return Ok(());
            };
            Err(orgrun_core::Code::InvalidArguments.with_message(message))
        })
        .await??;
        self.host.secrets.add(&self.id, agents.by_id.values().flat_map(|agent| agent.secrets()));
        let redactor = self.host.secrets.get_redactor(&self.id);
        let prepared = agents.by_id.iter().map(|(id, agent)| async {
            agent
                .prepare()
                .await
                .map_err(|cause| Error::Unprepared { agent: id.clone(), cause: cause.to_string() })
        });
        let prepared: Result<(), Error> = join_all(prepared).await.into_iter().collect();
        let outcome = prepared.clone().map_err(|error| redactor.redact(&error.to_string()).into());
        self.execute(Command::Prepare(outcome)).await?.result?;
        prepared?;
        if agents.is_empty() {
            return Ok(());
        }
        self.ask(|responder| RunMessage::Attach(agents, responder)).await
    }

    /// Detaches the run's in-process agents. Their running turns continue to their end.
    pub async fn detach(&self) -> Result<(), Error> {
        self.ask(RunMessage::Detach).await
    }

    /// Calls a tool with a model's arguments. A refusal is in the reply.
    ///
    /// A write needs a call id, and the same id gives the first reply again. That holds for a turn
    /// that has ended too: after a crash, a replay means that the call was applied, and `stale_turn`
    /// that it never was.
    pub async fn call(
        &self,
        caller: Caller,
        call_id: Option<CallId>,
        tool: &str,
        arguments: Value,
    ) -> Result<Reply, Error> {
        match Invocation::parse(tool, arguments) {
            Ok(Invocation::Write(call)) => self.request(caller, call_id, *call).await,
            Ok(Invocation::Read(query)) => self.query(caller, query).await,
            Err(refusal) => {
                tracing::debug!(run = %self.id, code = %refusal.code, "refused");
                Ok(refusal.into())
            }
        }
    }

    /// Makes a typed tool call, or uses a control. A refusal is in the reply.
    pub async fn request(
        &self,
        caller: Caller,
        call_id: Option<CallId>,
        request: impl Into<Request>,
    ) -> Result<Reply, Error> {
        let request = request.into();
        let redactor = self.host.secrets.get_caller_redactor(&self.id, &caller);
        let span = tracing::info_span!(
            "call",
            run = %self.id,
            turn = caller.turn().map(tracing::field::display),
            call = call_id.as_ref().map(|id| tracing::field::debug(redactor.redact(id.as_str()))),
            tool = request.name(),
        );
        let is_resume = request == Request::Control(Control::Resume {});
        let mut reply =
            match Call::new(caller, call_id, request, &redactor, &self.host.log.secret()) {
                Ok(call) => {
                    let call = call.with_model_caller(self.is_for_model);
                    self.execute(Command::Call(Box::new(call))).instrument(span.clone()).await?
                }
                Err(refusal) => refusal.into(),
            };
        if is_resume && let Ok(result) = &mut reply.result {
            self.command_context().render_resume_result(&self.id, result);
        }
        match &reply.result {
            Ok(_) => tracing::debug!(parent: &span, replayed = reply.replayed, "answered"),
            Err(refusal) => tracing::debug!(parent: &span, code = %refusal.code, "refused"),
        }
        Ok(reply)
    }

    /// Makes a typed call to a tool that only reads. A refusal is in the reply.
    pub async fn query(&self, caller: Caller, query: Query) -> Result<Reply, Error> {
        let redactor = self.host.secrets.get_caller_redactor(&self.id, &caller);
        let key = self.host.log.secret();
        let resolve = move |state: &State| redactor.resolve_task_alias(query.clone(), state, &key);
        let list_required_tasks = {
            let resolve = resolve.clone();
            move |state: &State| resolve(state).list_required_tasks(state)
        };
        let answer = move |machine: &mut Machine, now| {
            machine.record_progress(&caller, now);
            machine.state().execute_query(&caller, &resolve(machine.state()))
        };
        refusal_as_reply(self.visit(list_required_tasks, answer).await)
    }

    /// Makes a new call as the user, and turns a refusal into an error.
    pub async fn perform(&self, request: impl Into<Request>) -> Result<Json, Error> {
        let request = request.into();
        let call_id = matches!(request, Request::Tool(_)).then(|| self.host.generate_id().into());
        Ok(self.request(Caller::User, call_id, request).await?.result?)
    }

    /// Creates those of a plan's tasks that the run doesn't have yet, all or none.
    pub async fn import(&self, tasks: impl IntoIterator<Item = TaskSpec>) -> Result<Json, Error> {
        self.perform(Control::Import { tasks: tasks.into_iter().collect() }).await
    }

    /// Sends waking mail from the user.
    pub async fn send(&self, to: impl Into<AgentId>, text: impl Into<Text>) -> Result<Json, Error> {
        self.perform(ToolCall::MessageSend {
            to: Principal::Agent(to.into()),
            text: text.into(),
            quiet: false,
        })
        .await
    }

    /// Removes an archived or failed run from the store.
    pub async fn delete(&self) -> Result<(), Error> {
        self.ask(RunMessage::Delete).await?;
        self.host.secrets.remove(&self.id);
        Ok(())
    }

    /// Returns the run's summary and all of its tasks.
    pub async fn view(&self) -> Result<RunView, Error> {
        let mut view = self.read_state(RequiredTasks::All, |state, _| state.view()).await?;
        self.command_context().render_summary(&mut view.summary);
        self.add_latest_actions(&mut view.summary);
        Ok(view)
    }

    /// Returns the run's summary, which has no tasks.
    pub async fn summary(&self) -> Result<Summary, Error> {
        let mut summary =
            self.read_state(RequiredTasks::Current, |state, _| state.summary()).await?;
        self.command_context().render_summary(&mut summary);
        self.add_latest_actions(&mut summary);
        Ok(summary)
    }

    /// Explains what `task`, or every open task, is waiting for.
    pub async fn why(&self, task: Option<TaskId>) -> Result<Vec<Why>, Error> {
        let required_tasks = RequiredTasks::Tasks(task.iter().cloned().collect());
        let mut reasons = self
            .read_state(required_tasks, move |state, now| state.why(task.as_ref(), now))
            .await??;
        self.command_context().render_reasons(&self.id, &mut reasons);
        Ok(reasons)
    }

    /// Calls `read` on the run actor, and returns its result once the observed state is durable.
    /// The run is blocked while `read` runs.
    pub async fn read_state<T: Send + 'static>(
        &self,
        required_tasks: RequiredTasks,
        read: impl FnOnce(&State, Time) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.visit(|_| required_tasks, |machine, now| read(machine.state(), now)).await
    }

    pub(crate) async fn visit<T: Send + 'static>(
        &self,
        required_tasks: impl FnOnce(&State) -> RequiredTasks + Send + 'static,
        visit: impl FnOnce(&mut Machine, Time) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.ask(|responder| RunMessage::Visit(StateVisitor::new(required_tasks, visit, responder)))
            .await
    }

    pub(crate) async fn ask<T>(
        &self,
        message: impl FnOnce(Responder<T>) -> RunMessage,
    ) -> Result<T, Error> {
        self.host.ask(&self.id, |responder| self.apply_guard(message(responder))).await
    }

    pub(crate) fn apply_guard(&self, message: RunMessage) -> RunMessage {
        match &self.guard {
            Some(guard) => RunMessage::Guarded(guard.clone(), Box::new(message)),
            None => message,
        }
    }

    pub(crate) async fn execute(&self, command: Command) -> Result<Reply, Error> {
        match self.ask(|responder| RunMessage::Command(command, Some(responder))).await {
            Ok(CommandResponse::Reply(reply)) => Ok(reply),
            Ok(CommandResponse::Receipt(seq, call)) => {
                let log_entry = load::read_entry(&self.host.log, &self.id, seq).await?;
                Ok(call.replay(&log_entry, &self.host.log.secret()))
            }
            Err(error) => refusal_as_reply(Err(error)),
        }
    }
}

fn refusal_as_reply(answer: Result<Reply, Error>) -> Result<Reply, Error> {
    match answer {
        Err(Error::Refused(refusal)) => Ok(refusal.into()),
        answer => answer,
    }
}
