//! Accumulates the events of one decision.

use crate::{AgentId, Event, Mail, MailId, MailKind, Principal, State, TaskId, Text, Time};

/// The maximum length of a reason or an error that a report or a refusal quotes.
pub(super) const QUOTED_BYTES: usize = 1000;

/// The inputs and events of one decision. `state` does not reflect the emitted events.
pub(crate) struct DecisionContext<'a> {
    pub state: &'a State,
    pub now: Time,
    events: Vec<Event>,
    last_mail: MailId,
}

impl<'a> DecisionContext<'a> {
    pub fn new(state: &'a State, now: Time) -> Self {
        Self { state, now, events: Vec::new(), last_mail: state.last_mail }
    }

    pub fn emit(&mut self, event: Event) {
        self.events.push(event);
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// Discards the emitted events and allocated mail ids after a refusal.
    pub fn discard_events(&mut self) {
        *self = Self::new(self.state, self.now);
    }

    pub fn into_events(self) -> Vec<Event> {
        self.events
    }

    /// Creates non-quiet mail from the watchdog with the next id. The caller must emit it.
    pub fn create_mail(&mut self, to: Principal, kind: MailKind, text: impl Into<Text>) -> Mail {
        self.last_mail.0 += 1;
        let (id, text) = (self.last_mail, text.into());
        Mail {
            id,
            from: Principal::Watchdog,
            to,
            kind,
            quiet: false,
            text,
            task: None,
            problem: None,
        }
    }

    pub fn send_system_message(
        &mut self,
        to: Principal,
        kind: MailKind,
        task: Option<&TaskId>,
        text: String,
    ) {
        let mail = Mail { task: task.cloned(), ..self.create_mail(to, kind, text) };
        self.emit(Event::MailSent { mail });
    }

    /// Returns the coordinator if it has an agent, and otherwise the user.
    pub fn get_acting_coordinator(&self) -> Principal {
        if self.state.registry.coordinator_has_agent {
            Principal::Agent(AgentId::COORDINATOR)
        } else {
            Principal::User
        }
    }

    /// Returns the recipient of reports about the turns of `agent`. Reports about the coordinator
    /// go to the user.
    pub fn get_report_recipient(&self, agent: &AgentId) -> Principal {
        if *agent == AgentId::COORDINATOR { Principal::User } else { self.get_acting_coordinator() }
    }
}
