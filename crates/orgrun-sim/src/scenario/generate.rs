//! Generates a scenario from a seed.

use orgrun::{Cost, Policy, Span};

use super::{
    AgentConfig, Behaviour, Fault, GraphConfig, GraphShape, RunnerKind, Scenario, UserAction,
};
use crate::rng::Rng;

impl Scenario {
    /// Generates a team, a graph, a policy, faults and user actions. Half of the seeds have gates.
    ///
    /// Each fault and user action is disabled in many seeds, because one can prevent the states in
    /// which another exposes a bug.
    pub fn from_seed(seed: u64) -> Self {
        let rng = &mut Rng::new(seed, u64::MAX);
        let (policy, turn_time) = generate_policy(rng);
        let member_count = rng.sample_range(1, 6);
        let has_default_backoff = policy.backoff == Policy::default().backoff;
        let members: Vec<_> = (1..=member_count)
            .map(|number| generate_member(number, has_default_backoff, rng))
            .collect();
        let shape = rng.pick_from([
            GraphShape::Flat,
            GraphShape::Chain,
            GraphShape::Diamond,
            GraphShape::Tree,
            GraphShape::Random,
        ]);
        let task_count = rng.sample_range(8, 120);
        let mut is_selected = |period| rng.sample_one_in(period);
        let faults = (Fault::ALL.iter().copied())
            .filter(|fault| {
                !matches!(fault, Fault::Upgrade | Fault::HostFailure) && !fault.is_for_gates()
            })
            .filter(|fault| is_selected(fault.get_selection_period()))
            .collect();
        let user_actions = UserAction::ALL
            .iter()
            .copied()
            .filter(|action| !action.is_for_gates() && is_selected(action.get_selection_period()))
            .collect();
        let mut scenario = Self {
            fault_duration: rng.sample_fraction(
                Span(turn_time.0 * (10 + task_count / member_count)),
                50,
                200,
            ),
            turn_time,
            faults,
            user_actions,
            evict_after: rng.pick_from([None, Some(1), Some(8)]),
            snapshot_after: rng.pick_from([None, None, Some(2), Some(16)]),
            policy,
            coordinator: (!rng.sample_one_in(4)).then(|| generate_coordinator(rng)),
            members,
            graph: Some(GraphConfig {
                shape,
                task_count: task_count as usize,
                is_mixed: !rng.sample_one_in(5),
                approval_percent: 0,
            }),
            ..Self::default()
        };
        scenario.sample_storage_options(task_count, &mut Rng::new(seed, u64::MAX - 1));
        let rng = &mut Rng::new(seed, u64::MAX - 2);
        if !scenario.faults.contains(&Fault::Upgrade) && rng.sample_range(1, 8) <= 5 {
            scenario.sample_gates(rng);
            scenario.faults.extend(seed.is_multiple_of(8).then_some(Fault::HostFailure));
        }
        scenario
    }

    /// Selects the log's format (1, an upgrade from 1 to 2, or 2 from the launch), and whether an
    /// agent declares a secret. `task_count` is the size of the initial graph.
    fn sample_storage_options(&mut self, task_count: u64, rng: &mut Rng) {
        if rng.sample_one_in(5) {
            self.faults.push(Fault::Upgrade);
            self.user_actions.retain(|action| *action != UserAction::SyncPlan);
        } else if rng.sample_one_in(8) {
            self.policy.max_tasks = Some((task_count + rng.sample_range(0, 6)) as u32);
        }
        if let Some(member) =
            self.members.iter_mut().find(|member| member.runner_kind == RunnerKind::InProcess)
        {
            member.declares_secret = rng.sample_one_in(4);
        }
    }
}

impl Fault {
    fn get_selection_period(self) -> u64 {
        if matches!(self, Self::Crash | Self::SlowDisk) { 2 } else { 3 }
    }
}

impl UserAction {
    fn get_selection_period(self) -> u64 {
        match self {
            Self::Edit | Self::Mail | Self::Retry => 2,
            Self::Fork | Self::Archive | Self::Follow | Self::InvalidRequest => 12,
            _ => 3,
        }
    }
}

/// Returns a policy, and a mean turn time that is well below its timeouts.
fn generate_policy(rng: &mut Rng) -> (Policy, Span) {
    let mut policy = Policy::default();
    if !rng.sample_one_in(3) {
        let unit = rng.pick_from([50, 1000, 10_000]);
        policy.backoff = [1, 5, 15, 20].map(|units| Span(unit * units)).into();
        policy.backoff.truncate(rng.sample_range(1, 4) as usize);
        policy.stale_after = Span(unit * rng.sample_range(4, 30));
        policy.turn_timeout = rng.sample_fraction(policy.stale_after, 80, 600);
    }
    let turn_time = rng.sample_fraction(policy.stale_after, 2, 20);
    policy.max_running_turns = rng.sample_one_in(5).then(|| rng.sample_range(1, 3) as u32);
    policy.max_fruitless_turns = rng.pick_from([50, 50, 12, 3]);
    let turns = rng.sample_range(5, 100);
    match rng.sample_range(0, 19) {
        0 => policy.max_turns = Some(turns),
        1 => policy.max_tokens = Some(turns * 1000),
        2 => policy.max_cost = Some(Cost(turns * 10_000)),
        3 => policy.max_duration = Some(Span(turns * turn_time.0).max(Policy::MIN_DURATION)),
        _ => {}
    }
    (policy, turn_time)
}

/// `Throttled` requires the default backoff, because a day of rate limits takes too many turns with
/// a shorter one.
fn generate_member(number: u64, has_default_backoff: bool, rng: &mut Rng) -> AgentConfig {
    let behaviour = match rng.pick_item(Behaviour::ALL).copied().unwrap_or_default() {
        _ if rng.sample_one_in(3) => {
            rng.pick_from([Behaviour::Good, Behaviour::Flaky, Behaviour::Messaging])
        }
        Behaviour::Throttled if !has_default_backoff || !rng.sample_one_in(3) => {
            Behaviour::RateLimited
        }
        Behaviour::Repairing => Behaviour::EditsGraph,
        behaviour => behaviour,
    };
    AgentConfig {
        id: format!("m{number}").into(),
        role: rng.pick_from([None, Some("dev"), Some("qa")]).map(Into::into),
        writer: behaviour == Behaviour::EditsGraph || rng.sample_one_in(8),
        links: rng.pick_from([None, Some("*"), Some("m1")]).into_iter().map(Into::into).collect(),
        ..generate_agent(behaviour, rng)
    }
}

fn generate_coordinator(rng: &mut Rng) -> AgentConfig {
    use Behaviour::{EditsGraph, Failing, Flaky, Good, Hung, Messaging, RateLimited, Repairing};
    let faulty_behaviour = rng.pick_from([Messaging, Failing, Flaky, Hung, RateLimited]);
    generate_agent(rng.pick_from([Repairing, Repairing, Good, EditsGraph, faulty_behaviour]), rng)
}

fn generate_agent(behaviour: Behaviour, rng: &mut Rng) -> AgentConfig {
    let runner_kind = match rng.sample_range(0, 15) {
        0 => RunnerKind::Absent,
        1..=3 => RunnerKind::Pulled,
        4..=8 => RunnerKind::Remote,
        _ => RunnerKind::InProcess,
    };
    let provider = rng.pick_from([None, Some("north"), Some("south")]).map(Into::into);
    AgentConfig { behaviour, runner_kind, provider, ..AgentConfig::default() }
}
