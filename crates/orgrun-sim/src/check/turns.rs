//! Checks the preconditions of each turn, and the events that must follow its end.

use orgrun::{
    AgentId, Ending, Event, MailId, MailKind, PauseCause, Principal, Runner, TaskId, TaskStatus,
    TurnId, TurnReason, Usage,
};

use super::model::{ExpectedInput, Task, Turn};
use super::{COORDINATOR, CheckResult, ReferenceModel, Rule, ensure};

const MAX_INPUT_ANSWERS: usize = 10;

impl ReferenceModel {
    pub(super) fn start_turn(
        &mut self,
        id: TurnId,
        agent: &AgentId,
        reason: TurnReason,
        task: Option<&TaskId>,
        mail: &[MailId],
        runner: &Runner,
    ) -> CheckResult {
        let (agent, task) =
            (self.find_agent(agent)?, task.map(|id| self.find_task(id)).transpose()?);
        ensure!(OneHolder, id.0 == self.turns.len() as u64 + 1, "{id} is out of sequence");
        self.check_may_take_turn(agent)?;
        let reviewed_task = task.filter(|_| reason == TurnReason::Review);
        if reviewed_task.is_none() {
            self.check_input(agent, reason, task)?;
        }
        if self.is_full_scan_due() {
            self.check_job_waits(agent, task.is_some() && reviewed_task.is_none())?;
            self.check_order(agent, task)?;
        }
        if let Some(index) = reviewed_task {
            self.start_review(index, id, agent)?;
        } else if let Some(task) = task.map(|index| &mut self.tasks[index]) {
            (task.status, task.owner, task.holder) =
                (TaskStatus::InProgress, Some(agent), Some(id));
            (task.queue_position, task.reminder) = (None, false);
            task.gates.unfinished_turn = Some(id);
        }
        self.pipeline.job_count_since_turn = 0;
        (self.agents[agent].turn, self.agents[agent].runnable_since) = (Some(id), None);
        self.turns.push(Turn {
            agent,
            task,
            reason,
            runner: runner.clone(),
            started_seq: self.seq,
            started_at: self.now,
            completed_before: self.completed,
            shown: Vec::new(),
            deferred: false,
            slow: false,
            has_released_task: false,
            ending: None,
            usage: Usage::default(),
            has_late_usage: false,
            received_mail: Default::default(),
            is_settled: false,
            is_stale: false,
            is_steered: false,
            has_user_decision: false,
            expected_input: self.build_expected_input(agent, task),
        });
        self.show_mail(id, mail)
    }

    fn build_expected_input(&self, agent: usize, task_index: Option<usize>) -> ExpectedInput {
        let goal = self.pipeline.goal.clone().filter(|_| agent == COORDINATOR);
        let Some(gates) = task_index.map(|index| &self.tasks[index].gates) else {
            return ExpectedInput { goal, ..ExpectedInput::default() };
        };
        // The task itself, then each task that it replaced.
        let chain = std::iter::successors(task_index, |index| self.tasks[*index].replaces)
            .map(|index| &self.tasks[index]);
        let answers = chain.clone().flat_map(|task| task.gates.answers.iter().rev());
        ExpectedInput {
            latest_user_note: (chain.flat_map(|task| task.notes.iter().rev()))
                .find_map(|(author, text)| (*author == Principal::User).then(|| text.clone())),
            answers: answers.take(MAX_INPUT_ANSWERS).cloned().collect(),
            saved_revision: match &gates.submission {
                Some(reviewed) => reviewed.work.as_ref().map(|work| work.revision.clone()),
                None => gates.saved_revision.clone(),
            },
            rejection: gates.rejection.clone(),
            goal,
        }
    }

    /// Checks that neither the agent nor the target waits for a job.
    fn check_job_waits(&self, agent: usize, holds_task: bool) -> CheckResult {
        let id = self.get_agent_id(agent);
        ensure!(SavedWork, !self.waits_for_job(agent), "a job still needs the files of {id}");
        let is_allowed = if holds_task { self.allows_task_turns() } else { self.is_base_usable() };
        ensure!(Blame, is_allowed, "{id} started on a target that has not passed the check");
        Ok(())
    }

