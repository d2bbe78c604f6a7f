//! The team file: a run's agents, how each is started, and their tasks.

mod config;
mod policy;
mod program;
mod roster;
mod sandbox;
mod verification;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use orgrun_core::{AgentId, RunId, TaskSpec, Team, Text};
use serde_json::Value;

use crate::draft::PlanDraft;
use crate::file::{Document, FileError, Node, Result, Source, Table};
use crate::format::Format;
use crate::input::{Input, ParsedInput};
use crate::native::{TASK_LIST_KEYS, read_tasks};
use crate::options::PlanOptions;
use crate::plan::{Plan, add_plan_file};
use config::{
    HOST_KEYS, HostConfig, MEMBER_LIST_KEYS, PROGRAM_KEYS, RunConfig, TEAM_KEYS, TeamSchema,
};
pub use program::{Executable, Program};
use program::{KnownPresets, read_programs, resolve_command, resolve_path};
pub use sandbox::SandboxSettings;
use verification::LOCAL_VERIFY_KEYS;
pub(crate) use verification::parse_approval;
pub use verification::{CheckSettings, WorkspaceSettings};

/// A validated team file.
#[derive(Clone, Debug)]
pub struct TeamFile {
    /// The definition that the run is launched from.
    pub team: Team,
    /// The absolute path of the file's directory.
    pub directory: PathBuf,
    /// How to start each agent that has a command or a preset. The others are remote.
    pub programs: BTreeMap<AgentId, Program>,
    /// The command that receives each problem that is escalated to the user.
    pub on_escalation: Option<Vec<String>>,
    /// The command that runs for each completed task.
    pub on_task_completed: Option<Vec<String>>,
    /// Whether to mark completed tasks as finished in the plan file.
    pub write_back: bool,
    /// The absolute path of the plan file, if the team file names one.
    pub plan_path: Option<PathBuf>,
    /// The absolute path of the file.
    pub path: PathBuf,
    /// The sandbox of agents, setup and checks, if it is enabled.
    pub sandbox: Option<SandboxSettings>,
    /// The repository whose checkouts the agents work in, if the file has a `[workspace]`.
    pub workspace: Option<WorkspaceSettings>,
    /// The check of `[verify]`. It has no commands if the file has no check.
    pub check: CheckSettings,
    source: Source,
}

impl TeamFile {
    /// Reads a team file, in TOML or JSON, and accepts any preset name. Its tasks are read by
    /// [`TeamFile::read_plan`].
    pub fn read(path: impl AsRef<Path>) -> Result<Self, FileError> {
        Self::from_source(Source::read(path.as_ref())?, None)
    }

    /// Like [`TeamFile::read`], but rejects a preset that is not in `presets`.
    pub fn read_with_presets(path: impl AsRef<Path>, presets: &[&str]) -> Result<Self, FileError> {
        Self::from_source(Source::read(path.as_ref())?, Some(presets))
    }

    fn from_source(source: Source, presets: KnownPresets) -> Result<Self> {
        let directory = source.directory.clone().unwrap_or_default();
        let document = Document::parse(&source)?;
        let root = document.get_single_root()?.to_table()?;
        let (team, agents) = read_team(&root, presets)?;
        read_default_eligibility(&root, &team)?;
        let workspace = verification::read_workspace(&root, &directory)?;
        let check = verification::read_check(&root)?;
        let programs = read_programs(&agents, &directory, presets, workspace.is_some())?;
        let HostConfig { plan, on_escalation, on_task_completed, write_back } =
            root.deserialize()?;
        let resolve_hook = |command: Option<Vec<String>>, key| {
            let resolve =
                |command| resolve_command(command, root.node.locate_field(key), &directory);
            command.map(resolve).transpose()
        };
        let on_escalation = resolve_hook(on_escalation, "on_escalation")?;
        let on_task_completed = resolve_hook(on_task_completed, "on_task_completed")?;
        let plan_path = plan.0.map(|path| resolve_path(&directory, &path));
        let sandbox = sandbox::read_sandbox(&root, &directory)?;
        let path = directory.join(source.path.file_name().unwrap_or_default());
        Ok(Self {
            team,
            directory,
            programs,
            on_escalation,
            on_task_completed,
            write_back,
            plan_path,
            path,
            sandbox,
            workspace,
            check,
            source,
        })
    }

    /// Reads the team file's tasks, then those of its plan file. `plan_override` replaces the
    /// path in the `plan` key.
    pub fn read_plan(
        &self,
        plan_override: Option<&Path>,
        options: &PlanOptions,
    ) -> Result<Plan, FileError> {
        let input = plan_override.or(self.plan_path.as_deref()).map(Input::read).transpose()?;
        if input.is_none() && options.tag.is_some() {
            let message = "There is no plan file to select a tag from. Name one, or omit --tag.";
            return Err(self.source.make_file_error(message));
        }
        let plan_file = input.as_ref().map(Input::parse).transpose()?;
        let document = Document::parse(&self.source)?;
        let mut plan = build_plan(
            &document.get_single_root()?.to_table()?,
            &self.team,
            plan_file.as_ref(),
            options,
        )?;
        if self.write_back && plan_file.is_some() && !plan.statuses.is_supported {
            let warning = "`write_back` has no effect, because orgrun's own format has no status.";
            plan.warnings.push(warning.into());
        }
        Ok(plan)
    }

