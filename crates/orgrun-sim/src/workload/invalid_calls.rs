//! Calls that must be refused, each with its own code.

use orgrun::{
    Caller, Code, Control, Principal, Request, Run, ToolCall, TurnId, TurnReason, TurnRef, limits,
};
use serde_json::{Value, json};

use super::agent::SimulatedTurn;
use crate::Rule;

impl SimulatedTurn<'_> {
    pub(super) async fn make_invalid_call(&mut self) {
        if self.client.environment.scenario.verification.is_some()
            && self.client.rng.sample_one_in(2)
        {
            return self.bypass_gate().await;
        }
        let own_turn = self.input.turn_ref();
        let new_task = json!({"subject": "Mine"});
        let note = json!({"to": "user", "text": "Hello"});
        let (caller, tool, arguments, code) = match self.client.rng.sample_range(0, 10) {
            0 => {
                let forged_turn = TurnRef { session: "wrong-session".into(), ..own_turn };
                (forged_turn, "message_send", note, Code::InvalidContext)
            }
            1 => match self.pick_foreign_turn() {
                Some((turn, code)) => (TurnRef { turn, ..own_turn }, "message_send", note, code),
                None => return,
            },
            2 => (
                own_turn,
                "task_complete",
                json!({"id": "foreign-task", "output": "Mine"}),
                Code::NotTaskHolder,
            ),
            3 if !self.input.audience.is_writer() => {
                (own_turn, "task_create", new_task, Code::NotWriter)
            }
            3 | 4 => (own_turn, "unknown_tool", json!({}), Code::UnknownTool),
            5 => {
                (own_turn, "task_note", json!({"text": "Hi", "as": "user"}), Code::InvalidArguments)
            }
            6 => {
                let subject = "x".repeat(limits::SUBJECT_CHARS + 1);
                (own_turn, "task_create", json!({"subject": subject}), Code::LimitExceeded)
            }
            7 => {
                let task = json!({"subject": "Done", "metadata": {"Status": "completed"}});
                (own_turn, "task_create", task, Code::ReservedMetadata)
            }
            8 => (
                own_turn,
                "message_send",
                json!({"to": "unknown-member", "text": "Hi"}),
                Code::UnknownMember,
            ),
            9 => return self.reuse_call_id().await,
            _ => {
                let refused = self.client.call(Control::Archive {}).await.err();
                return self.expect_refusal(Code::NotUser, refused.map(|refusal| refusal.code));
            }
        };
        let id = format!("forged-in-{}", self.input.turn);
        self.send_invalid_call(caller, id.as_str(), tool, arguments, code).await;
    }

    /// Tries to approve a task as the user or outside a review, or to complete a reviewed task.
    async fn bypass_gate(&mut self) {
        let task =
            super::writer::pick_task(&self.client.recorder.lock().model, &mut self.client.rng);
        let (request, code): (Request, _) = match self.input.reason {
            _ if self.client.rng.sample_one_in(2) => (
                Control::Approve { task, submission: None, comment: "".into() }.into(),
                Code::NotUser,
            ),
            TurnReason::Review => (
                ToolCall::TaskComplete { id: None, output: "Mine".into() }.into(),
                Code::NotTaskHolder,
            ),
            _ => (ToolCall::TaskApprove { comment: "".into() }.into(), Code::NotTaskHolder),
        };
        let refused = self.client.call(request).await.err();
        self.expect_refusal(code, refused.map(|refusal| refusal.code));
    }

    /// Returns an earlier turn of another agent, and the refusal code expected for a call that
    /// names it.
    fn pick_foreign_turn(&mut self) -> Option<(TurnId, Code)> {
        let id = TurnId(self.client.rng.sample_range(1, self.input.turn.0));
        let record = self.client.recorder.lock();
        let is_own =
            *record.model.get_agent_id(record.model.get_turn(id)?.agent) == self.input.agent;
        (!is_own).then_some((id, Code::InvalidContext))
    }

    async fn reuse_call_id(&mut self) {
        let first = ToolCall::MessageSend { to: Principal::User, text: "One".into(), quiet: true };
        if self.client.call_with_id("reused-id".into(), first.into()).await.is_ok() {
            let (own_turn, second) = (self.input.turn_ref(), json!({"to": "user", "text": "Two"}));
            self.send_invalid_call(
                own_turn,
                "reused-id",
                "message_send",
                second,
                Code::CallIdConflict,
            )
            .await;
        }
    }

    async fn send_invalid_call(
        &self,
        turn: TurnRef,
        id: &str,
        tool: &str,
        arguments: Value,
        code: Code,
    ) {
        let (turn, arguments) = (&turn, &arguments);
        let attempt = |run: Run| async move {
            run.call(Caller::Turn(turn.clone()), Some(id.into()), tool, arguments.clone()).await
        };
        let result = self
            .client
            .retry_until_reply(attempt)
            .await
            .and_then(|reply| self.client.count_refusal(reply));
        self.expect_refusal(code, result.err().map(|refusal| refusal.code));
    }

    /// Requires the `expected` code, or one that indicates that the turn or the run has ended
    /// meanwhile.
    fn expect_refusal(&self, expected: Code, actual: Option<Code>) {
        let accepted_codes = [expected, Code::StaleTurn, Code::RunNotAccepting, Code::UnknownRun];
        if !actual.is_some_and(|code| accepted_codes.contains(&code)) {
            let detail = format!("an invalid call returned {actual:?} instead of {expected}");
            self.client.environment.first_violation.record(Rule::Authority.build_violation(detail));
        }
    }
}
