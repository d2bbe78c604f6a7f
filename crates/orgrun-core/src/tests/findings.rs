//! A fixture for each outcome of the watchdog's decision.

use serde_json::json;

use super::TestRun;
use crate::{
    Caller, Command, Control, Runner, Span, Step, Team, TurnEnd, TurnId, Verification,
    WatchdogFinding,
};

impl TestRun {
    fn create_single_task(&mut self, owner: Option<&str>) -> Step {
        self.call(Caller::User, "task_create", json!({"id": "a", "subject": "A", "owner": owner}))
    }

    fn start_task_turn(&mut self, runner: Runner) -> &mut Self {
        self.create_single_task(Some("ada"));
        self.poll("ada", runner);
        self
    }

    /// Replaces the run with one whose task `a` has been submitted by `ada`.
    fn submit_task(&mut self, verification: Verification) -> Step {
        *self = Self::launch(
            Team::new("t").member("ada").member("bob").with_verification(verification),
        );
        self.request(Caller::User, Control::Import { tasks: vec![crate::TaskSpec::new("a", "A")] });
        self.poll("ada", Runner::InProcess);
        self.end_turn(TurnId(1), TurnEnd::completed("done"))
    }

    /// Asserts that an inspection 1 ms before the deadline writes nothing, and inspects at the
    /// deadline.
    fn inspect_at_deadline(&mut self, minutes: u64) -> Step {
        let deadline = crate::Time(0) + Span::minutes(minutes);
        while let Some(earlier) = self.machine.next_deadline().filter(|next| *next < deadline) {
            self.now = earlier;
            self.machine.update_runner(&"coordinator".into(), None, earlier).unwrap();
            self.step(Command::Inspect);
        }
        assert_eq!(self.machine.next_deadline(), Some(deadline));
        self.now.0 = deadline.0 - 1;
        assert!(self.step(Command::Inspect).log_entry.is_none());
        self.now = deadline;
        self.step(Command::Inspect)
    }
}

