//! A sandbox that cannot start refuses the launch, and is never skipped.

use super::*;

#[track_caller]
fn assert_refused(user: &TestUser, command: &str, expected_phrases: &[&str]) {
    let stderr = user.expect_exit(1, command).stderr;
    let message =
        stderr.split_whitespace().filter(|word| *word != "│").collect::<Vec<_>>().join(" ");
    for phrase in expected_phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in: {stderr}");
    }
    assert_eq!(user.read("project/ran"), "");
    assert!(!user.expect_success("orgrun list --json").contains(r#""r""#));
}

#[test]
#[cfg(target_os = "linux")]
fn launch_without_a_working_bubblewrap_is_refused_with_the_fix() {
    let user = TestUser::new();
    user.write_team("", "echo yes >ran");
    user.expect_success("mkdir ~/bin; ln -s /bin/sh $(command -v orgrun) ~/bin");
    let command = "PATH=~/bin orgrun run team.toml";
    assert_refused(&user, command, &["apt install bubblewrap", "enabled = false"]);

    user.write(
        "bin/bwrap",
        "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1",
    );
    user.expect_success("cp ~/bin/bwrap copy; chmod +x copy; mv copy ~/bin/bwrap");
    assert_refused(&user, command, &["uid map: Permission denied", "AppArmor", "enabled = false"]);
}

#[test]
fn working_directory_that_is_the_home_or_data_directory_is_refused() {
    if !has_sandbox() {
        return;
    }
    let user = TestUser::new();
    user.write_team("", "echo yes >ran");
    assert_refused(&user, "cp team.toml ~; orgrun run ~/team.toml", &["the home directory"]);
    assert_refused(&user, "orgrun run team.toml --data .", &["the data directory"]);
}

#[test]
fn invalid_sandbox_table_is_refused_at_its_line() {
    let user = TestUser::new();
    for (keys, phrase) in [
        ("hidden = ['~/private']", "Set `enabled`"),
        ("enabled = true\nwriteable = []", "Unknown key"),
        ("enabled = true\nhidden = ['~other/keys']", "cannot be expanded"),
        ("enabled = true\nhidden = ['*.pem']", "without wildcards"),
    ] {
        user.write("project/team.toml", &format!("{TEAM}[sandbox]\n{keys}"));
        assert_refused(&user, "orgrun run team.toml", &["team.toml:", phrase]);
    }
}

#[test]
fn sandbox_that_stops_working_pauses_the_run_and_charges_no_agent() {
    if !has_sandbox() {
        return;
    }
    let user = TestUser::new();
    user.write_team("", "echo yes >ran");
    let team = user.read("project/team.toml");
    user.write(
        "project/team.toml",
        &format!("on_escalation = ['sh', '-c', 'cat >>~/alerts']\n{team}"),
    );
    // The wrapper passes the probe at launch, and fails for a turn.
    user.expect_success(
        r#"mkdir ~/bin; printf '#!/bin/sh\n[ -z "$ORGRUN_TURN" ] || { echo no namespaces >&2; exit 1; }
        exec %s "$@"' "$(command -v bwrap)" >~/bin/bwrap; chmod +x ~/bin/bwrap"#,
    );
    let stdout = user.expect_exit(3, "PATH=~/bin:$PATH orgrun run team.toml").stdout;
    assert!(stdout.contains("The sandbox failed to start: no namespaces"), "{stdout}");
    assert_eq!(user.expect_success("jq -r .kind ~/alerts"), "host_failure\n");

    user.expect_success("orgrun resume; orgrun run team.toml");
    assert_eq!(
        user.expect_success(
            r#"orgrun log --json | jq -r '.events[] | select(.type == "turn_ended") | .ending'"#
        ),
        "interrupted\ncompleted\n"
    );
}
