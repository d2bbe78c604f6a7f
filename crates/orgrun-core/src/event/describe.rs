//! Formats each event as one line of text.

use std::fmt::{self, Display, Formatter};

use crate::{Event, JobSpec, MailKind, Receipt, TaskPatch, Text, limits};

const QUOTED_CHARS: usize = 100;
const MAX_LISTED_ITEMS: usize = 8;

/// Returns the first `QUOTED_CHARS` characters of `text`, quoted, with control characters escaped.
fn quote_text(text: &Text) -> String {
    let text = text.trim();
    match text.char_indices().nth(QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

fn format_list<T: Display>(items: &[T]) -> String {
    limits::format_list(items, MAX_LISTED_ITEMS)
}

fn format_optional(label: &str, value: Option<impl Display>) -> String {
    value.map_or_default(|value| format!("{label}{value}"))
}

fn format_detail(text: &Text) -> String {
    format_optional(": ", (!text.is_empty()).then(|| quote_text(text)))
}

fn format_patch(patch: &TaskPatch) -> String {
    let changes = [
        patch.subject.as_ref().map(|subject| format!("subject {}", quote_text(subject))),
        patch.description.as_ref().map(|_| "description".into()),
        patch.priority.map(|priority| format!("priority {}", i64::from(priority))),
        patch.owner.as_ref().map(|owner| format!("owner {owner}")),
        (!patch.eligible_member_ids.is_empty())
            .then(|| format!("eligible {}", format_list(&patch.eligible_member_ids))),
        (!patch.add_depends_on.is_empty())
            .then(|| format!("now waits for {}", format_list(&patch.add_depends_on))),
        (!patch.remove_depends_on.is_empty())
            .then(|| format!("no longer waits for {}", format_list(&patch.remove_depends_on))),
        (!patch.metadata.is_empty()).then(|| "metadata".into()),
        (!patch.clear.is_empty()).then(|| format!("cleared {}", format_list(&patch.clear))),
    ];
    changes.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::RunLaunched { team, .. } => {
                let members = limits::format_list(
                    team.members.iter().map(|member| &member.id),
                    MAX_LISTED_ITEMS,
                );
                let coordinator =
                    if team.coordinator.is_some() { "a coordinator and " } else { "" };
                write!(f, "run {} launched with {coordinator}members: {members}", team.name)
            }
            Self::RunPrepared {} => write!(f, "run is ready"),
            Self::RunFailed { reason } => write!(f, "run failed to start: {}", quote_text(reason)),
            Self::RunActivated { generation } => {
                write!(f, "run is working (generation {generation})")
            }
            Self::RunWentIdle {} => write!(f, "run is idle"),
            Self::RunPaused { cause } => write!(f, "run paused ({cause})"),
            Self::RunResumed {} => write!(f, "run resumed"),
            Self::RunArchived {} => write!(f, "run archived"),
            Self::RunForked { name, .. } => write!(f, "run forked as {name}"),
            Self::PolicyChanged { policy, .. } => {
                write!(
                    f,
                    "policy changed; beyond the defaults it is {}",
                    policy.diff_from(&Default::default())
                )
            }
            Self::MemberAdded { member } => write!(f, "{} joined", member.id),
            Self::SessionBound { agent, session } => {
                write!(f, "{agent} is now in session {session}")
            }
            Self::AccessRevoked { agent } => write!(f, "{agent}'s tokens were revoked"),
            Self::TaskCreated { task, by, subject, owner, depends_on, .. } => {
                let after = format_optional(
                    ", after ",
                    (!depends_on.is_empty()).then(|| format_list(depends_on)),
                );
                write!(
                    f,
                    "{by} created {task} {}{}{after}",
                    quote_text(subject),
                    format_optional(" for ", owner.as_ref())
                )
            }
            Self::TaskUpdated { by, patch } => {
                write!(f, "{by} updated {}: {}", patch.id, format_patch(patch))
            }
            Self::TaskReassigned { task, by, owner } => {
                write!(f, "{by} reassigned {task} to {owner}")
            }
            Self::TaskCancelled { task, by, reason } => {
                write!(f, "{by} cancelled {task}{}", format_detail(reason))
            }
            Self::TaskReplaced { task, by, replacement } => {
                write!(f, "{by} replaced {task} with {replacement}")
            }
            Self::TaskNoted { task, by, text } => {
                write!(f, "{by} noted on {task}: {}", quote_text(text))
            }
            Self::TaskQueued { task, member, front } => {
                write!(f, "{task} queued for {member}{}", if *front { ", at the head" } else { "" })
            }
            Self::TaskCompleted { task, turn, output, commit } => {
                let commit = format_optional(" as commit ", commit.as_ref());
                write!(f, "{task} completed in {turn}{commit}: {}", quote_text(output))
            }
            Self::TaskFailed { task, turn, reason } => {
                write!(f, "{task} given up in {turn}: {}", quote_text(reason))
            }
            Self::TaskReleased { task, owner, reminder, .. } => {
                let reminder = if *reminder { ", who will be reminded" } else { "" };
                write!(
                    f,
                    "{task} is pending again{}{reminder}",
                    format_optional(", still with ", owner.as_ref())
                )
            }
            Self::TaskDelayed { task, until } => write!(f, "{task} waits until {until}"),
            Self::TaskDue { task } => write!(f, "{task} may be tried again"),
            Self::TaskHeld { task } => write!(f, "{task} is held"),
            Self::TaskRetried { task } => write!(f, "user cleared {task}'s failures"),
            Self::TurnStarted { turn, agent, reason, task, mail, .. } => {
                let mail =
                    format_optional(", shown ", (!mail.is_empty()).then(|| format_list(mail)));
                write!(
                    f,
                    "{agent} began {turn}{} ({reason}){mail}",
                    format_optional(" on ", task.as_ref())
                )
            }
            Self::TurnDeferred { turn } => {
                write!(f, "the pause refused a call of {turn}, whose mail stays unread")
            }
            Self::TurnSlow { turn } => write!(f, "{turn} is slow"),
            Self::TurnEnded { turn, agent, ending, error, .. } => {
                let error = error
                    .as_ref()
                    .map(|error| quote_text(&limits::truncate_start(error, QUOTED_CHARS)));
                write!(f, "{agent} ended {turn}: {ending}{}", format_optional(" ", error))
            }
            Self::TurnProgressed { turn, usage, conversation } => {
                let tokens = usage.map(|usage| format!("has used {} tokens", usage.tokens()));
                let conversation =
                    conversation.as_ref().map(|id| format!("is in conversation {id:?}"));
                write!(
                    f,
                    "{turn} {}",
                    Vec::from_iter(tokens.into_iter().chain(conversation)).join(" and ")
                )
            }
            Self::TurnBilled { turn, usage } => {
                let cost = usage.cost.is_known().then(|| format!(", costing {}", usage.cost));
                write!(f, "{turn} had spent {} tokens{}", usage.tokens(), cost.unwrap_or_default())
            }
            Self::AgentCharged { agent, failures, crashes } => {
                write!(
                    f,
                    "{agent}'s failures: {failures}{}",
                    format_optional("; crashes: ", (*crashes > 0).then_some(crashes))
                )
            }
            Self::AgentDelayed { agent, until, cause } => {
                write!(f, "{agent} waits until {until} ({cause})")
            }
            Self::AgentDue { agent } => write!(f, "{agent} may try again"),
            Self::AgentExhausted { agent } => write!(f, "{agent} is exhausted"),
            Self::AgentRecovered { agent } => write!(f, "{agent} recovered"),
            Self::AgentRetried { agent } => write!(f, "user cleared {agent}'s failures and wait"),
            Self::RunnerMissed { agent } => write!(f, "{agent} has work and no runner"),
            Self::RunnerReturned { agent } => write!(f, "{agent} has a runner again"),
            Self::RateLimitHit { agent, until, .. } => {
                write!(f, "{agent}'s provider is rate-limited until {until}")
            }
            Self::RateLimitLifted { agent } => write!(f, "{agent}'s provider is answering again"),
            Self::MailSent { mail } => {
                let kind =
                    format_optional(", ", (mail.kind != MailKind::Message).then_some(mail.kind));
                let quiet = if mail.quiet { ", quiet" } else { "" };
                write!(
                    f,
                    "{} to {} ({}{kind}{quiet}): {}",
                    mail.from,
                    mail.to,
                    mail.id,
                    quote_text(&mail.text)
                )
            }
            Self::MailShown { turn, mail } => write!(f, "{turn} fetched {}", format_list(mail)),
            Self::MailRead { agent, mail } => write!(f, "{agent} has read {}", format_list(mail)),
            Self::NoticeWithdrawn { mail } => write!(f, "the notice {mail} was withdrawn"),
            Self::UserPaged { through } => write!(f, "the user was paged, up to {through}"),
            Self::ProblemRaised { problem, kind, task_ids, agent } => {
                write!(
                    f,
                    "{problem} raised: {kind}: {}{}",
                    format_list(task_ids),
                    format_optional("", agent.as_ref())
                )
            }
            Self::ProblemCleared { problem, task_ids } => {
                write!(
                    f,
                    "{problem} cleared{}",
                    format_optional(" for ", (!task_ids.is_empty()).then(|| format_list(task_ids)))
                )
            }
            Self::ProblemEscalated { problem } => write!(f, "{problem} went to the user"),
            Self::VerificationChanged { .. } => {
                write!(f, "the team's verification settings changed")
            }
            Self::GoalSet { goal, .. } => write!(f, "user set the goal {}", quote_text(goal)),
            Self::PlanTaskEdited { task, .. } => write!(f, "the plan changed {task}"),
            Self::PlanTasksClosed { tasks, .. } => {
                write!(f, "the plan closed {}", crate::limits::format_list(tasks, 10))
            }
            Self::PlanTaskReopened { task, successor } => {
                write!(f, "the plan reopened {task} as {successor}")
            }
            Self::CompletionsAcknowledged { tasks } => {
                write!(f, "the completion hook handled {}", crate::limits::format_list(tasks, 10))
            }
            Self::PlanApproved {} => write!(f, "user approved the plan"),
            Self::TaskSubmitted { task, turn, output } => {
                write!(f, "{task} submitted in {turn}: {}", quote_text(output))
            }
            Self::WorkSaved { turn, work: None, .. } => write!(f, "{turn} left no files to save"),
            Self::WorkSaved { turn, work: Some(work), stale, .. } => {
                let (count, stale) = (work.changed_file_count, if *stale { ", stale" } else { "" });
                write!(
                    f,
                    "the files of {turn} were saved as {} ({count} changed{stale})",
                    work.revision
                )
            }
            Self::TaskStaged { task, stage, in_merge_queue: false } => {
                write!(f, "{task} is at the stage {stage}")
            }
            Self::TaskStaged { task, .. } => write!(f, "{task} joined the merge queue"),
            Self::TaskChecked { task, job, outcome, flaky, .. } => {
                let flaky = if *flaky { ", and is flaky" } else { "" };
                write!(f, "the check of {task} in {job}: {}{flaky}", outcome.status)
            }
            Self::TaskApproved { task, by, comment } => {
                write!(f, "{by} approved {task}{}", format_detail(comment))
            }
            Self::TaskRejected { task, by, verdict, feedback, .. } => write!(
                f,
                "{by} returned {task} to its author ({verdict}){}",
                format_detail(feedback)
            ),
            Self::TaskAsked { task, question, .. } => {
                write!(f, "{task} asks the user: {}", quote_text(question))
            }
            Self::TaskAnswered { task, answer } => {
                write!(f, "user answered {task}: {}", quote_text(answer))
            }
            Self::TaskSteered { task, text } => {
                write!(f, "user steered {task}: {}", quote_text(text))
            }
            Self::JobStarted { job, spec } => write!(f, "{job} started: {spec}"),
            Self::JobEnded { job, ending, error } => {
                write!(f, "{job} {ending}{}", error.as_ref().map_or_default(format_detail))
            }
            Self::JobsRetried {} => write!(f, "jobs may start again"),
            Self::BatchFailed { tasks } => {
                write!(f, "the check failed with {}", format_list(tasks))
            }
            Self::BaseChecked { outcome } => {
                write!(f, "the check of the target: {}", outcome.status)
            }
            Self::BaseInvalidated { cause } => {
                write!(f, "the target must be checked again ({cause})")
            }
            Self::TargetChanged { branch, revision } => write!(f, "{branch} is at {revision}"),
            Self::FruitlessCountReset {} => write!(f, "the count of fruitless turns starts again"),
            Self::CallAnswered { receipt: Receipt { turn, call_id, tool, error, .. } } => {
                let caller = turn.map_or("user".into(), |turn| turn.to_string());
                write!(
                    f,
                    "receipt for {caller}'s {tool} {:?}{}",
                    call_id.as_str(),
                    format_optional(": ", error.as_ref().map(|error| error.code))
                )
            }
        }
    }
}

impl Display for JobSpec {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::SaveWork { turn, .. } => write!(f, "saving the files of {turn}"),
            Self::CheckWork { tasks, .. } => write!(f, "checking {}", format_list(tasks)),
            Self::CheckBase { task: Some(task), .. } => {
                write!(f, "checking the target without {task}")
            }
            Self::CheckBase { task: None, .. } => write!(f, "checking the target"),
            Self::Merge { commits, .. } if commits.is_empty() => {
                write!(f, "merging the source branch's new commits")
            }
            Self::Merge { commits, .. } => {
                let tasks = commits.iter().map(|commit| &commit.task);
                write!(f, "merging {}", limits::format_list(tasks, MAX_LISTED_ITEMS))
            }
        }
    }
}
