//! Streamed usage, conversation ids and transcripts of embedded and remote agents.

use std::sync::Arc;

use orgrun::store::MemoryLog;
use orgrun::transcript::{TranscriptEvent, TranscriptQuery};
use orgrun::{
    Agents, Control, Cost, Engine, Options, PauseCause, Policy, Run, TaskSpec, Team, TurnEnd, Usage,
};

use crate::support::count_events;

async fn launch_run(engine: &Engine, policy: Policy, task_ids: &[&str]) -> Run {
    let team = Team { policy, ..Team::new("t").member("ada").member("bob") };
    let run = engine.launch(team, Agents::new()).await.unwrap();
    run.import(task_ids.iter().map(|id| TaskSpec::new(*id, "Work"))).await.unwrap();
    run
}

fn build_usage(input_tokens: u64, cost: u64) -> Usage {
    Usage { input_tokens, output_tokens: 0, cost: Cost(cost) }
}

#[tokio::test]
async fn usage_of_running_turns_is_summed_and_interrupts_all_of_them_at_the_limit() {
    for (policy, cause) in [
        (Policy { max_tokens: Some(100), ..Policy::default() }, PauseCause::MaxTokens),
        (Policy { max_cost: Some(Cost(10)), ..Policy::default() }, PauseCause::MaxCost),
    ] {
        let engine = Engine::in_memory().await.unwrap();
        let run = launch_run(&engine, policy, &["a", "b"]).await;
        let (ada, bob) = (run.next_turn("ada").await.unwrap(), run.next_turn("bob").await.unwrap());
        // A repeated or smaller total changes nothing.
        for usage in [build_usage(60, 6), build_usage(60, 6), build_usage(10, 1)] {
            ada.report_usage(usage).await.unwrap();
        }
        bob.report_usage(build_usage(39, 3)).await.unwrap();
        assert_eq!(count_events(&run, "turn_progressed").await, 2);
        assert!(!ada.is_interrupted() && !bob.is_interrupted());

        bob.report_usage(build_usage(40, 4)).await.unwrap();
        assert!(bob.is_interrupted());
        ada.interrupted().await;
        // The final report adds only what was not streamed, and only once.
        let end = TurnEnd::ok().with_usage(build_usage(70, 7));
        run.end_turn(ada.input().turn_ref(), end.clone()).await.unwrap().result.unwrap();
        ada.end(end).await.unwrap().result.unwrap();
        let summary = run.summary().await.unwrap();
        assert_eq!((summary.usage, summary.pause_cause), (build_usage(110, 11), Some(cause)));
        assert_eq!(summary.counts.pending, 2);
    }
}

#[tokio::test]
async fn conversation_returns_to_the_same_agent_and_task_until_a_turn_fails() {
    let engine = Engine::in_memory().await.unwrap();
    let policy = Policy { backoff: vec![Policy::MIN_DURATION; 2], ..Policy::default() };
    let run = launch_run(&engine, policy, &["a"]).await;
    let interrupt = async |turn| run.perform(Control::Interrupt { turn }).await.unwrap();
    let first = run.next_turn("ada").await.unwrap();
    first.report_conversation("c1").await.unwrap();
    first.report_usage(build_usage(10, 0)).await.unwrap();
    interrupt(first.input().turn).await;
    first.end(TurnEnd::ok().with_usage(build_usage(15, 3))).await.unwrap().result.unwrap();

    let other = run.next_turn("bob").await.unwrap();
    assert_eq!(other.input().conversation, None);
    interrupt(other.input().turn).await;

    let second = run.next_turn("ada").await.unwrap();
    assert_eq!(second.input().conversation.as_deref(), Some("c1"));
    assert_eq!(second.get_conversation_usage().await.unwrap(), build_usage(15, 3));
    second.end(TurnEnd::failed("The context is too long.")).await.unwrap().result.unwrap();
    assert_eq!(run.next_turn("ada").await.unwrap().input().conversation, None);
}

#[tokio::test]
async fn transcript_is_redacted_paged_and_filtered_and_stays_out_of_the_log() {
    let directory = tempfile::tempdir().unwrap();
    let options =
        Options { transcript_directory: Some(directory.path().into()), ..Options::default() };
    let engine = Engine::start(Arc::new(MemoryLog::new()), options).await.unwrap();
    let run = launch_run(&engine, Policy::default(), &["a", "b"]).await;
    let (ada, bob) = (run.next_turn("ada").await.unwrap(), run.next_turn("bob").await.unwrap());
    let seq = run.summary().await.unwrap().seq;
    ada.conceal("sk-1234567890");
    for index in 0..100 {
        ada.append_transcript(TranscriptEvent::text(format!("{index:<10000}")));
        bob.append_transcript(TranscriptEvent::text(format!("{index} sk-1234567890")));
    }
    let summary = run.summary().await.unwrap();
    let latest_action = summary.members[1].turn.as_ref().unwrap().latest_action.as_deref();
    assert_eq!((summary.seq, latest_action), (seq, Some("99 [masked]")));

    let (mut query, mut page_sizes) = (TranscriptQuery::default(), Vec::new());
    while page_sizes.last() != Some(&0) {
        let page = run.read_transcript(query.clone()).await.unwrap();
        page_sizes.push(page.entries.len());
        query = query.continue_after(&page);
    }
    assert!(page_sizes.len() > 2 && page_sizes.iter().sum::<usize>() == 200, "{page_sizes:?}");

    let query = TranscriptQuery { last: Some(2), task: Some("b".into()), ..Default::default() };
    let entries = run.read_transcript(query).await.unwrap().entries;
    let expected = ["98 [masked]", "99 [masked]"].map(TranscriptEvent::text);
    assert!(entries.iter().map(|entry| &entry.event).eq(&expected));
}

#[tokio::test]
async fn long_output_of_a_dependency_keeps_both_ends() {
    let engine = Engine::in_memory().await.unwrap();
    let run = launch_run(&engine, Policy::default(), &["a", "b"]).await;
    let depends_on = vec!["a".into(), "b".into()];
    run.import([TaskSpec { depends_on, ..TaskSpec::new("c", "Sum up") }]).await.unwrap();
    for _ in 0..2 {
        let output = format!("Introduction {} Conclusion", "\u{e9}".repeat(30_000));
        run.next_turn("ada")
            .await
            .unwrap()
            .end(TurnEnd::completed(output))
            .await
            .unwrap()
            .result
            .unwrap();
    }
    let turn = run.next_turn("ada").await.unwrap();
    let output = &turn.task().unwrap().dependencies[0].output;
    assert!(output.starts_with("Introduction") && output.ends_with("Conclusion"));
    assert!(output.contains("[middle cut]") && output.len() < 60_000);
}
