//! `init` and `doctor` in a git repository.

use serde_json::{Value, json};

use crate::sandbox::{TestUser, has_sandbox};

const COMMIT: &str =
    "git add -A; git -c user.name=Test -c user.email=test@example.com commit -qm files";
const MAKEFILE: (&str, &str) = ("Makefile", "test:\n\ttest -e Makefile\n");

/// Creates a repository with `files`, and a `~/bin` that is the whole `PATH` of [`run_init`].
fn create_repository(files: &[(&str, &str)], agents: &str) -> TestUser {
    let user = TestUser::new();
    files.iter().for_each(|(name, text)| user.write(&format!("project/{name}"), text));
    user.expect_success(&format!(
        "git init -q; {COMMIT} --allow-empty; mkdir ~/bin
        for name in orgrun git bwrap; do ! command -v $name || ln -s $(command -v $name) ~/bin; done
        for name in {agents}; do printf '#!/bin/sh\nexit 1' >~/bin/$name; chmod +x ~/bin/$name; done"
    ));
    user
}

fn run_init(user: &TestUser, arguments: &str) -> Value {
    serde_json::from_str(
        &user.expect_success(&format!("PATH=~/bin orgrun init --json {arguments}")),
    )
    .unwrap()
}

fn read_team(user: &TestUser, name: &str) -> orgrun_plan::TeamFile {
    orgrun_plan::TeamFile::read(user.directory.path(format!("home/project/{name}"))).unwrap()
}

/// Returns each finding of `doctor` that is not `ok`, as `STATUS NAME: MESSAGE`.
fn run_doctor(user: &TestUser, expected_status: i32, prefix: &str) -> Vec<String> {
    let output = user.expect_exit(expected_status, &format!("{prefix} orgrun doctor --json"));
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(report["ok"], expected_status == 0);
    let findings = report["findings"].as_array().unwrap().iter();
    let format_finding = |finding: &Value| {
        let [status, name, message] =
            ["status", "name", "message"].map(|key| finding[key].as_str().unwrap());
        format!("{status} {name}: {message}")
    };
    findings.map(format_finding).filter(|line| !line.starts_with("ok ")).collect()
}

#[track_caller]
fn assert_finding(findings: &[String], start: &str, phrases: &[&str]) {
    let is_match = |line: &String| {
        line.starts_with(start) && phrases.iter().all(|phrase| line.contains(phrase))
    };
    assert!(findings.iter().any(is_match), "no {start:?} with {phrases:?} in {findings:#?}");
}