    /// Usage may be reported late once, and only for a turn that the run ended itself.
    pub(super) fn add_late_usage(&mut self, id: TurnId, usage: Usage) -> CheckResult {
        let turn = self.turns.get_mut(id.0.wrapping_sub(1) as usize).filter(|turn| {
            use Ending::{Crashed, Interrupted, Lost, TimedOut};
            matches!(turn.ending, Some(Lost | TimedOut | Interrupted | Crashed))
        });
        let turn = turn.ok_or_else(|| {
            Rule::Budgets
                .build_violation(format!("{id} reported usage late, but the run did not end it"))
        })?;
        ensure!(Budgets, !turn.has_late_usage, "the usage of {id} was counted twice");
        (turn.usage, turn.has_late_usage) = (turn.usage + usage, true);
        self.usage += usage;
        Ok(())
    }

    pub(super) fn has_turn_capacity(&self) -> bool {
        self.policy
            .max_running_turns
            .is_none_or(|max| self.list_running_turns().count() < max as usize)
    }

    fn check_may_take_turn(&self, index: usize) -> CheckResult {
        let (agent, id) = (&self.agents[index], self.get_agent_id(index));
        ensure!(Lifecycle, self.is_active(), "a turn started in status {:?}", self.status);
        ensure!(OneHolder, agent.turn.is_none(), "{id} has two turns at once");
        ensure!(Budgets, !agent.exhausted, "{id} took a turn while exhausted");
        ensure!(Budgets, agent.wait.is_none(), "{id} took a turn while it had to wait");
        ensure!(Budgets, self.has_turn_capacity(), "too many turns are running");
        let limit = PauseCause::ALL.iter().find(|limit| self.has_reached_limit(**limit));
        ensure!(Budgets, limit.is_none(), "a turn started past the limit {limit:?}");
        Ok(())
    }

    fn check_input(&self, agent: usize, reason: TurnReason, task: Option<usize>) -> CheckResult {
        let id = self.get_agent_id(agent);
        let expected_reason = match task.map(|index| &self.tasks[index]) {
            None => {
                let has_mail = self.agents[agent].list_waking_mail().next().is_some();
                ensure!(RealInput, has_mail, "{id} was woken with no task and no waking mail");
                TurnReason::Mail
            }
            Some(task) => {
                let name = &task.id;
                ensure!(OneHolder, task.status == TaskStatus::Pending, "{name} is not pending");
                ensure!(Order, self.is_ready(task), "{name} started before its dependencies");
                ensure!(Gates, !task.waits_for_user(), "{name} started without the user");
                let unsaved_turn = task.gates.unfinished_turn;
                ensure!(SavedWork, unsaved_turn.is_none(), "{name} overtook {unsaved_turn:?}");
                ensure!(Budgets, self.may_start(task), "{name} started while held or waiting");
                ensure!(
                    Authority,
                    task.get_eligible_agents().contains(&agent),
                    "{id} may not take {name}"
                );
                match task.owner {
                    _ if task.reminder => TurnReason::Reminder,
                    _ if let Some(reason) = task.gates.resume_reason => reason,
                    Some(_) => TurnReason::Assigned,
                    None => TurnReason::Claimed,
                }
            }
        };
        ensure!(
            RealInput,
            reason == expected_reason,
            "{id} was woken as {reason}, instead of {expected_reason}"
        );
        Ok(())
    }

