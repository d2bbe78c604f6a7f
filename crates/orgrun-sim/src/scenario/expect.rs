//! The assertions of a scenario file, in addition to the rules that hold for every run.

use std::collections::BTreeMap;

use orgrun::{AgentId, RunActivity, Summary};
use serde::{Deserialize, Serialize};

use super::Scenario;
use crate::Coverage;
use crate::check::{CheckResult, ensure};

/// The expected state of the run when it first settles after fault injection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expectations {
    /// Whether the run is done or requires user intervention.
    #[serde(rename = "standing")]
    pub activity: Option<RunActivity>,
    /// The number of log entries.
    #[serde(rename = "commits")]
    pub entry_count: Option<ExpectedCount>,
    /// The turn count of each listed agent.
    pub turns: BTreeMap<AgentId, ExpectedCount>,
    /// Coverage counts, by group and row name.
    pub count: BTreeMap<String, BTreeMap<String, ExpectedCount>>,
}

/// An exact count, or an inclusive range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a count, or a [min, max] pair")]
pub enum ExpectedCount {
    /// Exactly this count.
    Exactly(u64),
    /// The inclusive minimum and maximum.
    Between(u64, u64),
}

impl ExpectedCount {
    fn check(self, label: impl std::fmt::Display, actual: u64) -> CheckResult {
        let allowed = match self {
            Self::Exactly(count) => count..=count,
            Self::Between(min, max) => min..=max,
        };
        ensure!(
            Expectation,
            allowed.contains(&actual),
            "{label} is {actual}, expected {allowed:?}"
        );
        Ok(())
    }
}

impl Expectations {
    fn list_counts(&self) -> impl Iterator<Item = (&str, &str, ExpectedCount)> {
        self.count.iter().flat_map(|(group, names)| {
            names.iter().map(move |(name, count)| (group.as_str(), name.as_str(), *count))
        })
    }

    /// Returns an error message for the first unknown agent or coverage row, which would always
    /// count as zero.
    pub(super) fn find_unknown_name(&self, scenario: &Scenario) -> Option<String> {
        let is_on_team = |id: &AgentId| {
            *id == AgentId::COORDINATOR || scenario.members.iter().any(|agent| agent.id == *id)
        };
        if let Some(id) = self.turns.keys().find(|id| !is_on_team(id)) {
            return Some(format!(
                "`expect.turns` names {id}, which is not an agent of the scenario"
            ));
        }
        let empty_coverage = Coverage::default();
        let (group, name, _) = self
            .list_counts()
            .find(|(group, name, _)| empty_coverage.get_count(group, name).is_none())?;
        Some(format!(
            "`expect.count` names {group}.{name}; `orgrun sim --coverage` lists the valid names"
        ))
    }

    pub(crate) fn check(&self, summary: &Summary, coverage: &Coverage) -> CheckResult {
        let activity = summary.standing;
        ensure!(
            Expectation,
            self.activity.is_none_or(|expected| expected == activity),
            "the run's `standing` is {activity}"
        );
        self.entry_count
            .map_or(Ok(()), |count| count.check("the number of log entries", summary.seq))?;
        for (id, count) in &self.turns {
            let agent =
                summary.members.iter().chain(&summary.coordinator).find(|agent| agent.id == *id);
            count.check(
                format_args!("the turn count of {id}"),
                agent.map_or(0, |agent| agent.turns),
            )?;
        }
        self.list_counts().try_for_each(|(group, name, count)| {
            count
                .check(format_args!("{group}.{name}"), coverage.get_count(group, name).unwrap_or(0))
        })
    }
}
