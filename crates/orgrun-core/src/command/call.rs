//! A validated request with its caller and its idempotency key.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fingerprint::Fingerprint;
use super::{Control, Reply};
use crate::redaction::TaskAliases;
use crate::{
    CallId, Code, Digest, Event, LogEntry, Priority, Redactor, Refusal, SessionId, State, TaskId,
    TaskSpec, Text, ToolCall, TurnId, limits,
};

/// Identifies a turn together with its session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TurnRef {
    /// The session from the turn's input.
    pub session: SessionId,
    /// The id of the turn.
    pub turn: TurnId,
}

/// The origin of a call. An agent's identity and permissions come from the stored turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// The human operator, or the program that embeds the engine.
    User,
    /// An agent, in this turn.
    Turn(TurnRef),
}

impl Caller {
    /// The calling turn, unless the user calls.
    pub fn turn(&self) -> Option<TurnId> {
        match self {
            Self::User => None,
            Self::Turn(turn) => Some(turn.turn),
        }
    }
}

/// A request that can change the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Request {
    /// A tool call.
    Tool(ToolCall),
    /// One of the user's controls.
    Control(Control),
}

impl From<ToolCall> for Request {
    fn from(call: ToolCall) -> Self {
        Self::Tool(call)
    }
}

impl From<Control> for Request {
    fn from(control: Control) -> Self {
        Self::Control(control)
    }
}

impl Request {
    /// The tool's or the control's name.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Tool(call) => call.tool().as_str(),
            Self::Control(control) => control.name(),
        }
    }

    /// The SHA-256 of `{name: arguments}` as compact JSON with sorted keys.
    ///
    /// Arguments at their defaults are left out, so one that a later release adds changes no digest.
    pub fn digest(&self) -> Digest {
        let mut request = serde_json::to_value(self).unwrap_or_default();
        let arguments = &mut request[self.name()];
        let is_new_task = matches!(self, Self::Tool(ToolCall::TaskCreate(_)));
        drop_defaults(arguments, is_new_task);
        request.sort_all_objects();
        Digest::compute(serde_json::to_vec(&request).unwrap_or_default())
    }

    /// Returns the tasks that deciding this request reads, and that may have been evicted.
    fn list_referenced_tasks(&self, state: &State) -> Vec<TaskId> {
        let list_spec_references = |tasks: &[TaskSpec]| {
            let ids = tasks
                .iter()
                .flat_map(|task| task.id.iter().chain(&task.replaces).chain(&task.depends_on));
            ids.map(|id| state.graph.resolve_replacement(id).clone()).collect()
        };
        match self {
            Self::Tool(ToolCall::TaskCreate(task)) => {
                list_spec_references(std::slice::from_ref(task))
            }
            Self::Tool(ToolCall::TaskGraphCreate { tasks })
            | Self::Control(Control::Import { tasks }) => list_spec_references(tasks),
            Self::Control(Control::SyncPlan(sync)) if sync.scope == crate::SyncScope::All => {
                let ids = sync.tasks.iter().flat_map(|task| task.id.iter().chain(&task.depends_on));
                let indexes = ids.filter_map(|id| state.graph.find(id));
                indexes
                    .map(|index| state.graph.id(state.plan.get_current_task(index)).clone())
                    .collect()
            }
            Self::Tool(ToolCall::TaskUpdate(patch)) => patch
                .add_depends_on
                .iter()
                .map(|id| state.graph.resolve_replacement(id).clone())
                .collect(),
            // A note is a task change, and the coordinator's next input lists changed tasks.
            Self::Tool(ToolCall::TaskNote { id, .. }) => id.iter().cloned().collect(),
            // A replacement inherits the dependencies of the task that it copies.
            Self::Control(Control::Retry { task }) => {
                let named = task.iter().filter_map(|id| state.graph.find_node(id));
                let copied = named.chain(
                    state.graph.iter_nodes(&state.graph.unreplaced_failures).map(|(_, node)| node),
                );
                copied
                    .flat_map(|node| &node.task.depends_on)
                    .map(|id| state.graph.resolve_replacement(id).clone())
                    .collect()
            }
            Self::Tool(
                ToolCall::TaskCancel { .. }
                | ToolCall::TaskReassign { .. }
                | ToolCall::TaskComplete { .. }
                | ToolCall::TaskFail { .. }
                | ToolCall::MessageSend { .. }
                | ToolCall::TaskAsk { .. }
                | ToolCall::TaskApprove { .. }
                | ToolCall::TaskReject { .. }
                | ToolCall::InboxRead {},
            )
            | Self::Control(
                Control::Pause { .. }
                | Control::Resume {}
                | Control::Archive {}
                | Control::Interrupt { .. }
                | Control::Policy { .. }
                | Control::AddMember(_)
                | Control::BindSession { .. }
                | Control::Revoke { .. }
                | Control::Approve { .. }
                | Control::SyncPlan(_)
                | Control::AcknowledgeCompletions { .. }
                | Control::ApprovePlan {}
                | Control::Reject { .. }
                | Control::Answer { .. }
                | Control::Steer { .. }
                | Control::Cancel { .. }
                | Control::SetGoal { .. }
                | Control::Reconcile(_),
            ) => Vec::new(),
        }
    }
}

/// Removes the arguments that have default values. Nested objects are left unchanged, because a
/// null in metadata or policy changes is significant.
fn drop_defaults(arguments: &mut Value, is_new_task: bool) {
    let Value::Object(arguments) = arguments else { return };
    arguments.retain(|name, value| match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::String(text) => !text.is_empty(),
        Value::Number(_) => {
            !(is_new_task && name == "priority" && *value == i64::from(Priority::default()))
        }
        Value::Object(fields) => !fields.is_empty(),
        Value::Array(items) => {
            items.iter_mut().for_each(|item| drop_defaults(item, name == "tasks"));
            !items.is_empty()
        }
    });
}

