//! Checks backoffs, holds, exhaustion and rate limits.

use orgrun::{AgentId, Ending, Event, Span, TaskId, Time, WaitCause};

use super::model::Wait;
use super::turns::is_failure;
use super::{CheckResult, ReferenceModel, Rule, ensure};

/// The number of consecutive crashes that do not count as failures.
const FREE_CRASHES: u32 = 2;

impl ReferenceModel {
    pub(super) fn charge_task(&mut self, index: usize, ending: Ending) {
        let task = &mut self.tasks[index];
        match ending {
            Ending::Crashed => task.crashes += 1,
            Ending::Interrupted => return,
            _ => task.crashes = 0,
        }
        if !is_failure(ending) && task.crashes <= FREE_CRASHES {
            return;
        }
        task.failures += 1;
        let Some(step) = task.failures.checked_sub(2) else { return };
        let event = match self.policy.backoff.get(step as usize) {
            Some(wait) => {
                let until = self.now + *wait;
                task.wait = Some(Wait { from: self.now, until });
                Event::TaskDelayed { task: task.id.clone(), until }
            }
            None => {
                task.held = true;
                Event::TaskHeld { task: task.id.clone() }
            }
        };
        self.expect_event(Rule::Budgets, event);
    }

    pub(super) fn charge_agent(&mut self, index: usize, ending: Ending, has_released_task: bool) {
        let agent = &mut self.agents[index];
        let (id, before) = (agent.profile.id.clone(), (agent.failures, agent.crashes));
        match ending {
            Ending::Completed | Ending::Ok if !has_released_task => {
                if before != (0, 0) || agent.exhausted {
                    (agent.failures, agent.crashes, agent.exhausted) = (0, 0, false);
                    self.expect_event(Rule::Budgets, Event::AgentRecovered { agent: id });
                }
                return;
            }
            Ending::Crashed if !has_released_task => agent.crashes += 1,
            Ending::Crashed | Ending::Interrupted => return,
            _ => agent.crashes = 0,
        }
        let is_charged = is_failure(ending) || agent.crashes > FREE_CRASHES;
        agent.failures += u32::from(is_charged);
        let (failures, crashes) = (agent.failures, agent.crashes);
        if (failures, crashes) != before {
            self.expect_event(Rule::Budgets, Event::AgentCharged { agent: id, failures, crashes });
        }
        if is_charged {
            match self.policy.backoff.get(failures as usize - 1) {
                Some(wait) => self.expected.waits.push((index, self.now + *wait)),
                None => self.exhaust_agent(index),
            }
        }
    }

    fn exhaust_agent(&mut self, index: usize) {
        (self.agents[index].exhausted, self.agents[index].wait) = (true, None);
        self.expect_event(
            Rule::Budgets,
            Event::AgentExhausted { agent: self.get_agent_id(index).clone() },
        );
    }

    pub(super) fn hit_rate_limit(&mut self, id: &AgentId, since: Time, until: Time) -> CheckResult {
        let first_backoff = self.policy.backoff.first().copied().unwrap_or_default();
        ensure!(
            Budgets,
            until >= self.now + first_backoff,
            "{id}'s rate limit ends before the first backoff step"
        );
        let provider = self.agents[self.find_agent(id)?].profile.provider.clone();
        let mut resume_at = until;
        for index in 0..self.agents.len() {
            let other = &self.agents[index];
            if other.profile.id != *id && (provider.is_none() || other.profile.provider != provider)
            {
                continue;
            }
            if self.now - since < Span::hours(24) {
                self.expected.waits.push((index, resume_at));
            } else if !other.exhausted {
                self.exhaust_agent(index);
            }
            resume_at = resume_at + Span(first_backoff.0 / 10);
        }
        Ok(())
    }

    pub(super) fn delay_agent(
        &mut self,
        id: &AgentId,
        until: Time,
        cause: WaitCause,
    ) -> CheckResult {
        let index = self.find_agent(id)?;
        let is_expected = self.expected.waits.contains(&(index, until));
        ensure!(Budgets, is_expected, "{id} has an unexpected {cause} wait until {until}");
        let agent = &mut self.agents[index];
        let is_shortened =
            agent.wait.is_some_and(|wait| !wait.is_over(self.now) && until < wait.until);
        ensure!(Budgets, !is_shortened, "a {cause} shortened the wait of {id} to {until}");
        agent.wait_cause = Some(cause);
        (agent.wait, agent.runnable_since) = (Some(Wait { from: self.now, until }), None);
        Ok(())
    }

    pub(super) fn end_agent_wait(&mut self, id: &AgentId) -> CheckResult {
        let index = self.find_agent(id)?;
        let wait = self.agents[index].wait.take();
        ensure!(
            Budgets,
            wait.is_some_and(|wait| wait.is_over(self.now)),
            "the wait of {id} ended early"
        );
        Ok(())
    }

    pub(super) fn end_task_wait(&mut self, id: &TaskId) -> CheckResult {
        let index = self.find_task(id)?;
        let wait = self.tasks[index].wait.take();
        ensure!(
            Budgets,
            wait.is_some_and(|wait| wait.is_over(self.now)),
            "the wait of {id} ended early"
        );
        Ok(())
    }

    pub(super) fn retry_agent(&mut self, id: &AgentId) -> CheckResult {
        let index = self.find_agent(id)?;
        let agent = &mut self.agents[index];
        (agent.failures, agent.crashes, agent.wait, agent.exhausted) = (0, 0, None, false);
        Ok(())
    }

    pub(super) fn retry_task(&mut self, id: &TaskId) -> CheckResult {
        let index = self.find_task(id)?;
        let task = &mut self.tasks[index];
        (task.failures, task.crashes, task.wait) = (0, 0, None);
        (task.held, task.reported, task.gates.round_count) = (false, false, 0);
        Ok(())
    }

    pub(super) fn track_runner(&mut self, id: &AgentId, absent: bool) -> CheckResult {
        let index = self.find_agent(id)?;
        let agent = &mut self.agents[index];
        ensure!(
            Problems,
            agent.absent != absent,
            "the runner of {id} was marked absent={absent} twice"
        );
        ensure!(Problems, !absent || agent.turn.is_none(), "{id} was marked absent during a turn");
        agent.absent = absent;
        Ok(())
    }
}
