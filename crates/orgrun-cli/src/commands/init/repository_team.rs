//! The team for a git repository: what `init` chooses, and the file and summary that state it.

use std::path::Path;
use std::process::Command;

use orgrun::limits;
use orgrun_agents::{SandboxError, check_sandbox_support, list_presets};
use serde_json::{Value, json};

use super::plan_search::{FoundPlan, find_plans};
use super::toolchain::{CommandLine, ProjectCommands};

/// The program of a team for which no coding agent is installed.
const DEFAULT_PROGRAM: &str = "./agent.sh";
const WORKFLOW_DIRECTORY: &str = ".github/workflows";
const MAX_NAME_LENGTH: usize = 40;
const MAX_TURNS: u32 = 200;
const MAX_MILLION_TOKENS: u32 = 100;
const MAX_COST: u32 = 50;

pub struct RepositoryTeam {
    name: String,
    presets: Vec<&'static str>,
    /// The program from `--command`.
    command: Option<String>,
    /// The project's directory relative to the team file, which is empty if they are the same.
    project: String,
    commands: ProjectCommands,
    plans: Vec<FoundPlan>,
    has_workflows: bool,
    sandbox_error: Option<SandboxError>,
}

/// Returns the path from `directory` to the root of its git work tree, such as `../`.
pub fn find_repository_root(directory: &Path) -> Option<String> {
    let mut git = Command::new("git");
    git.current_dir(directory).args(["rev-parse", "--is-inside-work-tree", "--show-cdup"]);
    let output = String::from_utf8(git.output().ok()?.stdout).ok()?;
    Some(output.strip_prefix("true\n")?.trim_end().to_owned())
}

impl RepositoryTeam {
    /// Inspects the team file's `directory`, or the repository's `root` if that directory has no tests.
    pub fn detect(
        directory: &Path,
        root: &str,
        presets: Vec<&'static str>,
        command: Option<String>,
    ) -> Self {
        let (project, commands) = match ProjectCommands::detect(directory) {
            commands if commands.check.is_empty() => {
                (root, ProjectCommands::detect(&directory.join(root)))
            }
            commands => ("", commands),
        };
        Self {
            name: derive_run_name(&directory.join(project)),
            presets,
            command,
            project: project.into(),
            commands,
            plans: find_plans(directory, project.as_ref()),
            has_workflows: project == root
                && directory.join(root).join(WORKFLOW_DIRECTORY).is_dir(),
            sandbox_error: check_sandbox_support().err(),
        }
    }

    /// A member never reviews its own work, so with one member for each vendor another vendor does.
    fn list_reviewers(&self) -> &[&'static str] {
        if self.presets.len() > 1 { &self.presets } else { &[] }
    }

    fn get_program(&self) -> &str {
        self.command.as_deref().unwrap_or(DEFAULT_PROGRAM)
    }

