//! Implements the controls that change a launched team or apply an edited definition or plan.

use super::{Actor, DecisionContext};
use crate::results::{
    AddMemberResult, BindSessionResult, ImportResult, PolicyResult, ReconcileResult,
};
use crate::state::AgentIndex;
use crate::{
    AgentId, Code, Event, Json, Member, Principal, Refusal, SessionId, Task, TaskSpec, Team, limits,
};

impl DecisionContext<'_> {
    pub(super) fn change_policy(&mut self, changes: &Json) -> Result<PolicyResult, Refusal> {
        let policy = self.state.policy.with_changes(changes)?;
        let result = PolicyResult { policy: policy.clone() };
        if policy != self.state.policy {
            self.emit(Event::PolicyChanged { policy: Box::new(policy), declared: None });
        }
        Ok(result)
    }

    pub(super) fn add_member(&mut self, member: &Member) -> Result<AddMemberResult, Refusal> {
        if member.writer {
            return Err(Code::InvalidArguments
                .with_message("Writers are fixed at launch. Add this member without `writer`."));
        }
        let registry = &self.state.registry;
        if registry.find(member.id.as_str()).is_none_or(|index| registry[index].profile != *member)
        {
            self.add_members(std::slice::from_ref(member))?;
        }
        Ok(AddMemberResult { id: member.id.clone() })
    }

    pub(super) fn bind_session(
        &mut self,
        agent: &AgentId,
        session: &SessionId,
    ) -> Result<BindSessionResult, Refusal> {
        let state = self.state;
        let index = state.resolve_agent(agent)?;
        let is_in_session =
            |other: AgentIndex| state.sessions[state.registry[other].session as usize] == *session;
        match state.registry.get_all_agents().iter().find(|other| is_in_session(*other)) {
            None => {
                self.emit(Event::SessionBound { agent: agent.clone(), session: session.clone() })
            }
            Some(other) if other == index => {}
            Some(other) => {
                let message = format!(
                    "That session is bound to {}. Give each agent its own.",
                    state.registry[other].id()
                );
                return Err(Code::InvalidArguments.with_message(message));
            }
        }
        Ok(BindSessionResult { agent: agent.clone(), session: session.clone() })
    }

    pub(super) fn reconcile_team(&mut self, team: &Team) -> Result<ReconcileResult, Refusal> {
        let (state, registry) = (self.state, &self.state.registry);
        let (mut added, mut ignored) = (Vec::new(), Vec::new());
        for member in &team.members {
            match registry.find(member.id.as_str()) {
                Some(index) => {
                    ignored.extend(describe_member_differences(member, &registry[index].profile))
                }
                None => {
                    ignored.extend(member.writer.then(|| {
                        format!(
                            "{} joins as a plain member: Writers are fixed at launch",
                            member.id
                        )
                    }));
                    added.push(Member { writer: false, ..member.clone() });
                }
            }
        }
        let removed_ids = registry
            .iter_ids(registry.members)
            .filter(|id| team.members.iter().all(|member| member.id != **id));
        ignored.extend(
            removed_ids.map(|id| format!("{id} is not in the definition, and stays on the roster")),
        );
        if team.coordinator != state.team.coordinator {
            ignored.push("the coordinator differs, and stays as it was at launch; only a run with a new name can have another".into());
        }
        self.add_members(&added)?;
        self.change_verification(team)?;

        // Applies only the keys that the definition changed, which preserves the user's other
        // changes.
        let changes = team.policy.diff_from(&state.team.policy);
        if !changes.is_empty() {
            let policy = Box::new(state.policy.with_changes(&changes)?);
            self.emit(Event::PolicyChanged {
                policy,
                declared: Some(Box::new(team.policy.clone())),
            });
        }
        let added = added.into_iter().map(|member| member.id).collect();
        Ok(ReconcileResult { added, policy: changes, ignored })
    }

    pub(super) fn import_plan(&mut self, tasks: &[TaskSpec]) -> Result<ImportResult, Refusal> {
        let graph = &self.state.graph;
        let (mut new, mut differing, mut renamed) = (Vec::new(), Vec::new(), Vec::new());
        for task in tasks {
            let id = task.id.as_ref().ok_or_else(|| {
                Code::InvalidArguments.with_message(format!(
                    "The plan's task {:?} has no id. Give it one.",
                    task.subject
                ))
            })?;
            match graph.find_node(id) {
                Some(node) if node.task.subject != task.subject && !node.task.status.is_open() => {
                    differing.push(id);
                    renamed.push(format!("{id} {}", limits::quote(&task.subject)));
                }
                Some(node) => {
                    differing.extend(self.differs_from_plan(task, &node.task).then_some(id))
                }
                None => new.push(task),
            }
        }
        if !new.is_empty() {
            self.check_graph_mutable(Actor::User)?;
            self.create_tasks(&Principal::User, new.iter().copied())?;
        }
        let differing = limits::format_list(differing, 20);
        let ignored = (!differing.is_empty()).then(|| {
            format!("these tasks differ in the plan, and stay as they are in the run: {differing}")
        });
        let skipped = (!renamed.is_empty()).then(|| {
            let renamed = limits::format_list(renamed, 5);
            format!("these ended under another subject, and will not be done again; if they are new work, give them new ids or start a new run under another name: {renamed}")
        });
        Ok(ImportResult { added: new.len(), ignored: ignored.into_iter().chain(skipped).collect() })
    }

    /// Compares a task with its plan, ignoring changes that claims and replacements made to its
    /// owner and dependencies.
    fn differs_from_plan(&self, planned: &TaskSpec, task: &Task) -> bool {
        let graph = &self.state.graph;
        let resolve_edges = |ids: &[_]| {
            ids.iter()
                .map(|id| graph.resolve_replacement(id).clone())
                .collect::<std::collections::BTreeSet<_>>()
        };
        planned.subject != task.subject
            || planned.description != task.description
            || planned.priority != task.priority
            || planned.eligible_member_ids != task.eligible_member_ids
            || planned.metadata != task.metadata
            || task.attempts.is_empty() && planned.owner != task.owner
            || resolve_edges(&planned.depends_on) != resolve_edges(&task.depends_on)
    }

    /// Refuses to add or remove the workspace or the check while a submission or a job relies on it.
    fn change_verification(&mut self, team: &Team) -> Result<(), Refusal> {
        let (state, verification) = (self.state, team.verification.as_ref());
        if verification == state.verification() {
            return Ok(());
        }
        let job_settings =
            verification.map_or_default(|gates| (gates.workspace, gates.check.is_some()));
        let has_saved_work =
            state.graph.iter_nodes(&state.graph.open).any(|(_, node)| node.task.revision.is_some());
        let is_in_use = state.counts().submitted > 0
            || !state.pipeline.jobs.is_empty()
            || !state.registry.saving.is_empty();
        if job_settings.0 != state.has_workspace() && (is_in_use || has_saved_work)
            || state.has_check() && !job_settings.1 && !job_settings.0 && is_in_use
        {
            return Err(Code::RunNotAccepting.with_message(format!(
                "Run {} has unfinished work, so its workspace or check cannot be added or removed. Restore the setting until that work has ended, or use a new run name.",
                state.run()
            )));
        }
        self.emit(Event::VerificationChanged { verification: verification.cloned().map(Box::new) });
        Ok(())
    }

    fn add_members(&mut self, new_members: &[Member]) -> Result<(), Refusal> {
        let registry = &self.state.registry;
        let all_members: Vec<_> = registry
            .members
            .iter()
            .map(|index| &registry[index].profile)
            .chain(new_members)
            .collect();
        Member::check_all(&all_members)?;
        new_members
            .iter()
            .for_each(|member| self.emit(Event::MemberAdded { member: Box::new(member.clone()) }));
        Ok(())
    }
}

fn describe_member_differences(defined: &Member, stored: &Member) -> Option<String> {
    let fields = [
        ("role", defined.role != stored.role),
        ("instructions", defined.instructions != stored.instructions),
        ("provider", defined.provider != stored.provider),
        ("Writer rights", defined.writer != stored.writer),
        ("links", defined.links != stored.links),
    ];
    let changed: Vec<_> =
        fields.iter().filter(|(_, is_changed)| *is_changed).map(|(name, _)| *name).collect();
    (!changed.is_empty())
        .then(|| format!("{} keeps the {} that it joined with", defined.id, changed.join(", ")))
}
