//! A turn's input, which is bounded in size and sufficient for an agent without earlier context.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::gate_input::{build_review_input, select_questions};
use crate::state::{Agent, AgentIndex, Node};
use crate::{
    AgentId, Approval, Attempt, Audience, CommittedCall, Decision, Json, Mail, MailId, MailKind,
    Note, Principal, Priority, Question, ReviewInput, RunId, SavedWork, SessionId, State,
    Submission, Task, TaskId, TaskStatus, Text, TurnId, TurnReason, TurnRef, Verification, limits,
};

const MAIL_BYTES: usize = limits::TEXT_BYTES;
/// The size that is counted for each message in addition to its text.
const MAIL_HEADER_BYTES: usize = 48;
const MAX_DEPENDENCIES: usize = 100;
const OUTPUT_BYTES: usize = limits::TEXT_BYTES;
/// Notes included from the user, and separately from agents, so that neither displaces the other.
const MAX_NOTES: usize = 10;
const MAX_REPLACED_TASKS: usize = 5;
const MAX_ATTEMPTS: usize = 5;
const NOTE_OR_ERROR_BYTES: usize = 2000;
const CHANGE_BYTES: usize = 400;

/// The data that an agent receives at the start of a turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TurnInput {
    /// The run's name.
    pub run: RunId,
    /// The run's instance, which no other run of that name shares.
    pub instance: Text,
    /// The turn's id.
    pub turn: TurnId,
    /// The agent's session.
    pub session: SessionId,
    /// The agent's id.
    pub agent: AgentId,
    /// The agent's role, if any.
    pub role: Option<Text>,
    /// The set of tools that the turn may call.
    pub audience: Audience,
    /// The agent's instructions from the team definition.
    pub instructions: Text,
    /// The members and their roles, if the agent may assign tasks.
    pub members: Option<Text>,
    /// The reason for starting the turn.
    pub reason: TurnReason,
    /// The task that the turn holds or reviews, if any.
    pub task: Option<InputTask>,
    /// The agent's unread mail, oldest first.
    pub mail: Vec<ShownMail>,
    /// The calls that unfinished turns committed, which must not be repeated.
    pub earlier_calls: Vec<CommittedCall>,
    /// For the coordinator: the tasks that changed since its last successful turn.
    pub changes: Vec<ChangedTask>,
    /// A description of each omitted or truncated item, with the tool that fetches it.
    pub cut: Vec<Text>,
    /// For the coordinator: the goal that the user set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<Text>,
    /// The gates that each task's work passes, if the run has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    /// The conversation id that this agent last reported for this task, if it should be resumed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<Text>,
}

/// The task that a turn holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InputTask {
    /// The task's id.
    pub id: TaskId,
    /// A one-line summary of the work.
    pub subject: Text,
    /// The full instructions for the task.
    pub description: Text,
    /// The scheduling priority, from 0 (highest) to 4.
    pub priority: Priority,
    /// A JSON object of caller-defined data.
    pub metadata: Json,
    /// The task's dependencies, with their outputs.
    pub dependencies: Vec<Dependency>,
    /// The latest tasks in the chain that it replaces, oldest first.
    #[serde(default)]
    pub replaces: Vec<ReplacedTask>,
    /// The latest notes on it and on the tasks that it replaces, oldest first.
    pub notes: Vec<Note>,
    /// The latest attempts before this one.
    pub attempts: Vec<Attempt>,
    /// The points at which the task waits for the user's approval.
    #[serde(default)]
    pub approval: Approval,
    /// The latest answered questions of it and of the tasks that it replaces, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
    /// The files that the turn continues from or reviews.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved_work: Option<SavedWork>,
    /// The rejection of the latest submission. For a failed check, its text is the check's output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejection: Option<Decision>,
    /// The instructions with which the user stopped an earlier turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steering: Option<Text>,
    /// The submission, if the turn reviews it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewInput>,
}

/// A task that the turn's task replaces, directly or through other replacements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ReplacedTask {
    /// The id of the replaced task.
    pub id: TaskId,
    /// Either `failed` or `cancelled`.
    pub status: TaskStatus,
    /// The reason given when it failed or was cancelled.
    pub reason: Text,
    /// The error of its latest attempt that had one.
    pub last_error: Option<Text>,
}

