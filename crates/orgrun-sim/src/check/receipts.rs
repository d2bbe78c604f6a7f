//! Checks that a call's effects and receipt share one log entry, which is durable before the reply.

use orgrun::{Code, Event, Json, MailKind, PauseCause, Principal, Receipt, Refusal, Reply};

use super::model::RecordedReply;
use super::{CallKey, CheckResult, ReferenceModel, Rule, ensure};

/// The prefix of the call ids of a turn that makes its calls through `Run::for_model`.
pub(crate) const MODEL_CALL_PREFIX: &str = "model-";

/// Each tool or control, and the events of which the entry of a successful call must contain one.
const EFFECTS: [(&str, &[&str]); 18] = [
    ("task_create", &["task_created"]),
    ("task_graph_create", &["task_created"]),
    ("task_update", &["task_updated"]),
    ("task_cancel", &["task_cancelled"]),
    ("task_reassign", &["task_reassigned"]),
    ("task_complete", &["task_completed", "task_submitted"]),
    ("task_fail", &["task_failed"]),
    ("task_note", &["task_noted"]),
    ("task_ask", &["task_asked"]),
    ("task_approve", &["task_approved"]),
    ("task_reject", &["task_rejected"]),
    ("message_send", &["mail_sent"]),
    ("approve", &["task_approved"]),
    ("approve_plan", &["task_approved"]),
    ("reject", &["task_rejected", "task_cancelled"]),
    ("answer", &["task_answered"]),
    ("steer", &["task_steered", "task_noted"]),
    ("cancel", &["task_cancelled"]),
];

impl ReferenceModel {
    /// Every simulated call has a call id, so each event that a caller causes requires a receipt.
    pub(super) fn check_receipt(&mut self, events: &[Event]) -> CheckResult {
        let mut receipts = events.iter().filter_map(|event| match event {
            Event::CallAnswered { receipt } => Some(receipt),
            _ => None,
        });
        let caller = match receipts.next() {
            Some(receipt) => self.store_receipt(receipt, events)?,
            None => None,
        };
        ensure!(OneEffect, receipts.next().is_none(), "one entry has two receipts");
        // Copying a paused run resumes it, to pause it again as a copy.
        let copied_events = [Event::RunResumed {}, Event::RunPaused { cause: PauseCause::Copied }];
        for event in events.strip_prefix(&copied_events[..]).unwrap_or(events) {
            let is_covered = get_author(event).is_none_or(|by| Some(by) == caller.as_ref());
            ensure!(OneEffect, is_covered, "{} has no receipt in its entry", event.kind());
        }
        Ok(())
    }

    /// Stores `receipt`, and returns its caller if the call succeeded.
    fn store_receipt(
        &mut self,
        receipt: &Receipt,
        events: &[Event],
    ) -> CheckResult<Option<Principal>> {
        let Receipt { turn, call_id, tool, result, error, .. } = receipt;
        let result = error.clone().map_or_else(|| Ok(result.clone().unwrap_or_default()), Err);
        let earlier = self
            .receipts
            .insert((*turn, call_id.clone()), RecordedReply { result, is_delivered: false });
        ensure!(OneEffect, earlier.is_none(), "call {call_id} has two receipts");
        let caller = match turn {
            Some(turn) => {
                let agent = self.get_running_turn(*turn)?.agent;
                Principal::Agent(self.get_agent_id(agent).clone())
            }
            None => Principal::User,
        };
        let is_refused_for_mail =
            error.as_ref().is_some_and(|error| error.code == Code::UnreadMail);
        self.expected.has_unread_mail_refusal = is_refused_for_mail;
        if tool == "task_complete" && (error.is_none() || is_refused_for_mail) {
            let must_be_refused = call_id.as_str().starts_with(MODEL_CALL_PREFIX)
                && turn.is_some_and(|turn| self.has_unshown_user_mail(turn));
            ensure!(
                Mail,
                is_refused_for_mail == must_be_refused,
                "call {call_id} of {caller} has unread_mail={is_refused_for_mail}"
            );
        }
        if error.is_some() {
            return Ok(None);
        }
        self.expected.call = Some((*turn, tool.clone()));
        self.pipeline.job_count_since_turn = 0;
        if let Some((_, effects)) = EFFECTS.iter().find(|(name, _)| tool == name) {
            let has_effect = events.iter().any(|event| effects.contains(&event.kind()));
            ensure!(
                OneEffect,
                has_effect,
                "the receipt of {call_id} has none of {effects:?} in its entry"
            );
        }
        Ok(Some(caller))
    }

