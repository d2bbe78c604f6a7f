//! Checks, reviews, approvals and questions through the embedding API. The simulator covers faults.

use std::sync::Arc;

use orgrun::{
    Agents, Approval, Caller, CheckOutcome, CheckReport, CheckStatus, Code, Control, Engine, Error,
    Job, JobExecutor, JobResult, JobSpec, ProblemKind, Run, RunActivity, StackOutcome, Stage,
    SubmittedWork, Task, TaskSpec, TaskStatus, Team, ToolCall, Turn, TurnEnd, TurnReason, Verdict,
    Verification,
};
use serde_json::json;
use tokio::sync::Notify;

async fn launch(team: Team, agents: Agents) -> Run {
    let run = Engine::in_memory().await.unwrap().launch(team, agents).await.unwrap();
    run.import([TaskSpec::new("a", "Write a haiku")]).await.unwrap();
    run
}

async fn get_task(run: &Run) -> Task {
    run.view().await.unwrap().tasks.remove(0)
}

fn list_verdicts(task: &Task) -> Vec<Verdict> {
    let decisions = task.submissions.iter().flat_map(|submission| &submission.decisions);
    decisions.map(|decision| decision.verdict).collect()
}

fn create_approval() -> Control {
    Control::Approve { task: "a".into(), submission: None, comment: "".into() }
}

#[tokio::test]
async fn check_function_returns_work_to_its_author_with_the_feedback() {
    let write = |turn: Turn| async move {
        let is_rework = turn.input().reason == TurnReason::Rework;
        let has_feedback = is_rework && turn.prompt().contains("> Use three lines.");
        TurnEnd::completed(if has_feedback { "a\nb\nc" } else { "a" })
    };
    let check = |work: SubmittedWork| async move {
        (work.output.lines().count() == 3).ok_or("Use three lines.".to_owned())
    };
    let agents = Agents::new().with("ada", write).with_check("haiku form", check);
    let run = launch(Team::new("t").member("ada"), agents).await;

    assert_eq!(run.settled().await.unwrap(), RunActivity::Done);
    let task = get_task(&run).await;
    assert_eq!((task.output.as_deref(), task.attempts.len()), (Some("a\nb\nc"), 2));
    assert_eq!(list_verdicts(&task), [Verdict::CheckFailed]);
}

#[tokio::test]
async fn team_with_a_check_refuses_agents_without_an_executor() {
    let gates = Verification { check: Some("lint".into()), ..Verification::default() };
    let agents = Agents::new().with("ada", |_: Turn| async { TurnEnd::completed("done") });
    let engine = Engine::in_memory().await.unwrap();
    let launched =
        engine.launch(Team::new("t").member("ada").with_verification(gates), agents).await;
    assert!(launched.err().unwrap().to_string().contains("with_check"));
}

#[tokio::test]
async fn reviewer_and_author_who_never_agree_stop_at_max_rounds() {
    let review = |turn: Turn| async move {
        let reply = turn.call("1", "task_reject", json!({"feedback": "Too long."})).await;
        reply.unwrap().result.unwrap();
        TurnEnd::ok()
    };
    let agents = Agents::new()
        .with("ada", |_: Turn| async { TurnEnd::completed("done") })
        .with("bob", review);
    let gates = Verification { reviewers: vec!["bob".into()], ..Verification::default() };
    let run =
        launch(Team::new("t").member("ada").member("bob").with_verification(gates), agents).await;

    assert_eq!(run.settled().await.unwrap(), RunActivity::NeedsUser);
    let summary = run.summary().await.unwrap();
    assert_eq!((summary.turns_started, summary.problems[0].kind), (6, ProblemKind::TaskHeld));
    assert!(summary.problems[0].text.ends_with("bob wrote:\nToo long."));
}

