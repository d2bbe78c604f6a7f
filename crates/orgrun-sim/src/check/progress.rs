//! Checks streamed usage, the spending limits on running turns, conversations and task generations.

use std::collections::HashMap;

use orgrun::{Ending, Event, PauseCause, Principal, Text, TurnId, TurnInput, Usage};

use super::{CheckResult, ReferenceModel, ensure};

#[derive(Default)]
pub(crate) struct ProgressModel {
    /// The usage that each running turn has reported.
    streamed_usage: HashMap<TurnId, Usage>,
    /// The conversation for each task index, or `None` for mail, and agent index.
    conversations: HashMap<(Option<usize>, usize), Text>,
    /// The conversation that each turn had to receive.
    resumed_conversations: HashMap<TurnId, Text>,
    task_generations: HashMap<usize, u32>,
    turn_generations: HashMap<TurnId, u32>,
    last_closed_task: Option<usize>,
}

impl ReferenceModel {
    /// The usage of the ended turns and the running ones.
    pub(super) fn get_total_usage(&self) -> Usage {
        self.progress.streamed_usage.values().fold(self.usage, |total, usage| total + *usage)
    }

    pub(super) fn get_deepest_generation(&self) -> u32 {
        self.progress.task_generations.values().copied().max().unwrap_or_default()
    }

    pub(super) fn track_closed_task(&mut self, index: usize) {
        self.progress.last_closed_task = Some(index);
    }

    /// Applies `event` after the rest of the model has.
    pub(super) fn track_progress(&mut self, event: &Event) -> CheckResult {
        let turn = event.turn().and_then(|id| self.get_turn(id));
        let key = turn.map_or_default(|turn| (turn.task, turn.agent));
        match event {
            Event::TurnStarted { turn, .. } => {
                let progress = &mut self.progress;
                let conversation = progress.conversations.get(&key).cloned();
                progress.resumed_conversations.extend(conversation.map(|id| (*turn, id)));
                let cause = key.0.or(progress.last_closed_task);
                let generation = cause.and_then(|task| progress.task_generations.get(&task));
                progress.turn_generations.insert(*turn, generation.copied().unwrap_or_default());
            }
            Event::TurnProgressed { turn, usage, conversation } => {
                self.get_running_turn(*turn)?;
                if let Some(usage) = usage {
                    self.check_usage_increases(*turn, *usage)?;
                    self.progress.streamed_usage.insert(*turn, *usage);
                }
                self.progress.conversations.extend(conversation.clone().map(|id| (key, id)));
            }
            Event::TurnEnded { turn, ending, usage, .. } => {
                self.check_usage_increases(*turn, *usage)?;
                self.progress.streamed_usage.remove(turn);
                let has_failed = matches!(ending, Ending::Failed | Ending::Lost | Ending::TimedOut);
                if has_failed || key.0.is_none() && *ending == Ending::Ok {
                    self.progress.conversations.remove(&key);
                }
            }
            Event::TaskCreated { task, by: Principal::Agent(creator), .. } => {
                let turn = self.agents[self.find_agent(creator)?].turn;
                let parent = turn.and_then(|turn| self.progress.turn_generations.get(&turn));
                let (index, generation) = (self.find_task(task)?, parent.unwrap_or(&0) + 1);
                self.progress.task_generations.insert(index, generation);
            }
            Event::FruitlessCountReset {} => {
                self.progress.task_generations.clear();
                self.progress.turn_generations.clear();
            }
            Event::RunForked { .. } => self.progress.conversations.clear(),
            _ => {}
        }
        Ok(())
    }

    fn check_usage_increases(&self, turn: TurnId, usage: Usage) -> CheckResult {
        let earlier = self.progress.streamed_usage.get(&turn).copied().unwrap_or_default();
        let is_counted = usage.tokens() >= earlier.tokens() && usage.cost >= earlier.cost;
        ensure!(Budgets, is_counted, "the usage of {turn} fell from {earlier:?} to {usage:?}");
        Ok(())
    }

    /// No turn runs at the end of an entry once a spending limit is reached.
    pub(super) fn check_spending_stopped(&self) -> CheckResult {
        for limit in [PauseCause::MaxTokens, PauseCause::MaxCost] {
            let is_overspending =
                self.has_reached_limit(limit) && self.list_running_turns().count() > 0;
            ensure!(Budgets, !is_overspending, "a turn keeps running past {limit}");
        }
        Ok(())
    }

    pub(super) fn check_conversation(&self, input: &TurnInput) -> CheckResult {
        let (id, expected) = (input.turn, self.progress.resumed_conversations.get(&input.turn));
        let actual = input.conversation.as_ref();
        ensure!(RealInput, actual == expected, "{id} resumes {actual:?} instead of {expected:?}");
        Ok(())
    }
}
