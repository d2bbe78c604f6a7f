//! The common path of every tool call and control.
//!
//! The checks run in this order: the turn reference, an existing receipt, secret identifiers, a
//! running turn, authorization, the run's lifecycle, and the checks of the specific request.

use super::{Actor, DecisionContext};
use crate::results::RevokeResult;
use crate::state::RunLifecycle;
use crate::{
    Call, Caller, Code, CommandResponse, Control, Event, Json, Receipt, Refusal, Request, Text,
    ToolCall, Verdict,
};

pub(super) fn decide_call(
    mut context: DecisionContext,
    mut call: Box<Call>,
) -> (Vec<Event>, CommandResponse) {
    let state = context.state;
    let refuse = |events, refusal: Refusal| (events, CommandResponse::Reply(refusal.into()));
    if let Caller::Turn(turn) = call.caller()
        && let Err(refusal) = state.validate_turn_ref(turn)
    {
        return refuse(Vec::new(), refusal);
    }
    let turn = call.caller().turn();
    if let Some(seq) = call.key().and_then(|(id, _)| state.receipts.find_call(turn, id)) {
        return (Vec::new(), CommandResponse::Receipt(seq, call));
    }
    if let Err(refusal) = call.resolve_identifiers(state) {
        return refuse(Vec::new(), refusal);
    }
    let result = state.resolve_actor(call.caller()).and_then(|actor| {
        if call.is_model_submission() {
            context.check_user_mail_shown(actor)?;
        }
        context.execute_request(actor, call.request())
    });
    // The refusal of a submission delivers the mail that it quotes, so its events are kept.
    if let Err(refusal) = &result
        && refusal.code != Code::UnreadMail
    {
        context.discard_events();
        if refusal.code == Code::RunNotAccepting
            && let Some((_, turn)) = turn.and_then(|turn| state.find_running_turn(turn))
            && !turn.is_deferred
        {
            context.emit(Event::TurnDeferred { turn: turn.id });
        }
        if !refusal.code.has_receipt() {
            return refuse(context.into_events(), refusal.clone());
        }
    }
    let has_unattended_counts = state.fruitless_turns > 0 || state.generations.deepest > 0;
    let is_automatic =
        matches!(call.request(), Request::Control(control) if control.is_automatic());
    if turn.is_none() && !is_automatic && has_unattended_counts && !context.is_empty() {
        context.emit(Event::FruitlessCountReset {});
    }
    if let Some((call_id, digest)) = call.key().cloned().filter(|_| !state.status().is_final()) {
        let tool = Text::new_static(call.request().name());
        let (result, error) = (result.clone().ok(), result.clone().err());
        context.emit(Event::CallAnswered {
            receipt: Receipt { turn, call_id, tool, digest, result, error },
        });
    }
    (context.into_events(), CommandResponse::Reply(result.into()))
}