#[test]
fn init_derives_setup_and_check_from_the_projects_manifests() {
    let package = ("package.json", r#"{"scripts": {"test": "node --test"}}"#);
    let python_test = ("tests/unit/test_api.py", "");
    let pyproject =
        ("pyproject.toml", "[project]\nname = 'p'\noptional-dependencies.test = ['pytest']");
    let pip = "python3 -m venv .venv && .venv/bin/python -m pip install --quiet pytest";
    let pytest = ".venv/bin/python -m pytest";
    type Files<'a> = &'a [(&'a str, &'a str)];
    let cases: &[(Files, &str, &str)] = &[
        (&[("Cargo.toml", ""), MAKEFILE], "cargo fetch", "cargo test --workspace"),
        (&[package, ("package-lock.json", "")], "npm ci", "npm test"),
        (&[package, ("pnpm-lock.yaml", "")], "pnpm install --frozen-lockfile", "pnpm test"),
        (
            &[("package.json", r#"{"scripts": {"test": "echo no test specified"}}"#)],
            "npm install --no-package-lock",
            "",
        ),
        (
            &[pyproject, python_test, ("uv.lock", "name = \"pytest\"")],
            "uv sync --frozen --extra=test",
            "uv run --no-sync python -m pytest",
        ),
        (&[pyproject, python_test], &format!("{pip} -e .[test]"), pytest),
        (
            &[("requirements.txt", ""), ("pytest.ini", "")],
            &format!("{pip} -r requirements.txt"),
            pytest,
        ),
        (
            &[("go.mod", ""), package],
            "go mod download && npm install --no-package-lock",
            "go test ./... && npm test",
        ),
        (&[MAKEFILE], "", "make test"),
        (&[("Makefile", "test := 1\n.PHONY: test\nall check:\n")], "", "make check"),
        (&[("package.json", "{"), ("pyproject.toml", "[")], "", ""),
    ];
    let join_commands = |commands: &[Vec<String>]| {
        commands.iter().map(|command| command.join(" ")).collect::<Vec<_>>().join(" && ")
    };
    for (files, setup, check) in cases {
        let user = create_repository(files, "claude");
        run_init(&user, "");
        let file = read_team(&user, "team.toml");
        let commands = [&file.workspace.as_ref().unwrap().setup, &file.check.commands];
        assert_eq!(commands.map(|commands| join_commands(commands)), [*setup, *check], "{files:?}");
    }
}

#[test]
fn init_writes_parallel_members_that_review_each_other_and_a_coordinator() {
    for (agents, expected_agents, expected_reviewers) in [
        ("claude codex", "claude codex coordinator", json!(["claude", "codex"])),
        ("codex", "codex-1 codex-2 coordinator", json!([])),
    ] {
        let user = create_repository(&[MAKEFILE], agents);
        assert_eq!(run_init(&user, "")["reviewers"], expected_reviewers);
        let file = read_team(&user, "team.toml");
        assert_eq!(
            Vec::from_iter(file.programs.keys().map(|id| id.as_str())).join(" "),
            expected_agents
        );
        assert_eq!(json!(file.team.verification.as_ref().unwrap().reviewers), expected_reviewers);
        let policy = &file.team.policy;
        assert!(
            policy.max_turns.is_some()
                && policy.max_cost.is_some()
                && policy.max_running_turns.is_none()
        );
        assert_eq!(
            user.expect_success("orgrun plan team.toml --json | jq '.tasks | length'"),
            "0\n"
        );
    }
}

#[test]
fn init_selects_the_first_plan_that_has_open_tasks() {
    let files = [
        MAKEFILE,
        ("tasks.md", "- [x] Done\n"),
        ("plan.json", "{"),
        ("TODO.md", "- [ ] Open\n"),
        ("specs/001-a/tasks.md", "- [ ] T001 Open\n"),
    ];
    let user = create_repository(&files, "claude");
    assert_eq!(run_init(&user, "")["plan"], "TODO.md");

    assert_eq!(run_init(&user, "specs/team.toml")["plan"], "../TODO.md");
    let file = read_team(&user, "specs/team.toml");
    assert_eq!((file.team.name.as_str(), file.check.commands.len()), ("project", 1));
    assert_eq!(
        user.expect_success("orgrun plan specs/team.toml --json | jq '.tasks | length'"),
        "1\n"
    );
}

#[test]
fn init_disables_a_sandbox_that_cannot_start_and_says_so() {
    let user = create_repository(&[MAKEFILE], "claude");
    let output = user.expect_success("rm -f ~/bin/bwrap; PATH=~/bin orgrun init");
    assert!(
        output.contains("OFF, so agents and tests can read and change all of your files"),
        "{output}"
    );
    assert_eq!(read_team(&user, "team.toml").sandbox, None);
}

#[test]
fn generated_team_passes_doctor_and_merges_its_plan_without_an_edit() {
    let package = ("Makefile", "test:\n\t! grep -s broken *.txt\n");
    let user = create_repository(&[package, ("tasks.md", "- [ ] First\n- [ ] Second\n")], "");
    // This keeps the test independent of whether Make is installed.
    user.expect_success(&format!(
        r#"printf '#!/bin/sh\n! grep -s broken *.txt' >~/bin/make
        printf '#!/bin/sh\necho done >"$ORGRUN_TURN.txt"' >agent.sh; chmod +x agent.sh ~/bin/make; {COMMIT}"#
    ));
    assert_eq!(run_init(&user, "--command ./agent.sh")["sandbox"], has_sandbox());
    run_doctor(&user, 0, "PATH=~/bin:$PATH");
    assert_eq!(
        user.expect_success("ls -A; git for-each-ref | wc -l")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" "),
        user.expect_success("echo .git $(git ls-files) team.toml 1").trim()
    );

    user.expect_success("PATH=~/bin:$PATH orgrun run team.toml");
    assert_eq!(user.expect_success("git ls-tree --name-only orgrun/project | grep -c txt"), "2\n");
}

#[test]
fn generated_team_sends_a_goal_to_its_coordinator() {
    let user = create_repository(&[], "");
    let events = r#"{"type": "result", "is_error": false}"#;
    user.write("claude.sh", &format!("#!/bin/sh\ngrep -q 'Build a shed' && orgrun call message_send '{{\"to\": \"user\", \"text\": \"goal received\"}}' >&2\necho '{events}'"));
    user.expect_success("cp ~/claude.sh ~/bin/claude; chmod +x ~/bin/claude");
    run_init(&user, "");
    user.expect_success("PATH=~/bin:$PATH orgrun run team.toml --goal 'Build a shed'; orgrun log | grep 'goal received'");
}

#[test]
fn doctor_reports_each_failure_with_its_fix() {
    let user = create_repository(&[("file", "")], "");
    let write_team = |setup: &str, check: &str, rest: &str| {
        let tables = format!(
            "[workspace]\nsetup = ['sh', '-c', '{setup}']\n[verify]\ncheck = ['sh', '-c', '{check}']\n{rest}"
        );
        user.write("project/team.toml", &format!("name = 'r'\non_escalation = ['true']\n{tables}"));
    };
    let no_sandbox = "[sandbox]\nenabled = false\n";

    write_team(
        "echo no registry; exit 2",
        "true",
        &format!(
            "{no_sandbox}[[member]]\nid = 'a'\ncommand = ['./missing']\n[[member]]\nid = 'b'\ncommand = ['./file']"
        ),
    );
    let findings = run_doctor(&user, 1, "");
    assert_finding(&findings, "failed program: a", &["Correct `command`"]);
    assert_finding(&findings, "failed program: b", &["chmod +x"]);
    assert_finding(&findings, "failed setup", &["Correct `setup`", "no registry"]);
    assert_finding(&findings, "warning sandbox", &["enabled = true"]);

    let member = "[[member]]\nid = 'a'\ncommand = ['true']\n";
    write_team("true", "echo 1 test failed; exit 1", &format!("{no_sandbox}{member}"));
    assert_finding(
        &run_doctor(&user, 1, ""),
        "failed check",
        &["require_passing_base", "1 test failed"],
    );
    write_team("true", "false", &format!("require_passing_base = false\n{no_sandbox}{member}"));
    assert_finding(&run_doctor(&user, 0, ""), "warning check", &["one at a time"]);

    write_team("true", "true", member);
    let findings = run_doctor(&user, 1, "rm -f ~/bin/bwrap ~/bin/git; PATH=~/bin");
    assert_finding(&findings, "failed sandbox", &["enabled = false"]);
    assert_finding(&findings, "failed git", &["git"]);
    assert_finding(&findings, "failed program: on_escalation", &["not on the PATH"]);
    assert_finding(&findings, "skipped check", &[]);
}

#[test]
fn doctor_reports_a_nearly_full_disk() {
    if !has_sandbox() {
        return;
    }
    let user = TestUser::new();
    user.write("project/team.toml", "name = 'r'\n[[member]]\nid = 'a'\ncommand = ['true']\n");
    let findings = run_doctor(&user, 1, "bwrap --dev-bind / / --size 1048576 --tmpfs $PWD/.orgrun");
    assert_finding(&findings, "failed disk", &["1.00 MiB is free", "--data"]);
}

#[test]
fn launch_warns_about_command_agents_that_share_a_checkout() {
    let user = create_repository(&[], "");
    let team = "name = 'r'\n[[member]]\nid = 'dev'\ncount = 2\ncommand = ['true']\n";
    for (keys, is_shared) in [
        ("", true),
        ("cwd = 'work/{member}'", false),
        ("[policy]\nmax_running_turns = 1", false),
        ("[workspace]\n[sandbox]\nenabled = false", false),
    ] {
        user.write("project/team.toml", &format!("{team}{keys}"));
        let stderr = user.expect_exit(0, "rm -rf .orgrun; orgrun run team.toml").stderr;
        let has_warning = stderr.contains("dev-1, dev-2 work in the git checkout")
            && stderr.contains("Add a [workspace]");
        assert_eq!(has_warning, is_shared, "{keys}: {stderr}");
    }
}
