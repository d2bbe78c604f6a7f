//! Measures how long the chains of tasks are that agents have created since the user last acted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{AgentIndex, TaskIndex};

/// A task from the user has generation 0. A task from an agent has the generation of the creating
/// turn plus 1. A turn has the generation of its task or, without a task, of the task that closed
/// last, which is the usual cause of a coordinator's turn.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Generations {
    /// The open tasks whose generation is not 0.
    tasks: BTreeMap<TaskIndex, u32>,
    /// The generation of each agent's latest turn.
    turns: BTreeMap<AgentIndex, u32>,
    last_closed: u32,
    pub deepest: u32,
}

impl Generations {
    pub fn start_turn(&mut self, agent: AgentIndex, task: Option<TaskIndex>) {
        let get_generation = |task| self.tasks.get(&task).copied().unwrap_or_default();
        self.turns.insert(agent, task.map_or(self.last_closed, get_generation));
    }

    pub fn create_task(&mut self, task: TaskIndex, creator: AgentIndex) {
        let generation = self.turns.get(&creator).copied().unwrap_or_default().saturating_add(1);
        self.tasks.insert(task, generation);
        self.deepest = self.deepest.max(generation);
    }

    pub fn close_task(&mut self, task: TaskIndex) {
        self.last_closed = self.tasks.remove(&task).unwrap_or_default();
    }
}
