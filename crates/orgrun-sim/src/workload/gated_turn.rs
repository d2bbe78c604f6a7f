//! The parts of a simulated turn that concern gates: files, questions, submissions and reviews.

use orgrun::{Code, Text, ToolCall, TurnEnd, TurnReason};

use super::agent::SimulatedTurn;
use crate::check::{DEFECT_MARKER, RepositoryChecker};
use crate::coverage::Probe;
use crate::environment::{Phase, Work, WorkIndex};

impl SimulatedTurn<'_> {
    /// Returns true with a probability of `percent`, and always false in the repair phase.
    fn sample_before_repair(&mut self, percent: u8) -> bool {
        self.client.environment.get_phase() != Phase::Repair
            && self.client.rng.sample_percent(percent)
    }

    /// Writes the turn's files at once, so that the turn leaves them however it ends.
    pub(super) fn edit_checkout(&mut self) {
        let (environment, recorder) =
            (self.client.environment.clone(), self.client.recorder.clone());
        if !environment.scenario.has_workspace() || self.input.reason == TurnReason::Review {
            return;
        }
        let (config, task) = (&environment.scenario.work, self.input.task.as_ref());
        let (mut repository, record) = (environment.repository.lock(), recorder.lock());
        let (model, run_number) = (&record.model, recorder.number);
        let checker = RepositoryChecker { model, repository: &repository, run_number };
        environment.record_result(checker.check_dependencies(self.input));

        let base = repository.get_head(run_number);
        let tree = repository.get_commit(base).tree;
        let saved_work =
            task.and_then(|task| WorkIndex::parse(&task.saved_work.as_ref()?.revision));
        let mut work = match saved_work.map(|index| repository.get_work(index)) {
            Some(saved) => {
                if model
                    .get_turn(saved.turn)
                    .is_some_and(|turn| *model.get_agent_id(turn.agent) != self.input.agent)
                {
                    environment.lock().coverage.add_probe(Probe::WorkContinuedByPeer);
                }
                let has_markers = saved.has_markers || repository.has_conflict(saved, base);
                let is_compatible = !tree.has_incompatible_pair(saved.features);
                let features = if is_compatible { saved.features } else { 0 };
                Work { has_markers, features, ..saved.clone() }
            }
            None if task.is_none() => Work::default(),
            None => {
                let feature = tree.select_feature(self.client.rng.sample_one_in(2));
                let has_feature = self.sample_before_repair(config.incompatible_percent);
                Work {
                    task: task.map(|task| task.id.clone()),
                    edits_shared_file: self.sample_before_repair(config.conflict_percent),
                    features: if has_feature { feature } else { 0 },
                    ..Work::default()
                }
            }
        };
        (work.turn, work.base) = (self.input.turn, base);
        if task.is_some() {
            work.has_defect = self.sample_before_repair(config.defect_percent);
            work.has_markers &= self.sample_before_repair(config.unresolved_percent);
            work.is_protected |= self.sample_before_repair(config.protected_percent);
            work.repairs_base = tree.is_broken && !model.pipeline.verification.require_passing_base;
        }
        repository.write_checkout(run_number, work);
    }

    /// Returns the turn's output. Without a workspace, the output is what the check examines.
    pub(super) fn build_output(&mut self) -> Text {
        let environment = self.client.environment.clone();
        let has_defect = !environment.scenario.has_workspace()
            && self.sample_before_repair(environment.scenario.work.defect_percent);
        // Each turn has a unique output, so the checkers can identify the turn whose output was
        // stored.
        let turn = self.input.turn;
        let output = if has_defect { format!("{turn} {DEFECT_MARKER}") } else { turn.to_string() };
        environment.quote_secret(&output)
    }

    /// Returns the turn's end if it asks the user. A model may ask in its last message instead of
    /// calling `task_ask`, and then usually repeats that after the reminder.
    pub(super) async fn ask_question(&mut self) -> Option<TurnEnd> {
        let percent = match self.input.reason {
            TurnReason::Answer => 0,
            TurnReason::Reminder if self.client.is_model() => 75,
            _ => self.client.environment.scenario.work.question_percent,
        };
        if !self.sample_before_repair(percent) {
            return None;
        }
        let question = self.client.environment.quote_secret("Which database should I use?");
        if self.client.is_model() && !self.client.rng.sample_one_in(3) {
            return Some(TurnEnd { output: Some(question), ..TurnEnd::ok() });
        }
        self.client.call_and_discard(ToolCall::TaskAsk { question }).await;
        self.sleep_for_turn_fraction(0, 30).await;
        Some(TurnEnd::ok())
    }

    /// Calls `task_complete` until the user's unread mail no longer prevents that.
    pub(super) async fn submit_as_model(&mut self, output: Text) -> TurnEnd {
        loop {
            let call = ToolCall::TaskComplete { id: None, output: output.clone() };
            match self.client.call(call).await {
                Err(refusal) if refusal.code == Code::UnreadMail => {
                    if refusal.message.contains("inbox_read") {
                        self.client.call_and_discard(ToolCall::InboxRead {}).await;
                    }
                }
                Ok(_) | Err(_) => break,
            }
        }
        self.sleep_for_turn_fraction(0, 30).await;
        TurnEnd::ok()
    }

    pub(super) async fn review_submission(&mut self) -> TurnEnd {
        self.sleep_for_turn_fraction(10, 90).await;
        let text = self.client.environment.quote_secret(&format!("Review in {}.", self.input.turn));
        let call =
            if self.sample_before_repair(self.client.environment.scenario.work.rejection_percent) {
                ToolCall::TaskReject { feedback: text }
            } else if self.client.rng.sample_one_in(2) {
                return TurnEnd::completed(text);
            } else {
                ToolCall::TaskApprove { comment: text }
            };
        self.client.call_and_discard(call).await;
        self.sleep_for_turn_fraction(0, 10).await;
        // A command agent exits with status 0 also after `task_reject`.
        self.client.rng.pick_from([TurnEnd::ok(), TurnEnd::completed("")])
    }
}
