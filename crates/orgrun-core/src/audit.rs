//! Checks the invariants of a log that is imported or may be corrupt.
//!
//! Unlike the rules in `decide`, these invariants hold under any policy and in any release. No size
//! limit is checked, because the release that wrote the log may have had different limits.

use std::collections::HashSet;

use crate::decide::check_acyclic;
use crate::event::{GateEvent, TaskEvent};
use crate::model::{check_id_syntax, check_name_syntax};
use crate::state::{
    AgentSet, EntryStamp, Node, RunLifecycle, SubmissionStep, TaskClaim, TaskIndex,
};
use crate::{Event, LogEntry, Member, Policy, Principal, Span, State, TaskId, TaskStatus};

type AuditResult = Result<(), &'static str>;

fn require(condition: bool, message: &'static str) -> AuditResult {
    if condition { Ok(()) } else { Err(message) }
}

fn audit_name(name: &str) -> AuditResult {
    require(check_name_syntax("name", name).is_ok(), "has a name with invalid characters")
}

fn audit_member(member: &Member) -> AuditResult {
    audit_name(member.id.as_str())?;
    let is_reserved = member.id == crate::AgentId::COORDINATOR
        || !matches!(Principal::from(member.id.as_str()), Principal::Agent(_));
    require(!is_reserved, "has a reserved member id")
}

/// Deadlines are computed from these durations, so each must be positive and must not overflow.
fn audit_policy(policy: &Policy) -> AuditResult {
    let mut durations = policy.list_durations().map(|(_, duration)| duration);
    require(
        !policy.backoff.is_empty()
            && durations.all(|duration| (Span(1)..=Span::MAX).contains(&duration)),
        "has a policy with an empty backoff schedule or an invalid duration",
    )
}

impl State {
    /// Applies `entry` like [`State::apply`], unless it violates an invariant. An error names the
    /// sequence number and the event, and the state must then be discarded.
    pub fn apply_checked(&mut self, entry: &LogEntry) -> Result<(), String> {
        let seq = entry.seq;
        if seq != self.seq() + 1 || entry.events.is_empty() {
            return Err(format!(
                "commit {seq} has no events or does not follow commit {}",
                self.seq()
            ));
        }
        self.last_entry = EntryStamp { seq, at: entry.at };
        for event in &entry.events {
            self.audit_event(event)
                .map_err(|violation| format!("commit {seq}: {} {violation}", event.kind()))?;
            self.evolve(event);
        }
        if let Some(id) = self.graph.forward_references.keys().next() {
            return Err(format!("commit {seq}: a task depends on {id}, which doesn't exist"));
        }
        self.audit_new_tasks(entry).map_err(|cycle| format!("commit {seq}: {cycle}"))
    }

