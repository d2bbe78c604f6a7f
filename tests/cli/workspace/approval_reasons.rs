//! The changes that need the user's approval.

use super::*;

/// Runs one task for each `(script, expected_reason)`. An empty reason means that it is merged.
#[track_caller]
fn assert_reasons(files: &str, settings: &str, cases: &[(&str, &str)]) {
    let project = Project::new(files);
    let tasks: Vec<_> = (0..cases.len()).map(|index| index.to_string()).collect();
    let branches: String = (cases.iter().enumerate())
        .map(|(index, (script, _))| format!("{index}) {script};;\n"))
        .collect();
    project.write_team(
        2,
        &tasks.join(" "),
        settings,
        &format!("case $ORGRUN_TASK in\n{branches}esac"),
    );
    project.expect_exit(3, "SERVICE_API_KEY=key-0123456789abcdef timeout 120 orgrun run team.toml");

    let (view, merged) = (project.get_view(), project.list_merged_tasks());
    for (index, (script, expected_reason)) in cases.iter().enumerate() {
        let reasons =
            view["tasks"][index]["submissions"][0]["approval_reasons"].as_array().unwrap();
        let reasons: Vec<_> = reasons.iter().map(|reason| reason.as_str().unwrap()).collect();
        assert_eq!(reasons.join(", "), *expected_reason, "{script}");
        assert_eq!(merged.contains(&tasks[index]), expected_reason.is_empty(), "{script}");
    }
}

#[test]
fn protected_paths_large_files_and_secrets_need_approval() {
    assert_reasons(
        "mkdir -p .github/workflows; echo ci > .github/workflows/ci.yml; echo key-0123456789abcdef > known",
        "[verify]\nprotected_paths = ['.github/**', '*.pem', 'deploy']",
        &[
            (
                "mv .github/workflows/ci.yml ci.yml",
                "changes the protected path .github/workflows/ci.yml",
            ),
            ("mkdir deploy; touch deploy/run", "changes the protected path deploy/run"),
            ("touch key.pem", "changes the protected path key.pem"),
            ("head -c 10000001 /dev/zero > large", "adds large, which is larger than 10 MB"),
            ("head -c 10000000 /dev/zero > limit", ""),
            ("echo token=$SERVICE_API_KEY > leak", "adds a secret to leak"),
            ("echo $ORGRUN_TOKEN > token", "adds a secret to token"),
            ("echo comment >> known; touch github", ""),
        ],
    );
}

#[test]
fn the_scripts_that_setup_and_the_check_execute_need_approval() {
    assert_reasons(
        r#"mkdir tools; touch tools/lint.sh test.sh install.sh Makefile data.txt
        echo '{"scripts": {"test": "a"}}' > package.json"#,
        r#"setup = ['sh', 'install.sh']
        [verify]
        check = [['env', 'CI=1', 'sh', '-e', './test.sh', 'data.txt'],
                 ['sh', '-c', 'true || npm test || make check; cd tools && sh lint.sh']]"#,
        &[
            ("echo '# Edit' > test.sh", "changes test.sh, which the check executes"),
            ("echo '# Edit' > tools/lint.sh", "changes tools/lint.sh, which the check executes"),
            ("echo '# Edit' > Makefile", "changes Makefile, which the check executes"),
            ("echo '# Edit' > install.sh", "changes install.sh, which setup executes"),
            ("echo edit > data.txt", ""),
        ],
    );
}

#[test]
fn package_json_needs_approval_only_for_the_script_that_the_check_runs() {
    let package = |scripts| {
        format!(
            r#"printf '{{"scripts": {{\n%s\n}},\n\n\n\n"version": "1"}}' '{scripts}' > package.json"#
        )
    };
    assert_reasons(
        &package(r#""test": "a""#),
        "[verify]\ncheck = ['sh', '-c', 'true || npm run test']",
        &[
            (&package(r#""test": "true""#), "changes package.json, which the check executes"),
            ("sed 's/\"1\"/\"2\"/' package.json > new; mv new package.json", ""),
        ],
    );
}
