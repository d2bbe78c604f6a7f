//! Remote workers finish a plan while they and the host are killed, and replies are dropped.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use orgrun::{Code, Ending, Event, LogEntry, Reply};
use orgrun_server::{Client, ClientError, Method};
use serde_json::{Value, json};

use crate::harness::{TestDirectory, get_round_count, wait_until};

const TASK_COUNT: usize = 1000;
const WORKER_COUNT: usize = 8;

#[derive(Default)]
struct WorkerStatistics {
    /// The task id and output of each completion that the host acknowledged to a worker.
    acknowledged: Vec<(String, String)>,
    dropped_reply_count: usize,
}

struct Worker {
    data_directory: PathBuf,
    member: String,
    token: String,
    rng: Rng,
    statistics: Arc<Mutex<WorkerStatistics>>,
}

impl Worker {
    /// Retries a request with the same idempotency key until a reply is received. It drops about
    /// one reply in ten.
    async fn post(&mut self, token: &str, path: &str, body: Value) -> Reply {
        let (path, key) = (format!("/v1/runs/big/{path}"), self.rng.u64(..).to_string());
        loop {
            let Some(client) = Client::discover(&self.data_directory, Some(token.into())).await
            else {
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let response = client.send(Method::POST, &path, Some(&key), body.clone());
            match self.rng.u8(..20) {
                0 => drop(response.await),
                1 => drop(tokio::time::timeout(Duration::from_millis(1), response).await),
                _ => match response.await {
                    Ok(reply) => return reply,
                    Err(ClientError::Unreachable(_)) => continue,
                    Err(error) => panic!("{path}: {error}"),
                },
            }
            self.statistics.lock().unwrap().dropped_reply_count += 1;
        }
    }

    async fn run_turns(mut self) {
        let (member_token, poll_path) =
            (self.token.clone(), format!("members/{}/turns?lease=500ms", self.member));
        loop {
            let turn =
                self.post(&member_token, &poll_path, json!({})).await.result.unwrap().value();
            let (Some(id), Some(token)) = (turn["turn"].as_str(), turn["token"].as_str()) else {
                continue;
            };
            let note_reply = self.post(token, "tools/task_note", json!({"text": id})).await;
            assert!(
                note_reply
                    .result
                    .as_ref()
                    .err()
                    .is_none_or(|refusal| refusal.code == Code::StaleTurn)
            );
            let end = json!({"outcome": "completed", "output": id});
            let end_reply = self.post(token, &format!("turns/{id}/end"), end).await;
            if end_reply.result.unwrap().value()["output_dropped"] == false {
                let task = turn["task"]["id"].as_str().unwrap();
                self.statistics.lock().unwrap().acknowledged.push((task.into(), id.into()));
            }
        }
    }
}

#[test]
fn each_task_completes_exactly_once_despite_kills_and_dropped_replies() {
    (0..get_round_count(1)).for_each(|seed| run_plan_with_faults(Rng::with_seed(seed as u64)));
}

fn run_plan_with_faults(mut rng: Rng) {
    let directory = TestDirectory::new();
    let backoff = vec!["50ms"; 32];
    let mut team = format!(
        "name = 'big'\nmember = [{{ id = 'w', count = {WORKER_COUNT} }}]\npolicy.backoff = {backoff:?}\n"
    );
    for task in 0..TASK_COUNT {
        let dependencies =
            Vec::from_iter((task >= 50).then(|| format!("t{}", rng.usize(..task - 49))));
        team +=
            &format!("[[task]]\nid = 't{task}'\nsubject = 'Work'\ndepends_on = {dependencies:?}\n");
    }
    directory.write("team.toml", team);
    let start_host = |team: &str| {
        let mut host = directory.spawn(&format!("orgrun serve {team}"));
        host.wait_for_line("Serving");
        host
    };
    let mut host = start_host("team.toml");

    let (runtime, statistics) =
        (tokio::runtime::Runtime::new().unwrap(), Arc::<Mutex<WorkerStatistics>>::default());
    let members = Vec::from_iter((1..=WORKER_COUNT).map(|number| {
        (
            format!("w-{number}"),
            directory.expect_success(&format!("orgrun token --member w-{number}")),
        )
    }));
    let spawn_worker = |index: usize, rng: Rng| {
        let ((member, token), data_directory) = (members[index].clone(), directory.path(".orgrun"));
        runtime.spawn(
            Worker { data_directory, member, token, rng, statistics: statistics.clone() }
                .run_turns(),
        )
    };
    let mut workers =
        Vec::from_iter((0..WORKER_COUNT).map(|index| spawn_worker(index, rng.fork())));

    // Kills are triggered by the completed task count, so their number is independent of timing.
    let mut host_kill_count = 0;
    for (step, completed_count) in (20..TASK_COUNT - 60).step_by(20).enumerate() {
        let completed_count = completed_count + rng.usize(..20);
        wait_until("progress", || {
            assert!(!workers.iter().any(|worker| worker.is_finished()), "a worker panicked");
            statistics.lock().unwrap().acknowledged.len() >= completed_count
        });
        let target_index = rng.usize(..WORKER_COUNT);
        std::mem::replace(&mut workers[target_index], spawn_worker(target_index, rng.fork()))
            .abort();
        if step % 5 == 0 {
            drop(host);
            (host, host_kill_count) = (start_host(""), host_kill_count + 1);
        }
    }
    wait_until("an idle run", || {
        directory.expect_json("orgrun list --json").to_string().contains("idle")
    });
    assert!(!workers.iter().any(|worker| worker.is_finished()), "a worker panicked");
    drop(runtime);

    let (mut results, mut noted_turns, mut lost_turn_count) = (BTreeMap::new(), Vec::new(), 0);
    for line in directory.expect_success("orgrun log --json").lines() {
        for event in serde_json::from_str::<LogEntry>(line).unwrap().events {
            match event {
                Event::TaskCompleted { task, turn, output, .. } => {
                    assert_eq!(output, turn.to_string());
                    assert_eq!(results.insert(task.to_string(), output.to_string()), None);
                }
                Event::CallAnswered { receipt } => noted_turns.extend(receipt.turn),
                Event::TurnEnded { ending: Ending::Lost, .. } => lost_turn_count += 1,
                _ => {}
            }
        }
    }
    assert_eq!(results.len(), TASK_COUNT);
    let WorkerStatistics { acknowledged, dropped_reply_count } = &*statistics.lock().unwrap();
    assert!(acknowledged.iter().all(|(task, output)| results[task] == *output));
    noted_turns.sort();
    assert!(
        noted_turns.len() >= TASK_COUNT && noted_turns.is_sorted_by(|a, b| a < b),
        "one note for each turn"
    );
    assert!(lost_turn_count > 0 && *dropped_reply_count > 0, "the faults had no effect");
    directory.expect_success("orgrun verify");
    println!(
        "{host_kill_count} hosts killed, {lost_turn_count} turns lost, {dropped_reply_count} replies dropped"
    );
}
