//! The agents of a run, with their queues, mailboxes and retry state.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    AgentIndex, AgentSet, Calls, QueueSequence, TaskIndex, Turn, UnsavedTurn, Wait, Waits,
};
use crate::{
    AgentId, Mail, MailId, MailKind, Member, ProblemId, Seq, Text, Time, TurnId, Usage, WaitCause,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Agent {
    #[serde(with = "crate::state::as_json")]
    pub profile: Member,
    /// The first member with the same role. Its index identifies the role.
    pub role_representative: Option<AgentIndex>,
    /// The members with this agent's role, if this agent is the role's representative.
    pub role_members: AgentSet,
    /// The first agent with the same provider label, or this agent if it has none.
    pub provider_representative: AgentIndex,
    /// The provider's rate limit, if this agent is the provider's representative.
    pub throttle: Option<Throttle>,
    pub session: u32,
    pub turn: Option<Turn>,
    pub queue: BTreeMap<QueueSequence, TaskIndex>,
    #[serde(with = "crate::state::as_json")]
    pub unread: BTreeMap<MailId, Mail>,
    /// The unread mail that starts a turn, with its position relative to the tasks in `queue`.
    pub waking_mail: BTreeMap<MailId, QueueSequence>,
    /// The highest mail id that a failed turn of this agent received.
    pub last_failed_mail: MailId,
    pub mail_problem: Option<ProblemId>,
    pub failures: u32,
    pub crashes: u32,
    pub last_error: Option<Text>,
    pub wait: Option<(Wait, WaitCause)>,
    /// The calls that its turns committed since its last successful turn.
    pub earlier_calls: Calls,
    pub turns: u64,
    #[serde(with = "crate::state::as_json")]
    pub usage: Usage,
    pub revocations: u32,
    pub revoked_through: TurnId,
    /// The submissions that it may review and that no turn reviews, in order of arrival.
    pub reviews: BTreeSet<(Seq, TaskIndex)>,
    pub unsaved_turn: Option<UnsavedTurn>,
}

impl Agent {
    pub fn id(&self) -> &AgentId {
        &self.profile.id
    }

    /// Returns the unread mail that `turn` has not received.
    pub fn iter_unshown_mail<'a>(
        &'a self,
        turn: &'a Turn,
    ) -> impl Iterator<Item = &'a Mail> + Clone {
        self.unread.values().filter(|mail| !turn.shown_mail.contains(&mail.id))
    }

    pub fn has_only_notice(&self) -> bool {
        self.waking_mail.len() == 1
            && self.waking_mail.keys().all(|id| self.unread[id].kind == MailKind::Notice)
    }
}

/// A series of consecutive rate limits from one provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Throttle {
    pub since: Time,
    pub until: Time,
    pub streak: u32,
    /// The outcomes of turns that started before this log entry do not update the rate limit.
    pub seq: Seq,
}

/// The members that one entry of an eligibility list matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Pool {
    Everyone,
    Role(AgentIndex),
    Member(AgentIndex),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AgentRegistry {
    agents: Vec<Agent>,
    by_id: HashMap<AgentId, AgentIndex>,
    roles: HashMap<Text, AgentIndex>,
    pub coordinator_has_agent: bool,
    /// Every agent except the coordinator.
    pub members: AgentSet,
    pub running: AgentSet,
    /// The agents with a queued task.
    pub queued: AgentSet,
    /// The agents with unread waking mail.
    pub with_waking_mail: AgentSet,
    /// The agents with an open `mail_undeliverable` problem.
    pub mail_problems: AgentSet,
    pub exhausted: AgentSet,
    /// The agents that have had work and no runner for `stale_after`.
    pub absent: AgentSet,
    pub delayed: AgentSet,
    pub waits: Waits<AgentIndex>,
    pub reviewers: AgentSet,
    /// The only reviewer of a team with other members. `*` in an eligibility list omits it.
    sole_reviewer: AgentSet,
    /// The agents with an entry in `reviews`.
    pub with_reviews: AgentSet,
    /// The agents with an `unsaved_turn`.
    pub saving: AgentSet,
    /// The agents whose save is running, or has failed and waits for a retry.
    pub save_started: AgentSet,
    /// The agents in whose working directory the check of their submission runs.
    pub checking: AgentSet,
}

impl AgentRegistry {
    /// The first agent added is the coordinator.
    pub fn add(&mut self, profile: Member, session: u32) {
        let index = AgentIndex(self.agents.len() as u16);
        let shares_provider = |agent: &&Agent| {
            profile.provider.is_some() && agent.profile.provider == profile.provider
        };
        let provider_representative =
            self.agents.iter().find(shares_provider).map_or(index, |a| a.provider_representative);
        let role_representative =
            profile.role.clone().map(|role| *self.roles.entry(role).or_insert(index));
        self.by_id.insert(profile.id.clone(), index);
        self.members.set_membership(index, index != AgentIndex::COORDINATOR);
        self.agents.push(Agent {
            profile,
            role_representative,
            provider_representative,
            session,
            ..Agent::default()
        });
        if let Some(representative) = role_representative {
            self[representative].role_members.set_membership(index, true);
        }
    }

