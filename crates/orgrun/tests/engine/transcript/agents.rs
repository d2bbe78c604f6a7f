//! In-process agents whose behavior a transcript selects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use orgrun::{Agent, Cost, MailKind, Span, Turn, TurnEnd, TurnInput, Usage};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;

#[derive(Default)]
pub struct AgentScripts {
    /// Each in-process agent's behavior, as written in the `agents` command.
    pub behaviors: BTreeMap<String, String>,
    /// The input of each agent's latest turn, remote ones included.
    pub inputs: BTreeMap<String, TurnInput>,
    /// The channel that ends the turn of each agent with the behavior `waits`.
    pub end_senders: BTreeMap<String, oneshot::Sender<TurnEnd>>,
    pub stop_signals: Vec<String>,
}

pub struct ScriptedAgent(pub Arc<Mutex<AgentScripts>>);

impl Agent for ScriptedAgent {
    async fn run(&self, turn: Turn) -> TurnEnd {
        let name = turn.input().agent.to_string();
        let behavior = {
            let mut scripts = self.0.lock();
            scripts.inputs.insert(name.clone(), turn.input().clone());
            scripts.behaviors[&name].clone()
        };
        tokio::select! {
            biased;
            () = turn.interrupted() => {
                self.0.lock().stop_signals.push(name);
                TurnEnd::ok()
            }
            end = self.run_behavior(&turn, &name, &behavior) => end,
        }
    }
}

impl ScriptedAgent {
    async fn run_behavior(&self, turn: &Turn, name: &str, behavior: &str) -> TurnEnd {
        let task = turn.task().map_or("", |task| task.id.as_str());
        let call = async |tool, arguments| drop(turn.call("c", tool, arguments).await);
        match behavior.split(' ').collect::<Vec<_>>()[..] {
            ["waits"] => {
                let (end_sender, end) = oneshot::channel();
                self.0.lock().end_senders.insert(name.into(), end_sender);
                end.await.unwrap()
            }
            ["completes"] => TurnEnd::completed("done"),
            ["completes", "after", time] => {
                let end =
                    tokio::time::Instant::now() + Duration::from(time.parse::<Span>().unwrap());
                while tokio::time::Instant::now() < end {
                    tokio::time::sleep(Duration::from_secs(60)).await;
                    turn.progress().await.unwrap();
                }
                TurnEnd::completed("done").with_usage(Usage {
                    input_tokens: 90,
                    output_tokens: 10,
                    cost: Cost::from_amount(0.5),
                })
            }
            ["fails"] => TurnEnd::failed("401 bad key"),
            ["fails", "on", prefix] if task.starts_with(prefix) => TurnEnd::failed("it broke"),
            ["fails", "on", _] => TurnEnd::completed("done"),
            ["ignores"] => TurnEnd::ok(),
            ["is", "limited"] => TurnEnd::rate_limited(None),
            ["is", "limited", "for", time] => TurnEnd::rate_limited(time.parse().ok()),
            ["gives", "up"] => {
                call("task_fail", json!({"reason": "impossible"})).await;
                TurnEnd::ok()
            }
            ["thanks", other] => {
                call("message_send", json!({"to": other, "text": "Thanks!"})).await;
                TurnEnd::ok()
            }
            ["replaces", "failures"] => {
                let failed =
                    turn.input().changes.iter().rfind(|task| task.status.as_str() == "failed");
                if let Some(failed) = failed.filter(|_| {
                    turn.input().mail.iter().any(|mail| mail.kind == MailKind::TaskFailed)
                }) {
                    call("task_create", json!({"subject": "Again", "eligible_member_ids": "*", "replaces": failed.id})).await;
                }
                TurnEnd::ok()
            }
            _ => panic!("unknown behavior: {behavior}"),
        }
    }
}
