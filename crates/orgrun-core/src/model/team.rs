//! The definition of a team. It excludes the agents' launch configuration, which is never logged.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::id::check_name;
use super::{AgentId, Code, Policy, Refusal, RunId, Text, Verification, limits};

/// The definition that a run is launched from. The launch stores a copy in the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Team {
    /// The run's id.
    pub name: RunId,
    /// The coordinator's agent. Without one, the user coordinates.
    pub coordinator: Option<Coordinator>,
    /// The agents that can own tasks.
    pub members: Vec<Member>,
    /// The run's retry delays, timeouts and spending limits.
    pub policy: Policy,
    /// The gates that each task's work passes. Without them, a task completes when its agent says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
}

/// The agent that plans tasks and resolves problems.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Coordinator {
    /// The text included in the input of each of the coordinator's turns.
    pub instructions: Text,
    /// Agents with the same label share a rate limit.
    pub provider: Option<Text>,
}

/// An agent that can own tasks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Member {
    /// The member's id, unique within the team.
    pub id: AgentId,
    /// A group name for eligibility lists and links. It grants no permission.
    pub role: Option<Text>,
    /// The text included in the input of each of the member's turns.
    pub instructions: Text,
    /// Agents with the same label share a rate limit.
    pub provider: Option<Text>,
    /// Whether the member may change the task graph.
    pub writer: bool,
    /// The member ids and roles that the member can exchange mail with.
    pub links: Vec<Text>,
}

impl Team {
    /// Creates a team with no agents and the default policy.
    pub fn new(name: impl Into<RunId>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Adds a member.
    pub fn member(mut self, member: impl Into<Member>) -> Self {
        self.members.push(member.into());
        self
    }

    /// Adds a coordinator agent with default settings.
    pub fn with_coordinator(self) -> Self {
        Self { coordinator: Some(Coordinator::default()), ..self }
    }

    /// Sets the gates that each task's work passes.
    pub fn with_verification(self, verification: Verification) -> Self {
        Self { verification: Some(verification), ..self }
    }

    /// Refuses a team with an invalid name, policy, coordinator or member.
    pub fn check(&self) -> Result<(), Refusal> {
        self.name.check()?;
        self.policy.check()?;
        if let Some(coordinator) = &self.coordinator {
            check_profile(&coordinator.instructions, coordinator.provider.as_deref())?;
        }
        self.verification.iter().try_for_each(|gates| gates.check_against(&self.members))?;
        Member::check_all(&self.members.iter().collect::<Vec<_>>())
    }
}

impl Member {
    /// Creates a member with `id` and default settings.
    pub fn new(id: impl Into<AgentId>) -> Self {
        Self { id: id.into(), ..Self::default() }
    }

    /// Whether `name`, an entry of an eligibility or link list, matches this member.
    pub fn matches_name(&self, name: &str) -> bool {
        name == "*" || name == self.id.as_str() || Some(name) == self.role.as_deref()
    }

    /// Validates the fields that do not depend on other members.
    pub fn check(&self) -> Result<(), Refusal> {
        self.id.check()?;
        let id = self.id.as_str().to_ascii_lowercase();
        if ["coordinator", "user", "watchdog"].contains(&id.as_str()) {
            let message = format!("The member id {} is reserved. Pick another.", self.id);
            return Err(Code::InvalidArguments.with_message(message));
        }
        self.role.as_deref().map_or(Ok(()), |role| check_name("role", role))?;
        limits::check("list of links", self.links.len(), limits::MEMBERS, "entries")?;
        check_profile(&self.instructions, self.provider.as_deref())
    }

    pub(crate) fn check_all(members: &[&Member]) -> Result<(), Refusal> {
        limits::check("team", members.len(), limits::MEMBERS, "members")?;
        let mut member_ids = BTreeSet::new();
        for member in members {
            member.check()?;
            if !member_ids.insert(&member.id) {
                let message = format!("Two members are called {}. Rename one.", member.id);
                return Err(Code::InvalidArguments.with_message(message));
            }
            // Every member can already mail these two, so a link to them has no effect.
            let is_known = |link: &str| {
                ["coordinator", "user"].contains(&link)
                    || members.iter().any(|member| member.matches_name(link))
            };
            if let Some(link) = member.links.iter().find(|link| !is_known(link)) {
                return Err(Code::UnknownMember.with_message(format!(
                    "{} links to {link:?}, which is no member's id or role. Correct the link.",
                    member.id
                )));
            }
        }
        Ok(())
    }
}

impl From<&str> for Member {
    fn from(id: &str) -> Self {
        Self::new(id)
    }
}

fn check_profile(instructions: &str, provider: Option<&str>) -> Result<(), Refusal> {
    limits::check_text("text of the instructions", instructions)?;
    limits::check("provider label", provider.map_or(0, str::len), limits::ID_BYTES, "bytes")
}
