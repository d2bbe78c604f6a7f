//! Applies the events that deliver and remove mail.

use crate::state::AlertSubject;
use crate::{AgentId, Mail, MailId, MailKind, Principal, Remedy, State, UserMail};

/// The number of messages to the user that the run view retains. The log has all of them.
const USER_MAIL_CAPACITY: usize = 100;

impl State {
    pub(super) fn deliver_mail(&mut self, mail: &Mail) {
        self.last_mail = mail.id;
        if matches!(
            (mail.kind, &mail.to),
            (MailKind::OwnerFailed, _) | (MailKind::TaskFailed, Principal::User)
        ) && let Some(index) = mail.task.as_ref().and_then(|id| self.graph.find(id))
            && let Some(node) = self.graph.node_mut(index)
        {
            node.state.mark_reported();
        }
        let Principal::Agent(to) = &mail.to else { return self.deliver_to_user(mail) };
        let Some(index) = self.registry.find(to.as_str()) else { return };
        self.registry[index].unread.insert(mail.id, mail.clone());
        if !mail.quiet {
            self.last_queue_sequence += 1;
            self.registry[index].waking_mail.insert(mail.id, self.last_queue_sequence);
            self.registry.with_waking_mail.set_membership(index, true);
        }
        if mail.kind == MailKind::Notice {
            self.problems.notices_sent += 1;
            self.problems.last_notice_at = self.last_entry.at;
            self.problems.unread_notice = Some(mail.id);
        }
    }

    fn deliver_to_user(&mut self, mail: &Mail) {
        let subject = self.find_alert_subject(mail);
        let remedy = subject.and_then(|subject| self.find_alert_remedy(subject, mail));
        if let Some(subject) = subject {
            self.alerts.insert(subject, self.build_alert(mail, remedy.clone()));
        }
        if self.user_mail.len() == USER_MAIL_CAPACITY {
            self.user_mail.pop_front();
        }
        let (from, text) = (mail.from.clone(), mail.text.clone());
        self.user_mail.push_back(UserMail {
            id: mail.id,
            at: self.last_entry.at,
            from,
            kind: mail.kind,
            text,
            remedy,
        });
    }

    fn find_alert_remedy(&self, subject: AlertSubject, mail: &Mail) -> Option<Remedy> {
        Some(match subject {
            AlertSubject::Problem(_) => {
                self.get_problem_remedy(self.problems.open.get(&mail.problem?)?)
            }
            AlertSubject::FailedTask(_) => Remedy::Retry { task: mail.task.clone() },
            AlertSubject::SlowTurn(turn) => Remedy::Interrupt { turn },
            AlertSubject::Pause => self.get_pause_remedy(self.last_entry.at),
            AlertSubject::RateLimit(_) => return None,
        })
    }

    /// Returns the condition that `mail` reports, or `None` if it is not an alert.
    fn find_alert_subject(&self, mail: &Mail) -> Option<AlertSubject> {
        match mail.kind {
            MailKind::Escalation => {
                let id = mail.problem?;
                Some(AlertSubject::Problem(self.problems.open.get(&id)?.incident.unwrap_or(id)))
            }
            MailKind::TaskFailed => {
                self.graph.find(mail.task.as_ref()?).map(AlertSubject::FailedTask)
            }
            MailKind::TurnSlow | MailKind::RateLimit => self.alerts.latest_subject,
            MailKind::LimitReached | MailKind::HostFailure => Some(AlertSubject::Pause),
            MailKind::Message
            | MailKind::Notice
            | MailKind::WorkEnded
            | MailKind::OwnerFailed
            | MailKind::FlakyCheck
            | MailKind::SourceRejected
            | MailKind::TurnLost => None,
        }
    }

    pub(super) fn remove_mail(&mut self, agent: &AgentId, mail: &[MailId]) {
        let Some(index) = self.registry.find(agent.as_str()) else { return };
        let agent = &mut self.registry[index];
        for id in mail {
            agent.unread.remove(id);
            agent.waking_mail.remove(id);
            self.problems.unread_notice.take_if(|notice| notice == id);
        }
        let has_waking = !agent.waking_mail.is_empty();
        self.registry.with_waking_mail.set_membership(index, has_waking);
    }
}