    /// Validates `reply` when it reaches its caller. `had_receipt` is whether the call already had
    /// a durable receipt when it was sent.
    pub fn check_reply(&mut self, key: &CallKey, had_receipt: bool, reply: &Reply) -> CheckResult {
        let id = &key.1;
        ensure!(
            OneEffect,
            reply.replayed || !had_receipt,
            "{id} was executed again instead of replayed: {reply:?}"
        );
        let has_receipt =
            reply.result.as_ref().err().is_none_or(|refusal| refusal.code.has_receipt());
        // Repeating an archive succeeds, and nothing can be written then.
        if !has_receipt || self.is_final() && !self.receipts.contains_key(key) {
            return Ok(());
        }
        let recorded_reply = self.receipts.get_mut(key).ok_or_else(|| {
            Rule::CommitFirst.build_violation(format!("{id} was answered with no durable receipt"))
        })?;
        ensure!(
            NothingLost,
            matches_receipt(&recorded_reply.result, &reply.result),
            "the reply to {id} differs from its receipt"
        );
        ensure!(
            OneEffect,
            reply.replayed || !recorded_reply.is_delivered,
            "{id} had two first replies"
        );
        recorded_reply.is_delivered |= !reply.replayed;
        Ok(())
    }
}

/// Whether the `actual` result of a call equals the `stored` one. If a result has a `remedy`, the
/// engine appends the remedy's command to its `warning`, and that command is not stored.
fn matches_receipt(stored: &Result<Json, Refusal>, actual: &Result<Json, Refusal>) -> bool {
    if stored == actual {
        return true;
    }
    let (Ok(stored), Ok(actual)) = (stored, actual) else { return false };
    let (stored, mut actual) = (stored.value(), actual.value());
    let warnings = actual["warning"].as_str().zip(stored["warning"].as_str());
    let suffix = warnings.and_then(|(actual, stored)| actual.strip_prefix(stored));
    if stored["remedy"].is_object() && suffix.is_some_and(|suffix| suffix.contains("orgrun ")) {
        actual["warning"] = stored["warning"].clone();
    }
    actual == stored
}

/// Returns the caller of an `event` that only a call can produce.
fn get_author(event: &Event) -> Option<&Principal> {
    match event {
        Event::TaskUpdated { by: Principal::Watchdog, .. } => None,
        Event::TaskRejected { by: by @ Principal::Agent(_), .. }
        | Event::TaskCreated { by, .. }
        | Event::TaskUpdated { by, .. }
        | Event::TaskReassigned { by, .. }
        | Event::TaskCancelled { by, .. }
        | Event::TaskReplaced { by, .. }
        | Event::TaskNoted { by, .. } => Some(by),
        Event::MailSent { mail } if mail.kind == MailKind::Message && mail.task.is_none() => {
            Some(&mail.from)
        }
        Event::RunPaused { cause: PauseCause::User }
        | Event::RunResumed {}
        | Event::RunArchived {}
        | Event::PolicyChanged { .. }
        | Event::MemberAdded { .. }
        | Event::SessionBound { .. }
        | Event::AccessRevoked { .. }
        | Event::TaskRetried { .. }
        | Event::AgentRetried { .. }
        | Event::TaskApproved { by: Principal::User, .. }
        | Event::TaskRejected { by: Principal::User, .. }
        | Event::TaskAnswered { .. }
        | Event::TaskSteered { .. }
        | Event::VerificationChanged { .. }
        | Event::GoalSet { .. }
        | Event::PlanApproved {}
        | Event::FruitlessCountReset {} => Some(&Principal::User),
        _ => None,
    }
}
