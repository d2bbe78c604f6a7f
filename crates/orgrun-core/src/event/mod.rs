//! The entries and events of a run's log.
//!
//! Names and JSON fields are the stored format and never change. A field that is added to a
//! released event is an `Option` in a `+ { ... }` block after the event's original fields.

mod describe;
mod gate_event;
mod references;
mod task_event;
mod values;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use gate_event::GateEvent;
pub(crate) use task_event::TaskEvent;
pub use values::{Mail, MailKind, PauseCause, ProblemKind, Receipt, RunStatus, WaitCause};

use crate::{
    AgentId, Approval, CheckOutcome, Ending, JobEnding, JobId, JobSpec, Json, MailId, Member,
    Policy, Principal, Priority, ProblemId, RecheckCause, RunId, Runner, SavedWork, Seq, SessionId,
    Stage, TaskFields, TaskId, TaskPatch, Team, Text, Time, TurnId, TurnReason, Usage, Verdict,
    Verification,
};

/// One atomic append to a run's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Commit")]
pub struct LogEntry {
    /// The entry's sequence number in the log, starting at 1.
    pub seq: Seq,
    /// The time at which the entry was decided.
    pub at: Time,
    /// The entry's events, in the order in which they are applied.
    pub events: Vec<Event>,
}

/// Declares `Event`, the list of its kinds, and the module `original_fields`.
///
/// The fields in `+ { ... }` were added after the event's release. They are left out of its JSON
/// while they are `None`, so an event without them keeps its stored encoding.
macro_rules! events {
    ($(
        $(#[$doc:meta])*
        $variant:ident = $name:literal { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }
        $(+ { $($(#[$added_attribute:meta])* $added_field:ident: $added_type:ty,)+ })?
    )+) => {
        /// A recorded state change of a run. Applying an event cannot fail and evaluates no rule.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(tag = "type", deny_unknown_fields)]
        #[schemars(!deny_unknown_fields)]
        pub enum Event {
            $(
                $(#[$doc])*
                #[serde(rename = $name)]
                $variant {
                    $($(#[$attribute])* $field: $type,)*
                    $($(
                        $(#[$added_attribute])*
                        #[serde(skip_serializing_if = "Option::is_none")]
                        $added_field: $added_type,
                    )+)?
                },
            )+
        }

        /// One struct for each event, with only the fields that the event was released with. The
        /// store's codecs build events from these, so they need no change when a field is added.
        #[doc(hidden)]
        pub mod original_fields {
            use super::*;

            $(
                pub struct $variant { $(pub $field: $type,)* }

                impl From<$variant> for Event {
                    #[inline]
                    fn from($variant { $($field,)* }: $variant) -> Self {
                        Self::$variant { $($field,)* $($($added_field: None,)+)? }
                    }
                }
            )+
        }

        impl Event {
            /// The `type` of every event, in order.
            pub const KINDS: &[&str] = &[$($name),+];

            /// Returns the event's `type` in JSON.
            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)+
                }
            }
        }
    };
}

events! {
    /// The run was created with the status `starting`.
    RunLaunched = "run_launched" {
        /// The team definition at launch.
        team: Box<Team>,
        /// A unique value that distinguishes this run from other runs with the same name.
        instance: Text,
    }
    /// Every in-process agent is prepared, and the run is `idle`.
    RunPrepared = "run_prepared" {}
    /// Preparing an agent failed, and the run's status is `failed`.
    RunFailed = "run_failed" {
        /// The agent's id and the error.
        reason: Text,
    }
    /// A new task changed the run's status from `idle` to `working`.
    RunActivated = "run_activated" {
        /// The number of activations, including this one.
        generation: u64,
    }
    /// The run has no open task, running turn or unread waking mail, and is `idle`.
    RunWentIdle = "run_went_idle" {}
    /// The run was paused.
    RunPaused = "run_paused" {
        /// The user's request or the limit that caused the pause.
        cause: PauseCause,
    }
    /// The user resumed the paused run.
    RunResumed = "run_resumed" {}
    /// The run was archived permanently. Its unread mail and open problems were discarded.
    RunArchived = "run_archived" {}
    /// The preceding entries were copied from another run.
    RunForked = "run_forked" {
        /// The name of the fork.
        name: RunId,
        /// The instance of the fork, which differs from the original's.
        instance: Text,
    }
    /// The policy changed.
    PolicyChanged = "policy_changed" {
        /// The policy in effect after this event.
        policy: Box<Policy>,
        /// The policy in the team definition, if the definition caused the change.
        declared: Option<Box<Policy>>,
    }
    /// The user added a member.
    MemberAdded = "member_added" {
        /// The definition of the new member.
        member: Box<Member>,
    }
    /// An agent's subsequent turns were bound to another session.
    SessionBound = "session_bound" {
        /// The agent whose session changed.
        agent: AgentId,
        /// The session of the agent's subsequent turns.
        session: SessionId,
    }
    /// All tokens issued so far for an agent and its turns were revoked.
    AccessRevoked = "access_revoked" {
        /// The agent whose tokens were revoked.
        agent: AgentId,
    }
    /// A task was created, as `pending`.
    TaskCreated = "task_created" {
        /// The id of the new task.
        task: TaskId,
        /// The principal that created the task.
        by: Principal,
        /// A one-line summary of the work.
        subject: Text,
        /// The full instructions for the task.
        description: Text,
        /// The scheduling priority, from 0 (highest) to 4.
        priority: Priority,
        /// The member that the task is assigned to, if any.
        owner: Option<AgentId>,
        /// The member ids, roles or `*` that may claim the task while it has no owner.
        eligible_member_ids: Vec<Text>,
        /// The task's dependencies. Some may be created later in the same log entry.
        depends_on: Vec<TaskId>,
        /// A JSON object of caller-defined data.
        metadata: Json,
    } + {
        /// The approval that the task needs, if any.
        approval: Option<Approval>,
    }
    /// A pending task was edited.
    TaskUpdated = "task_updated" {
        /// The principal that edited the task.
        by: Principal,
        /// The task's id and the changed fields.
        patch: Box<TaskPatch>,
    }
    /// An open task was assigned to another owner, and is `pending`.
    TaskReassigned = "task_reassigned" {
        /// The reassigned task.
        task: TaskId,
        /// The principal that reassigned the task.
        by: Principal,
        /// The new owner.
        owner: AgentId,
    }
    /// An open task was cancelled.
    TaskCancelled = "task_cancelled" {
        /// The cancelled task.
        task: TaskId,
        /// The principal that cancelled the task.
        by: Principal,
        /// The reason that the caller gave, which may be empty.
        reason: Text,
    }
    /// A failed or cancelled task was replaced by a newer task.
    TaskReplaced = "task_replaced" {
        /// The replaced task.
        task: TaskId,
        /// The principal that created the replacement.
        by: Principal,
        /// The task that replaces `task`.
        replacement: TaskId,
    }
    /// A note was added to a task.
    TaskNoted = "task_noted" {
        /// The task that received the note.
        task: TaskId,
        /// The author of the note.
        by: Principal,
        /// The text of the note.
        text: Text,
    }
    /// A ready task was added to its owner's queue.
    TaskQueued = "task_queued" {
        /// The queued task.
        task: TaskId,
        /// The task's owner.
        member: AgentId,
        /// Whether the task was inserted at the front of the queue, for a reminder or after an
        /// interrupted turn.
        front: bool,
    }
    /// The turn that held a task completed it, or its submission passed every gate.
    TaskCompleted = "task_completed" {
        /// The completed task.
        task: TaskId,
        /// The turn that held the task.
        turn: TurnId,
        /// The task's result.
        output: Text,
    } + {
        /// The task's commit on the target branch, if it has one.
        commit: Option<Text>,
    }
    /// The turn that held a task marked it as failed. It is not retried automatically.
    TaskFailed = "task_failed" {
        /// The failed task.
        task: TaskId,
        /// The turn that held the task.
        turn: TurnId,
        /// The reason for the failure.
        reason: Text,
    }
    /// A turn ended without settling its task, which is pending again.
    TaskReleased = "task_released" {
        /// The released task.
        task: TaskId,
        /// The turn that held the task.
        turn: TurnId,
        /// The task's owner after the release, or null if eligible members may claim it.
        owner: Option<AgentId>,
        /// Whether the task's next turn is a reminder.
        reminder: bool,
        /// The task's failure count after the release.
        failures: u32,
        /// The number of consecutive attempts that ended in a crash of the host.
        crashes: u32,
    }
    /// A task entered a backoff before its next attempt.
    TaskDelayed = "task_delayed" {
        /// The delayed task.
        task: TaskId,
        /// The end of the backoff.
        until: Time,
    }
    /// A task's backoff ended.
    TaskDue = "task_due" {
        /// The task that may start again.
        task: TaskId,
    }
    /// A task exhausted its retries, and starts again only after `retry`.
    TaskHeld = "task_held" {
        /// The held task.
        task: TaskId,
    }
    /// The user cleared a task's failure count, backoff and hold.
    TaskRetried = "task_retried" {
        /// The retried task.
        task: TaskId,
    }
    /// A turn started, and holds its task if it has one.
    TurnStarted = "turn_started" {
        /// The id of the new turn.
        turn: TurnId,
        /// The agent that runs the turn.
        agent: AgentId,
        /// The reason for starting the turn.
        reason: TurnReason,
        /// The task that the turn holds or reviews, if any.
        task: Option<TaskId>,
        /// The ids of the unread mail in the turn's input.
        mail: Vec<MailId>,
        /// The runner that executes the turn.
        runner: Runner,
    }
    /// A call was refused because the run is paused, so the turn's mail stays unread.
    TurnDeferred = "turn_deferred" {
        /// The turn whose call was refused.
        turn: TurnId,
    }
    /// A running turn has shown no progress for `stale_after`.
    TurnSlow = "turn_slow" {
        /// The slow turn.
        turn: TurnId,
    }
    /// A turn ended.
    TurnEnded = "turn_ended" {
        /// The turn that ended.
        turn: TurnId,
        /// The agent that ran the turn.
        agent: AgentId,
        /// The task that the turn started with, even if it no longer held it.
        task: Option<TaskId>,
        /// The outcome of the turn.
        ending: Ending,
        /// The error message, if any.
        error: Option<Text>,
        /// The turn's tokens and cost.
        usage: Usage,
        /// Whether the turn succeeded and no task completed since it started.
        fruitless: bool,
    } + {
        /// The tool calls that the agent's program refused to run, if any.
        denied_permissions: Option<Vec<Text>>,
    }
    /// A runner reported usage for a turn that the run had already ended.
    TurnBilled = "turn_billed" {
        /// The turn that the usage is added to.
        turn: TurnId,
        /// The reported tokens and cost.
        usage: Usage,
    }
    /// An agent's failure count or crash count changed.
    AgentCharged = "agent_charged" {
        /// The agent whose counts changed.
        agent: AgentId,
        /// The agent's failure count after this event.
        failures: u32,
        /// The number of consecutive turns without a task that ended in a crash of the host.
        crashes: u32,
    }
    /// An agent's next turn was delayed.
    AgentDelayed = "agent_delayed" {
        /// The delayed agent.
        agent: AgentId,
        /// The earliest start of the agent's next turn.
        until: Time,
        /// Whether the delay is a backoff or a rate limit.
        cause: WaitCause,
    }
    /// An agent's delay ended.
    AgentDue = "agent_due" {
        /// The agent that may start a turn again.
        agent: AgentId,
    }
    /// An agent exhausted its retries, and starts no turn until `retry`.
    AgentExhausted = "agent_exhausted" {
        /// The exhausted agent.
        agent: AgentId,
    }
    /// A successful turn reset an agent's failure count.
    AgentRecovered = "agent_recovered" {
        /// The recovered agent.
        agent: AgentId,
    }
    /// The user cleared an agent's failure count and delay.
    AgentRetried = "agent_retried" {
        /// The retried agent.
        agent: AgentId,
    }
    /// An agent with pending work has had no runner for `stale_after`.
    RunnerMissed = "runner_missed" {
        /// The agent without a runner.
        agent: AgentId,
    }
    /// An absent agent has a runner again.
    RunnerReturned = "runner_returned" {
        /// The agent whose runner returned.
        agent: AgentId,
    }
    /// An agent's provider is rate-limited.
    RateLimitHit = "rate_limit_hit" {
        /// The agent whose turn reported the rate limit.
        agent: AgentId,
        /// The number of consecutive rate limits from the provider, each after a delay.
        streak: u32,
        /// The time of the first of those rate limits.
        since: Time,
        /// The earliest time at which an agent of the provider may retry.
        until: Time,
    }
    /// The rate limit of an agent's provider ended.
    RateLimitLifted = "rate_limit_lifted" {
        /// The agent whose turn was not rate-limited.
        agent: AgentId,
    }
    /// Mail was sent.
    MailSent = "mail_sent" {
        /// The message, with its sender and recipient.
        mail: Mail,
    }
    /// A running turn fetched mail.
    MailShown = "mail_shown" {
        /// The turn that fetched the mail.
        turn: TurnId,
        /// The ids of the fetched mail.
        mail: Vec<MailId>,
    }
    /// Mail was marked as read, because the turn that received it succeeded.
    MailRead = "mail_read" {
        /// The recipient of the mail.
        agent: AgentId,
        /// The ids of the mail marked as read.
        mail: Vec<MailId>,
    }
    /// The coordinator's unread notice was removed because it was outdated.
    NoticeWithdrawn = "notice_withdrawn" {
        /// The id of the removed notice.
        mail: MailId,
    }
    /// The user's alert hook acknowledged every alert up to and including `through`.
    UserPaged = "user_paged" {
        /// The id of the last acknowledged alert.
        through: MailId,
    }
    /// The watchdog found work that cannot proceed without intervention.
    ProblemRaised = "problem_raised" {
        /// The id of the new problem.
        problem: ProblemId,
        /// The cause of the problem.
        kind: ProblemKind,
        /// The affected tasks.
        task_ids: Vec<TaskId>,
        /// The recipient, if `kind` is `mail_undeliverable`.
        agent: Option<AgentId>,
    }
    /// A problem no longer affects some tasks. It is closed when it has no task left.
    ProblemCleared = "problem_cleared" {
        /// The id of the problem.
        problem: ProblemId,
        /// The tasks that are no longer affected.
        task_ids: Vec<TaskId>,
    }
    /// A problem was escalated to the user.
    ProblemEscalated = "problem_escalated" {
        /// The id of the escalated problem.
        problem: ProblemId,
    }
    /// An action of the user reset the counts of fruitless turns and of task generations to 0.
    FruitlessCountReset = "fruitless_count_reset" {}
    /// A call was answered.
    CallAnswered = "call_answered" {
        /// The stored reply, which is returned to retries of the call.
        receipt: Receipt,
    }
    /// The team's gates changed.
    VerificationChanged = "verification_changed" {
        /// The gates in effect after this event.
        verification: Option<Box<Verification>>,
    }
    /// The user set the goal that the coordinator's inputs contain.
    GoalSet = "goal_set" {
        /// The text of the goal.
        goal: Text,
        /// Whether new tasks wait to start until the user approves the plan.
        confirm_plan: bool,
    }
    /// The user approved the plan, so later tasks do not wait for that approval.
    PlanApproved = "plan_approved" {}
    /// The turn that held a task submitted its work.
    TaskSubmitted = "task_submitted" {
        /// The submitted task.
        task: TaskId,
        /// The turn that held the task.
        turn: TurnId,
        /// The task's result, if the submission is accepted.
        output: Text,
    }
    /// The files of an ended turn were saved.
    WorkSaved = "work_saved" {
        /// The ended turn.
        turn: TurnId,
        /// The agent that ran the turn.
        agent: AgentId,
        /// The task that the turn started with, if any.
        task: Option<TaskId>,
        /// The saved files, or null if the turn had none.
        work: Option<SavedWork>,
        /// Whether the turn had lost its task, so that no attempt continues from the files.
        stale: bool,
    }
    /// A submission reached its next gate.
    TaskStaged = "task_staged" {
        /// The submitted task.
        task: TaskId,
        /// The gate that it reached.
        stage: Stage,
        /// Whether it joined the merge queue, where it is checked in a batch.
        in_merge_queue: bool,
    }
    /// A submission passed the check, or failed it alone.
    TaskChecked = "task_checked" {
        /// The submitted task.
        task: TaskId,
        /// The job that ran the check.
        job: JobId,
        /// The revision that the submission was stacked on. Empty without a workspace.
        base: Text,
        /// The check's result.
        outcome: CheckOutcome,
        /// Whether this is a pass of files on which the check had failed.
        flaky: bool,
    }
    /// A submission was approved, or a pending task was allowed to start.
    TaskApproved = "task_approved" {
        /// The approved task.
        task: TaskId,
        /// The reviewer or the user.
        by: Principal,
        /// The comment, which may be empty.
        comment: Text,
    }
    /// A submission was returned to its author, and its task is pending again.
    TaskRejected = "task_rejected" {
        /// The returned task.
        task: TaskId,
        /// The reviewer or the user, or the watchdog for a check or a conflict.
        by: Principal,
        /// The cause of the return.
        verdict: Verdict,
        /// The feedback for the author. Empty for a failed check, which has its output.
        feedback: Text,
        /// The number of rounds that the task has used after this event.
        rounds: u32,
    }
    /// The turn that held a task asked the user a question, and the task waits for the answer.
    TaskAsked = "task_asked" {
        /// The waiting task.
        task: TaskId,
        /// The turn that held the task.
        turn: TurnId,
        /// The text of the question.
        question: Text,
    }
    /// The user answered a task's question.
    TaskAnswered = "task_answered" {
        /// The task that waited.
        task: TaskId,
        /// The text of the answer.
        answer: Text,
    }
    /// The user gave new instructions to a task whose turn is interrupted in the same log entry.
    TaskSteered = "task_steered" {
        /// The steered task.
        task: TaskId,
        /// The instructions, which also become a note.
        text: Text,
    }
    /// A job started.
    JobStarted = "job_started" {
        /// The id of the new job.
        job: JobId,
        /// The job's work.
        spec: JobSpec,
    }
    /// A job ended.
    JobEnded = "job_ended" {
        /// The job that ended.
        job: JobId,
        /// The way in which it ended.
        ending: JobEnding,
        /// The cause, with `blocked` or `failed`. No check or merge starts until a retry.
        error: Option<Text>,
    }
    /// The error of a job was cleared, so jobs start again.
    JobsRetried = "jobs_retried" {}
    /// A batch of the merge queue failed the check.
    BatchFailed = "batch_failed" {
        /// The tasks that were stacked, in order.
        tasks: Vec<TaskId>,
    }
    /// The check ran on the target itself.
    BaseChecked = "base_checked" {
        /// The check's result.
        outcome: CheckOutcome,
    }
    /// The target must be checked again before the next turn.
    BaseInvalidated = "base_invalidated" {
        /// The reason for the new check.
        cause: RecheckCause,
    }
    /// The run moved the target branch, or found it at another revision.
    TargetChanged = "target_changed" {
        /// The name of the branch.
        branch: Text,
        /// The revision of the branch.
        revision: Text,
    }

    /// A running turn reported its usage so far, or the conversation that it is in.
    TurnProgressed = "turn_progressed" {
        /// The turn that reported.
        turn: TurnId,
        /// The turn's total so far. The turn's `turn_ended` event includes it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        usage: Option<Usage>,
        /// The id with which the agent can resume its conversation in a later turn.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        conversation: Option<Text>,
    }

    /// A sync imported a new version of a task, against which the next sync compares the plan.
    PlanTaskEdited = "plan_task_edited" {
        /// The task's id in the plan.
        task: TaskId,
        /// The task's fields in the plan. A `task_updated` event has what changed in the run.
        fields: Box<TaskFields>,
    }
    /// A plan marks these tasks as closed, so listing one as open again reopens it.
    PlanTasksClosed = "plan_tasks_closed" {
        /// The name of the plan.
        plan: Text,
        /// The tasks' ids in the plan.
        tasks: Vec<TaskId>,
    }
    /// A new task took over from an ended one, because the plan lists that as open again.
    PlanTaskReopened = "plan_task_reopened" {
        /// The task's id in the plan.
        task: TaskId,
        /// The id of the new task.
        successor: TaskId,
    }
    /// The user's completion hook has handled these tasks.
    CompletionsAcknowledged = "completions_acknowledged" {
        /// The completed tasks.
        tasks: Vec<TaskId>,
    }
}
