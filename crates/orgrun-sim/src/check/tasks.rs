//! Checks changes to the task graph, and their authorization.

use std::collections::HashMap;

use orgrun::{
    AgentId, Event, MailKind, Principal, Priority, RunStatus, TaskField, TaskId, TaskPatch,
    TaskStatus, Text, TurnId, TurnReason,
};

use super::model::Task;
use super::{COORDINATOR, CheckResult, ReferenceModel, ensure};

impl ReferenceModel {
    /// Runs before the entry's events, because a task may depend on one that is created after it.
    pub(super) fn register_tasks(&mut self, events: &[Event]) -> CheckResult {
        let previous_count = self.tasks.len();
        for event in events {
            let Event::TaskCreated { task, priority, owner, eligible_member_ids, .. } = event
            else {
                continue;
            };
            let is_new = self.task_indexes.insert(task.clone(), self.tasks.len()).is_none();
            ensure!(OneEffect, is_new, "{task} was created twice");
            self.tasks.push(Task {
                id: task.clone(),
                status: TaskStatus::Pending,
                priority: *priority,
                owner: owner.as_ref().map(|owner| self.find_member(owner)).transpose()?,
                eligible: self.resolve_eligible_members(eligible_member_ids),
                eligible_names: eligible_member_ids.clone(),
                dependencies: Vec::new(),
                holder: None,
                output: None,
                replaced: false,
                replaces: None,
                failure_reason: None,
                notes: Vec::new(),
                queue_position: None,
                reminder: false,
                failures: 0,
                crashes: 0,
                failed_by: Vec::new(),
                reported: false,
                wait: None,
                held: false,
                problem: None,
                gates: Default::default(),
            });
        }
        let is_activation = events.iter().any(|event| matches!(event, Event::RunActivated { .. }));
        ensure!(
            Lifecycle,
            !is_activation || self.tasks.len() > previous_count,
            "an activation without a task"
        );
        // A lowered limit may be below the task count, so only an entry that adds tasks is checked.
        let (task_count, max_tasks) = (self.tasks.len(), self.policy.max_tasks);
        let is_within_limit =
            task_count == previous_count || max_tasks.is_none_or(|max| task_count <= max as usize);
        ensure!(MaxTasks, is_within_limit, "{task_count} tasks exceed max_tasks={max_tasks:?}");
        Ok(())
    }

    /// Checks that `max_tasks` justifies refusing a valid call to create `new_count` tasks.
    /// `earlier_max_tasks` is the limit when the call was sent, which the user may have removed
    /// since.
    pub fn check_task_limit_refusal(
        &self,
        new_count: usize,
        earlier_max_tasks: Option<u32>,
    ) -> CheckResult {
        let (task_count, max_tasks) =
            (self.tasks.len() + new_count, self.policy.max_tasks.or(earlier_max_tasks));
        let exceeds_limit = max_tasks.is_some_and(|max| task_count > max as usize);
        ensure!(
            MaxTasks,
            exceeds_limit,
            "{task_count} tasks were refused at max_tasks={max_tasks:?}"
        );
        Ok(())
    }

    fn find_member(&self, id: &AgentId) -> CheckResult<usize> {
        let index = self.find_agent(id)?;
        ensure!(Authority, index != COORDINATOR, "the coordinator was given a task");
        Ok(index)
    }

    fn check_writer(&self, by: &Principal) -> CheckResult {
        if let Principal::Agent(id) = by {
            let agent = &self.agents[self.find_agent(id)?];
            ensure!(Authority, agent.profile.writer, "{id} is not a Writer");
            let turn = agent.turn.and_then(|turn| self.get_turn(turn));
            let is_reviewing = turn.is_some_and(|turn| turn.reason == TurnReason::Review);
            ensure!(Authority, !is_reviewing, "{id} changed the graph in a review turn");
        }
        let is_accepting = self.status == Some(RunStatus::Working)
            || *by == Principal::User && self.paused_from == Some(RunStatus::Working);
        ensure!(Lifecycle, is_accepting, "{by} changed the graph in status {:?}", self.status);
        Ok(())
    }

    pub(super) fn find_open_task(&self, id: &TaskId) -> CheckResult<usize> {
        let index = self.find_task(id)?;
        ensure!(OneHolder, self.open.contains(&index), "{id} changed after it had ended");
        Ok(index)
    }

    pub(super) fn create_task(
        &mut self,
        id: &TaskId,
        by: &Principal,
        dependencies: &[TaskId],
    ) -> CheckResult {
        self.check_writer(by)?;
        let index = self.find_task(id)?;
        self.tasks[index].dependencies =
            dependencies.iter().map(|id| self.find_task(id)).collect::<CheckResult<_>>()?;
        self.open.insert(index);
        self.expected.tasks_with_new_edges.push(index);
        Ok(())
    }

