//! An alert is pending only while its condition holds, and one cause raises one alert.

use serde_json::json;

use super::TestRun;
use crate::{Caller, Command, Control, MailKind, Runner, Span, Team, TurnEnd};

impl TestRun {
    /// Returns each pending alert as its kind followed by its task ids.
    fn list_alerts(&self) -> Vec<String> {
        let format_alert = |alert: &crate::Alert| {
            format!("{}: {}", alert.kind, crate::limits::format_list(&alert.task_ids, 10))
        };
        self.machine.state().alerts().map(format_alert).collect()
    }

    fn count_escalation_mail(&self) -> usize {
        let mail = self.machine.state().summary().user_mail;
        mail.iter().filter(|mail| mail.kind == MailKind::Escalation).count()
    }

    /// Advances the clock by `minutes`, during which every agent has an idle runner.
    fn advance_clock(&mut self, minutes: u64) {
        self.now = self.now + Span::minutes(minutes);
        for agent in ["coordinator", "ada", "bob"] {
            self.machine.update_runner(&agent.into(), None, self.now).ok();
        }
        self.step(Command::Inspect);
    }

    fn exhaust_member(&mut self, member: &str) {
        for _ in 0..4 {
            self.advance_clock(15);
            let turn = self.start_turn(member).0.turn;
            self.end_turn(turn, TurnEnd::failed("401"));
        }
    }
}

#[test]
fn each_kind_of_alert_is_dropped_when_its_condition_ends() {
    let mut run = TestRun::launch(Team::new("t").member("ada"));
    let assert_resolved_by = |run: &mut TestRun, expected: &str, control: Control| {
        assert_eq!(run.list_alerts(), [expected]);
        run.request(Caller::User, control);
        assert_eq!(run.list_alerts(), [""; 0], "{expected}");
    };
    let retry = || Control::Retry { task: None };
    run.create_task("a", "ada");
    let (input, caller) = run.start_turn("ada");
    run.get_result(&caller, "task_fail", json!({"reason": "r"}));
    run.end_turn(input.turn, TurnEnd::ok());
    assert_resolved_by(&mut run, "task_failed: a", retry());

    run.exhaust_member("ada");
    assert_resolved_by(&mut run, "members_exhausted: a~2", retry());

    let turn = run.start_turn("ada").0.turn;
    run.advance_clock(15);
    assert_resolved_by(&mut run, "turn_slow: a~2", Control::Interrupt { turn });

    let turn = run.start_turn("ada").0.turn;
    run.end_turn(turn, TurnEnd::rate_limited(Some(Span::hours(1))));
    assert_resolved_by(&mut run, "rate_limit: ", retry());

    run.request(Caller::User, Control::Policy { changes: json!({"max_turns": 1}).into() });
    run.poll("ada", Runner::InProcess);
    assert_resolved_by(&mut run, "limit_reached: ", Control::Resume {});

    run.poll("ada", Runner::InProcess);
    assert_resolved_by(&mut run, "limit_reached: ", Control::Archive {});
}

#[test]
fn tasks_stranded_by_one_member_share_an_alert() {
    let mut run = TestRun::launch(Team::new("t").member("ada").member("bob"));
    run.create_task("a", "ada");
    run.exhaust_member("ada");
    run.create_task("b", "ada");
    run.create_task("c", "ada");
    run.get_result(&Caller::User, "task_cancel", json!({"id": "a"}));
    assert_eq!(run.list_alerts(), ["members_exhausted: a, b, c"]);
    assert_eq!(run.count_escalation_mail(), 1);

    // Another member's outage is another cause, and so is the first member's next outage.
    run.create_task("d", "bob");
    run.exhaust_member("bob");
    assert_eq!(run.count_escalation_mail(), 2);
    run.request(Caller::User, Control::Retry { task: Some("b".into()) });
    assert_eq!(run.list_alerts(), ["members_exhausted: d"]);
    run.exhaust_member("ada");
    assert_eq!(run.list_alerts(), ["members_exhausted: d", "members_exhausted: b, c"]);
}

#[test]
fn escalation_includes_tasks_that_its_cause_stranded_later() {
    let mut run = TestRun::launch(Team::new("t").with_coordinator().member("ada"));
    for id in ["a", "b", "c"] {
        run.get_result(&Caller::User, "task_create", json!({"id": id, "subject": "s"}));
        run.advance_clock(7);
    }
    assert_eq!(run.list_alerts(), ["no_eligible_member: a, b, c"]);
    assert!(run.machine.state().alerts().all(|alert| alert.text.contains("a, b, c")));
    run.advance_clock(21);
    assert_eq!(run.count_escalation_mail(), 1);
}
