//! Checks mail permissions, delivery order and read marks.

use orgrun::{Event, Mail, MailId, MailKind, Principal, TurnId};

use super::model::UnreadMail;
use super::{COORDINATOR, CheckResult, ReferenceModel, Rule, ensure};

impl ReferenceModel {
    pub(super) fn send_mail(&mut self, mail: &Mail) -> CheckResult {
        let Mail { id, from, to, kind, quiet, .. } = mail;
        match kind {
            MailKind::Message => {
                ensure!(
                    Authority,
                    self.can_send_mail(from, to)?,
                    "{from} may not send mail to {to}"
                );
                // Only the last message of a turn that ends in this entry refers to a task.
                if let (Principal::Agent(from), Some(_)) = (from, &mail.task) {
                    let turn = self.agents[self.find_agent(from)?].turn;
                    ensure!(
                        Mail,
                        turn.is_some() && *to == Principal::User,
                        "{id} is no last message"
                    );
                    self.expected.ended_turns.extend(turn);
                }
            }
            MailKind::Notice => self.count_notice()?,
            MailKind::RateLimit => {
                ensure!(Mail, *to == Principal::User, "{to} was woken about a rate limit");
            }
            MailKind::Escalation
            | MailKind::WorkEnded
            | MailKind::TaskFailed
            | MailKind::OwnerFailed
            | MailKind::TurnLost
            | MailKind::TurnSlow
            | MailKind::FlakyCheck
            | MailKind::SourceRejected
            | MailKind::HostFailure
            | MailKind::LimitReached => {
                let reports = &mut self.expected.reports;
                let index =
                    reports.iter().position(|expected| expected.0 == *kind && expected.1 == *to);
                let build_mail_violation =
                    || Rule::Mail.build_violation(format!("unexpected {kind} mail to {to}"));
                reports.swap_remove(index.ok_or_else(build_mail_violation)?);
            }
        }
        if let Principal::Agent(to) = to {
            let index = self.find_agent(to)?;
            ensure!(
                Mail,
                index != COORDINATOR || self.has_coordinator,
                "{id} was sent to a coordinator that has no agent"
            );
            self.last_queue_position += 1;
            let unread_mail = UnreadMail {
                id: *id,
                kind: *kind,
                is_from_user: *from == Principal::User,
                quiet: *quiet,
                text: mail.text.clone(),
                queue_position: self.last_queue_position,
            };
            self.agents[index].unread.push(unread_mail);
        }
        Ok(())
    }

    fn can_send_mail(&self, from: &Principal, to: &Principal) -> CheckResult<bool> {
        let (Principal::Agent(from), Principal::Agent(to)) = (from, to) else {
            return Ok(from != to);
        };
        let (from, to) = (self.find_agent(from)?, self.find_agent(to)?);
        let is_linked = |a: usize, b: usize| {
            a == COORDINATOR
                || b == COORDINATOR
                || self.resolve_members(&self.agents[a].profile.links).contains(&b)
        };
        Ok(from != to && (is_linked(from, to) || is_linked(to, from)))
    }

    /// Checks that `mail` is the oldest mail not yet shown to turn `id`, with waking mail first,
    /// and that it is empty only if there is none. The refusal of a submission shows only the
    /// user's mail.
    pub(super) fn show_mail(&mut self, id: TurnId, mail: &[MailId]) -> CheckResult {
        let turn = self.get_running_turn(id)?;
        let (agent, shown_ids) = (turn.agent, turn.shown.clone());
        turn.shown.extend(mail);
        turn.shown.sort();
        let mut unseen: Vec<_> = self.agents[agent]
            .unread
            .iter()
            .filter(|unread_mail| !shown_ids.contains(&unread_mail.id))
            .collect();
        match self.expected.has_unread_mail_refusal
            && self.get_turn(id).is_some_and(|turn| turn.started_seq < self.seq)
        {
            true => unseen.retain(|unread_mail| unread_mail.is_from_user),
            false => unseen.sort_by_key(|unread_mail| unread_mail.quiet),
        }
        let mut expected_ids: Vec<_> =
            unseen.iter().take(mail.len().max(1)).map(|unread_mail| unread_mail.id).collect();
        expected_ids.sort();
        ensure!(Mail, expected_ids == mail, "{id} was shown the wrong mail: {mail:?}");
        Ok(())
    }

    /// Whether the agent of turn `id` has mail from the user that the turn has not been shown.
    pub(super) fn has_unshown_user_mail(&self, id: TurnId) -> bool {
        self.get_turn(id).is_some_and(|turn| {
            let mut unread = self.agents[turn.agent].unread.iter();
            unread.any(|mail| mail.is_from_user && !turn.shown.contains(&mail.id))
        })
    }

    pub(super) fn mark_mail_read(&mut self, agent: usize, mut mail: Vec<MailId>) {
        let unread = &mut self.agents[agent].unread;
        mail.retain(|id| unread.iter().any(|unread_mail| unread_mail.id == *id));
        if !mail.is_empty() {
            unread.retain(|unread_mail| !mail.contains(&unread_mail.id));
            self.expect_event(
                Rule::Mail,
                Event::MailRead { agent: self.get_agent_id(agent).clone(), mail },
            );
        }
    }

    pub(super) fn find_unread_notice(&self) -> Option<MailId> {
        let notice =
            self.agents[COORDINATOR].unread.iter().find(|mail| mail.kind == MailKind::Notice);
        notice.map(|unread_mail| unread_mail.id)
    }

    pub(super) fn withdraw_notice(&mut self, id: MailId) -> CheckResult {
        ensure!(Mail, self.find_unread_notice() == Some(id), "{id} is not an unread notice");
        self.agents[COORDINATOR].unread.retain(|unread_mail| unread_mail.id != id);
        Ok(())
    }
}