    pub(super) fn update_task(&mut self, by: &Principal, patch: &TaskPatch) -> CheckResult {
        let index = self.find_open_task(&patch.id)?;
        match by {
            Principal::Watchdog => self.check_owner_removal(&self.tasks[index], patch)?,
            Principal::User | Principal::Agent(_) => self.check_writer(by)?,
        }
        let (task, is_cleared) = (&self.tasks[index], |field| patch.clear.contains(&field));
        let is_pending = task.status == TaskStatus::Pending;
        ensure!(OneHolder, is_pending, "{} was edited while {}", task.id, task.status);

        let mut dependencies =
            if is_cleared(TaskField::DependsOn) { Vec::new() } else { task.dependencies.clone() };
        dependencies
            .retain(|dependency| !patch.remove_depends_on.contains(&self.tasks[*dependency].id));
        for id in &patch.add_depends_on {
            let dependency = self.find_task(id)?;
            dependencies.extend((!dependencies.contains(&dependency)).then_some(dependency));
        }
        let owner = match &patch.owner {
            Some(owner) => Some(self.find_member(owner)?),
            None => task.owner.filter(|_| !is_cleared(TaskField::Owner)),
        };
        let eligible = self.resolve_eligible_members(&patch.eligible_member_ids);

        let task = &mut self.tasks[index];
        if is_cleared(TaskField::EligibleMemberIds) || !patch.eligible_member_ids.is_empty() {
            (task.eligible, task.eligible_names) = (eligible, patch.eligible_member_ids.clone());
        }
        let reset = is_cleared(TaskField::Priority).then(Priority::default);
        task.priority = patch.priority.or(reset).unwrap_or(task.priority);
        if owner != task.owner {
            (task.owner, task.queue_position, task.reminder) = (owner, None, false);
        }
        task.dependencies = dependencies;
        let has_start_gate =
            task.gates.approval.is_before_start() || self.pipeline.needs_plan_approval;
        task.gates.needs_start_approval |= has_start_gate && matches!(by, Principal::Agent(_));
        if !self.is_ready(&self.tasks[index]) {
            self.tasks[index].queue_position = None;
        }
        self.expected.tasks_with_new_edges.push(index);
        Ok(())
    }

    /// The watchdog only frees a task that continues earlier work from an owner who cannot start it.
    fn check_owner_removal(&self, task: &Task, patch: &TaskPatch) -> CheckResult {
        let expected =
            TaskPatch { id: task.id.clone(), clear: vec![TaskField::Owner], ..Default::default() };
        let is_justified = task.owner.is_some_and(|index| {
            let owner = &self.agents[index];
            (!owner.is_available() || owner.is_rate_limited(self.now))
                && task.eligible.iter().any(|peer| *peer != index)
        });
        ensure!(
            Authority,
            *patch == expected && task.gates.resume_reason.is_some() && is_justified,
            "the watchdog applied {patch:?}"
        );
        Ok(())
    }

    pub(super) fn reassign_task(
        &mut self,
        id: &TaskId,
        by: &Principal,
        owner: &AgentId,
    ) -> CheckResult {
        self.check_writer(by)?;
        let (index, owner) = (self.find_open_task(id)?, Some(self.find_member(owner)?));
        self.revoke_claims(index, "")?;
        let task = &mut self.tasks[index];
        task.queue_position = task.queue_position.filter(|_| task.owner == owner);
        (task.status, task.owner) = (TaskStatus::Pending, owner);
        (task.holder, task.reminder) = (None, false);
        Ok(())
    }

    pub(super) fn cancel_task(&mut self, id: &TaskId, by: &Principal, reason: &str) -> CheckResult {
        self.check_writer(by)?;
        let index = self.find_open_task(id)?;
        self.revoke_claims(index, reason)?;
        self.close_task(index, TaskStatus::Cancelled, by.as_str() == "coordinator");
        Ok(())
    }

    pub(super) fn replace_task(
        &mut self,
        id: &TaskId,
        by: &Principal,
        replacement: &TaskId,
    ) -> CheckResult {
        self.check_writer(by)?;
        let (replacement_index, index) = (self.find_open_task(replacement)?, self.find_task(id)?);
        self.tasks[replacement_index].replaces = Some(index);
        self.check_inherited_approval(index, replacement_index)?;
        let task = &mut self.tasks[index];
        let is_replaceable = matches!(task.status, TaskStatus::Failed | TaskStatus::Cancelled);
        ensure!(OneHolder, is_replaceable, "{id} was replaced while {}", task.status);
        ensure!(OneHolder, !task.replaced, "{id} was replaced twice");
        task.replaced = true;
        Ok(())
    }