    /// Resolves the member ids and roles of the reviewers. No task may be indexed meanwhile.
    pub fn set_reviewers(&mut self, names: &[Text]) {
        self.sole_reviewer = AgentSet::default();
        self.reviewers = self.resolve_names(names);
        if self.reviewers.len() == 1 && self.members.len() > 1 {
            self.sole_reviewer = self.reviewers;
        }
    }

    /// Returns the reviewers that are not among `authors`.
    pub fn exclude_authors(&self, authors: &[AgentId]) -> AgentSet {
        let authors = authors.iter().filter_map(|id| self.find(id.as_str()));
        authors.fold(self.reviewers, |reviewers, author| reviewers - AgentSet::singleton(author))
    }

    pub fn len(&self) -> usize {
        self.agents.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (AgentIndex, &Agent)> {
        (0..).map(AgentIndex).zip(&self.agents)
    }

    pub fn find(&self, id: &str) -> Option<AgentIndex> {
        self.by_id.get(id).copied()
    }

    pub fn find_member(&self, id: &str) -> Option<AgentIndex> {
        self.find(id).filter(|index| *index != AgentIndex::COORDINATOR)
    }

    /// Returns the members, and the coordinator if it has an agent.
    pub fn get_all_agents(&self) -> AgentSet {
        let mut agents = self.members;
        agents.set_membership(AgentIndex::COORDINATOR, self.coordinator_has_agent);
        agents
    }

    /// Returns the agents that are exhausted or absent.
    pub fn get_unavailable(&self) -> AgentSet {
        self.exhausted | self.absent
    }

    pub fn iter_ids(&self, agents: AgentSet) -> impl Iterator<Item = &AgentId> {
        agents.iter().map(|index| self[index].id())
    }

    /// Returns the pools that `name` matches. A name can be both a member id and a role.
    pub fn find_pools_by_name(&self, name: &str) -> impl Iterator<Item = Pool> + use<> {
        let pools = match name {
            "*" => [Some(Pool::Everyone), None],
            _ => [
                self.find_member(name).map(Pool::Member),
                self.roles.get(name).copied().map(Pool::Role),
            ],
        };
        pools.into_iter().flatten()
    }

    pub fn iter_member_pools(&self, member: AgentIndex) -> impl Iterator<Item = Pool> + use<> {
        let pools = [
            (!self.sole_reviewer.contains(member)).then_some(Pool::Everyone),
            self[member].role_representative.map(Pool::Role),
            Some(Pool::Member(member)),
        ];
        pools.into_iter().flatten().filter(move |_| member != AgentIndex::COORDINATOR)
    }

    pub fn get_pool_members(&self, pool: Pool) -> AgentSet {
        match pool {
            Pool::Everyone => self.members - self.sole_reviewer,
            Pool::Role(representative) => self[representative].role_members,
            Pool::Member(member) => AgentSet::singleton(member),
        }
    }

    pub fn resolve_names(&self, names: &[Text]) -> AgentSet {
        let pools = names.iter().flat_map(|name| self.find_pools_by_name(name));
        pools.fold(AgentSet::default(), |set, pool| set | self.get_pool_members(pool))
    }

    /// Whether `from` may mail `to`. The coordinator is linked to every member, and links are
    /// symmetric.
    pub fn can_mail(&self, from: AgentIndex, to: AgentIndex) -> bool {
        let has_link = |a: AgentIndex, b: AgentIndex| {
            a == AgentIndex::COORDINATOR
                || self[a].profile.links.iter().any(|name| self[b].profile.matches_name(name))
        };
        from != to && (has_link(from, to) || has_link(to, from))
    }

    pub fn set_wait(&mut self, index: AgentIndex, wait: Option<(Wait, WaitCause)>) {
        if let Some((old_wait, _)) = std::mem::replace(&mut self[index].wait, wait) {
            self.waits.set_membership(index, old_wait, false);
        }
        if let Some((new_wait, _)) = wait {
            self.waits.set_membership(index, new_wait, true);
        }
        self.delayed.set_membership(index, wait.is_some());
    }
}

impl Index<AgentIndex> for AgentRegistry {
    type Output = Agent;

    fn index(&self, index: AgentIndex) -> &Agent {
        &self.agents[index.index()]
    }
}

impl IndexMut<AgentIndex> for AgentRegistry {
    fn index_mut(&mut self, index: AgentIndex) -> &mut Agent {
        &mut self.agents[index.index()]
    }
}