#[tokio::test]
async fn approval_applies_only_to_the_submission_that_the_user_saw() {
    let gates = Verification { approval: Approval::BeforeCompletion, ..Verification::default() };
    let agents = Agents::new().with("ada", |_: Turn| async { TurnEnd::completed("done") });
    let run = launch(Team::new("t").member("ada").with_verification(gates), agents).await;
    run.settled().await.unwrap();
    let submission = Some(get_task(&run).await.submissions[0].turn);
    run.perform(Control::Reject { task: "a".into(), submission, feedback: "No.".into() })
        .await
        .unwrap();

    assert_eq!(run.settled().await.unwrap(), RunActivity::NeedsUser);
    let stale = run.perform(Control::Approve { task: "a".into(), submission, comment: "".into() });
    std::assert_matches!(stale.await, Err(Error::Refused(refusal)) if refusal.code == Code::NotWaiting);
    assert_eq!(get_task(&run).await.stage, Some(Stage::Approval));
    run.perform(create_approval()).await.unwrap();
    assert_eq!(list_verdicts(&get_task(&run).await), [Verdict::Rejected, Verdict::Approved]);
    assert_eq!(run.settled().await.unwrap(), RunActivity::Done);
}

#[tokio::test]
async fn repeated_last_message_becomes_a_question_only_if_it_asks_one() {
    for (message, expected) in [("Which season?\n1. Spring", 1), ("Use `a?.b`:\n```\nx()?\n```", 0)]
    {
        let run = launch(Team::new("t").member("ada"), Agents::new()).await;
        for _ in 0..2 {
            let end = TurnEnd { output: Some(message.into()), ..TurnEnd::ok() };
            run.next_turn("ada").await.unwrap().end(end).await.unwrap().result.unwrap();
        }
        let summary = run.summary().await.unwrap();
        assert_eq!(summary.user_mail[0].text, message);
        assert_eq!(get_task(&run).await.questions.len(), expected);
        assert_eq!(summary.members[0].failures, 1 - expected as u32);
    }
}

#[tokio::test]
async fn unread_user_message_refuses_the_submission_of_a_model_once() {
    let run = launch(Team::new("t").member("ada"), Agents::new()).await;
    let turn = run.next_turn("ada").await.unwrap();
    run.send("ada", "Make it about rain.").await.unwrap();
    let (model, caller) = (run.clone().for_model(), Caller::Turn(turn.input().turn_ref()));
    let complete = |id: &str| {
        model.call(caller.clone(), Some(id.into()), "task_complete", json!({"output": "o"}))
    };

    let refusal = complete("1").await.unwrap().result.unwrap_err();
    assert!(refusal.code == Code::UnreadMail && refusal.message.contains("Make it about rain."));
    complete("2").await.unwrap().result.unwrap();
}

/// Passes every check, and holds each merge until it is released.
#[derive(Default)]
struct SlowMerge {
    started: Notify,
    released: Notify,
}

struct SlowMergeExecutor(Arc<SlowMerge>);

impl JobExecutor for SlowMergeExecutor {
    async fn run_job(&self, job: Job) -> JobResult {
        let report = CheckReport {
            base: "base".into(),
            candidate: "base".into(),
            check: Some(CheckOutcome { status: CheckStatus::Passed, output: "".into() }),
            ..CheckReport::default()
        };
        match job.spec {
            JobSpec::SaveWork { .. } => JobResult::NoCheckout,
            JobSpec::CheckBase { .. } => JobResult::Checked(report),
            JobSpec::CheckWork { .. } => {
                let entries = vec![StackOutcome::Commit("tip".into())];
                JobResult::Checked(CheckReport { candidate: "tip".into(), entries, ..report })
            }
            JobSpec::Merge { .. } => {
                self.0.started.notify_one();
                self.0.released.notified().await;
                JobResult::Merged
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn cancel_during_a_merge_waits_for_its_outcome() {
    let merge = Arc::new(SlowMerge::default());
    let agents = Agents::new()
        .with("ada", |_: Turn| async { TurnEnd::completed("done") })
        .with_executor(SlowMergeExecutor(merge.clone()));
    let gates = Verification { workspace: true, ..Verification::default() };
    let run = launch(Team::new("t").member("ada").with_verification(gates), agents).await;
    merge.started.notified().await;

    let cancel = run.perform(ToolCall::TaskCancel { id: "a".into(), reason: "".into() });
    let release = async {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        merge.released.notify_one();
    };
    let (cancelled, ()) = tokio::join!(cancel, release);
    std::assert_matches!(cancelled, Err(Error::Refused(refusal)) if refusal.code == Code::TaskTerminal);
    let task = get_task(&run).await;
    assert_eq!((task.status, task.merge_commit.as_deref()), (TaskStatus::Completed, Some("tip")));
}