/// A request that has passed all validation that does not depend on the run's state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    caller: Caller,
    request: Request,
    key: Option<(CallId, Digest)>,
    fingerprint: Option<Fingerprint>,
    task_aliases: TaskAliases,
    /// The member, pool and session ids in the request that contain a secret.
    secret_identifiers: Vec<Text>,
    has_secret_call_id: bool,
    /// Whether a model made the call, and so can act on a message in a refusal.
    is_from_model: bool,
}

impl Call {
    /// Digests, redacts and validates a request. A tool call needs a call id. A control gets a
    /// receipt only if it has one.
    ///
    /// `digest_key` is a secret of the store. It keys the digest of a request that was redacted,
    /// and the alias of a task id that contains a secret.
    pub fn new(
        caller: Caller,
        call_id: Option<CallId>,
        mut request: Request,
        redactor: &Redactor,
        digest_key: &[u8; 32],
    ) -> Result<Self, Refusal> {
        let original = call_id.is_some().then(|| request.digest());
        let first_release = match &request {
            Request::Tool(call) => redactor.redact_as_first_release(call),
            Request::Control(_) => None,
        };
        let redaction = redactor.redact_request(&mut request);
        if call_id.is_some() || matches!(request, Request::Tool(_)) {
            call_id.clone().unwrap_or_default().check().map_err(|refusal| {
                if refusal.code == Code::LimitExceeded {
                    refusal
                } else {
                    Code::InvalidContext.with_message(refusal.message)
                }
            })?;
        }
        if let (Caller::Turn(_), Request::Tool(ToolCall::TaskGraphCreate { tasks })) =
            (&caller, &request)
        {
            limits::check("call", tasks.len(), limits::TASKS_PER_CALL, "tasks")?;
        }
        match &request {
            Request::Tool(call) => call.check()?,
            Request::Control(control) => control.check()?,
        }
        let task_aliases = TaskAliases::new(redaction.secret_task_ids, digest_key);
        let has_secret = redaction.is_changed || !task_aliases.is_empty();
        let fingerprint = original.map(|original| Fingerprint {
            original,
            redacted: has_secret.then(|| redactor.redact_task_ids(request.clone()).digest()),
            first_release: first_release.map(|request| request.digest()),
        });
        Ok(Self {
            caller,
            request,
            is_from_model: false,
            has_secret_call_id: call_id.as_ref().is_some_and(|id| redactor.is_match(id.as_str())),
            key: call_id.zip(
                fingerprint.as_ref().map(|fingerprint| fingerprint.to_stored_digest(digest_key)),
            ),
            fingerprint,
            task_aliases,
            secret_identifiers: redaction.secret_identifiers,
        })
    }

    /// Returns the tasks that deciding this call reads, and that may have been evicted.
    pub(super) fn list_referenced_tasks(&self, state: &State) -> Vec<TaskId> {
        if self.task_aliases.is_empty() {
            return self.request.list_referenced_tasks(state);
        }
        let mut request = self.request.clone();
        self.task_aliases.apply(&mut request, state);
        request.list_referenced_tasks(state)
    }

    /// Replaces each task id that contains a secret with its alias, and refuses the call if another
    /// identifier contains one. An identifier that the run already has can always be referred to.
    pub(crate) fn resolve_identifiers(&mut self, state: &State) -> Result<(), Refusal> {
        if self.has_secret_call_id {
            return Err(Code::InvalidContext.with_message(
                "The call id contains a secret or an access token. Use another call id.",
            ));
        }
        self.task_aliases.apply(&mut self.request, state);
        let is_known = |id: &Text| {
            state.registry.find(id).is_some()
                || state.registry.find_pools_by_name(id).next().is_some()
        };
        self.secret_identifiers.iter().all(is_known).ok_or_else(|| {
            Code::InvalidArguments.with_message(
                "An id in this call contains a secret or an access token, which must not be logged. Use another id.",
            )
        })
    }

    /// Records whether a model made the call. A model's `task_complete` is refused while the user's
    /// mail is unread; a program, which may not expect that refusal, only gets `unread_mail`.
    pub fn with_model_caller(self, is_from_model: bool) -> Self {
        Self { is_from_model, ..self }
    }

    pub(crate) fn is_model_submission(&self) -> bool {
        self.is_from_model && matches!(self.request, Request::Tool(ToolCall::TaskComplete { .. }))
    }

    /// The user or the turn that made the call.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The request, after redaction.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// The call id and the request's digest.
    pub fn key(&self) -> Option<&(CallId, Digest)> {
        self.key.as_ref()
    }

    /// Returns the reply to a retry. `log_entry` contains the receipt for this call's id.
    pub fn replay(&self, log_entry: &LogEntry, digest_key: &[u8; 32]) -> Reply {
        let receipt = log_entry.events.iter().find_map(|event| {
            if let Event::CallAnswered { receipt } = event { Some(receipt) } else { None }
        });
        let is_retry = |digest| {
            self.fingerprint.iter().any(|fingerprint| fingerprint.matches(digest, digest_key))
        };
        match receipt.filter(|receipt| is_retry(receipt.digest)) {
            Some(receipt) => {
                let result = receipt.result.clone().unwrap_or_default();
                Reply { replayed: true, result: receipt.error.clone().map_or(Ok(result), Err) }
            }
            None => Reply::from(Code::CallIdConflict.with_message(format!(
                "This call id was already used for a different {} call. Use a new id for a new call.",
                receipt.map_or("tool", |receipt| &receipt.tool)
            ))),
        }
    }
}