    /// The option with which `run` gets work, if the file names no plan.
    pub fn get_work_argument(&self) -> &'static str {
        match (self.plans.is_empty(), self.presets.is_empty()) {
            (false, _) => "",
            (true, false) => " --goal 'WHAT TO BUILD'",
            (true, true) => " --plan FILE",
        }
    }

    pub fn format_file(&self) -> String {
        let mut lines = vec![
            format!("name = {}", quote_string(&self.name)),
            match self.plans.first() {
                Some(plan) => format!("plan = {}", quote_string(&plan.path)),
                None => "# plan = \"tasks.md\"".into(),
            },
            "# on_escalation = [\"./page-me.sh\"]  # gets each problem that needs you, as JSON"
                .into(),
            format!(
                "\n# Each agent has its own checkout. Finished work is merged into the branch orgrun/{}.\n[workspace]",
                self.name
            ),
        ];
        if !self.project.is_empty() {
            lines.push(format!("repository = {}", quote_string(&self.project)));
        }
        lines.push(format_commands("setup", &self.commands.setup, "./setup.sh"));
        lines.push("# copy = [\".env\"]  # ignored files that each checkout needs".into());

        lines.push("\n# Work is merged only after it has passed these gates.\n[verify]".into());
        lines.push(format_commands("check", &self.commands.check, "./test.sh"));
        if !self.list_reviewers().is_empty() {
            let reviewers = format_array(self.list_reviewers());
            lines.push(format!("reviewers = {reviewers}  # a member never reviews its own work"));
        }
        if self.has_workflows {
            lines.push(format!(
                "protected_paths = [\"{WORKFLOW_DIRECTORY}/**\"]  # a change needs your approval"
            ));
        }
        lines.push("# approval = \"before_completion\"  # you approve each task".into());
        lines.push(match self.sandbox_error {
            None => "\n[sandbox]\nenabled = true\n# writable = [\"~/.gradle\"]".into(),
            Some(_) => "\n# The sandbox cannot start on this machine, so agents have all of your permissions.\n\
                        [sandbox]\nenabled = false".into(),
        });
        lines.extend(self.format_agents());
        lines.push(format!(
            "\n# The run pauses itself at any of these. Subscriptions report no cost, so turns are capped too.\n\
             [policy]\nmax_turns = {MAX_TURNS}\nmax_tokens = {MAX_MILLION_TOKENS}_000_000\nmax_cost = {MAX_COST}.0\n"
        ));
        lines.join("\n")
    }

    fn format_agents(&self) -> Vec<String> {
        let Some(first_preset) = self.presets.first() else {
            let command = format_array(&[self.get_program()]);
            return vec![format!(
                "\n# A command gets its prompt on standard input, and submits its files by exiting with 0.\n\
                 [[member]]\nid = \"dev\"\ncount = 2\ncommand = {command}"
            )];
        };
        let coordinator = format!(
            "\n# It turns a goal into tasks, and repairs the plan when a task fails.\n\
             [coordinator]\npreset = \"{first_preset}\""
        );
        let count = if self.presets.len() == 1 { "\ncount = 2" } else { "" };
        let format_member =
            |preset| format!("\n[[member]]\nid = \"{preset}\"{count}\npreset = \"{preset}\"");
        [coordinator].into_iter().chain(self.presets.iter().map(format_member)).collect()
    }

    /// Returns one line for each choice.
    pub fn describe_choices(&self) -> String {
        let agents = match (self.presets.as_slice(), &self.command) {
            ([], Some(program)) => format!("two instances of {program}"),
            ([], None) => format!(
                "none found. Write {DEFAULT_PROGRAM}, or install one of {} and run init again",
                list_presets().join(", ")
            ),
            ([only], _) => format!("two instances of {only}, which also coordinates"),
            ([first, ..], _) => {
                format!("{}, in parallel; {first} also coordinates", self.presets.join(", "))
            }
        };
        let review = match self.list_reviewers() {
            [] => "none, because there is no second vendor's agent",
            _ => "each task, by another vendor's agent",
        };
        let plan = match self.plans.as_slice() {
            [] => "none found".into(),
            [FoundPlan { path, open_task_count }, others @ ..] => {
                let plural = if *open_task_count == 1 { "" } else { "s" };
                let others = limits::format_list(others.iter().map(|plan| &plan.path), 5);
                let alternatives = if self.plans.len() > 1 {
                    format!("; also found {others}")
                } else {
                    String::new()
                };
                format!("{path}, with {open_task_count} open task{plural}{alternatives}")
            }
        };
        let sandbox = match &self.sandbox_error {
            None => "on".into(),
            Some(error) => format!(
                "OFF, so agents and tests can read and change all of your files. {}",
                match error {
                    SandboxError::NotInstalled => "Install bubblewrap, then set `enabled = true`",
                    SandboxError::UnsupportedPlatform => "It requires Linux",
                    _ =>
                        "It cannot start here; set `enabled = true`, and `orgrun doctor` prints the fix",
                }
            ),
        };
        let no_check = "none found, so work is merged untested. Set `check` in [verify]";
        let rows = [
            ("agents", agents),
            ("review", review.into()),
            ("setup", describe_commands(&self.commands.setup, "none")),
            ("check", describe_commands(&self.commands.check, no_check)),
            ("plan", plan),
            ("branch", format!("orgrun/{}; your checkout stays as it is", self.name)),
            ("sandbox", sandbox),
            (
                "limits",
                format!("{MAX_TURNS} turns, {MAX_MILLION_TOKENS} million tokens, {MAX_COST} USD"),
            ),
        ];
        rows.iter().map(|(name, choice)| format!("  {name:9}{choice}\n")).collect()
    }

    pub fn to_json(&self) -> Value {
        json!({
            "presets": self.presets,
            "reviewers": self.list_reviewers(),
            "setup": self.commands.setup,
            "check": self.commands.check,
            "plan": self.plans.first().map(|plan| &plan.path),
            "branch": format!("orgrun/{}", self.name),
            "sandbox": self.sandbox_error.is_none(),
        })
    }
}

/// Derives a valid run id from the name of `directory`.
fn derive_run_name(directory: &Path) -> String {
    let directory = directory.canonicalize().unwrap_or_default();
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    let parts = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut name = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-");
    name.truncate(MAX_NAME_LENGTH);
    if name.is_empty() || name == crate::session::DEMO_RUN { "team".into() } else { name }
}

/// A JSON string is also a TOML string, except that TOML requires an escape for DEL.
fn quote_string(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', "\\u007f")
}

fn format_array(items: &[impl AsRef<str>]) -> String {
    let items: Vec<_> = items.iter().map(|item| quote_string(item.as_ref())).collect();
    format!("[{}]", items.join(", "))
}

/// Formats the assignment of `commands` to `key`, or a commented one with `example`.
fn format_commands(key: &str, commands: &[CommandLine], example: &str) -> String {
    match commands {
        [] => format!("# {key} = [\"{example}\"]"),
        [command] => format!("{key} = {}", format_array(command)),
        commands => {
            let rows: String = commands
                .iter()
                .map(|command| format!("    {},\n", format_array(command)))
                .collect();
            format!("{key} = [\n{rows}]")
        }
    }
}

fn describe_commands(commands: &[CommandLine], if_empty: &str) -> String {
    let lines: Vec<_> = commands.iter().map(|command| command.join(" ")).collect();
    if lines.is_empty() { if_empty.into() } else { lines.join(" && ") }
}
