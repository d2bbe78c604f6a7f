//! Read-only tools for a run's history.
//!
//! A [`History`] comes from [`Run::history`](crate::Run::history), from any log, or from a parsed
//! [`Export`].

mod diff;
mod export;
mod filter;
mod history;
mod line_reader;
mod render;
mod render_work;
mod report;
mod table;
mod timeline;
mod turn;
mod verify;
mod work_report;

pub use diff::{Diff, FieldChange, TaskChange};
pub use export::{Export, ExportLine, to_json_line};
pub use filter::LogFilter;
pub use history::{History, Moment};
pub use line_reader::ExportError;
pub use report::{AgentReport, Report, TaskReport, TimeLost};
pub use table::format_table;
pub use timeline::{Denial, Stall, StallCause, Timeline, TurnSpan};
pub use turn::{RecordedCall, TurnReport};
pub use verify::Verified;
pub use work_report::{
    CheckLink, WorkOutcome, WorkReport, abbreviate_revision, describe_check, describe_verdict,
    format_changed_files,
};
