//! The conversations that agents can resume.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{AgentIndex, TaskIndex};
use crate::{Text, TurnId, Usage};

/// The task, or `None` for turns that only have mail, and the agent.
pub(crate) type ConversationKey = (Option<TaskIndex>, AgentIndex);

/// The latest conversation of each agent about each open task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Conversations(BTreeMap<ConversationKey, Conversation>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Conversation {
    pub id: Text,
    first_turn: TurnId,
    /// The sum over the conversation's ended turns.
    #[serde(with = "crate::state::as_json")]
    pub usage: Usage,
}

impl Conversations {
    pub fn get(&self, key: ConversationKey) -> Option<&Conversation> {
        self.0.get(&key)
    }

    pub fn start(&mut self, key: ConversationKey, id: Text, first_turn: TurnId) {
        self.0.insert(key, Conversation { id, first_turn, usage: Usage::default() });
    }

    pub fn add_usage(&mut self, key: ConversationKey, turn: TurnId, usage: Usage) {
        if let Some(conversation) = self.0.get_mut(&key).filter(|found| found.first_turn <= turn) {
            conversation.usage += usage;
        }
    }

    pub fn remove(&mut self, key: ConversationKey) {
        self.0.remove(&key);
    }

    pub fn remove_task(&mut self, task: TaskIndex) {
        let keys = (Some(task), AgentIndex(0))..=(Some(task), AgentIndex(u16::MAX));
        self.0.extract_if(keys, |_, _| true).for_each(drop);
    }
}
