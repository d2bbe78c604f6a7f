//! Generates task graphs from a seed.

use orgrun::{Approval, Priority, TaskSpec};
use serde::{Deserialize, Serialize};

use super::AgentConfig;
use crate::rng::Rng;

/// The parameters of a generated task graph, whose ids are `t0`, `t1` and so on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GraphConfig {
    /// The dependency structure.
    pub shape: GraphShape,
    /// The number of tasks.
    #[serde(rename = "tasks")]
    pub task_count: usize,
    /// Whether tasks vary in priority, owner and eligibility. Otherwise every member is eligible.
    #[serde(rename = "mixed")]
    pub is_mixed: bool,
    /// The percentage of tasks that need an approval of their own.
    pub approval_percent: u8,
}

/// The dependency structure of a generated graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GraphShape {
    /// No task has dependencies.
    #[default]
    Flat,
    /// Each task depends on its predecessor.
    Chain,
    /// Every task depends on the first, and the last depends on all others.
    Diamond,
    /// Each task depends on its parent in a binary tree.
    Tree,
    /// Each task depends on up to three earlier tasks.
    Random,
}

impl GraphConfig {
    pub(crate) fn generate_tasks(&self, members: &[AgentConfig], rng: &mut Rng) -> Vec<TaskSpec> {
        let format_id = |index| format!("t{index}");
        let mut generate_task = |index| {
            let dependencies = self.generate_dependencies(index, rng).into_iter().map(format_id);
            let mut task = TaskSpec::new(format_id(index), "Generated task").after(dependencies);
            if let Some(member) = rng.pick_item(members).filter(|_| self.is_mixed) {
                task.priority =
                    Priority::try_from(rng.sample_range(0, 4) as i64).unwrap_or_default();
                match rng.sample_range(0, 99) {
                    0 => task.eligible_member_ids.clear(),
                    1..=12 => task = task.owned_by(&member.id),
                    13..=28 => task.owner = Some(member.id.clone()),
                    29..=44 => {
                        let name = member.role.clone().unwrap_or_else(|| member.id.as_str().into());
                        task.eligible_member_ids = vec![name];
                    }
                    _ => {}
                }
            }
            if rng.sample_percent(self.approval_percent) {
                task.approval =
                    Some(rng.pick_from([Approval::BeforeStart, Approval::BeforeCompletion]));
            }
            task
        };
        (0..self.task_count).map(&mut generate_task).collect()
    }

    fn generate_dependencies(&self, index: usize, rng: &mut Rng) -> Vec<usize> {
        match self.shape {
            _ if index == 0 => Vec::new(),
            GraphShape::Flat => Vec::new(),
            GraphShape::Chain => vec![index - 1],
            GraphShape::Diamond if index + 1 == self.task_count => {
                (0..index).take(orgrun::limits::DEPENDENCIES).collect()
            }
            GraphShape::Diamond => vec![0],
            GraphShape::Tree => vec![(index - 1) / 2],
            GraphShape::Random => {
                (0..rng.sample_range(0, 3)).map(|_| rng.sample_index(index)).collect()
            }
        }
    }
}