    fn audit_event(&self, event: &Event) -> AuditResult {
        let is_launch = matches!(event, Event::RunLaunched { .. });
        require(
            is_launch == (self.registry.len() == 0),
            "is out of order: run_launched must occur exactly once, as the first event",
        )?;
        let is_bookkeeping = matches!(
            event,
            Event::CallAnswered { .. } | Event::UserPaged { .. } | Event::FruitlessCountReset {}
        );
        require(
            is_bookkeeping || !self.status().is_final(),
            "occurs after the run was archived or failed",
        )?;
        if let Some((id, task_event)) = event.as_task_event() {
            match self.graph.find(id) {
                None => require(
                    matches!(task_event, TaskEvent::Created { .. }),
                    "names an unknown task",
                )?,
                Some(index) => self.audit_task(index, task_event)?,
            }
        }
        match event {
            Event::RunLaunched { team, .. } => {
                audit_name(team.name.as_str())?;
                audit_policy(&team.policy)?;
                let ids: HashSet<_> = team.members.iter().map(|member| &member.id).collect();
                require(ids.len() == team.members.len(), "repeats a member id")?;
                require(ids.len() < AgentSet::CAPACITY, "exceeds the run's member capacity")?;
                team.members.iter().try_for_each(audit_member)
            }
            Event::RunForked { name, .. } => audit_name(name.as_str()),
            Event::PolicyChanged { policy, .. } => audit_policy(policy),
            Event::MemberAdded { member } => {
                audit_member(member)?;
                require(
                    self.registry.len() < AgentSet::CAPACITY,
                    "exceeds the run's member capacity",
                )?;
                let is_new = self.registry.find(member.id.as_str()).is_none();
                require(is_new && !member.writer, "adds a Writer, or a duplicate member id")
            }
            Event::RunActivated { generation } => require(
                self.lifecycle == RunLifecycle::Idle && *generation == self.generation + 1,
                "requires an idle run and the next generation number",
            ),
            Event::RunWentIdle {} => {
                let is_idle = self.counts().open() == 0
                    && (self.registry.running | self.registry.with_waking_mail).is_empty();
                require(
                    self.lifecycle == RunLifecycle::Working && is_idle,
                    "requires a working run with no open task, running turn or waking mail",
                )
            }
            Event::TaskCreated { task, depends_on, owner, .. } => {
                require(check_id_syntax("task id", task.as_str()).is_ok(), "has an invalid id")?;
                require(
                    self.check_assignees(owner.as_ref(), &[]).is_ok(),
                    "names an unknown owner",
                )?;
                require(
                    HashSet::<&TaskId>::from_iter(depends_on).len() == depends_on.len(),
                    "repeats a dependency",
                )
            }
            Event::TaskUpdated { patch, .. } => {
                let are_dependencies_known = self.graph.forward_references.is_empty()
                    && patch.add_depends_on.iter().all(|id| self.graph.find(id).is_some());
                require(are_dependencies_known, "names a dependency that doesn't exist yet")?;
                require(
                    self.graph.check_added_edges(&patch.id, &patch.add_depends_on).is_ok(),
                    "creates a dependency cycle",
                )
            }
            Event::TurnStarted { turn, agent, .. } => {
                let agent = self.resolve_agent(agent).map_err(|_| "names an unknown agent")?;
                require(turn.0 == self.turns.len() as u64 + 1, "does not have the next turn id")?;
                require(self.is_active(), "requires an idle or working run")?;
                require(
                    !self.registry.running.contains(agent),
                    "names an agent that already has a running turn",
                )
            }
            Event::TurnEnded { turn, .. } | Event::MailShown { turn, .. } => {
                require(self.find_running_turn(*turn).is_some(), "names a turn that is not running")
            }
            Event::PlanTaskEdited { task, .. } => {
                require(self.graph.find(task).is_some(), "names an unknown task")
            }
            Event::PlanTasksClosed { tasks, .. } | Event::CompletionsAcknowledged { tasks } => {
                let has_ended = |id| {
                    self.graph.find(id).is_some_and(|index| !self.graph.status(index).is_open())
                };
                require(tasks.iter().all(has_ended), "names a task that is unknown or open")
            }
            Event::PlanTaskReopened { task, successor } => {
                let indexes = self.graph.find(task).zip(self.graph.find(successor));
                require(
                    indexes.is_some_and(|(origin, successor)| {
                        origin < successor && !self.graph.status(origin).is_open()
                    }),
                    "requires a task that has ended, and a newer task",
                )
            }
            Event::JobStarted { job, .. } => {
                require(job.0 == self.pipeline.last_job.0 + 1, "does not have the next job id")
            }
            Event::JobEnded { job, .. } => {
                require(self.pipeline.jobs.contains_key(job), "names a job that is not running")
            }
            Event::MailSent { mail } => {
                require(mail.id.0 == self.last_mail.0 + 1, "does not have the next mail id")
            }
            Event::ProblemRaised { problem, .. } => require(
                problem.0 == self.problems.last_id.0 + 1,
                "does not have the next problem id",
            ),
            Event::CallAnswered { receipt } => require(
                self.receipts.find_call(receipt.turn, &receipt.call_id).is_none(),
                "is a second receipt for one call",
            ),
            Event::SessionBound { agent, .. }
            | Event::AccessRevoked { agent }
            | Event::WorkSaved { agent, .. }
            | Event::AgentCharged { agent, .. }
            | Event::AgentDelayed { agent, .. }
            | Event::AgentDue { agent }
            | Event::AgentExhausted { agent }
            | Event::AgentRecovered { agent }
            | Event::AgentRetried { agent }
            | Event::RunnerMissed { agent }
            | Event::RunnerReturned { agent }
            | Event::RateLimitHit { agent, .. }
            | Event::RateLimitLifted { agent } => {
                require(self.registry.find(agent.as_str()).is_some(), "names an unknown agent")
            }
            Event::RunPrepared { .. }
            | Event::RunFailed { .. }
            | Event::RunPaused { .. }
            | Event::RunResumed { .. }
            | Event::RunArchived { .. }
            | Event::TaskReassigned { .. }
            | Event::TaskCancelled { .. }
            | Event::TaskReplaced { .. }
            | Event::TaskNoted { .. }
            | Event::TaskQueued { .. }
            | Event::TaskCompleted { .. }
            | Event::TaskFailed { .. }
            | Event::TaskReleased { .. }
            | Event::TaskDelayed { .. }
            | Event::TaskDue { .. }
            | Event::TaskHeld { .. }
            | Event::TaskRetried { .. }
            | Event::TurnDeferred { .. }
            | Event::TurnSlow { .. }
            | Event::TurnProgressed { .. }
            | Event::TurnBilled { .. }
            | Event::MailRead { .. }
            | Event::NoticeWithdrawn { .. }
            | Event::UserPaged { .. }
            | Event::ProblemCleared { .. }
            | Event::ProblemEscalated { .. }
            | Event::TaskSubmitted { .. }
            | Event::TaskStaged { .. }
            | Event::TaskChecked { .. }
            | Event::TaskApproved { .. }
            | Event::TaskRejected { .. }
            | Event::TaskAsked { .. }
            | Event::TaskAnswered { .. }
            | Event::TaskSteered { .. }
            | Event::VerificationChanged { .. }
            | Event::GoalSet { .. }
            | Event::PlanApproved { .. }
            | Event::JobsRetried { .. }
            | Event::BatchFailed { .. }
            | Event::BaseChecked { .. }
            | Event::BaseInvalidated { .. }
            | Event::TargetChanged { .. }
            | Event::FruitlessCountReset { .. } => Ok(()),
        }
    }