/// A completed dependency of the turn's task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Dependency {
    /// The dependency's id.
    pub id: TaskId,
    /// The dependency's subject.
    pub subject: Text,
    /// The dependency's result, with its middle cut if the outputs exceed their shared size limit.
    pub output: Text,
}

/// A message in a turn's input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ShownMail {
    /// The message's id, which stays the same if it is delivered again.
    pub id: MailId,
    /// The sender.
    pub from: Principal,
    /// The category of the message.
    pub kind: MailKind,
    /// The body of the message.
    pub text: Text,
}

/// The current state of a task that changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ChangedTask {
    /// The task's id.
    pub id: TaskId,
    /// The task's subject.
    pub subject: Text,
    /// The task's current status.
    pub status: TaskStatus,
    /// The task's current owner, if any.
    pub owner: Option<AgentId>,
    /// The first 400 bytes of the task's output or reason.
    pub result: Option<Text>,
}

/// Selects the messages for one input, oldest first. No message is truncated, and the first is
/// selected regardless of its size. Waking mail is selected first, so that a backlog of quiet mail
/// causes no extra turns.
pub(crate) fn select_input_mail<'a>(mail: impl Iterator<Item = &'a Mail> + Clone) -> Vec<&'a Mail> {
    let mut used_bytes = 0;
    let is_within_limit = |mail: &&Mail| {
        let is_first = used_bytes == 0;
        used_bytes += mail.text.len() + MAIL_HEADER_BYTES;
        is_first || used_bytes <= MAIL_BYTES
    };
    let by_urgency = mail.clone().filter(|mail| !mail.quiet).chain(mail.filter(|mail| mail.quiet));
    let mut selected: Vec<_> = by_urgency.take_while(is_within_limit).collect();
    selected.sort_by_key(|mail| mail.id);
    selected
}

impl TurnInput {
    /// Returns the turn and session ids, which identify the turn in its calls.
    pub fn turn_ref(&self) -> TurnRef {
        TurnRef { session: self.session.clone(), turn: self.turn }
    }
}

impl State {
    /// Returns the input of running turn `turn`. It equals the input that the agent received if
    /// this is the state directly after the log entry that started the turn.
    pub fn input(&self, turn: TurnId) -> Option<TurnInput> {
        let (index, turn) = self.find_running_turn(turn)?;
        let (agent, audience) = (
            &self.registry[index],
            self.get_turn_audience(index, turn.reason == TurnReason::Review),
        );
        let node = turn.claim.task().and_then(|task| self.graph.node(task));
        let mut cut = Vec::new();
        if let omitted_count @ 1.. = agent.iter_unshown_mail(turn).count() {
            cut.push(format!("{omitted_count} more messages: fetch them with inbox_read.").into());
        }
        Some(TurnInput {
            run: self.run().clone(),
            instance: self.instance.clone(),
            turn: turn.id,
            session: self.sessions[self.find_turn_record(turn.id)?.session as usize].clone(),
            agent: agent.id().clone(),
            role: agent.profile.role.clone(),
            audience,
            instructions: agent.profile.instructions.clone(),
            members: audience.is_writer().then(|| self.member_list_text.clone()),
            reason: turn.reason,
            task: node.map(|node| self.build_input_task(node, agent.id(), turn.reason, &mut cut)),
            mail: turn
                .shown_mail
                .iter()
                .filter_map(|id| agent.unread.get(id))
                .map(|mail| self.render_mail(mail))
                .collect(),
            earlier_calls: list_earlier_calls(
                agent,
                node.filter(|_| turn.reason != TurnReason::Review),
                &mut cut,
            ),
            changes: if index == AgentIndex::COORDINATOR {
                self.list_changed_tasks(&mut cut)
            } else {
                Vec::new()
            },
            cut,
            goal: self.goal.clone().filter(|_| index == AgentIndex::COORDINATOR),
            verification: self.verification().cloned(),
            conversation: (self.conversations.get((turn.claim.task(), index)))
                .map(|conversation| conversation.id.clone()),
        })
    }

