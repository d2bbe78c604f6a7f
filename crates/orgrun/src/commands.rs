//! Renders the remedies in views as shell commands. No other module builds a suggested command.

use std::path::{Path, PathBuf};

use orgrun_core::results::ResumeResult;
use orgrun_core::{Alert, Json, PauseCause, Remedy, RunId, Summary, TaskId, Text, Why};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The data directory that the `orgrun` command uses unless it is given another.
pub const DEFAULT_DATA_DIRECTORY: &str = ".orgrun";

/// The argument that the user replaces in a suggested `answer` command.
pub const ANSWER_PLACEHOLDER: &str = "YOUR ANSWER";

/// The phrases that introduce a command at the end of a message to the user.
const CONTINUE_LABEL: &str = "\nTo go on: ";
const RESUME_LABEL: &str = " To go on: ";
const RETRY_LABEL: &str = "\nTo try it again: ";
const INTERRUPT_LABEL: &str = " To stop it now: ";

/// The options that a suggested command needs in order to reach the right store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandContext {
    /// The value for `--data`, unless the default is right.
    pub data_directory: Option<PathBuf>,
    /// The value for `--store`, unless the default is right. It must not contain a password.
    pub store: Option<String>,
}

impl CommandContext {
    /// The context for the store in `data_directory`.
    pub fn for_directory(data_directory: &Path) -> Self {
        let is_default = data_directory == DEFAULT_DATA_DIRECTORY;
        Self { data_directory: (!is_default).then(|| data_directory.into()), store: None }
    }

    /// Renders an `orgrun` command. `arguments` must already be quoted for a shell.
    pub fn format_command(&self, arguments: &str) -> String {
        let data = self.data_directory.as_ref().map(|path| ("data", path.to_string_lossy()));
        let store = self.store.as_ref().map(|url| ("store", url.into()));
        let options = data.into_iter().chain(store);
        let options = options.map(|(name, value)| format!(" --{name}={}", quote(&value)));
        format!("orgrun {arguments}{}", options.collect::<String>())
    }

    /// Renders the command line that applies `remedy` to `run`.
    pub fn format_remedy(&self, run_id: &RunId, remedy: &Remedy) -> String {
        let run_option = format_option("run", run_id.as_str());
        let run = if run_id.as_str().starts_with('-') { &run_option } else { run_id.as_str() };
        let format_call = |tool, arguments: Value| {
            format!("call {tool} {} {run_option}", quote(Json::from(arguments).as_str()))
        };
        let arguments = match remedy {
            Remedy::Retry { task: None } => format!("retry {run}"),
            Remedy::Retry { task: Some(task) } => {
                format!("retry {run} {}", format_option("task", task.as_str()))
            }
            Remedy::Reassign { task, owner } => {
                format_call("task_reassign", json!({"id": task, "owner": owner}))
            }
            Remedy::Cancel { task } => format_call("task_cancel", json!({"id": task})),
            Remedy::Resume { policy } if policy.is_empty() => format!("resume {run}"),
            Remedy::Resume { policy } => {
                let raise =
                    self.format_command(&format!("policy {run} {}", format_changes(policy)));
                return format!("{raise} && {}", self.format_command(&format!("resume {run}")));
            }
            Remedy::StartWorker { agent } => {
                format!("token {run} {}", format_option("member", agent.as_str()))
            }
            Remedy::Approve { task: None } => format!("approve --plan {run_option}"),
            Remedy::Approve { task: Some(task) } => {
                return self.format_task_command("approve", run_id, task, "");
            }
            Remedy::Answer { task } => {
                return self.format_task_command("answer", run_id, task, ANSWER_PLACEHOLDER);
            }
            Remedy::Interrupt { turn } => format!("interrupt {run} --turn {turn}"),
        };
        self.format_command(&arguments)
    }