    /// Checks that the agent takes its oldest queued item, or else the oldest claimable task of the
    /// highest priority. A task that continues earlier work goes first, and then the oldest review.
    /// An agent with recent failures prefers work that it has not failed.
    fn check_order(&self, agent: usize, started_task: Option<usize>) -> CheckResult {
        let get_rank = |task: &Task| match task.owner {
            Some(_) => (None, task.queue_position),
            None => (Some(task.priority), None),
        };
        let candidates = self.open.iter().map(|index| (*index, &self.tasks[*index]));
        let candidates = candidates.filter(|(_, task)| {
            task.get_eligible_agents().contains(&agent) && self.may_start(task)
        });
        let (id, has_failures) = (self.get_agent_id(agent), self.agents[agent].failures > 0);
        if !self.allows_task_turns() {
            return Ok(());
        }
        let head = candidates.clone().filter(|(_, task)| task.owner.is_some());
        let head = head.min_by_key(|(_, task)| task.queue_position).filter(|(_, task)| {
            task.reminder || !has_failures && task.gates.resume_reason.is_some()
        });
        let first = head.map(|(index, _)| index).or_else(|| self.find_first_review(agent));
        if let Some(first) = first {
            let name = &self.tasks[first].id;
            ensure!(Order, started_task == Some(first), "{id} took other work before {name}");
            return Ok(());
        }
        if has_failures {
            let is_unattempted = |task: &Task| !task.failed_by.contains(&agent);
            let is_repeat = |task: &Task| !is_unattempted(task) && !task.reminder;
            let has_unattempted = candidates.clone().any(|(_, task)| is_unattempted(task));
            let repeats_failed_task =
                has_unattempted && started_task.is_some_and(|index| is_repeat(&self.tasks[index]));
            ensure!(
                Order,
                !repeats_failed_task,
                "{id} repeated a task that it had failed, although another was available"
            );
            return Ok(());
        }
        let mail = self.agents[agent]
            .list_waking_mail()
            .map(|mail| ((None, Some(mail.queue_position)), None));
        let first = candidates.map(|(index, task)| (get_rank(task), Some(index))).chain(mail).min();
        // With no other work, the agent repeats a review that it has failed.
        let Some((_, first)) = first else { return Ok(()) };
        let get_name =
            |index: Option<usize>| index.map_or("mail", |index| self.tasks[index].id.as_str());
        ensure!(
            Order,
            first == started_task,
            "{id} took {} before {}",
            get_name(started_task),
            get_name(first)
        );
        Ok(())
    }

    /// Returns the oldest submission that `agent` may review, and has not failed to review.
    fn find_first_review(&self, agent: usize) -> Option<usize> {
        let reviews = self.pipeline.submitted.iter().filter_map(|index| {
            let task = &self.tasks[*index];
            let submission = task.gates.submission.as_ref().filter(|_| task.waits_for_review())?;
            let is_eligible = self.list_eligible_reviewers(task).any(|other| other == agent)
                && !submission.failed_reviewers.contains(&agent);
            is_eligible.then_some((submission.staged_seq, *index))
        });
        reviews.min().map(|(_, index)| index)
    }

    fn get_report_recipient(&self, agent: usize) -> Principal {
        if agent == COORDINATOR { Principal::User } else { self.get_coordinating_principal() }
    }

    pub(super) fn record_slow_turn(&mut self, id: TurnId) -> CheckResult {
        let turn = self.get_running_turn(id)?;
        ensure!(Mail, !turn.slow, "{id} was reported as slow twice");
        turn.slow = true;
        let agent = turn.agent;
        self.expected.reports.push((MailKind::TurnSlow, self.get_report_recipient(agent)));
        Ok(())
    }