/// Returns the step that produces `finding`, with the expected findings and events of that step.
fn run_fixture(finding: WatchdogFinding, run: &mut TestRun) -> (Step, &'static str, &'static str) {
    let cancel = |run: &mut TestRun| run.call(Caller::User, "task_cancel", json!({"id": "a"}));
    let assign = |run: &mut TestRun| {
        run.call(Caller::User, "task_update", json!({"id": "a", "eligible_member_ids": "*"}))
    };
    let with_check = Verification { check: Some("lint".into()), ..Verification::default() };
    match finding {
        WatchdogFinding::SubmissionReady | WatchdogFinding::JobDue => (
            run.submit_task(with_check),
            "submission_ready job_due",
            "task_submitted turn_ended task_staged job_started",
        ),
        WatchdogFinding::JobsObsolete => {
            run.submit_task(with_check);
            (
                cancel(run),
                "jobs_obsolete quiescent",
                "task_cancelled call_answered job_ended run_went_idle",
            )
        }
        WatchdogFinding::AuthorUnavailable => {
            run.submit_task(Verification {
                approval: crate::Approval::BeforeCompletion,
                ..Verification::default()
            });
            run.call(Caller::User, "message_send", json!({"to": "ada", "text": "hello"}));
            run.poll("ada", Runner::InProcess);
            run.request(
                Caller::User,
                Control::Reject { task: "a".into(), submission: None, feedback: "no".into() },
            );
            (
                run.end_turn(TurnId(2), TurnEnd::rate_limited(Some(Span::minutes(1)))),
                "author_unavailable",
                "turn_ended rate_limit_hit agent_delayed task_updated",
            )
        }
        WatchdogFinding::TurnTimedOut => {
            run.request(
                Caller::User,
                Control::Policy { changes: json!({"turn_timeout": "10m"}).into() },
            );
            let events =
                "turn_ended task_released mail_sent agent_charged agent_delayed task_queued";
            (
                run.start_task_turn(Runner::InProcess).inspect_at_deadline(10),
                "turn_timed_out tasks_ready",
                events,
            )
        }
        WatchdogFinding::TurnLost => {
            let remote =
                Runner::Remote { key: "k".into(), lease: Some(Span::minutes(2)), worker: None };
            let events =
                "turn_ended task_released agent_charged agent_delayed mail_sent task_queued";
            (run.start_task_turn(remote).inspect_at_deadline(2), "turn_lost tasks_ready", events)
        }
        WatchdogFinding::TurnSlow => {
            run.machine
                .update_runner(&"coordinator".into(), Some(Runner::InProcess), run.now)
                .unwrap();
            (
                run.start_task_turn(Runner::InProcess).inspect_at_deadline(15),
                "turn_slow turn_due",
                "turn_slow mail_sent turn_started",
            )
        }
        WatchdogFinding::BudgetSpent => {
            run.start_task_turn(Runner::InProcess);
            (
                run.request(
                    Caller::User,
                    Control::Policy { changes: json!({"max_tokens": 0}).into() },
                ),
                "budget_spent budget_spent",
                "policy_changed call_answered run_paused mail_sent turn_ended task_released task_queued",
            )
        }
        WatchdogFinding::WaitsOver => {
            run.start_task_turn(Runner::InProcess).end_turn(TurnId(1), TurnEnd::failed("no"));
            (run.inspect_at_deadline(1), "waits_over", "agent_due")
        }
        WatchdogFinding::TasksReady => (
            run.create_single_task(Some("ada")),
            "tasks_ready",
            "run_activated task_created call_answered task_queued",
        ),
        WatchdogFinding::RunnersChanged => {
            run.create_single_task(Some("ada"));
            (
                run.inspect_at_deadline(15),
                "runners_changed problems_found notice_due runners_changed user_needed",
                "runner_missed problem_raised mail_sent runner_missed problem_escalated mail_sent",
            )
        }
        WatchdogFinding::ProblemsFound => (
            run.create_single_task(None),
            "problems_found notice_due",
            "run_activated task_created call_answered problem_raised mail_sent",
        ),
        WatchdogFinding::ProblemsGone => {
            run.create_single_task(None);
            run.poll("coordinator", Runner::InProcess);
            run.end_turn(TurnId(1), TurnEnd::ok());
            (
                assign(run),
                "problems_gone",
                "task_updated fruitless_count_reset call_answered problem_cleared",
            )
        }
        WatchdogFinding::NoticeObsolete => {
            run.create_single_task(None);
            (
                assign(run),
                "problems_gone notice_obsolete",
                "task_updated call_answered problem_cleared notice_withdrawn",
            )
        }
        WatchdogFinding::NoticeDue => {
            run.create_single_task(None);
            (run.inspect_at_deadline(1), "notice_due", "notice_withdrawn mail_sent")
        }
        WatchdogFinding::UserNeeded => {
            run.create_single_task(None);
            (run.inspect_at_deadline(21), "user_needed", "problem_escalated mail_sent")
        }
        WatchdogFinding::LimitReached => {
            run.request(Caller::User, Control::Policy { changes: json!({"max_turns": 0}).into() });
            run.create_single_task(Some("ada"));
            (run.poll("ada", Runner::InProcess), "limit_reached", "run_paused mail_sent")
        }
        WatchdogFinding::TurnDue => {
            run.create_single_task(Some("ada"));
            (run.poll("ada", Runner::InProcess), "turn_due", "turn_started")
        }
        WatchdogFinding::Quiescent => {
            run.create_single_task(Some("ada"));
            cancel(run);
            run.poll("coordinator", Runner::InProcess);
            (
                run.end_turn(TurnId(1), TurnEnd::ok()),
                "quiescent",
                "turn_ended mail_read run_went_idle",
            )
        }
    }
}

#[test]
fn each_finding_emits_its_expected_events() {
    for finding in WatchdogFinding::ALL {
        let (step, findings, events) = run_fixture(
            *finding,
            &mut TestRun::launch(Team::new("t").with_coordinator().member("ada")),
        );
        assert!(step.findings.contains(finding), "{finding} was not found: {:?}", step.findings);
        assert_eq!(
            Vec::from_iter(step.findings.iter().map(|finding| finding.as_str())).join(" "),
            findings
        );
        assert_eq!(
            Vec::from_iter(step.log_entry.unwrap().events.iter().map(|event| event.kind()))
                .join(" "),
            events,
            "{finding}"
        );
    }
}