    fn audit_task(&self, index: TaskIndex, event: TaskEvent) -> AuditResult {
        // `node` is `None` if the task is completed and evicted.
        let (node, status) = (self.graph.node(index), self.graph.status(index));
        let submitted = node.and_then(|node| node.state.as_submitted());
        match event {
            TaskEvent::Created { .. } => Err("repeats a task's id"),
            TaskEvent::Noted { .. } | TaskEvent::AttemptEnded { .. } => Ok(()),
            TaskEvent::Replaced { replacement, .. } => {
                let is_first = node.is_some_and(|node| node.task.replaced_by.is_none());
                let is_newer = self.graph.find(replacement) > Some(index);
                let is_replaceable = matches!(status, TaskStatus::Failed | TaskStatus::Cancelled);
                require(
                    is_first && is_newer && is_replaceable,
                    "requires a failed or cancelled task without a replacement, and a newer task",
                )
            }
            TaskEvent::Completed { turn, .. } if status == TaskStatus::Submitted => require(
                submitted.is_some_and(|submitted| {
                    submitted.turn == turn
                        && matches!(
                            submitted.step,
                            SubmissionStep::Unstaged | SubmissionStep::Queued
                        )
                }),
                "completes a submission that waits at a gate",
            ),
            TaskEvent::Gate(GateEvent::WorkSaved { .. }) => Ok(()),
            TaskEvent::Gate(
                GateEvent::Staged { .. } | GateEvent::Checked { .. } | GateEvent::Rejected { .. },
            ) => require(submitted.is_some(), "requires a submitted task"),
            TaskEvent::Gate(GateEvent::ReviewStarted { .. }) => require(
                submitted.is_some_and(|submitted| {
                    submitted.step == SubmissionStep::Review && submitted.review_turn.is_none()
                }),
                "reviews a task that does not wait for a reviewer",
            ),
            TaskEvent::Gate(GateEvent::Approved { .. }) => require(
                node.is_some_and(|node| {
                    node.state.needs_start_approval() && status == TaskStatus::Pending
                }) || submitted.is_some_and(|submitted| {
                    matches!(submitted.step, SubmissionStep::Review | SubmissionStep::Approval)
                }),
                "approves a task that does not wait for a decision",
            ),
            TaskEvent::Gate(GateEvent::Answered { .. }) => require(
                node.is_some_and(|node| node.state.needs_answer()),
                "answers a task with no open question",
            ),
            TaskEvent::Completed { turn, .. }
            | TaskEvent::Failed { turn, .. }
            | TaskEvent::Gate(GateEvent::Submitted { turn, .. } | GateEvent::Asked { turn, .. }) => {
                require(
                    self.find_running_turn(turn)
                        .is_some_and(|(_, turn)| turn.claim == TaskClaim::Holding(index)),
                    "comes from a turn that doesn't hold the task",
                )
            }
            TaskEvent::Released { turn, .. } => require(
                node.and_then(|node| node.state.get_holder()) == Some(turn),
                "comes from a turn that didn't hold the task",
            ),
            TaskEvent::AttemptStarted { agent, .. } => {
                let is_eligible = |node: &Node| {
                    self.registry
                        .find(agent.as_str())
                        .is_some_and(|index| self.get_eligible_agents(node).contains(index))
                };
                require(
                    node.is_some_and(|node| node.can_start() && is_eligible(node)),
                    "takes a task that isn't ready for that member",
                )
            }
            TaskEvent::Cancelled { .. }
            | TaskEvent::Reassigned { .. }
            | TaskEvent::Retried
            | TaskEvent::Gate(GateEvent::Steered { .. }) => {
                require(status.is_open(), "changes a task that has ended")
            }
            TaskEvent::Updated { .. }
            | TaskEvent::Queued { .. }
            | TaskEvent::Delayed { .. }
            | TaskEvent::Due
            | TaskEvent::Held => {
                require(status == TaskStatus::Pending, "changes a task that isn't pending")
            }
        }
    }

    /// Checks for cycles among the tasks that `entry` creates. An older task can depend on a new
    /// one only through a patch, and each patch is checked separately.
    fn audit_new_tasks(&self, entry: &LogEntry) -> Result<(), crate::Refusal> {
        let created =
            entry.events.iter().filter(|event| matches!(event, Event::TaskCreated { .. }));
        check_acyclic(created.filter_map(Event::task), |id| match self.task(id) {
            Some(task) if task.history[0].seq == entry.seq => task.depends_on.iter().collect(),
            Some(_) | None => Vec::new(),
        })
    }
}
