//! Writers and results that race, on real threads and sled.

use orgrun::{Agents, Caller, Engine, Run, TaskSpec, TaskStatus, Team};
use serde_json::{Value, json};

use crate::support::*;

const ROUNDS: usize = 20;

type RacingCall<'a> = (&'a Caller, &'static str, Value);

/// Makes two calls at once. Which is spawned first alternates by round.
async fn call_concurrently(
    run: &Run,
    round: usize,
    name: &str,
    mut calls: [RacingCall<'_>; 2],
) -> [&'static str; 2] {
    calls.rotate_left(round % 2);
    let [first, second] = calls.map(|(caller, tool, arguments)| {
        let (run, caller, name) = (run.clone(), caller.clone(), name.to_owned());
        tokio::spawn(
            async move { get_reply_code(&call(&run, &caller, &name, tool, arguments).await) },
        )
    });
    let mut codes = [first.await.unwrap(), second.await.unwrap()];
    codes.rotate_left(round % 2);
    codes
}

#[tokio::test(flavor = "multi_thread")]
async fn two_writers_never_lose_or_corrupt_each_others_work() {
    let directory = tempfile::tempdir().unwrap();
    let engine = Engine::open(directory.path()).await.unwrap();
    for round in 0..ROUNDS {
        let run = &engine
            .launch(Team { name: format!("r{round}").into(), ..build_team() }, Agents::new())
            .await
            .unwrap();
        let (w1, w2) = (&wake_agent(run, "w1").await, &wake_agent(run, "w2").await);
        let both = async |name, tool, first, second| {
            call_concurrently(run, round, name, [(w1, tool, first), (w2, tool, second)]).await
        };

        let new = |id| json!({"id": id, "subject": id, "owner": "ada"});
        assert_eq!(both("create", "task_create", new("a"), new("b")).await, ["ok"; 2]);
        assert_eq!(
            (run.summary().await.unwrap().generation, count_events(run, "run_activated").await),
            (1, 1)
        );

        let patches = [
            json!({"id": "a", "priority": 0, "subject": "w1", "metadata": {"k": {"x": 1}}}),
            json!({"id": "a", "description": "d", "subject": "w2", "metadata": {"k": {"y": 2}}}),
        ];
        assert_eq!(
            both("patch", "task_update", patches[0].clone(), patches[1].clone()).await,
            ["ok"; 2]
        );
        let task = run
            .view()
            .await
            .unwrap()
            .tasks
            .into_iter()
            .find(|task| task.id.as_str() == "a")
            .unwrap();
        assert_eq!((i64::from(task.priority), task.description.as_str()), (0, "d"));
        assert_eq!(task.metadata.value(), json!({"k": {"x": 1, "y": 2}}));
        assert_eq!(task.subject, task.history.last().unwrap().by.as_str(), "the last commit wins");

        let mut edges = both(
            "edge",
            "task_update",
            json!({"id": "a", "add_depends_on": "b"}),
            json!({"id": "b", "add_depends_on": "a"}),
        )
        .await;
        edges.sort_unstable();
        assert_eq!(edges, ["dependency_cycle", "ok"]);
        let mut duplicates = both("twin", "task_create", new("c"), new("c")).await;
        duplicates.sort_unstable();
        assert_eq!(duplicates, ["ok", "task_exists"]);
        run.history().verify().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_completion_and_a_cancellation_have_one_winner() {
    let directory = tempfile::tempdir().unwrap();
    let engine = Engine::open(directory.path()).await.unwrap();
    for round in 0..ROUNDS {
        let run = engine
            .launch(Team::new(format!("r{round}")).member("ada"), Agents::new())
            .await
            .unwrap();
        run.import([TaskSpec::new("a", "A")]).await.unwrap();
        let calls = [
            (&take_turn(&run, "ada").await, "task_complete", json!({"output": "o"})),
            (&Caller::User, "task_cancel", json!({"id": "a"})),
        ];
        let codes = call_concurrently(&run, round, "c", calls).await;
        let task = run.view().await.unwrap().tasks.remove(0);
        match codes {
            ["ok", "task_terminal"] => assert_eq!(
                (task.status, task.output.as_deref()),
                (TaskStatus::Completed, Some("o"))
            ),
            ["stale_turn", "ok"] => {
                assert_eq!((task.status, task.output), (TaskStatus::Cancelled, None))
            }
            other => panic!("{other:?}"),
        }
    }
}
