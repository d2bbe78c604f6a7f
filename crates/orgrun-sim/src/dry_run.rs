//! Dry runs: simulations of a user's own team and plan.

use std::fmt;

use orgrun::{RunActivity, Span, Summary, TaskId, TaskSpec, Team, limits};
use serde::Serialize;

use crate::{AgentConfig, Behaviour, Scenario, WorkConfig};

impl Scenario {
    /// Builds a scenario in which every member of `team` is `Flaky`, with no other fault. The
    /// simulated coordinator repairs nothing, so any work that would need repair is reported as a
    /// stall.
    ///
    /// The mean turn time is five minutes, or a third of `stale_after` or `turn_timeout` if that is
    /// less. Ten percent of the turns fail. If the team has a check, it takes one minute on average,
    /// and ten percent of the submissions fail it.
    pub fn from_team(team: Team, tasks: Vec<TaskSpec>) -> Self {
        let Team { name, coordinator, members, policy, verification } = team;
        let has_check = verification.as_ref().is_some_and(|gates| gates.check.is_some());
        let simulate_member = |member: orgrun::Member| AgentConfig {
            id: member.id,
            behaviour: Behaviour::Flaky,
            role: member.role,
            provider: member.provider,
            writer: member.writer,
            links: member.links,
            ..AgentConfig::default()
        };
        Self {
            name,
            turn_time: Span::minutes(5)
                .min(Span(policy.stale_after.min(policy.turn_timeout).0 / 3)),
            failure_percent: 10,
            turn_tokens: 0,
            has_repair_phase: false,
            policy,
            work: WorkConfig {
                defect_percent: if has_check { 10 } else { 0 },
                ..WorkConfig::default()
            },
            verification,
            coordinator: coordinator.map(|coordinator| AgentConfig {
                provider: coordinator.provider,
                ..AgentConfig::default()
            }),
            members: members.into_iter().map(simulate_member).collect(),
            tasks,
            ..Self::default()
        }
    }
}

/// The results of simulating one team and plan under many seeds.
#[derive(Clone, Debug, Serialize)]
pub struct DryRunReport {
    /// The number of simulated seeds.
    pub seeds: usize,
    /// The number of seeds that finished without user intervention.
    pub finished: usize,
    /// The durations of the finished runs.
    pub time: Option<Distribution<Span>>,
    /// The turn counts of the finished runs.
    pub turns: Option<Distribution<u64>>,
    /// The reasons why the other runs stopped, in descending order of frequency.
    pub stalls: Vec<Stall>,
}

/// The distribution of a set of samples.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Distribution<T> {
    /// The minimum.
    pub min: T,
    /// The 50th percentile.
    pub median: T,
    /// The 90th percentile.
    pub p90: T,
    /// The maximum.
    pub max: T,
}

/// One reason why simulated runs required user intervention.
#[derive(Clone, Debug, Serialize)]
pub struct Stall {
    /// The kind of problem, or the limit at which the run paused.
    pub kind: &'static str,
    /// The number of seeds that stopped for this reason.
    pub seeds: usize,
    /// The blocked tasks, in descending order of frequency.
    pub task_ids: Vec<TaskId>,
    /// The problem's description from one of those seeds.
    pub example: String,
}

impl<T: Copy + Ord> Distribution<T> {
    fn from_samples(samples: impl Iterator<Item = T>) -> Option<Self> {
        let mut samples: Vec<_> = samples.collect();
        samples.sort_unstable();
        let get_percentile = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1];
        Some(Self {
            min: *samples.first()?,
            median: get_percentile(50),
            p90: get_percentile(90),
            max: get_percentile(100),
        })
    }
}

impl DryRunReport {
    /// Aggregates the [settled summary](crate::Simulation::settled_summary) of each seed.
    pub fn from_summaries(summaries: &[Summary]) -> Self {
        let iter_finished =
            || summaries.iter().filter(|summary| summary.standing == RunActivity::Done);
        let problems = orgrun::ProblemKind::ALL.iter().filter_map(|kind| {
            let has_kind =
                |summary: &Summary| summary.problems.iter().any(|problem| problem.kind == *kind);
            let iter_all = || {
                summaries
                    .iter()
                    .flat_map(|summary| &summary.problems)
                    .filter(|problem| problem.kind == *kind)
            };
            Some(Stall {
                kind: kind.as_str(),
                seeds: summaries.iter().filter(|summary| has_kind(summary)).count(),
                task_ids: sort_by_frequency(iter_all().flat_map(|problem| &problem.task_ids)),
                example: iter_all().next()?.text.clone(),
            })
        });
        let pauses = orgrun::PauseCause::ALL.iter().filter_map(|cause| {
            let iter_paused =
                || summaries.iter().filter(|summary| summary.pause_cause == Some(*cause));
            let open = iter_paused().next()?.counts.open();
            Some(Stall {
                kind: cause.as_str(),
                seeds: iter_paused().count(),
                task_ids: Vec::new(),
                example: format!("The run paused itself at this limit, with {open} tasks open."),
            })
        });
        let mut stalls: Vec<_> = problems.chain(pauses).collect();
        stalls.sort_by_key(|stall| std::cmp::Reverse(stall.seeds));
        Self {
            seeds: summaries.len(),
            finished: iter_finished().count(),
            time: Distribution::from_samples(
                iter_finished().map(|summary| summary.updated_at - summary.launched_at),
            ),
            turns: Distribution::from_samples(iter_finished().map(|summary| summary.turns_started)),
            stalls,
        }
    }
}

fn sort_by_frequency<'a>(ids: impl Iterator<Item = &'a TaskId>) -> Vec<TaskId> {
    let mut counts = std::collections::BTreeMap::<_, usize>::new();
    ids.for_each(|id| *counts.entry(id).or_default() += 1);
    let mut ids: Vec<_> = counts.keys().copied().cloned().collect();
    ids.sort_by_key(|id| std::cmp::Reverse(counts[id]));
    ids
}

impl fmt::Display for DryRunReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} of {} simulations finished without user intervention.",
            self.finished, self.seeds
        )?;
        if let Some((time, turns)) = self.time.zip(self.turns) {
            let round_to_seconds =
                |span: Span| if span.0 < 10_000 { span } else { Span(span.0 / 1000 * 1000) };
            let rows = [
                ("", ["min", "median", "p90", "max"].map(String::from)),
                (
                    "time",
                    [time.min, time.median, time.p90, time.max]
                        .map(|span| round_to_seconds(span).to_string()),
                ),
                (
                    "turns",
                    [turns.min, turns.median, turns.p90, turns.max].map(|count| count.to_string()),
                ),
            ];
            writeln!(f)?;
            for (name, [min, median, p90, max]) in rows {
                writeln!(f, "{name:<6}{min:>14}{median:>14}{p90:>14}{max:>14}")?;
            }
        }
        for Stall { kind, seeds, task_ids, example } in &self.stalls {
            writeln!(f, "\n{seeds} stalled on {kind}. For example: {example}")?;
            if !task_ids.is_empty() {
                writeln!(f, "  Tasks: {}", limits::format_list(task_ids, 10))?;
            }
        }
        Ok(())
    }
}
