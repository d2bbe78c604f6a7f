//! A durable control plane for teams of AI agents: who does what next, what counts as done, and
//! who is told when work stops.
//!
//! Open an [`Engine`], launch a [`Team`], and either hand over an [`Agent`] for each member or
//! pull turns with [`Run::next_turn`]. No call is acknowledged, and no turn is granted, before the
//! log entry that caused it is durable.
//!
//! ```
//! use orgrun::{Agents, Engine, RunActivity, TaskSpec, Team, Turn, TurnEnd};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), orgrun::Error> {
//! let engine = Engine::in_memory().await?;
//! let agents = Agents::new().with("ada", |_: Turn| async { TurnEnd::completed("done") });
//! let run = engine.launch(Team::new("docs").member("ada"), agents).await?;
//!
//! run.import([TaskSpec::new("api", "Document the API")]).await?;
//! assert_eq!(run.settled().await?, RunActivity::Done);
//! # engine.shut_down().await
//! # }
//! ```

mod actors;
mod agent;
mod clock;
mod commands;
mod engine;
mod error;
mod executor;
#[cfg(feature = "faults")]
mod faults;
mod follow;
mod host;
mod load;
mod options;
pub mod replay;
mod run;
mod runner;
mod secrets;
mod token_generation;
pub mod transcript;
mod turn;
mod turn_progress;

pub use actors::EngineMessage;
pub use agent::{Agent, Agents, BoxError};
pub use clock::{Clock, SystemClock, VirtualClock};
pub use commands::{
    ANSWER_PLACEHOLDER, CommandContext, DEFAULT_DATA_DIRECTORY, format_merge_command,
};
pub use engine::Engine;
pub use error::Error;
pub use executor::JobExecutor;
#[cfg(feature = "faults")]
pub use faults::{CommitObserver, FaultTarget};
pub use follow::Follower;
pub use options::{DeleteHook, EngineRole, Options};
pub use orgrun_core::{
    AgentId, AgentState, AgentView, Alert, Approval, Attempt, AttemptEnd, Audience, CallId, Caller,
    Change, ChangedTask, CheckOutcome, CheckRecord, CheckReport, CheckStatus, Code, CommittedCall,
    Control, Coordinator, Cost, Counts, Decision, Dependency, Digest, Ending, Event, InputTask,
    Invocation, Job, JobEnding, JobId, JobResult, JobSpec, Json, LogEntry, Mail, MailId, MailKind,
    Member, Need, Note, Obstacle, Outcome, PauseCause, PlanSync, Policy, Principal, Priority,
    ProblemId, ProblemKind, ProblemView, Query, Question, Receipt, RecheckCause, Redactor, Refusal,
    Remedy, ReplacedTask, Reply, Request, RequiredTasks, ReviewInput, RunActivity, RunId,
    RunStatus, RunView, Runner, RunningJob, RunningTurn, SavedWork, Seq, SessionId, ShownMail,
    Span, StackOutcome, Stage, State, Submission, SubmittedWork, Summary, SyncScope, TOKEN_PREFIX,
    Target, Task, TaskCommit, TaskField, TaskFields, TaskFilter, TaskId, TaskPatch, TaskPhase,
    TaskSpec, TaskStatus, Team, Text, Time, Tool, ToolCall, ToolDefinition, TurnEnd, TurnId,
    TurnInfo, TurnInput, TurnProgress, TurnReason, TurnRef, Usage, UserMail, Verdict, Verification,
    WaitCause, Why, limits, results,
};
/// The log and its back ends.
pub use orgrun_store as store;
/// The actor framework, for those who embed the engine by message.
pub use ractor;
pub use run::Run;
pub use runner::Poll;
pub use turn::{PulledTurn, Turn};
