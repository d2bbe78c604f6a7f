//! Derives a project's setup and test commands from its manifests, without running anything.

use std::path::Path;

use serde_json::Value;

use super::python::detect_python;

/// A program and its arguments.
pub type CommandLine = Vec<String>;

#[derive(Default)]
pub struct ProjectCommands {
    pub setup: Vec<CommandLine>,
    pub check: Vec<CommandLine>,
}

/// Each lockfile of a Node.js project, with its install and test commands.
const NODE_LOCKFILES: [(&str, &str, &str); 6] = [
    ("pnpm-lock.yaml", "pnpm install --frozen-lockfile", "pnpm test"),
    ("yarn.lock", "yarn install", "yarn test"),
    ("bun.lock", "bun install --frozen-lockfile", "bun run test"),
    ("package-lock.json", "npm ci", "npm test"),
    ("npm-shrinkwrap.json", "npm ci", "npm test"),
    ("package.json", "npm install --no-package-lock", "npm test"),
];

impl ProjectCommands {
    /// Combines the commands of every language that has a manifest in `directory`.
    pub fn detect(directory: &Path) -> Self {
        let has_file = |name| directory.join(name).is_file();
        let languages = [
            has_file("Cargo.toml")
                .then(|| Self::parse("cargo fetch", Some("cargo test --workspace"))),
            has_file("go.mod").then(|| Self::parse("go mod download", Some("go test ./..."))),
            detect_node(directory),
            detect_python(directory),
        ];
        let mut commands = Self::default();
        for language in languages.into_iter().flatten() {
            commands.setup.extend(language.setup);
            commands.check.extend(language.check);
        }
        if commands.check.is_empty() {
            commands.check.extend(detect_make(directory));
        }
        commands
    }

    fn parse(setup: &str, check: Option<&str>) -> Self {
        Self {
            setup: vec![split_command(setup)],
            check: check.map(split_command).into_iter().collect(),
        }
    }
}

/// Splits a command whose arguments contain no spaces.
pub fn split_command(command: &str) -> CommandLine {
    command.split(' ').map(String::from).collect()
}

/// Returns the text of a file in `directory`, or an empty string if it cannot be read.
pub fn read_text(directory: &Path, name: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(directory.join(name)).unwrap_or_default()).into_owned()
}

fn detect_node(directory: &Path) -> Option<ProjectCommands> {
    let text = read_text(directory, "package.json");
    let manifest: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    let (_, install, test) =
        NODE_LOCKFILES.iter().find(|(name, ..)| directory.join(name).is_file())?;
    // `npm init` writes a test script that always fails.
    let has_tests = manifest["scripts"]["test"]
        .as_str()
        .is_some_and(|script| !script.contains("no test specified"));
    Some(ProjectCommands::parse(install, has_tests.then_some(test)))
}

fn detect_make(directory: &Path) -> Option<CommandLine> {
    let makefiles = ["GNUmakefile", "makefile", "Makefile"].map(|name| read_text(directory, name));
    let makefile = makefiles.iter().find(|text| !text.is_empty())?;
    let has_target = |target: &&str| {
        let rules = makefile.lines().filter(|line| !line.starts_with(['\t', '#']));
        rules.filter_map(|line| line.split_once(':')).any(|(targets, prerequisites)| {
            let is_assignment = targets.contains('=') || prerequisites.starts_with('=');
            !is_assignment && targets.split_whitespace().any(|name| name == *target)
        })
    };
    ["test", "check"].into_iter().find(has_target).map(|target| vec!["make".into(), target.into()])
}
