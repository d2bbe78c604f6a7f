//! The commands that a run accepts, and its responses.

mod call;
mod control;
mod fingerprint;
mod plan_sync;
mod reply;

pub use call::{Call, Caller, Request, TurnRef};
pub use control::Control;
pub use plan_sync::{PlanSync, SyncScope};
pub use reply::Reply;

use crate::{
    JobId, JobResult, MailId, RequiredTasks, RunId, Seq, State, Team, Text, TurnEnd, TurnId,
    TurnProgress,
};

/// An input to the state machine. Only a command can change a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Creates the run. Repeating it with the same team changes nothing.
    Launch {
        /// The team definition, which the log stores.
        team: Box<Team>,
        /// A unique id that distinguishes this run from others with the same name.
        instance: Text,
    },
    /// Reports whether the preparation of the in-process agents succeeded.
    Prepare(Result<(), Text>),
    /// A tool call or one of the user's controls.
    Call(Box<Call>),
    /// Ends a turn with the outcome that its runner reports.
    EndTurn(TurnRef, TurnEnd),
    /// Records the usage so far, or the conversation id, of a running turn.
    ReportProgress(TurnRef, TurnProgress),
    /// Interrupts a turn whose runner disconnected before it received the input.
    Abandon(TurnId),
    /// Interrupts a turn that the host cannot prepare, and pauses the run with this cause.
    ReportHostFailure(TurnId, Text),
    /// Ends the in-process turns of a host that crashed.
    Recover,
    /// Ends the in-process turns of a host that is shutting down.
    ShutDown,
    /// Makes a copied log safe to host: interrupts its turns, and starts none until a resume.
    Adopt {
        /// A new name and instance, if the copy is a fork rather than a restored backup.
        fork: Option<(RunId, Text)>,
    },
    /// Records that the alerts up to and including this id have been delivered.
    AcknowledgeAlerts(MailId),
    /// Ends a job with the result that its executor reports.
    FinishJob(JobId, Box<JobResult>),
    /// Reports that a job executor was attached, which retries failed jobs and checks the target.
    RefreshJobs,
    /// Runs the watchdog and nothing else.
    Inspect,
}

impl Command {
    /// Returns the tasks that must be in memory to decide this command.
    pub fn list_required_tasks(&self, state: &State) -> RequiredTasks {
        match self {
            Self::Call(call) if state.has_evicted_tasks() => {
                RequiredTasks::Tasks(call.list_referenced_tasks(state))
            }
            // The files of a stale turn can be saved after another turn has completed its task.
            Self::FinishJob(job, _) => match state.pipeline.jobs.get(job).map(|job| &job.spec) {
                Some(crate::JobSpec::SaveWork { task: Some(task), .. }) => {
                    RequiredTasks::Tasks(vec![task.clone()])
                }
                Some(_) | None => RequiredTasks::Current,
            },
            Self::Call(_)
            | Self::RefreshJobs
            | Self::Launch { .. }
            | Self::Prepare(_)
            | Self::EndTurn(..)
            | Self::ReportProgress(..)
            | Self::Abandon(_)
            | Self::ReportHostFailure(..)
            | Self::Recover
            | Self::ShutDown
            | Self::Adopt { .. }
            | Self::AcknowledgeAlerts(_)
            | Self::Inspect => RequiredTasks::Current,
        }
    }
}

/// The response of a run to a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommandResponse {
    /// The reply to a command that was decided in this step.
    Reply(Reply),
    /// The call id has a receipt in this log entry. [`Call::replay`] builds the reply from it.
    Receipt(Seq, Box<Call>),
}
