//! The turn and agent data that a server needs to validate a token.

use crate::{AgentId, Audience, Ending, Refusal, Seq, State, TurnId, TurnRef};

/// The data that is retained for every turn, running or ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TurnInfo {
    /// The turn and its session.
    pub turn: TurnRef,
    /// The agent that runs the turn.
    pub agent: AgentId,
    /// The set of tools that the turn may call.
    pub audience: Audience,
    /// The log entry that started the turn. The state after that entry determines the turn's input.
    pub started_seq: Seq,
    /// The outcome of the turn, or `None` while it is running.
    pub ending: Option<Ending>,
    /// Whether the agent's access was revoked after the turn started.
    pub revoked: bool,
}

impl State {
    /// Returns the data of `turn`, or `None` if the run has not started it.
    pub fn turn(&self, turn: TurnId) -> Option<TurnInfo> {
        let record = self.find_turn_record(turn)?;
        let agent = &self.registry[record.agent];
        Some(TurnInfo {
            turn: TurnRef { session: self.sessions[record.session as usize].clone(), turn },
            agent: agent.id().clone(),
            audience: self.get_turn_audience(record.agent, record.is_review),
            started_seq: record.started_seq,
            ending: record.ending,
            revoked: turn <= agent.revoked_through,
        })
    }

    /// Returns the number of times that the access of `agent` was revoked. Refuses an unknown
    /// agent.
    pub fn get_revocation_count(&self, agent: &AgentId) -> Result<u32, Refusal> {
        Ok(self.registry[self.resolve_agent(agent)?].revocations)
    }
}
