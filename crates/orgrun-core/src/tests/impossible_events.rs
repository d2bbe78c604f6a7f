//! An impossible event fails the audit in every build, and an assertion in debug builds.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::TestRun;
use crate::{Event, LogEntry, Principal, Team, Time, TurnEnd, TurnId};

#[test]
fn impossible_event_is_rejected_and_changes_no_task() {
    let mut run = TestRun::launch(Team::new("t").member("ada"));
    run.create_task("done", "ada");
    let turn = run.start_turn("ada").0.turn;
    run.end_turn(turn, TurnEnd::completed("output"));
    run.create_task("pending", "ada");
    let events = [
        Event::TaskCompleted {
            task: "pending".into(),
            turn: TurnId(1),
            output: "o".into(),
            commit: None,
        },
        Event::TaskCancelled { task: "done".into(), by: Principal::User, reason: "r".into() },
        Event::TaskReplaced {
            task: "pending".into(),
            by: Principal::User,
            replacement: "done".into(),
        },
        Event::TaskHeld { task: "done".into() },
        Event::TaskDue { task: "unknown".into() },
        Event::AgentDue { agent: "unknown".into() },
    ];
    let original = run.machine.state();
    for event in events {
        let entry = LogEntry { seq: original.seq() + 1, at: Time(0), events: vec![event] };
        assert!(original.clone().apply_checked(&entry).is_err(), "{entry:?}");
        let mut state = original.clone();
        let has_panicked = catch_unwind(AssertUnwindSafe(|| state.apply(&entry))).is_err();
        assert_eq!(has_panicked, cfg!(debug_assertions), "{entry:?}");
        assert!(state.tasks().eq(original.tasks()), "{entry:?}");
    }
}
