//! Records the usage and the conversation id that a running turn reports.

use super::DecisionContext;
use crate::{Event, Refusal, TurnProgress, TurnRef, limits};

impl DecisionContext<'_> {
    /// This is idempotent, and does nothing once the turn has ended.
    pub(super) fn record_turn_progress(
        &mut self,
        turn: &TurnRef,
        TurnProgress { usage, conversation }: TurnProgress,
    ) -> Result<(), Refusal> {
        let state = self.state;
        state.validate_turn_ref(turn)?;
        let id_length = conversation.as_ref().map_or(0, |id| id.len());
        limits::check("conversation id", id_length, limits::ID_BYTES, "bytes")?;
        let Some((agent, turn)) = state.find_running_turn(turn.turn) else { return Ok(()) };

        let usage = usage.map(|usage| turn.usage.merge_report(usage));
        let usage = usage.filter(|usage| *usage != turn.usage);
        let task = turn.claim.task();
        let known_id = state.conversations.get((task, agent)).map(|known| &known.id);
        let is_resumable = task.is_none_or(|task| state.graph.status(task).is_open());
        let conversation =
            conversation.filter(|id| is_resumable && !id.is_empty() && Some(id) != known_id);
        if usage.is_some() || conversation.is_some() {
            self.emit(Event::TurnProgressed { turn: turn.id, usage, conversation });
        }
        Ok(())
    }
}
