//! Additional runs in the same engine: a fork, a run that fails to start, and unknown names.

use orgrun::{
    Agent, Agents, BoxError, Code, Engine, Error, Event, JobSpec, LogEntry, RunId, Team, Turn,
    TurnEnd,
};

use super::{User, monitor_liveness};
use crate::Rule;
use crate::coverage::Probe;

struct UnpreparableAgent;

impl Agent for UnpreparableAgent {
    async fn prepare(&self) -> Result<(), BoxError> {
        Err("the API key is missing".into())
    }

    async fn run(&self, _: Turn) -> TurnEnd {
        TurnEnd::failed("It was never prepared.")
    }
}

impl User {
    fn reserve_run_name(&self, suffix: &str) -> Option<RunId> {
        let name = RunId::from(format!("{}-{suffix}", self.client.recorder.name));
        self.client
            .environment
            .list_recorders()
            .iter()
            .all(|recorder| recorder.name != name)
            .then_some(name)
    }

    pub(super) async fn fork_run(&mut self) {
        let Some(name) = &self.reserve_run_name("fork") else { return };
        let entries = &{
            let (entries, rng) = (&self.client.recorder.lock().entries, &mut self.client.rng);
            let merges: Vec<_> = entries.iter().filter(|entry| starts_merge(entry)).collect();
            let seq = match merges.is_empty() || rng.sample_one_in(2) {
                true => rng.sample_index(entries.len()) + 1,
                false => merges[rng.sample_index(merges.len())].seq as usize,
            };
            if starts_merge(&entries[seq - 1]) {
                self.client.environment.lock().coverage.add_probe(Probe::ForkDuringMerge);
            }
            entries[..seq].to_vec()
        };
        let environment = &self.client.environment;
        let adopt =
            |engine: Engine| async move { engine.adopt(name.clone(), entries.clone(), true).await };
        // After a crash, the retry may be refused because the first attempt succeeded.
        environment.retry_until_reply(adopt).await.ok();
        let recorder = environment.get_recorder(name);
        if recorder.lock().model.status.is_some() {
            recorder.lock().needs_runners = true;
            environment.runners_changed.notify_one();
            tokio::spawn(monitor_liveness(environment.clone(), recorder));
        }
    }

    pub(super) async fn make_invalid_requests(&mut self) {
        let (environment, name) = (&self.client.environment, &self.client.recorder.name);
        let expect_refusal =
            |expected: Code, actual: Option<Code>| {
                if actual != Some(expected) {
                    environment.first_violation.record(Rule::Lifecycle.build_violation(format!(
                        "expected refusal {expected}, but found {actual:?}"
                    )));
                }
            };
        let read_summary =
            |engine: Engine| async move { engine.run("no such run").summary().await };
        expect_refusal(
            Code::UnknownRun,
            environment.retry_until_reply(read_summary).await.err().map(|refusal| refusal.code),
        );
        let relaunch =
            |engine: Engine| async move { engine.launch(Team::new(name), Agents::new()).await };
        expect_refusal(
            Code::RunExists,
            environment.retry_until_reply(relaunch).await.err().map(|refusal| refusal.code),
        );

        let Some(name) = &self.reserve_run_name("unprepared") else { return };
        let launch = |engine: Engine| async move {
            let agents = Agents::new().with("m1", UnpreparableAgent);
            match engine.launch(Team::new(name).member("m1"), agents).await {
                Ok(_) | Err(Error::Unprepared { .. }) => Ok(()),
                Err(error) => Err(error),
            }
        };
        environment.retry_until_reply(launch).await.ok();
        environment
            .retry_until_reply(|engine| async move { engine.run(name).delete().await })
            .await
            .ok();
        if !environment.get_recorder(name).lock().is_deleted {
            environment
                .first_violation
                .record(Rule::Lifecycle.build_violation("a failed run could not be deleted"));
        }
    }
}

fn starts_merge(entry: &LogEntry) -> bool {
    let mut events = entry.events.iter();
    events.any(|event| matches!(event, Event::JobStarted { spec: JobSpec::Merge { .. }, .. }))
}
