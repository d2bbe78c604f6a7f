//! Reads team files, and plans in orgrun's own format and those of other tools.
//!
//! ```
//! use orgrun_plan::{Plan, PlanOptions};
//!
//! let text = "[[task]]\nid = 'docs'\nsubject = 'Write the docs'\ndepends_on = ['api']";
//! let error = Plan::parse("plan.toml", text.as_bytes(), &PlanOptions::default()).unwrap_err();
//! assert_eq!(error.line(), Some(4));
//! ```

mod draft;
mod file;
mod format;
mod graph;
mod identity;
mod import;
mod input;
mod location;
mod native;
mod options;
mod plan;
mod team;
mod write_back;

pub use file::FileError;
pub use identity::check_same_plan;
pub use options::PlanOptions;
pub use plan::{Plan, PlanStatuses};
pub use team::{
    CheckSettings, Executable, Program, SandboxSettings, TeamFile, WorkspaceSettings,
    read_plan_or_team_file,
};
pub use write_back::StatusEditor;
