//! What a turn inherits from replaced tasks, and what its task records about it.

use serde_json::json;

use super::TestRun;
use crate::{Caller, Command, Control, RequiredTasks, Runner, Team, TurnEnd, TurnId, Usage};

#[test]
fn chain_of_replacements_keeps_user_notes_and_failure_reasons() {
    let mut run = TestRun::launch(Team::new("t").member("ada"));
    run.create_task("a", "ada");
    run.get_result(&Caller::User, "task_note", json!({"id": "a", "text": "Use port 8080."}));
    for reason in ["No credentials.", "Disk full."] {
        let (input, caller) = run.start_turn("ada");
        for _ in 0..12 {
            run.get_result(&caller, "task_note", json!({"text": "Progress."}));
        }
        run.get_result(&caller, "task_fail", json!({"reason": reason}));
        run.end_turn(input.turn, TurnEnd::ok());
        run.request(Caller::User, Control::Retry { task: None });
    }
    let (input, _) = run.start_turn("ada");
    run.end_turn(input.turn, TurnEnd::failed("Segmentation fault."));
    let replacement = json!({"id": "b", "subject": "s", "owner": "ada", "replaces": "a~3"});
    run.get_result(&Caller::User, "task_create", replacement);
    run.request(Caller::User, Control::Retry { task: None });

    let prompt = run.start_turn("ada").0.prompt();
    for expected in [
        "## Note from user\n> Use port 8080.",
        "## Replaces a, which ended as failed\n> No credentials.",
        "## Replaces a~2, which ended as failed\n> Disk full.",
        "Its last error:\n> Segmentation fault.",
        "the replaced tasks a~2, a: fetch them with task_get",
    ] {
        assert!(prompt.contains(expected), "{expected:?} is missing from {prompt}");
    }
}

#[test]
fn usage_reported_after_an_interrupt_is_added_to_the_attempt_once() {
    let usage = Usage { input_tokens: 7, ..Usage::default() };
    for evict_before_report in [false, true] {
        let mut run = TestRun::launch(Team::new("t").member("ada"));
        run.create_task("a", "ada");
        let interrupted = run.start_turn("ada").0.turn;
        run.request(Caller::User, Control::Interrupt { turn: interrupted });
        let turn = run.start_turn("ada").0.turn;
        run.end_turn(turn, TurnEnd::completed("done"));
        if evict_before_report {
            run.machine.evict_completed_tasks();
        }
        for _ in 0..2 {
            run.end_turn(interrupted, TurnEnd::ok().with_usage(usage));
        }
        run.machine.evict_completed_tasks();
        let mut reload = run.machine.state().find_missing_tasks(&RequiredTasks::All).unwrap();
        for seq in reload.list_entry_seqs() {
            reload.apply_entry(&run.log[seq as usize - 1]);
        }
        run.machine.restore_tasks(reload);
        let task = run.get_result(&Caller::User, "task_get", json!({"id": "a"}));
        assert_eq!(task["attempts"][0]["end"]["usage"], json!(usage));
        assert_eq!(run.machine.state().summary().usage, usage);
    }
}

#[test]
fn fork_ignores_the_poll_keys_of_its_original() {
    let mut run = TestRun::launch(Team::new("t").member("ada"));
    let runner = Runner::Remote { key: "k".into(), lease: None, worker: None };
    let find_turn = |run: &TestRun| run.machine.find_polled_turn(&"ada".into(), &"k".into());
    run.create_task("a", "ada");
    run.poll("ada", runner.clone());
    assert_eq!(find_turn(&run), Some(TurnId(1)));
    run.step(Command::Adopt { fork: Some(("copy".into(), "j".into())) });
    assert_eq!(find_turn(&run), None);
    run.request(Caller::User, Control::Resume {});
    run.poll("ada", runner);
    assert_eq!(find_turn(&run), Some(TurnId(2)));
}
