//! Applies the events that change a run's lifecycle and membership.

use std::collections::BTreeMap;

use crate::state::{AgentIndex, AlertSubject, Alerts, RunLifecycle};
use crate::{AgentId, Member, RunId, SessionId, State, Team, Text, TurnId, limits};

const MEMBER_LIST_BYTES: usize = 2000;

impl State {
    pub(super) fn launch(&mut self, team: &Team, instance: &Text) {
        *self = Self {
            team: team.clone(),
            instance: instance.clone(),
            policy: team.policy.clone(),
            last_entry: self.last_entry,
            launched_at: self.last_entry.at,
            ..Self::default()
        };
        let coordinator = team.coordinator.clone().unwrap_or_default();
        self.registry.coordinator_has_agent = team.coordinator.is_some();
        self.register_agent(Member {
            instructions: coordinator.instructions,
            provider: coordinator.provider,
            writer: true,
            ..Member::new(AgentId::COORDINATOR)
        });
        team.members.iter().for_each(|member| self.register_agent(member.clone()));
        self.update_reviewers();
        self.update_member_list_text();
    }

    pub(super) fn set_lifecycle(&mut self, lifecycle: RunLifecycle) {
        self.lifecycle = lifecycle;
        self.problems.notices_sent = 0;
    }

    /// Also resolves rate limit alerts, because an idle run has no work to delay.
    pub(super) fn enter_idle(&mut self) {
        for agent in self.registry.get_all_agents().iter() {
            self.alerts
                .resolve(AlertSubject::RateLimit(self.registry[agent].provider_representative));
        }
        self.set_lifecycle(RunLifecycle::Idle);
    }

    pub(super) fn resume(&mut self) {
        self.alerts.resolve(AlertSubject::Pause);
        let RunLifecycle::Paused { was_working, since, .. } = self.lifecycle else { return };
        self.paused_duration.0 =
            self.paused_duration.0.saturating_add((self.last_entry.at - since).0);
        self.set_lifecycle(if was_working { RunLifecycle::Working } else { RunLifecycle::Idle });
    }

    pub(super) fn archive(&mut self) {
        for index in self.registry.get_all_agents().iter() {
            let agent = &self.registry[index];
            let (id, unread): (_, Vec<_>) =
                (agent.id().clone(), agent.unread.keys().copied().collect());
            self.remove_mail(&id, &unread);
        }
        for (id, problem) in self.problems.open.clone() {
            let tasks: Vec<_> =
                problem.tasks.iter().map(|index| self.graph.id(*index).clone()).collect();
            self.clear_problem(id, &tasks);
        }
        self.alerts = Alerts::default();
        self.set_lifecycle(RunLifecycle::Archived);
    }

    /// Opens new sessions, so that the fork rejects calls from the original's later turns.
    pub(super) fn fork(&mut self, name: &RunId, instance: &Text) {
        (self.team.name, self.instance) = (name.clone(), instance.clone());
        self.last_inherited_turn = TurnId(self.turns.len() as u64);
        // The original run may continue the same conversations.
        self.conversations = Default::default();
        self.alerts = Alerts::default();
        // The fork's user has received no alert, so an incident must not suppress a later one.
        self.problems.incidents.clear();
        // The fork has a target of its own, which contains no part of the original's pending merge.
        (self.pipeline.merge, self.pipeline.base) = Default::default();
        for index in (0..self.registry.len() as u16).map(AgentIndex) {
            self.registry[index].session = self.open_session(None);
        }
    }

    pub(super) fn add_member(&mut self, member: &Member) {
        self.reindex_open_tasks(|state| state.register_agent(member.clone()));
        self.update_member_list_text();
    }

    /// Applies a `change` to the members or the gates, which can alter the pools and the reviewers
    /// of every open task.
    pub(super) fn reindex_open_tasks(&mut self, change: impl FnOnce(&mut Self)) {
        let open = self.graph.open.clone();
        open.iter().for_each(|index| self.set_indexed(*index, false));
        change(self);
        self.update_reviewers();
        for index in open {
            self.set_indexed(index, true);
            self.update_diagnosis(index);
        }
    }

    fn update_reviewers(&mut self) {
        let gates = self.team.verification.as_ref();
        self.registry.set_reviewers(gates.map_or(&[], |gates| &gates.reviewers));
    }

    pub(super) fn open_session(&mut self, bound_session: Option<SessionId>) -> u32 {
        let session_index = self.sessions.len();
        self.sessions.push(
            bound_session.unwrap_or_else(|| format!("{}-{session_index}", self.instance).into()),
        );
        session_index as u32
    }

    fn register_agent(&mut self, profile: Member) {
        if self.registry.len() <= limits::MEMBERS {
            let session = self.open_session(None);
            self.registry.add(profile, session);
        }
    }

    fn update_member_list_text(&mut self) {
        let mut by_role = BTreeMap::<_, Vec<_>>::new();
        for member in self.registry.members.iter().map(|index| &self.registry[index].profile) {
            by_role.entry(member.role.as_deref()).or_default().push(member.id.as_str());
        }
        let groups = by_role.into_iter().map(|(role, ids)| match role {
            Some(role) => format!("{} (role {role})", ids.join(", ")),
            None => ids.join(", "),
        });
        let text = groups.collect::<Vec<_>>().join("; ").into();
        self.member_list_text = limits::truncate_end(&text, MEMBER_LIST_BYTES);
    }
}
