//! The aggregated results of many seeds.

use std::fmt;

use orgrun::{Digest, LogEntry};
use serde::Serialize;

use crate::shrink::shrink_scenario;
use crate::{Coverage, Scenario, Simulation, Violation};

/// The number of trailing log entries that a failure includes.
const REPORTED_ENTRY_COUNT: usize = 6;

/// The aggregated results of many seeds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The number of simulated seeds.
    #[serde(rename = "seeds")]
    pub seed_count: u64,
    /// The total number of log entries in all runs.
    #[serde(rename = "commits")]
    pub entry_count: u64,
    /// The seeds that violated a rule.
    pub failures: Vec<Failure>,
    /// A hash of every byte of every log, in order.
    pub digest: Digest,
    /// Coverage counts, summed over all seeds.
    pub coverage: Coverage,
}

/// A seed that violated a rule.
#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    /// The seed that reproduces the violation.
    pub seed: u64,
    /// The violated rule and the observed values.
    #[serde(flatten)]
    pub violation: Violation,
    /// The last log entries of the most recently written run.
    #[serde(rename = "last_commits")]
    pub last_entries: Vec<LogEntry>,
    /// The TOML of a smaller scenario that violates the same rule, for each rule's first failure.
    #[serde(rename = "shrunk")]
    pub minimized_scenario: Option<String>,
}

impl Report {
    /// Simulates `seed` and adds its results. If `scenario` is `None`, the seed generates one.
    pub fn simulate(&mut self, scenario: Option<&Scenario>, seed: u64) -> Simulation {
        let generated;
        let scenario = match scenario {
            Some(scenario) => scenario,
            None => {
                generated = Scenario::from_seed(seed);
                &generated
            }
        };
        let simulation = Simulation::run(scenario, seed);
        self.seed_count += 1;
        self.entry_count += simulation.count_entries();
        self.coverage.merge(&simulation.coverage);
        for run in &simulation.runs {
            self.digest = Digest::compute([self.digest.0, run.hash.0].as_flattened());
        }
        if let Some(violation) = simulation.violation.clone() {
            let is_first = self.failures.iter().all(|other| other.violation.rule != violation.rule);
            let minimized_scenario =
                is_first.then(|| shrink_scenario(scenario, seed, violation.rule).to_toml());
            let logs = simulation.runs.iter().map(|run| run.entries.as_slice());
            let log = logs.max_by_key(|log| log.last().map(|last| last.at)).unwrap_or_default();
            let last_entries = log[log.len().saturating_sub(REPORTED_ENTRY_COUNT)..].to_vec();
            self.failures.push(Failure { seed, violation, last_entries, minimized_scenario });
        }
        simulation
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, violation: Violation { rule, detail }, last_entries, minimized_scenario } =
            self;
        writeln!(
            f,
            "Seed {seed} violated the rule that {rule}:\n  {detail}\n\nThe last log entries:"
        )?;
        for entry in last_entries {
            writeln!(f, "  {} at {}", entry.seq, entry.at)?;
            for event in &entry.events {
                writeln!(f, "    {event}")?;
            }
        }
        match minimized_scenario {
            Some(file) => write!(f, "\nThis smaller scenario violates the same rule:\n\n{file}"),
            None => Ok(()),
        }
    }
}