impl DecisionContext<'_> {
    fn execute_request(&mut self, actor: Actor, request: &Request) -> Result<Json, Refusal> {
        match (request, actor) {
            (Request::Control(control), Actor::User) => self.execute_control(control),
            (Request::Control(control), Actor::Agent(..)) => Err(Code::NotUser.with_message(
                format!("Only the user may {}. Ask with message_send.", control.name()),
            )),
            (Request::Tool(call), _) => self.execute_tool(actor, call),
        }
    }

    fn execute_tool(&mut self, actor: Actor, call: &ToolCall) -> Result<Json, Refusal> {
        let state = self.state;
        if call.tool().changes_graph() {
            self.check_writer(actor)?;
            self.check_graph_mutable(actor)?;
        } else if state.lifecycle == RunLifecycle::Starting || state.status().is_final() {
            return Err(state.create_lifecycle_refusal());
        }
        match call {
            ToolCall::TaskCreate(task) => self.create_task(actor, task).map(Json::from_result),
            ToolCall::TaskGraphCreate { tasks } => {
                self.create_graph(actor, tasks).map(Json::from_result)
            }
            ToolCall::TaskUpdate(patch) => self.update_task(actor, patch).map(Json::from_result),
            ToolCall::TaskCancel { id, reason } => {
                self.cancel_task(actor, id, reason).map(Json::from_result)
            }
            ToolCall::TaskReassign { id, owner } => {
                self.reassign_task(actor, id, owner).map(Json::from_result)
            }
            ToolCall::TaskComplete { id, output } => {
                self.complete_task(actor, id.as_ref(), output).map(Json::from_result)
            }
            ToolCall::TaskFail { id, reason } => {
                self.fail_task(actor, id.as_ref(), reason).map(Json::from_result)
            }
            ToolCall::TaskNote { id, text } => {
                self.add_note(actor, id.as_ref(), text).map(Json::from_result)
            }
            ToolCall::MessageSend { to, text, quiet } => {
                self.send_message(actor, to, text, *quiet).map(Json::from_result)
            }
            ToolCall::TaskAsk { question } => {
                self.ask_question(actor, question).map(Json::from_result)
            }
            ToolCall::TaskApprove { comment } => {
                self.decide_review(actor, Verdict::Approved, comment).map(Json::from_result)
            }
            ToolCall::TaskReject { feedback } => {
                self.decide_review(actor, Verdict::Rejected, feedback).map(Json::from_result)
            }
            ToolCall::InboxRead {} => self.read_inbox(actor).map(Json::from_result),
        }
    }

    fn execute_control(&mut self, control: &Control) -> Result<Json, Refusal> {
        let state = self.state;
        let is_repeat =
            state.lifecycle == RunLifecycle::Archived && *control == (Control::Archive {});
        if state.status().is_final() && !is_repeat {
            return Err(state.create_lifecycle_refusal());
        }
        match control {
            Control::Pause { now } => self.pause_run(*now).map(Json::from_result),
            Control::Resume {} => self.resume_run().map(Json::from_result),
            Control::Archive {} => self.archive_run().map(Json::from_result),
            Control::Retry { task } => self.retry_tasks(task.as_ref()).map(Json::from_result),
            Control::Interrupt { turn } => self.interrupt_turn(*turn).map(Json::from_result),
            Control::Policy { changes } => self.change_policy(changes).map(Json::from_result),
            Control::AddMember(member) => self.add_member(member).map(Json::from_result),
            Control::BindSession { agent, session } => {
                self.bind_session(agent, session).map(Json::from_result)
            }
            Control::Revoke { agent } => {
                state.resolve_agent(agent)?;
                self.emit(Event::AccessRevoked { agent: agent.clone() });
                Ok(Json::from_result(RevokeResult { revoked: agent.clone() }))
            }
            Control::Reconcile(team) => self.reconcile_team(team).map(Json::from_result),
            Control::Approve { task, submission, comment } => {
                self.approve_task(task, *submission, comment).map(Json::from_result)
            }
            Control::ApprovePlan {} => self.approve_plan().map(Json::from_result),
            Control::Reject { task, submission, feedback } => {
                self.reject_task(task, *submission, feedback).map(Json::from_result)
            }
            Control::Answer { task, text } => {
                self.answer_question(task, text).map(Json::from_result)
            }
            Control::Steer { task, text } => self.steer_task(task, text).map(Json::from_result),
            Control::Cancel { task, reason } => {
                self.cancel_and_interrupt(task, reason).map(Json::from_result)
            }
            Control::SetGoal { goal, confirm_plan } => {
                Ok(Json::from_result(self.set_goal(goal, *confirm_plan)))
            }
            Control::SyncPlan(sync) => self.sync_plan(sync).map(Json::from_result),
            Control::AcknowledgeCompletions { tasks } => {
                Ok(Json::from_result(self.acknowledge_completions(tasks)))
            }
            Control::Import { tasks } => self.import_plan(tasks).map(Json::from_result),
        }
    }

    fn check_writer(&self, actor: Actor) -> Result<(), Refusal> {
        if self.state.get_actor_audience(actor).is_writer() {
            return Ok(());
        }
        Err(Code::NotWriter.with_message(
            "You may not change the task graph. Ask the coordinator with message_send.",
        ))
    }

    pub(super) fn check_graph_mutable(&self, actor: Actor) -> Result<(), Refusal> {
        match (&self.state.lifecycle, actor) {
            (RunLifecycle::Idle | RunLifecycle::Working, _)
            | (RunLifecycle::Paused { was_working: true, .. }, Actor::User) => Ok(()),
            (
                RunLifecycle::Starting
                | RunLifecycle::Paused { .. }
                | RunLifecycle::Archived
                | RunLifecycle::Failed { .. },
                _,
            ) => Err(self.state.create_lifecycle_refusal()),
        }
    }
}
