//! Checks the plan file around each turn, so that a closed task never reaches an agent.

use std::sync::Arc;

use orgrun::{Agent, BoxError, Turn, TurnEnd};

use super::watcher::PlanWatcher;

/// An agent whose turns start only if the plan, when there is one, has not closed their task.
pub(crate) struct GatedAgent<A> {
    pub agent: A,
    pub watcher: Option<Arc<PlanWatcher>>,
}

impl<A: Agent> Agent for GatedAgent<A> {
    async fn prepare(&self) -> Result<(), BoxError> {
        self.agent.prepare().await
    }

    fn secrets(&self) -> Vec<String> {
        self.agent.secrets()
    }

    async fn run(&self, turn: Turn) -> TurnEnd {
        let Some(watcher) = &self.watcher else { return self.agent.run(turn).await };
        if let Some(task) = turn.task()
            && watcher.close_tasks(Some((turn.input().turn, &task.id))).await
        {
            return TurnEnd::ok();
        }
        let end = self.agent.run(turn).await;
        // The log entry that ends this turn also starts the next one.
        watcher.close_tasks(None).await;
        end
    }
}
