//! Checks the encoded bytes of each record: its format version, and the absence of secrets.

use orgrun::store::record;
use orgrun::{Code, Event, LogEntry, MailKind, PauseCause, Policy, TurnReason};

use super::{CheckResult, ensure};

/// The secret that an agent with `declares_secret` registers, and that all agents then quote.
pub(crate) const SECRET: &str = "sk-sim-4f9a1c07d2e6";

/// The events of format 1 are the first ones of `Event::KINDS`.
const FORMAT_1_EVENT_COUNT: usize = 52;

/// Checks that `bytes`, the record of `entry`, uses the lowest format version that represents it,
/// and that this version is readable by a host that supports up to `max_version`.
pub(crate) fn check_format_version(bytes: &[u8], entry: &LogEntry, max_version: u8) -> CheckResult {
    let (seq, version) = (entry.seq, record::get_version(bytes));
    ensure!(Format, version <= max_version, "entry {seq} has format {version} before the upgrade");
    let expected = if entry.events.iter().any(requires_format_2) { 2 } else { 1 };
    ensure!(Format, version == expected, "entry {seq} has format {version} instead of {expected}");
    Ok(())
}

fn requires_format_2(event: &Event) -> bool {
    use TurnReason::{Answer, Review, Rework, Steer};
    match event {
        Event::RunLaunched { team, .. } => {
            team.policy.max_tasks.is_some()
                || team.verification.is_some()
                || team.policy.max_task_generations != Policy::default().max_task_generations
        }
        Event::RunPaused { cause } => {
            matches!(cause, PauseCause::MaxTaskGenerations | PauseCause::HostFailure)
        }
        Event::PolicyChanged { policy, declared } => {
            declared.iter().chain([policy]).any(|policy| policy.max_tasks.is_some())
        }
        Event::TaskCreated { approval, .. } => approval.is_some(),
        Event::TaskCompleted { commit, .. } => commit.is_some(),
        Event::TurnStarted { reason, .. } => matches!(reason, Review | Rework | Answer | Steer),
        Event::TurnEnded { denied_permissions, .. } => denied_permissions.is_some(),
        Event::ProblemRaised { kind, .. } => super::problems::is_for_user(*kind),
        Event::MailSent { mail } => {
            matches!(
                mail.kind,
                MailKind::FlakyCheck | MailKind::SourceRejected | MailKind::HostFailure
            )
        }
        Event::CallAnswered { receipt } => (receipt.error.as_ref())
            .is_some_and(|error| matches!(error.code, Code::NotWaiting | Code::UnreadMail)),
        _ => Event::KINDS[FORMAT_1_EVENT_COUNT..].contains(&event.kind()),
    }
}

/// Checks that `bytes`, the record of `entry`, does not contain `SECRET`. Agents submit it only
/// while it is registered, so no entry may contain it.
pub(crate) fn check_redaction(bytes: &[u8], entry: &LogEntry) -> CheckResult {
    ensure!(Redaction, !contains_text(bytes, SECRET), "entry {} contains the secret", entry.seq);
    Ok(())
}

pub(crate) fn contains_text(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}