    /// Renders a notice with the current problems instead of those at the time of sending.
    pub(crate) fn render_mail(&self, mail: &Mail) -> ShownMail {
        let text = if mail.kind == MailKind::Notice {
            self.render_notice().into()
        } else {
            mail.text.clone()
        };
        ShownMail { id: mail.id, from: mail.from.clone(), kind: mail.kind, text }
    }

    fn build_input_task(
        &self,
        node: &Node,
        agent: &AgentId,
        reason: TurnReason,
        cut: &mut Vec<Text>,
    ) -> InputTask {
        let task = &node.task;
        let iter_dependencies =
            || task.depends_on.iter().take(MAX_DEPENDENCIES).filter_map(|id| self.task(id));
        let output_limit = compute_output_limit(
            iter_dependencies()
                .map(|dependency| dependency.output.as_ref().map_or(0, Text::len))
                .collect(),
        );
        let dependencies: Vec<_> = iter_dependencies()
            .map(|dependency| Dependency {
                id: dependency.id.clone(),
                subject: dependency.subject.clone(),
                output: limits::truncate_middle(
                    &dependency.output.clone().unwrap_or_default(),
                    output_limit,
                ),
            })
            .collect();
        if output_limit < OUTPUT_BYTES || task.depends_on.len() > MAX_DEPENDENCIES {
            cut.push("Some dependencies or their outputs: fetch them with task_get.".into());
        }

        let review = build_review_input(node, agent).filter(|_| reason == TurnReason::Review);
        let earlier_count =
            if review.is_some() { 0 } else { task.attempts.len().saturating_sub(1) };
        let earlier = &task.attempts[..earlier_count];
        let mut attempts = clone_last(earlier, MAX_ATTEMPTS);
        for error in attempts.iter_mut().filter_map(|attempt| attempt.end.as_mut()?.error.as_mut())
        {
            *error = limits::truncate_start(error, NOTE_OR_ERROR_BYTES);
        }
        // The task itself, then each task that it replaces, newest first.
        let chain = std::iter::successors(Some(node), |node| self.graph.node(node.replaces?));
        let mut chain: Vec<_> = chain.map(|node| (&node.task, false)).collect();
        let notes = select_notes(&mut chain);
        let questions = select_questions(&mut chain);
        let replaces = summarize_replaced_tasks(&mut chain[1..]);
        if chain[0].1 || attempts != earlier {
            cut.push("Older or longer notes and attempts: fetch them with task_get.".into());
        }
        let truncated_ids =
            chain[1..].iter().filter(|(_, is_truncated)| *is_truncated).map(|(task, _)| &task.id);
        let truncated_ids = limits::format_list(truncated_ids, MAX_NOTES);
        if !truncated_ids.is_empty() {
            cut.push(format!("Notes or reasons of the replaced tasks {truncated_ids}: fetch them with task_get.").into());
        }
        InputTask {
            id: task.id.clone(),
            subject: task.subject.clone(),
            description: task.description.clone(),
            priority: task.priority,
            metadata: task.metadata.clone(),
            dependencies,
            replaces,
            notes,
            attempts,
            approval: task.approval,
            questions,
            saved_work: node
                .state
                .get_retry()
                .and_then(|retry| retry.saved_work.as_deref().cloned())
                .filter(|_| {
                    review.is_none()
                        || task.submissions.last().is_some_and(|last| last.revision.is_some())
                }),
            rejection: task.submissions.last().and_then(Submission::get_rejection),
            steering: (node.state.get_resume_reason() == Some(TurnReason::Steer))
                .then(|| {
                    Some(task.notes.iter().rfind(|note| note.by == Principal::User)?.text.clone())
                })
                .flatten(),
            review,
        }
    }

