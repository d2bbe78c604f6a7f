//! Plain values that commands, events and views share.

mod id;
mod job;
mod json;
pub mod limits;
mod policy;
mod refusal;
mod remedy;
mod task;
mod task_fields;
mod team;
mod time;
mod turn;
mod verification;

pub use id::{
    AgentId, CallId, JobId, MailId, Principal, ProblemId, RunId, Seq, SessionId, TaskId, TurnId,
};
pub(crate) use id::{check_id_syntax, check_name_syntax};
pub use job::{
    CheckOutcome, CheckReport, CheckStatus, Job, JobEnding, JobResult, JobSpec, SavedWork,
    StackOutcome, SubmittedWork, TaskCommit,
};
pub use json::{Digest, Json};
pub use policy::Policy;
pub use refusal::{Code, Refusal};
pub use remedy::Remedy;
pub use task::{Priority, TaskField, TaskPatch, TaskSpec, TaskStatus};
pub(crate) use task_fields::FieldMerge;
pub use task_fields::TaskFields;
pub use team::{Coordinator, Member, Team};
pub use time::{Span, Time};
pub use turn::{Cost, Ending, Outcome, Runner, TurnEnd, TurnProgress, TurnReason, Usage};
pub use verification::{Approval, RecheckCause, Stage, Verdict, Verification};

/// Text that is cheap to clone: inline when short, shared when long.
pub type Text = smol_str::SmolStr;
