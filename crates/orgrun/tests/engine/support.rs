use std::sync::Arc;
use std::time::Duration;

use orgrun::replay::Moment;
use orgrun::store::{Log, MemoryLog};
use orgrun::{
    Agents, Caller, Engine, LogEntry, Member, Options, Poll, Reply, Run, Team, Time, VirtualClock,
};
use serde_json::Value;

/// 2027-01-01, midnight UTC.
pub const START: Time = Time(1_798_761_600_000);

pub async fn start_engine(log: impl Log, clock: &Arc<VirtualClock>) -> Engine {
    Engine::start(Arc::new(log), Options { clock: clock.clone(), ..Options::default() })
        .await
        .unwrap()
}

pub async fn start_virtual_engine() -> (Engine, MemoryLog, Arc<VirtualClock>) {
    let (log, clock) = (MemoryLog::new(), Arc::new(VirtualClock::new(START)));
    (start_engine(log.clone(), &clock).await, log, clock)
}

/// Yields until every actor is blocked, without advancing time.
pub async fn run_until_stalled() {
    for _ in 0..400 {
        tokio::task::yield_now().await;
    }
}

/// A coordinator, the Writers `w1` and `w2`, and the plain members `ada` and `bob`.
pub fn build_team() -> Team {
    let writer = |id| Member { writer: true, ..Member::new(id) };
    Team::new("t")
        .with_coordinator()
        .member(writer("w1"))
        .member(writer("w2"))
        .member("ada")
        .member("bob")
}

pub async fn launch_team(engine: &Engine) -> Run {
    engine.launch(build_team(), Agents::new()).await.unwrap()
}

/// Polls for the pending turn of `agent`, as a remote worker.
pub async fn take_turn(run: &Run, agent: &str) -> Caller {
    let key = format!("poll-{}", run.summary().await.unwrap().seq);
    let input = run.poll(agent, Poll::new(key, Duration::ZERO)).await.unwrap();
    Caller::Turn(input.unwrap_or_else(|| panic!("{agent} is due no turn")).turn_ref())
}

/// Wakes an agent with mail, and takes that turn.
pub async fn wake_agent(run: &Run, agent: &str) -> Caller {
    run.send(agent, "wake up").await.unwrap();
    take_turn(run, agent).await
}

pub async fn call(run: &Run, caller: &Caller, id: &str, tool: &str, arguments: Value) -> Reply {
    run.call(caller.clone(), Some(id.into()), tool, arguments).await.unwrap()
}

/// `ok`, or the refusal's code.
pub fn get_reply_code(reply: &Reply) -> &'static str {
    reply.result.as_ref().map_or_else(|refusal| refusal.code.as_str(), |_| "ok")
}

pub async fn read_entries(run: &Run) -> Vec<LogEntry> {
    let mut read_entries = Vec::new();
    run.history()
        .read_until(Moment::Latest, |log_entry| read_entries.push(log_entry))
        .await
        .unwrap();
    read_entries
}

/// Counts the events of type `kind` in the log.
pub async fn count_events(run: &Run, kind: &str) -> usize {
    read_entries(run)
        .await
        .iter()
        .flat_map(|log_entry| &log_entry.events)
        .filter(|event| event.kind() == kind)
        .count()
}

pub async fn get_last_seq(run: &Run) -> u64 {
    run.summary().await.unwrap().seq
}
