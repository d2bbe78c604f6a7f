//! The rules of a run as a pure state machine, with no clock, randomness, I/O or async code.
//!
//! A [`Machine`] takes a [`Command`] and the current time, and returns a [`LogEntry`] of [`Event`]s
//! and a response. Applying the same log entries to a default [`State`] reproduces the state.
//!
//! Most programs should use the `orgrun` crate, which hosts these machines durably.

#[deny(clippy::wildcard_enum_match_arm)]
mod audit;
#[deny(clippy::wildcard_enum_match_arm)]
mod command;
#[deny(clippy::wildcard_enum_match_arm)]
mod decide;
#[deny(clippy::wildcard_enum_match_arm)]
mod event;
#[deny(clippy::wildcard_enum_match_arm)]
mod evolve;
#[deny(clippy::wildcard_enum_match_arm)]
mod machine;
mod model;
mod named_enum;
mod redaction;
pub mod results;
#[deny(clippy::wildcard_enum_match_arm)]
mod state;
#[cfg(test)]
mod tests;
mod tool;
#[deny(clippy::wildcard_enum_match_arm)]
mod view;
#[deny(clippy::wildcard_enum_match_arm)]
mod watchdog;

pub use command::{
    Call, Caller, Command, CommandResponse, Control, PlanSync, Reply, Request, SyncScope, TurnRef,
};
#[doc(hidden)]
pub use event::original_fields;
pub use event::{
    Event, LogEntry, Mail, MailKind, PauseCause, ProblemKind, Receipt, RunStatus, WaitCause,
};
pub use machine::{Action, Machine, Step};
pub use model::{
    AgentId, Approval, CallId, CheckOutcome, CheckReport, CheckStatus, Code, Coordinator, Cost,
    Digest, Ending, Job, JobEnding, JobId, JobResult, JobSpec, Json, MailId, Member, Outcome,
    Policy, Principal, Priority, ProblemId, RecheckCause, Refusal, RunId, Runner, SavedWork, Seq,
    SessionId, Span, StackOutcome, Stage, SubmittedWork, TaskCommit, TaskField, TaskFields, TaskId,
    TaskPatch, TaskSpec, TaskStatus, Team, Text, Time, TurnEnd, TurnId, TurnProgress, TurnReason,
    Usage, Verdict, Verification, limits,
};
use named_enum::named_enum;
pub use redaction::{Redactor, TOKEN_PREFIX};
pub use state::{
    Attempt, AttemptEnd, Change, CheckRecord, CommittedCall, Counts, Decision, Note, Question,
    RequiredTasks, RunningJob, State, Submission, Target, Task, TaskReload,
};
pub use tool::{Audience, Invocation, Query, TaskFilter, Tool, ToolCall, ToolDefinition};
pub use view::{
    AgentState, AgentView, Alert, ChangedTask, Dependency, InputTask, Need, Obstacle, ProblemView,
    Remedy, ReplacedTask, ReviewInput, RunActivity, RunView, RunningTurn, ShownMail, Summary,
    TaskPhase, TurnInfo, TurnInput, UserMail, Why,
};
pub use watchdog::WatchdogFinding;
