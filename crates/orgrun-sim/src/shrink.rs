//! Minimizes a failing scenario while it still violates the same rule.

use orgrun::{Approval, Span, Verification};

use crate::{AgentConfig, Behaviour, GraphShape, Rule, RunnerKind, Scenario, Simulation};

/// Seeds tried for each candidate, because a changed scenario produces a different execution.
const SEEDS_PER_CANDIDATE: u64 = 6;

/// Shrinking stops once it has simulated this many entries.
const MAX_ENTRY_COUNT: u64 = 400_000;

/// Returns the smallest scenario found that violates `rule`, with `seed` set to a seed that does.
pub(crate) fn shrink_scenario(scenario: &Scenario, seed: u64, rule: Rule) -> Scenario {
    let mut best = Scenario { seed: Some(seed), ..scenario.clone() };
    // Expectations are specific to a scenario, so any smaller one would also fail them.
    if rule == Rule::Expectation {
        return best;
    }
    best.expect = None;
    let mut entry_count = 0;
    let (mut next, mut untried) = (0, list_simplifications(&best).len());
    while untried > 0 && entry_count < MAX_ENTRY_COUNT {
        let mut candidates = list_simplifications(&best);
        next %= candidates.len();
        let candidate = candidates.swap_remove(next);
        let mut seeds =
            (0..SEEDS_PER_CANDIDATE).map(|offset| best.seed.unwrap_or(seed).wrapping_add(offset));
        let seed = seeds.find(|seed| {
            let simulation = Simulation::run(&candidate, *seed);
            entry_count += simulation.count_entries();
            simulation.violation.is_some_and(|violation| violation.rule == rule)
        });
        if seed.is_some() {
            best = Scenario { seed, ..candidate };
            untried = list_simplifications(&best).len();
        } else {
            (next, untried) = (next + 1, untried - 1);
        }
    }
    best
}

/// Returns every valid scenario that results from one simplification of `scenario`.
fn list_simplifications(scenario: &Scenario) -> Vec<Scenario> {
    let mut candidates = Vec::new();
    let mut add_candidate = |change: &dyn Fn(&mut Scenario)| {
        let mut changed = scenario.clone();
        change(&mut changed);
        candidates.extend((changed != *scenario && changed.check().is_ok()).then_some(changed));
    };
    (0..scenario.faults.len())
        .for_each(|index| add_candidate(&|scenario| _ = scenario.faults.remove(index)));
    (0..scenario.user_actions.len())
        .for_each(|index| add_candidate(&|scenario| _ = scenario.user_actions.remove(index)));
    (0..scenario.steps.len())
        .for_each(|index| add_candidate(&|scenario| _ = scenario.steps.remove(index)));
    (0..scenario.members.len())
        .for_each(|index| add_candidate(&|scenario| _ = scenario.members.remove(index)));
    add_candidate(&|scenario| scenario.coordinator = None);
    add_candidate(&|scenario| scenario.graph.iter_mut().for_each(|graph| graph.task_count /= 2));
    add_candidate(&|scenario| {
        scenario.graph.iter_mut().for_each(|graph| graph.shape = GraphShape::Flat)
    });
    add_candidate(&|scenario| scenario.graph.iter_mut().for_each(|graph| graph.is_mixed = false));
    add_candidate(&|scenario| scenario.tasks.truncate(scenario.tasks.len() / 2));
    add_candidate(&|scenario| {
        scenario.fault_duration =
            Span(scenario.fault_duration.0 / 2).max(scenario.turn_time).min(scenario.fault_duration)
    });
    add_candidate(&|scenario| scenario.evict_after = None);
    add_candidate(&|scenario| scenario.snapshot_after = None);
    add_candidate(&|scenario| scenario.policy = orgrun::Policy::default());
    add_candidate(&|scenario| {
        scenario.graph.iter_mut().for_each(|graph| graph.approval_percent = 0)
    });
    add_candidate(&|scenario| scenario.work.is_base_broken = false);
    (0..scenario.work.clone().list_percentages().len())
        .for_each(|index| add_candidate(&|scenario| *scenario.work.list_percentages()[index] = 0));
    add_candidate(&|scenario| scenario.verification = None);
    let gate_simplifications: [fn(&mut Verification); 3] = [
        |gates| gates.reviewers.clear(),
        |gates| gates.approval = Approval::None,
        |gates| gates.require_passing_base = true,
    ];
    for change in gate_simplifications {
        add_candidate(&|scenario| scenario.verification.iter_mut().for_each(change));
    }
    let simplifications: [fn(&mut AgentConfig); 5] = [
        |agent| agent.is_model = false,
        |agent| agent.behaviour = Behaviour::Good,
        |agent| agent.declares_secret = false,
        |agent| agent.runner_kind = RunnerKind::InProcess,
        |agent| (agent.role, agent.provider, agent.links) = Default::default(),
    ];
    for change in simplifications {
        (0..scenario.members.len())
            .for_each(|index| add_candidate(&|scenario| change(&mut scenario.members[index])));
        add_candidate(&|scenario| scenario.coordinator.iter_mut().for_each(change));
    }
    candidates
}