    pub(super) fn add_note(&mut self, id: &TaskId, author: &Principal, text: &Text) -> CheckResult {
        let index = self.find_task(id)?;
        let notes = &mut self.tasks[index].notes;
        notes.push((author.clone(), text.clone()));
        let byte_count: usize = notes.iter().map(|(_, text)| text.len()).sum();
        let is_within_limits = notes.len() <= 1000 && byte_count <= 1 << 20;
        ensure!(Budgets, is_within_limits, "{id} has {} notes of {byte_count} bytes", notes.len());
        Ok(())
    }

    pub(super) fn find_held_task(&self, id: &TaskId, turn: TurnId) -> CheckResult<usize> {
        let index = self.find_open_task(id)?;
        let holder = self.tasks[index].holder;
        ensure!(OneHolder, holder == Some(turn), "{turn} settled {id}, whose holder is {holder:?}");
        Ok(index)
    }

    pub(super) fn complete_task(
        &mut self,
        id: &TaskId,
        turn: TurnId,
        output: &Text,
        commit: Option<&Text>,
    ) -> CheckResult {
        let index = self.find_open_task(id)?;
        if self.tasks[index].status == TaskStatus::Submitted {
            self.accept_submission(index, turn, output, commit)?;
        } else {
            let task = &self.tasks[self.find_held_task(id, turn)?];
            ensure!(Gates, !self.has_gates(task), "{id} completed without a submission");
        }
        self.tasks[index].output = Some(output.clone());
        (self.completed, self.fruitless) = (self.completed + 1, 0);
        self.close_task(index, TaskStatus::Completed, false);
        Ok(())
    }

    pub(super) fn fail_task(&mut self, id: &TaskId, turn: TurnId, reason: &Text) -> CheckResult {
        let index = self.find_held_task(id, turn)?;
        self.expected.reports.push((MailKind::TaskFailed, self.get_coordinating_principal()));
        let task = &mut self.tasks[index];
        (task.failure_reason, task.reported) = (Some(reason.clone()), !self.has_coordinator);
        self.close_task(index, TaskStatus::Failed, false);
        Ok(())
    }

    fn close_task(&mut self, index: usize, status: TaskStatus, by_coordinator: bool) {
        let task = &mut self.tasks[index];
        (task.status, task.holder) = (status, None);
        self.open.remove(&index);
        self.track_closed_task(index);
        if self.open.is_empty() && self.has_coordinator && !by_coordinator {
            self.expected.reports.push((MailKind::WorkEnded, self.get_coordinating_principal()));
        }
    }

    pub(super) fn enqueue_task(
        &mut self,
        id: &TaskId,
        member: &AgentId,
        front: bool,
    ) -> CheckResult {
        let (index, member) = (self.find_task(id)?, self.find_agent(member)?);
        let task = &self.tasks[index];
        let is_queueable =
            self.may_be_queued(task) && task.owner == Some(member) && task.queue_position.is_none();
        ensure!(
            Order,
            is_queueable,
            "{id} was queued although it cannot start, has another owner or is already queued"
        );
        // A task that continues earlier work goes first, as does one whose turn was just released.
        let event = Event::TaskQueued {
            task: id.clone(),
            member: self.get_agent_id(member).clone(),
            front,
        };
        let is_resumed = task.gates.resume_reason.is_some();
        ensure!(Order, front || !is_resumed, "{id} continues earlier work, but was queued last");
        if front && (!is_resumed || self.expected.events.iter().any(|(_, other)| *other == event)) {
            self.match_expected_event(&event)?;
        }
        self.last_queue_position += 1;
        self.tasks[index].queue_position =
            Some(if front { -self.last_queue_position } else { self.last_queue_position });
        Ok(())
    }

    /// Searches for a cycle, depth first, from every task with a new edge.
    pub(super) fn check_new_edges(&mut self) -> CheckResult {
        let mut is_on_path = HashMap::new();
        let mut stack: Vec<_> =
            self.expected.tasks_with_new_edges.drain(..).map(|index| (index, true)).collect();
        while let Some((index, entering)) = stack.pop() {
            let task = &self.tasks[index];
            if !entering {
                is_on_path.insert(index, false);
            } else if let Some(on_path) = is_on_path.get(&index) {
                ensure!(NoCycle, !on_path, "{} depends on itself", task.id);
            } else if task.status != TaskStatus::Completed && !task.dependencies.is_empty() {
                is_on_path.insert(index, true);
                stack.push((index, false));
                stack.extend(task.dependencies.iter().map(|dependency| (*dependency, true)));
            }
        }
        Ok(())
    }
}