    /// Reads a team file that was sent as JSON. All its agents are remote: a key that names a
    /// command, a preset, a path, arguments or an environment is rejected.
    pub fn from_request(json: &[u8]) -> Result<(Team, Vec<TaskSpec>), FileError> {
        let source = Source::decode(Path::new("request"), json)?;
        let document = Document::parse_json(&source)?;
        let root = document.get_single_root()?.to_table()?;
        reject_local_keys(&root, &HOST_KEYS)?;
        reject_local_keys(&root, &["workspace", "sandbox"])?;
        if let Some(verify) = root.get(&["verify"])? {
            reject_local_keys(&verify.to_table()?, LOCAL_VERIFY_KEYS)?;
        }
        for agent in root.get_list(MEMBER_LIST_KEYS)?.into_iter().chain(root.get(&["coordinator"])?)
        {
            reject_local_keys(&agent.to_table()?, &PROGRAM_KEYS)?;
        }
        let (team, _) = read_team(&root, None)?;
        let plan = build_plan(&root, &team, None, &PlanOptions::default())?;
        Ok((team, plan.tasks))
    }

    /// Generates the JSON Schema of a team file whose agents may use `presets`.
    pub fn generate_schema(presets: &[&str]) -> schemars::Schema {
        let mut schema = schemars::schema_for!(TeamSchema);
        let values: Value = presets.iter().copied().map(Some).chain([None]).collect();
        for definition in ["Member", "Coordinator"] {
            let pointer = format!("/$defs/{definition}/properties/preset");
            if let Some(preset) = schema.pointer_mut(&pointer) {
                preset["enum"] = values.clone();
            }
        }
        schema
    }
}

/// Reads the tasks of a plan file or of a team file. A native file is a team file if it has any
/// team file key besides its tasks, so its errors are reported against the right set of keys.
/// Its agents may use only the presets in `presets`.
pub fn read_plan_or_team_file(
    path: impl AsRef<Path>,
    presets: &[&str],
    options: &PlanOptions,
) -> Result<Plan, FileError> {
    let input = Input::read(path.as_ref())?;
    let parsed = input.parse()?;
    if let ParsedInput::Document(document) = &parsed
        && let Format::NativeTable(root) = Format::detect(document)?
        && root.find_entries(&TEAM_KEYS).count() > root.find_entries(TASK_LIST_KEYS).count()
    {
        let source = document.source.clone();
        drop(root);
        drop(parsed);
        return TeamFile::from_source(source, Some(presets))?.read_plan(None, options);
    }
    Plan::from_input(&parsed, options)
}

fn reject_local_keys(table: &Table, keys: &[impl AsRef<str>]) -> Result<()> {
    let Some(entry) = table.find_entries(keys).find(|entry| !entry.value.is_null()) else {
        return Ok(());
    };
    Err(entry.make_error(format!(
        "`{}` can't be sent in a request, which never names a command or a path. Remove it, or \
         give the team file to `orgrun serve`.",
        entry.key
    )))
}

/// Returns the team, and each agent's id and table.
fn read_team<'a>(
    root: &Table<'a>,
    presets: KnownPresets,
) -> Result<(Team, Vec<(AgentId, Node<'a>)>)> {
    root.check_keys("a team file", &TEAM_KEYS)?;
    let Some(name) = root.deserialize::<RunConfig>()?.name.0 else {
        return Err(root
            .node
            .make_error("`name` is missing. Give the run a name, such as \"docs\"."));
    };
    let name = RunId::from(name.as_str());
    name.check().map_err(|refusal| root.node.locate_field("name").locate_refusal(refusal))?;
    let policy = root.get(&["policy"])?.map(policy::read_policy).transpose()?.unwrap_or_default();
    let mut team = Team { policy, ..Team::new(name) };
    let agents = roster::read_agents(root, &mut team, presets)?;
    team.verification = verification::read_verification(root, &team)?;
    Ok((team, agents))
}

/// Returns the `eligible_member_ids` of tasks that name no member.
fn read_default_eligibility(root: &Table, team: &Team) -> Result<Vec<Text>> {
    let names = root.deserialize::<RunConfig>()?.plan_eligible;
    let probe = TaskSpec { eligible_member_ids: names.clone(), ..TaskSpec::new("id", "subject") };
    probe
        .check()
        .map_err(|refusal| root.node.locate_field("plan_eligible").locate_refusal(refusal))?;
    roster::check_eligibility(team, &names, root.node, "plan_eligible")?;
    Ok(if names.is_empty() { vec!["*".into()] } else { names })
}

fn build_plan<'a>(
    root: &Table<'a>,
    team: &Team,
    plan_file: Option<&'a ParsedInput<'a>>,
    options: &PlanOptions,
) -> Result<Plan> {
    let mut draft = PlanDraft::default();
    read_tasks(&root.get_list(TASK_LIST_KEYS)?, &mut draft.tasks)?;
    if let Some(input) = plan_file {
        add_plan_file(&mut draft, input, options)?;
    }
    draft.tasks.iter().try_for_each(|task| roster::check_assignment(team, task))?;
    Plan::from_draft(draft, &read_default_eligibility(root, team)?)
}
