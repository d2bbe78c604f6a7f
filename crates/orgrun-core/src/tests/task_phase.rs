//! `get_task_phase` agrees with `why`, and `get_active_duration` excludes pauses.

use serde_json::json;

use super::TestRun;
use crate::view::TaskPhase;
use crate::{Caller, Control, Obstacle, Span, TaskId, Team, Time, TurnEnd};

#[track_caller]
fn assert_phase(run: &TestRun, id: &str, expected_phase: TaskPhase, expected_obstacle: Obstacle) {
    let (state, id) = (run.machine.state(), TaskId::from(id));
    assert_eq!(state.get_task_phase(&id, run.now), Some(expected_phase));
    assert_eq!(state.why(Some(&id), run.now).unwrap()[0].state, expected_obstacle);
}

#[test]
fn task_phase_agrees_with_why() {
    let mut run = TestRun::launch(Team::new("t").member("ada"));
    assert_eq!(run.machine.state().get_task_phase(&"a".into(), run.now), None);
    run.create_task("a", "ada");
    for task in [
        json!({"id": "dependent", "subject": "s", "owner": "ada", "depends_on": ["a"]}),
        json!({"id": "claimable", "subject": "s", "eligible_member_ids": ["*"]}),
        json!({"id": "unowned", "subject": "s"}),
    ] {
        run.get_result(&Caller::User, "task_create", task);
    }
    assert_phase(&run, "a", TaskPhase::Ready, Obstacle::Queued);
    assert_phase(&run, "claimable", TaskPhase::Ready, Obstacle::Ready);
    assert_phase(&run, "dependent", TaskPhase::Blocked, Obstacle::Blocked);
    assert_phase(&run, "unowned", TaskPhase::Stuck, Obstacle::Problem);
    run.get_result(&Caller::User, "task_cancel", json!({"id": "unowned"}));
    assert_phase(&run, "unowned", TaskPhase::Cancelled, Obstacle::Ended);

    let (input, _) = run.start_turn("ada");
    assert_phase(&run, "a", TaskPhase::Running, Obstacle::Running);

    // The backoff of the only eligible member also delays a task that has never failed.
    run.end_turn(input.turn, TurnEnd::failed("error"));
    assert_phase(&run, "a", TaskPhase::Waiting, Obstacle::Waiting);
    assert_phase(&run, "claimable", TaskPhase::Waiting, Obstacle::Waiting);
    run.now = Time(0) + Span::minutes(1);
    assert_phase(&run, "claimable", TaskPhase::Ready, Obstacle::Ready);

    run.request(Caller::User, Control::Pause { now: false });
    assert_phase(&run, "claimable", TaskPhase::Waiting, Obstacle::Paused);
    assert_phase(&run, "dependent", TaskPhase::Blocked, Obstacle::Blocked);
}

#[test]
fn settled_task_phase_is_its_status() {
    for (tool, arguments, expected_phase) in [
        ("task_complete", json!({"output": "done"}), TaskPhase::Completed),
        ("task_fail", json!({"reason": "error"}), TaskPhase::Failed),
    ] {
        let mut run = TestRun::launch(Team::new("t").member("ada"));
        run.create_task("a", "ada");
        let (_, caller) = run.start_turn("ada");
        run.get_result(&caller, tool, arguments);
        assert_phase(&run, "a", expected_phase, Obstacle::Ended);
    }
}

#[test]
fn active_duration_excludes_pauses() {
    let get_time = |minutes| Time(0) + Span::minutes(minutes);
    let mut run = TestRun::launch(Team::new("t").member("ada"));
    run.now = get_time(2);
    run.request(Caller::User, Control::Pause { now: false });
    assert_eq!(run.machine.state().get_active_duration(get_time(5)), Span::minutes(2));
    run.now = get_time(5);
    run.request(Caller::User, Control::Resume {});
    assert_eq!(run.machine.state().get_active_duration(get_time(6)), Span::minutes(3));
}
