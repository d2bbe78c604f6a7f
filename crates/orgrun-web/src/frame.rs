//! The data that the page derives from a run's log, up to one log entry.

use std::collections::VecDeque;

use orgrun::replay::Timeline;
use orgrun::{Event, LogEntry, Mail, MailKind, Principal, Seq, State, Time};

/// The number of items in the event feed and in the mail feed.
const FEED_CAPACITY: usize = 40;

/// A run's state, timeline and feeds after one log entry.
#[derive(Clone, Default)]
pub(crate) struct Frame {
    pub state: State,
    pub timeline: Timeline,
    /// The latest events that satisfy [`is_feed_event`], oldest first.
    pub events: VecDeque<(Seq, Time, Event)>,
    /// The latest mail that is a message or is addressed to the user, oldest first.
    pub mail: VecDeque<(Time, Mail)>,
}

impl Frame {
    /// Advances the frame by the next log entry.
    pub fn apply(&mut self, entry: &LogEntry) {
        self.state.apply(entry);
        self.timeline.apply(entry);
        for event in &entry.events {
            if is_feed_event(event) {
                push_bounded(&mut self.events, (entry.seq, entry.at, event.clone()));
            }
            if let Event::MailSent { mail } = event
                && (mail.kind == MailKind::Message || mail.to == Principal::User)
            {
                push_bounded(&mut self.mail, (entry.at, mail.clone()));
            }
        }
    }
}

fn push_bounded<T>(feed: &mut VecDeque<T>, item: T) {
    if feed.len() == FEED_CAPACITY {
        feed.pop_front();
    }
    feed.push_back(item);
}

/// Returns `false` for internal accounting events, and for events that repeat another event of the
/// same log entry.
fn is_feed_event(event: &Event) -> bool {
    match event {
        Event::TurnEnded { ending, .. } => !ending.is_success(),
        Event::CallAnswered { receipt } => receipt.error.is_some(),
        Event::MailSent { mail } => mail.to != Principal::User || mail.kind == MailKind::Message,
        Event::TaskQueued { .. }
        | Event::AgentCharged { .. }
        | Event::MailShown { .. }
        | Event::MailRead { .. }
        | Event::UserPaged { .. }
        | Event::FruitlessCountReset {} => false,
        _ => true,
    }
}