    /// Renders the subcommand `name` for `task`, followed by the argument `text` unless that is
    /// empty. `name` may include options, which must already be quoted for a shell.
    pub fn format_task_command(
        &self,
        name: &str,
        run: &RunId,
        task: &TaskId,
        text: &str,
    ) -> String {
        let run_option = format_option("run", run.as_str());
        let mut arguments = quote(task.as_str());
        if !text.is_empty() {
            arguments += &format!(" {}", quote(text));
        }
        // An id that starts with a dash follows `--`, so that it is not parsed as an option.
        match task.as_str().starts_with('-') {
            true => {
                format!("{} -- {arguments}", self.format_command(&format!("{name} {run_option}")))
            }
            false => self.format_command(&format!("{name} {arguments} {run_option}")),
        }
    }

    /// Fills in the commands of a summary's problems, needs and messages.
    pub fn render_summary(&self, summary: &mut Summary) {
        let run = &summary.run;
        for problem in &mut summary.problems {
            problem.command = self.format_remedy(run, &problem.remedy);
        }
        for need in &mut summary.needs_user {
            need.command = self.format_remedy(run, &need.remedy);
        }
        for mail in &mut summary.user_mail {
            self.append_command(&mut mail.text, mail.kind.as_str(), run, mail.remedy.as_ref());
        }
    }

    /// Fills in the command of each reason that has a remedy.
    pub fn render_reasons(&self, run: &RunId, reasons: &mut [Why]) {
        for why in reasons {
            why.command = why.remedy.as_ref().map(|remedy| self.format_remedy(run, remedy));
        }
    }

    /// Appends its command to an alert's text.
    pub fn render_alert(&self, alert: &mut Alert) {
        self.append_command(&mut alert.text, &alert.kind, &alert.run, alert.remedy.as_ref());
    }

    /// Appends its command to the `warning` in the result of a resume.
    pub(crate) fn render_resume_result(&self, run: &RunId, result: &mut Json) {
        if let Ok(mut resumed) = serde_json::from_str::<ResumeResult>(result.as_str())
            && let (Some(warning), Some(remedy)) = (&mut resumed.warning, &resumed.remedy)
        {
            warning.extend([RESUME_LABEL, &self.format_remedy(run, remedy)]);
            *result = json!(resumed).into();
        }
    }

    fn append_command(&self, text: &mut Text, kind: &str, run: &RunId, remedy: Option<&Remedy>) {
        let Some(remedy) = remedy else { return };
        let label = match kind {
            "limit_reached" => RESUME_LABEL,
            "task_failed" => RETRY_LABEL,
            "turn_slow" => INTERRUPT_LABEL,
            _ => CONTINUE_LABEL,
        };
        // Release 0.1 stored a command in the text, without options and with the original run's name.
        let stored_command = format!("{label}orgrun ");
        let message = text.rsplit_once(&stored_command).map_or(text.as_str(), |parts| parts.0);
        *text = format!("{message}{label}{}", self.format_remedy(run, remedy)).into();
    }
}

/// Renders the command that merges the target branch of `run` into the current branch. Returns
/// `None` without a target branch, and until a task has completed.
pub fn format_merge_command(run: &Summary) -> Option<String> {
    let target = run.target.as_ref().filter(|_| run.counts.completed > 0)?;
    // A fork names the original's branch until it is resumed, and that branch may have moved on.
    let is_copy = run.pause_cause == Some(PauseCause::Copied);
    Some(format!("git merge {}", quote(if is_copy { &target.revision } else { &target.branch })))
}

fn quote(argument: &str) -> String {
    shlex::try_quote(argument).unwrap_or_default().into_owned()
}

/// A value that starts with a dash is attached with `=`, so that it is not parsed as an option.
fn format_option(name: &str, value: &str) -> String {
    format!("--{name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, quote(value))
}

/// Renders policy changes as `KEY=VALUE` arguments.
fn format_changes(policy: &Json) -> String {
    let changes = policy.value().as_object().cloned().unwrap_or_default();
    let arguments = changes.iter().map(|(key, value)| match value.as_str() {
        Some(duration) => format!("{key}={}", duration.replace(' ', "")),
        None => format!("{key}={value}"),
    });
    arguments.collect::<Vec<_>>().join(" ")
}
