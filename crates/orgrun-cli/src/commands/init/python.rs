//! The setup and test commands of a Python project.
//!
//! Each checkout gets its own virtual environment. In the user's, an editable install would make
//! the tests import the user's files instead of the checkout's.

use std::path::Path;

use toml::{Table, Value};

use super::toolchain::{CommandLine, ProjectCommands, read_text, split_command};

/// The names under which projects list the dependencies of their tests, in order of preference.
const TEST_GROUP_NAMES: [&str; 4] = ["test", "tests", "testing", "dev"];
const REQUIREMENTS_FILES: [&str; 6] = [
    "requirements.txt",
    "requirements-dev.txt",
    "requirements_dev.txt",
    "dev-requirements.txt",
    "requirements-test.txt",
    "test-requirements.txt",
];

pub fn detect_python(directory: &Path) -> Option<ProjectCommands> {
    let has_file = |name: &str| directory.join(name).is_file();
    let manifest: Table = read_text(directory, "pyproject.toml").parse().unwrap_or_default();
    let extras = manifest.get("project").and_then(|project| project.get("optional-dependencies"));
    let extra = find_test_group(extras).map(|(name, _)| name);
    let group = find_test_group(manifest.get("dependency-groups"));
    let has_tests = has_file("pytest.ini")
        || manifest.get("tool").is_some_and(|tools| tools.get("pytest").is_some())
        || has_test_file(directory);

    if has_file("uv.lock") {
        let mut sync = split_command("uv sync --frozen");
        sync.extend(extra.map(|name| format!("--extra={name}")));
        sync.extend(group.map(|(name, _)| format!("--group={name}")));
        // pytest also runs the tests of a project that uses only unittest.
        let test = match read_text(directory, "uv.lock").contains("name = \"pytest\"") {
            true => "uv run --no-sync python -m pytest",
            false => "uv run --no-sync --with pytest python -m pytest",
        };
        let check = Vec::from_iter(has_tests.then(|| split_command(test)));
        return Some(ProjectCommands { setup: vec![sync], check });
    }
    if !has_tests {
        return None;
    }
    let mut install: CommandLine = split_command(".venv/bin/python -m pip install --quiet pytest");
    if has_file("setup.py")
        || manifest.contains_key("project")
        || manifest.contains_key("build-system")
    {
        install.extend(["-e".into(), extra.map_or(".".into(), |name| format!(".[{name}]"))]);
    }
    for name in REQUIREMENTS_FILES.into_iter().filter(|name| has_file(name)) {
        install.extend(["-r".into(), name.into()]);
    }
    // The pip that comes with most Python versions has no `--group`.
    let requirements = group.and_then(|(_, group)| group.as_array()).into_iter().flatten();
    install.extend(requirements.filter_map(Value::as_str).map(String::from));
    Some(ProjectCommands {
        setup: vec![split_command("python3 -m venv .venv"), install],
        check: vec![split_command(".venv/bin/python -m pytest")],
    })
}

fn find_test_group(groups: Option<&Value>) -> Option<(&'static str, &Value)> {
    TEST_GROUP_NAMES.into_iter().find_map(|name| Some((name, groups?.get(name)?)))
}

/// Whether pytest would collect a file in `directory`, or up to two levels below it.
fn has_test_file(directory: &Path) -> bool {
    let list_entries = |directory: &Path| {
        let entries = directory.read_dir().into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).collect::<Vec<_>>()
    };
    let in_tests =
        ["tests", "test"].into_iter().flat_map(|name| list_entries(&directory.join(name)));
    let in_tests = in_tests.flat_map(|path| list_entries(&path).into_iter().chain([path]));
    list_entries(directory).into_iter().chain(in_tests).any(|path| {
        let stem = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".py"));
        stem.is_some_and(|stem| stem.starts_with("test_") || stem.ends_with("_test"))
    })
}
