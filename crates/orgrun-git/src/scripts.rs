//! Finds the scripts that `check`, `setup` and reviewers execute. A task that could edit them freely
//! could make any work pass.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use orgrun::{AgentId, Member};
use orgrun_plan::{Executable, TeamFile};
use serde_json::Value;

const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh", "ksh"];
/// Programs whose first operand is a script. A version suffix, as in `python3.14`, is ignored.
const INTERPRETERS: &[&str] =
    &["python", "node", "ruby", "perl", "php", "tsx", "pwsh", "source", "."];
/// Programs whose first operand is another command.
const WRAPPERS: &[&str] = &["env", "exec", "nice", "time", "timeout", "npx"];
/// Programs for which that holds after `run` or `exec`.
const PROJECT_RUNNERS: &[&str] = &["uv", "poetry", "pipenv", "pixi", "bundle", "deno"];
const PACKAGE_MANAGERS: &[&str] = &["npm", "pnpm", "yarn", "bun"];
const TASK_RUNNERS: &[(&str, &[&str])] = &[
    ("make", &["GNUmakefile", "makefile", "Makefile"]),
    ("just", &["justfile", "Justfile", ".justfile"]),
    ("task", &["Taskfile.yml", "Taskfile.yaml"]),
    ("rake", &["Rakefile"]),
    ("tox", &["tox.ini"]),
    ("nox", &["noxfile.py"]),
];
/// The scripts that a package manager runs when it installs dependencies.
const INSTALL_SCRIPTS: &[&str] = &["install", "prepare"];

/// The scripts that some commands execute directly. Paths are relative to the repository's root.
#[derive(Clone, Default)]
pub(crate) struct CommandScripts {
    paths: Vec<PathBuf>,
    /// A `package.json`, and a name in its `scripts`.
    package_scripts: Vec<(PathBuf, String)>,
}

pub(crate) fn list_script_paths(commands: &[Vec<String>], directory: &Path) -> Vec<PathBuf> {
    CommandScripts::find(commands, directory).paths
}

impl CommandScripts {
    /// `directory` is the commands' working directory, relative to the repository's root.
    pub fn find(commands: &[Vec<String>], directory: &Path) -> Self {
        let mut scripts = Self::default();
        commands.iter().for_each(|command| scripts.add_command(command, directory));
        scripts
    }

    /// Finds the scripts that reviewers load from their checkouts, as `["sh", "review.sh"]` does.
    pub fn find_for_reviewers(file: &TeamFile, directories: &BTreeMap<AgentId, PathBuf>) -> Self {
        let is_reviewer = |member: &&Member| {
            let mut names = file.team.verification.iter().flat_map(|gates| &gates.reviewers);
            names.any(|name| member.matches_name(name))
        };
        let mut scripts = Self::default();
        for Member { id, .. } in file.team.members.iter().filter(is_reviewer) {
            if let Some((program, directory)) = file.programs.get(id).zip(directories.get(id))
                && let Executable::Command(command) | Executable::Acp(command) = &program.executable
            {
                scripts.add_command(&[&command[..], &program.args].concat(), directory);
            }
        }
        scripts
    }

    /// Whether changing the file at `path` from `old` to `new` changes one of the scripts.
    pub fn is_changed(&self, path: &Path, old: &str, new: &str) -> bool {
        let read_scripts = |text: &str, name: &str| {
            let package: Value = serde_json::from_str(text).unwrap_or_default();
            ["pre", "", "post"].map(|prefix| package["scripts"][format!("{prefix}{name}")].clone())
        };
        self.paths.iter().any(|script| script == path)
            || (self.package_scripts.iter()).any(|(package, name)| {
                package == path && read_scripts(old, name) != read_scripts(new, name)
            })
    }

    fn add_command(&mut self, command: &[String], directory: &Path) {
        let Some((program, arguments)) = command.split_first() else { return };
        if program.contains('/') {
            self.paths.push(resolve_path(directory, program));
        }
        let file_name = program.rsplit('/').next().unwrap_or_default();
        let name = match file_name
            .trim_end_matches(|character: char| character.is_ascii_digit() || character == '.')
        {
            "" => file_name,
            name => name,
        };
        let mut operands = arguments.iter().filter(|argument| !argument.starts_with('-'));
        let has_option = |letter| {
            let is_short_option =
                |argument: &&String| argument.starts_with('-') && !argument.starts_with("--");
            arguments.iter().filter(is_short_option).any(|option| option.contains(letter))
        };
        if SHELLS.contains(&name) && has_option('c') {
            operands.for_each(|script| self.add_shell_script(script, directory));
        } else if SHELLS.contains(&name) || INTERPRETERS.contains(&name) {
            // With these options, the operands are a module and its tests rather than a script.
            if !arguments.iter().any(|argument| ["-m", "--test"].contains(&argument.as_str())) {
                self.paths.extend(operands.next().map(|script| resolve_path(directory, script)));
            }
        } else if WRAPPERS.contains(&name)
            || PROJECT_RUNNERS.contains(&name)
            || program.contains('=')
        {
            let is_command = |argument: &String| {
                !argument.starts_with(|first: char| first == '-' || first.is_ascii_digit())
                    && !["run", "exec"].contains(&argument.as_str())
            };
            let start = arguments.iter().position(is_command).unwrap_or(arguments.len());
            self.paths.extend(arguments.get(start).map(|script| resolve_path(directory, script)));
            self.add_command(&arguments[start..], directory);
        } else if PACKAGE_MANAGERS.contains(&name) {
            let names =
                match operands.find(|operand| !["run", "run-script"].contains(&operand.as_str())) {
                    Some(name) if !["ci", "i", "install"].contains(&name.as_str()) => {
                        &[name.as_str()][..]
                    }
                    Some(_) | None => INSTALL_SCRIPTS,
                };
            let package = resolve_path(directory, "package.json");
            self.package_scripts
                .extend(names.iter().map(|&name| (package.clone(), name.to_owned())));
        } else if let Some((_, files)) = TASK_RUNNERS.iter().find(|(runner, _)| *runner == name) {
            let explicit =
                arguments.windows(2).filter(|pair| pair[0] == "-f").map(|pair| pair[1].as_str());
            self.paths.extend(
                explicit.chain(files.iter().copied()).map(|file| resolve_path(directory, file)),
            );
        }
    }

    /// Adds each simple command of a shell script, and follows its `cd` commands.
    fn add_shell_script(&mut self, script: &str, directory: &Path) {
        let mut directory = directory.to_owned();
        for line in script.split(['&', '|', ';', '(', ')', '\n']) {
            let words = shlex::split(line)
                .unwrap_or_else(|| line.split_whitespace().map(String::from).collect());
            match &words[..] {
                [command, path] if command == "cd" => directory = resolve_path(&directory, path),
                _ => self.add_command(&words, &directory),
            }
        }
    }
}

/// Joins `path` to `directory`, and resolves `.` and `..` without reading the file system.
fn resolve_path(directory: &Path, path: &str) -> PathBuf {
    let mut resolved = directory.to_owned();
    for component in Path::new(path).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = resolved.pop(),
            Component::Normal(_) | Component::RootDir | Component::Prefix(_) => {
                resolved.push(component)
            }
        }
    }
    resolved
}
