//! Read-only views of a run's state.

mod access;
mod gate_input;
mod gate_status;
mod input;
mod job;
mod need;
mod phase;
mod problem;
mod prompt;
mod query;
mod quoted;
mod remedy;
mod run;
mod spending;
mod task_page;
mod why;
mod workflow_prompt;

pub use access::TurnInfo;
pub use gate_input::ReviewInput;
pub(crate) use input::select_input_mail;
pub use input::{ChangedTask, Dependency, InputTask, ReplacedTask, ShownMail, TurnInput};
pub use need::Need;
pub use phase::TaskPhase;
pub use problem::ProblemView;
pub use run::{AgentState, AgentView, RunActivity, RunView, RunningTurn, Summary};
pub use why::{Obstacle, Why};

pub use crate::model::Remedy;
pub use crate::state::{Alert, UserMail};
