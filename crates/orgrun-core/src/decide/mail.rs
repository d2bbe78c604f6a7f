//! Implements `message_send` and `inbox_read`.

use std::collections::BTreeMap;

use super::{Actor, DecisionContext};
use crate::results::{InboxMessage, InboxReadResult, MailPart, MessageSendResult};
use crate::state::AgentIndex;
use crate::tool::result_size::PageBudget;
use crate::{
    AgentId, Code, Event, Mail, MailKind, Principal, Refusal, ShownMail, State, Text, limits,
};

/// The maximum length of the text that a result echoes, which lets a later turn identify the call.
pub(super) const PREVIEW_BYTES: usize = 120;

impl DecisionContext<'_> {
    pub(super) fn send_message(
        &mut self,
        actor: Actor,
        to: &Principal,
        text: &Text,
        quiet: bool,
    ) -> Result<MessageSendResult, Refusal> {
        let (state, registry) = (self.state, &self.state.registry);
        let from = state.get_principal(actor);
        let to = if *to == Principal::Agent(AgentId::COORDINATOR) && from != Principal::User {
            self.get_acting_coordinator()
        } else {
            to.clone()
        };
        let recipient =
            registry.find(to.as_str()).filter(|index| state.can_send_mail(actor, *index));
        if let Some(index) = recipient {
            let unread = registry[index].unread.len();
            // Quiet mail starts no turn, so an inbox full of it must accept one message that does.
            let is_first_waking_mail = !quiet && registry[index].waking_mail.is_empty();
            if unread >= limits::UNREAD_MAIL && !is_first_waking_mail {
                return Err(Code::LimitExceeded.with_message(format!(
                    "{to} has {unread} unread messages; the limit is {}. Wait until they are read.",
                    limits::UNREAD_MAIL
                )));
            }
        } else if to != Principal::User || from == Principal::User {
            let (to, names) =
                (limits::quote(to.as_str()), limits::format_list(state.list_recipients(actor), 40));
            return Err(Code::UnknownMember
                .with_message(format!("You can't send mail to {to}. You can write to: {names}.")));
        }
        let mail = Mail { from, quiet, ..self.create_mail(to, MailKind::Message, text.clone()) };
        let result = MessageSendResult {
            id: mail.id,
            to: mail.to.clone(),
            text: limits::truncate_end(text, PREVIEW_BYTES),
            unread_mail: self.state.count_unshown_mail(actor),
        };
        self.emit(Event::MailSent { mail });
        Ok(result)
    }

    /// Returns one page of unshown mail. A message that exceeds a page is returned in parts by
    /// successive calls, and is marked as shown only with its last part.
    pub(super) fn read_inbox(&mut self, actor: Actor) -> Result<InboxReadResult, Refusal> {
        let Actor::Agent(index, turn) = actor else {
            return Err(Code::InvalidContext.with_message(
                "inbox_read is for agents. The user's mail is in the run's status.",
            ));
        };
        let agent = &self.state.registry[index];
        let unshown = agent.iter_unshown_mail(turn);
        let prioritized_mail = unshown
            .clone()
            .filter(|mail| !mail.quiet)
            .chain(unshown.clone().filter(|mail| mail.quiet));
        let (mut entries, mut completed_ids) = (BTreeMap::new(), Vec::new());
        let mut budget = PageBudget::new(0);
        for mail in prioritized_mail {
            let start = turn.mail_offsets.get(&mail.id).copied().unwrap_or(0);
            let shown = self.state.render_mail(mail);
            if start == 0 && budget.reserve_value(&shown) {
                entries.insert(mail.id, InboxMessage { mail: shown, part: None });
            } else if budget.is_empty() {
                // The stored text is split, because a notice's shown text can change between calls.
                let start = mail.text.floor_char_boundary(start);
                let header = ShownMail { text: Text::default(), ..shown };
                budget.reserve_value(&header);
                let text = budget.reserve_prefix(&mail.text[start..]);
                let part = MailPart { start, end: start + text.len(), total: mail.text.len() };
                let shown = ShownMail { text: text.into(), ..header };
                entries.insert(mail.id, InboxMessage { mail: shown, part: Some(part) });
                if part.end < part.total {
                    break;
                }
            } else {
                break;
            }
            completed_ids.push(mail.id);
        }
        let unread_count = unshown.count() - completed_ids.len();
        let result = InboxReadResult {
            mail: entries.into_values().collect(),
            unread_mail: (unread_count > 0).then_some(unread_count),
        };
        if !completed_ids.is_empty() {
            completed_ids.sort_unstable();
            self.emit(Event::MailShown { turn: turn.id, mail: completed_ids });
        }
        Ok(result)
    }
}

impl State {
    /// Returns the `unread_mail` field of a result for `actor`, which is `None` instead of zero.
    pub(crate) fn count_unshown_mail(&self, actor: Actor) -> Option<usize> {
        let Actor::Agent(agent, turn) = actor else { return None };
        Some(self.registry[agent].iter_unshown_mail(turn).count()).filter(|count| *count > 0)
    }

    fn can_send_mail(&self, actor: Actor, to: AgentIndex) -> bool {
        self.registry.get_all_agents().contains(to)
            && match actor {
                Actor::User => true,
                Actor::Agent(from, _) => self.registry.can_mail(from, to),
            }
    }

    /// Returns the names of the recipients that `actor` may address.
    pub(crate) fn list_recipients(&self, actor: Actor) -> impl Iterator<Item = &str> {
        let agents =
            self.registry.iter().filter(move |(index, _)| self.can_send_mail(actor, *index));
        let user = matches!(actor, Actor::Agent(..)).then_some("user");
        user.into_iter().chain(agents.map(|(_, agent)| agent.id().as_str()))
    }
}