    pub(super) fn end_turn(&mut self, id: TurnId, ending: Ending, fruitless: bool) -> CheckResult {
        let succeeded = matches!(ending, Ending::Completed | Ending::Ok);
        let (completed, task) = (self.completed, self.get_running_turn(id)?.task);
        let held = task.filter(|index| self.tasks[*index].holder == Some(id));
        let has_advanced_task = self.has_advanced_task(id);
        let turn = self.get_running_turn(id)?;
        (turn.ending, turn.has_released_task) = (Some(ending), held.is_some());
        let (agent, reason) = (turn.agent, turn.reason);

        let is_remote = turn.runner != Runner::InProcess;
        ensure!(Release, ending != Ending::Lost || is_remote, "{id} was lost in process");
        ensure!(Release, ending != Ending::Crashed || !is_remote, "a restart ended remote {id}");
        let was_fruitless = succeeded && turn.completed_before == completed && !has_advanced_task;
        ensure!(
            Budgets,
            fruitless == was_fruitless,
            "{id} has fruitless={fruitless}, expected {was_fruitless}"
        );
        let read = if succeeded && !turn.deferred { turn.shown.clone() } else { Vec::new() };
        self.fruitless += u32::from(fruitless);
        self.agents[agent].turn = None;

        self.mark_mail_read(agent, read);
        if ending == Ending::Lost {
            self.expected.reports.push((MailKind::TurnLost, self.get_report_recipient(agent)));
        }
        let is_review = reason == TurnReason::Review;
        if self.has_workspace() && !is_remote && !is_review {
            self.agents[agent].unsaved_turn = Some(id);
        } else if let Some(index) = task {
            self.tasks[index].gates.unfinished_turn.take_if(|turn| *turn == id);
        }
        let is_undecided =
            task.map_or(Ok(false), |index| self.end_review(index, id, agent, ending))?;
        if let Some(index) = task.filter(|_| is_failure(ending) && !is_review) {
            self.tasks[index].failed_by.push(agent);
        }
        if let Some(index) = held {
            self.release_task(index, id, agent, reason, ending)?;
        }
        self.charge_agent(agent, ending, held.is_some() || is_undecided);
        Ok(())
    }

    fn release_task(
        &mut self,
        index: usize,
        turn: TurnId,
        agent: usize,
        reason: TurnReason,
        ending: Ending,
    ) -> CheckResult {
        let (member, recipient) =
            (self.get_agent_id(agent).clone(), self.get_coordinating_principal());
        let Turn { deferred: was_deferred, is_steered, .. } = self.turns[turn.0 as usize - 1];
        let task = &mut self.tasks[index];
        let (was_reminder, id) = (reason == TurnReason::Reminder, task.id.clone());
        ensure!(
            OneHolder,
            ending != Ending::Completed,
            "{turn} ended as completed, but {id} is still open"
        );
        let may_be_reminded = !was_reminder || was_deferred;
        ensure!(
            Release,
            ending != Ending::Ok || may_be_reminded,
            "{id} received a second reminder"
        );

        let was_interrupted = matches!(ending, Ending::Interrupted | Ending::Crashed);
        let keeps_owner = match ending {
            Ending::Ok => true,
            _ if is_steered => true,
            _ if was_interrupted => reason != TurnReason::Claimed,
            _ => task.eligible.iter().all(|peer| *peer == agent),
        };
        (task.status, task.holder, task.owner) =
            (TaskStatus::Pending, None, keeps_owner.then_some(agent));
        task.reminder = ending == Ending::Ok || was_interrupted && was_reminder && !is_steered;
        if keeps_owner && matches!(ending, Ending::Failed | Ending::TimedOut) && !task.reported {
            task.reported = true;
            self.expected.reports.push((MailKind::OwnerFailed, recipient));
        }
        self.charge_task(index, ending);

        let task = &self.tasks[index];
        let is_queued_at_front = keeps_owner
            && !is_steered
            && (was_interrupted || ending == Ending::Ok)
            && self.may_be_queued(task);
        let released = Event::TaskReleased {
            task: id.clone(),
            turn,
            owner: keeps_owner.then(|| member.clone()),
            reminder: task.reminder,
            failures: task.failures,
            crashes: task.crashes,
        };
        self.expect_event(Rule::Release, released);
        if is_queued_at_front {
            self.expect_event(Rule::Order, Event::TaskQueued { task: id, member, front: true });
        }
        Ok(())
    }
}

pub(super) fn is_failure(ending: Ending) -> bool {
    matches!(ending, Ending::Failed | Ending::Lost | Ending::TimedOut)
}
