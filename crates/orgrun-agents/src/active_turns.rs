//! Delays a turn until the processes of the ended turn that it replaces have exited.
//!
//! The engine reassigns a task as soon as its turn ends, but the turn's processes may take several
//! seconds to exit.

use orgrun::{Turn, TurnInput};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// The turns that may have processes, each with a token that is cancelled once those have exited.
#[derive(Default)]
pub(crate) struct ActiveTurns(Mutex<Vec<(Turn, CancellationToken)>>);

/// Dropping the guard signals that the turn's processes have exited.
pub(crate) struct TurnProcessGuard<'a> {
    active_turns: &'a ActiveTurns,
    exited: CancellationToken,
}

impl ActiveTurns {
    /// Registers `turn`, and waits for the processes of ended turns with the same task or agent.
    pub async fn register(&self, turn: &Turn) -> TurnProcessGuard<'_> {
        let guard = TurnProcessGuard { active_turns: self, exited: CancellationToken::new() };
        let predecessors: Vec<_> = {
            let mut turns = self.0.lock();
            let predecessors = (turns.iter())
                .filter(|(old, _)| {
                    old.has_ended() && shares_task_or_agent(old.input(), turn.input())
                })
                .map(|(_, exited)| exited.clone())
                .collect();
            turns.push((turn.clone(), guard.exited.clone()));
            predecessors
        };
        for exited in predecessors {
            exited.cancelled().await;
        }
        guard
    }
}

impl Drop for TurnProcessGuard<'_> {
    fn drop(&mut self) {
        self.exited.cancel();
        self.active_turns.0.lock().retain(|(_, exited)| !exited.is_cancelled());
    }
}

fn shares_task_or_agent(old: &TurnInput, new: &TurnInput) -> bool {
    let same_task = matches!((&old.task, &new.task), (Some(old), Some(new)) if old.id == new.id);
    old.run == new.run && (same_task || old.agent == new.agent)
}
