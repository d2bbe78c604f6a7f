//! The work that simulated agents submit, and the gates that a seed generates.

use orgrun::{Approval, Span, Verification};
use serde::{Deserialize, Serialize};

use super::{AgentConfig, Fault, GraphShape, RunnerKind, Scenario, UserAction};
use crate::rng::Rng;

/// The properties of the agents' work and of the check. No percentage applies in the repair phase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkConfig {
    /// The mean duration of a check.
    pub check_time: Span,
    /// Whether the check is a function of `Agents::with_check` instead of a job executor's.
    #[serde(rename = "check_function")]
    pub uses_check_function: bool,
    /// Whether the target fails the check at the launch.
    #[serde(rename = "broken_base")]
    pub is_base_broken: bool,
    /// The percentage of turns that leave a defect.
    pub defect_percent: u8,
    /// The percentage of tasks that edit one shared file.
    pub conflict_percent: u8,
    /// The percentage of turns with a conflict that leave its markers.
    pub unresolved_percent: u8,
    /// The percentage of tasks that add one of two changes that fail the check only together.
    pub incompatible_percent: u8,
    /// The percentage of turns that change a protected path.
    pub protected_percent: u8,
    /// The percentage of the reviewers' and the user's decisions that are rejections.
    pub rejection_percent: u8,
    /// The percentage of turns that ask a question, unless they follow an answer.
    pub question_percent: u8,
}

impl Default for WorkConfig {
    fn default() -> Self {
        Self {
            check_time: Span::minutes(1),
            uses_check_function: false,
            is_base_broken: false,
            defect_percent: 0,
            conflict_percent: 0,
            unresolved_percent: 0,
            incompatible_percent: 0,
            protected_percent: 0,
            rejection_percent: 0,
            question_percent: 0,
        }
    }
}

impl WorkConfig {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn list_percentages(&mut self) -> [&mut u8; 7] {
        [
            &mut self.defect_percent,
            &mut self.conflict_percent,
            &mut self.unresolved_percent,
            &mut self.incompatible_percent,
            &mut self.protected_percent,
            &mut self.rejection_percent,
            &mut self.question_percent,
        ]
    }
}

impl Scenario {
    /// Adds gates, with their faults and user actions. A task then takes several times as many log
    /// entries, so the graph shrinks to keep the cost of a seed the same.
    pub(super) fn sample_gates(&mut self, rng: &mut Rng) {
        let workspace = rng.sample_percent(65);
        let has_check = !rng.sample_one_in(if workspace { 10 } else { 3 });
        let has_review = rng.sample_one_in(2);
        let names = self.members.iter().filter_map(|member| {
            let name = member.role.clone().filter(|_| rng.sample_one_in(2));
            let name = name.unwrap_or_else(|| member.id.as_str().into());
            (has_review && rng.sample_one_in(2)).then_some(name)
        });
        let reviewers = names.collect();
        let approval = rng.pick_item(Approval::ALL).copied().filter(|_| rng.sample_one_in(4));
        let verification = Verification {
            workspace,
            check: has_check.then(|| "test".into()),
            require_passing_base: !rng.sample_one_in(5),
            reviewers,
            approval: approval.unwrap_or_default(),
            max_rounds: rng.sample_range(1, 4) as u32,
        };
        self.verification = (verification.has_jobs() || has_review).then_some(verification);

        self.work.check_time = rng.sample_fraction(self.turn_time, 5, 200);
        self.work.uses_check_function = has_check && !workspace && rng.sample_one_in(2);
        self.work.is_base_broken = workspace && rng.sample_one_in(10);
        for percent in self.work.list_percentages() {
            *percent = rng.pick_from([0, 0, 10, 40]);
        }
        if let Some(graph) = &mut self.graph {
            let task_count = (graph.task_count / if workspace { 4 } else { 2 }).max(4);
            let removed_count = (graph.task_count - task_count) as u32;
            self.policy.max_tasks = self.policy.max_tasks.map(|max| max - removed_count);
            graph.task_count = task_count;
            graph.approval_percent = rng.pick_from([0, 0, 20]);
        }
        if workspace && rng.sample_one_in(2) {
            self.increase_contention(rng);
        }
        self.fault_duration = Span(self.fault_duration.0 * 3 / 4);
        for member in &mut self.members {
            member.is_model = rng.sample_one_in(3);
            if workspace && rng.sample_one_in(2) {
                member.runner_kind = RunnerKind::InProcess;
            }
        }
        let faults = Fault::ALL.iter().filter(|fault| fault.is_for_gates());
        self.faults.extend(faults.filter(|_| rng.sample_one_in(4)));
        let actions = UserAction::ALL.iter().filter(|action| action.is_for_gates());
        self.user_actions.extend(actions.filter(|action| {
            rng.sample_percent(if **action == UserAction::Respond { 80 } else { 30 })
        }));
        if !self.user_actions.contains(&UserAction::Fork) && rng.sample_one_in(12) {
            self.user_actions.push(UserAction::Fork);
        }
    }

    /// Makes several submissions reach the merge queue at once, which batches, bisection and
    /// conflicts require. Most generated teams and graphs are too faulty or too sequential for that.
    fn increase_contention(&mut self, rng: &mut Rng) {
        let numbers = self.members.len() + 1..=self.members.len() + 3;
        let build_member =
            |number| AgentConfig { id: format!("m{number}").into(), ..AgentConfig::default() };
        self.members.extend(numbers.map(build_member));
        self.policy.max_running_turns = None;
        self.graph.iter_mut().for_each(|graph| graph.shape = GraphShape::Flat);
        let work = &mut self.work;
        (work.conflict_percent, work.unresolved_percent) = (rng.pick_from([0, 30, 60]), 30);
    }
}

impl Fault {
    /// Whether only the seeds with gates select it.
    pub(super) fn is_for_gates(self) -> bool {
        matches!(
            self,
            Self::FlakyCheck
                | Self::HungCheck
                | Self::JobError
                | Self::LostCheckout
                | Self::BlockedMerge
                | Self::MergeCrash
                | Self::MovedTarget
                | Self::BrokenTarget
                | Self::SourceCommit
                | Self::Restore
        )
    }
}

impl UserAction {
    /// Whether only the seeds with gates select it.
    pub(super) fn is_for_gates(self) -> bool {
        matches!(
            self,
            Self::Respond | Self::Steer | Self::Cancel | Self::SetGoal | Self::ChangeGates
        )
    }
}
