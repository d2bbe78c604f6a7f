//! The findings of `doctor`. As text, each is printed at once, because the check can take minutes.

use serde::Serialize;

use crate::terminal;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Warning,
    Failed,
    Skipped,
}

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    status: Status,
    message: String,
}

#[derive(Serialize)]
pub struct Report {
    /// Whether no finding has failed.
    pub ok: bool,
    findings: Vec<Finding>,
    #[serde(skip)]
    is_json: bool,
}

impl Report {
    pub fn new(is_json: bool) -> Self {
        Self { ok: true, findings: Vec::new(), is_json }
    }

    pub fn add(&mut self, name: &'static str, status: Status, message: impl Into<String>) {
        let message = message.into();
        if !self.is_json {
            let label = match status {
                Status::Ok => "ok",
                Status::Warning => "warning",
                Status::Failed => "FAILED",
                Status::Skipped => "skipped",
            };
            let (first_line, details) = message.split_once('\n').unwrap_or((&message, ""));
            // A failed write is reported when the output is flushed at exit.
            terminal::print(&format!(
                "{label:9}{name:9}{first_line}\n{}",
                terminal::indent_lines(details)
            ))
            .ok();
        }
        self.ok &= status != Status::Failed;
        self.findings.push(Finding { name, status, message });
    }
}