    fn list_changed_tasks(&self, cut: &mut Vec<Text>) -> Vec<ChangedTask> {
        if self.changes.overflow_seq.is_some() {
            cut.push("Tasks that changed earlier: fetch them with task_list.".into());
        }
        let tasks = self
            .graph
            .iter_nodes(self.changes.latest.iter().map(|(_, index)| index))
            .map(|(_, node)| &node.task);
        let changed: Vec<_> = tasks
            .map(|task| ChangedTask {
                id: task.id.clone(),
                subject: task.subject.clone(),
                status: task.status,
                owner: task.owner.clone(),
                result: task
                    .output
                    .as_ref()
                    .or(task.reason.as_ref())
                    .map(|text| limits::truncate_end(text, CHANGE_BYTES)),
            })
            .collect();
        if changed
            .iter()
            .filter_map(|task| task.result.as_ref())
            .any(|result| result.ends_with(limits::END_TRUNCATION_MARKER))
        {
            cut.push("The rest of long results: fetch them with task_get.".into());
        }
        changed
    }
}

/// Returns the latest notes on `tasks`, oldest first. `tasks` is ordered newest first, and the flag
/// of each task that has an omitted or truncated note is set.
fn select_notes(tasks: &mut [(&Task, bool)]) -> Vec<Note> {
    let (mut selected, mut user_count, mut agent_count) = (Vec::new(), 0, 0);
    for (task, is_truncated) in tasks {
        for note in task.notes.iter().rev() {
            let count = if note.by == Principal::User { &mut user_count } else { &mut agent_count };
            *count += 1;
            *is_truncated |= *count > MAX_NOTES || note.text.len() > NOTE_OR_ERROR_BYTES;
            if *count <= MAX_NOTES {
                let text = limits::truncate_end(&note.text, NOTE_OR_ERROR_BYTES);
                selected.push(Note { text, ..note.clone() });
            }
        }
    }
    selected.reverse();
    selected
}

/// Returns how the latest of `tasks` ended, oldest first. `tasks` is ordered newest first, and the
/// flag of each task that is omitted or truncated is set.
fn summarize_replaced_tasks(tasks: &mut [(&Task, bool)]) -> Vec<ReplacedTask> {
    let mut summaries = Vec::new();
    for (task, is_truncated) in tasks {
        if summaries.len() == MAX_REPLACED_TASKS {
            *is_truncated = true;
            continue;
        }
        let reason = task.reason.clone().unwrap_or_default();
        let last_error =
            task.attempts.iter().rev().find_map(|attempt| attempt.end.as_ref()?.error.as_ref());
        *is_truncated |= reason.len().max(last_error.map_or(0, Text::len)) > NOTE_OR_ERROR_BYTES;
        summaries.push(ReplacedTask {
            id: task.id.clone(),
            status: task.status,
            reason: limits::truncate_end(&reason, NOTE_OR_ERROR_BYTES),
            last_error: last_error.map(|error| limits::truncate_start(error, NOTE_OR_ERROR_BYTES)),
        });
    }
    summaries.reverse();
    summaries
}

fn list_earlier_calls(
    agent: &Agent,
    node: Option<&Node>,
    cut: &mut Vec<Text>,
) -> Vec<CommittedCall> {
    let mut calls = Vec::new();
    let mut has_dropped_calls = false;
    let retry = node.and_then(|node| node.state.get_retry());
    for earlier in retry.map(|retry| &retry.earlier_calls).into_iter().chain([&agent.earlier_calls])
    {
        has_dropped_calls |= earlier.dropped_count > 0;
        for call in &earlier.latest {
            if !calls.contains(call) {
                calls.push(call.clone());
            }
        }
    }
    if has_dropped_calls {
        cut.push("Still earlier calls: check what they made with task_list.".into());
    }
    calls
}

fn clone_last<T: Clone>(items: &[T], count: usize) -> Vec<T> {
    items[items.len().saturating_sub(count)..].to_vec()
}

/// Returns the size limit for each output, so that `sizes` total at most `OUTPUT_BYTES`. The
/// capacity that short outputs leave unused is divided among the longer ones.
fn compute_output_limit(mut sizes: Vec<usize>) -> usize {
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    let mut remaining_bytes = OUTPUT_BYTES;
    while let Some(smallest) = sizes.pop() {
        let output_limit = remaining_bytes / (sizes.len() + 1);
        if smallest > output_limit {
            return output_limit;
        }
        remaining_bytes -= smallest;
    }
    OUTPUT_BYTES
}
