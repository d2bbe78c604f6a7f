//! A command's input and environment, and how its exit code and result file end its turn.

use orgrun::{Cost, Span, TurnId, TurnInput, Usage, limits};

use super::*;
use crate::{get_output_path, remove_outputs};

#[tokio::test]
async fn exit_code_determines_the_outcome() {
    for (script, end) in [
        ("echo done; echo noise >&2", TurnEnd::completed("done")),
        ("echo noise; echo broken >&2; exit 1", TurnEnd::failed("broken")),
        ("echo why; exit 2", TurnEnd::failed("why\nThe agent exited with code 2.")),
        ("kill -9 $$", TurnEnd::failed("The agent was killed by signal 9.")),
        ("exit 75", TurnEnd::rate_limited(None)),
        (r"printf 'a\377b'", TurnEnd::completed("a\u{fffd}b")),
    ] {
        assert_eq!(TestDirectory::new().run_script_turn(script).await, end, "{script}");
    }
}

#[tokio::test]
async fn result_file_overrides_the_streams_and_reports_usage() {
    let usage = Usage { input_tokens: 5, output_tokens: 0, cost: Cost(250_000) };
    let usage_json = r#"{"usage": {"input_tokens": 5, "cost": 0.25}}"#;
    for (result, code, end) in [
        (usage_json, 0, TurnEnd::completed("out").with_usage(usage)),
        (usage_json, 1, TurnEnd::failed("err").with_usage(usage)),
        (r#"\357\273\277{"output": "marked"}\r\n"#, 0, TurnEnd::completed("marked")),
        (r#"\377\376{\000}\000"#, 0, TurnEnd::completed("out")),
        ("", 0, TurnEnd::completed("out")),
        (r#"{"outcome": "ok"}"#, 0, TurnEnd::ok()),
        (r#"{"outcome": "failed", "error": "no"}"#, 0, TurnEnd::failed("no")),
        (r#"{"outcome": "completed"}"#, 1, TurnEnd::failed("err")),
        (
            r#"{"retry_after": "90s"}"#,
            75,
            TurnEnd { error: Some("err".into()), ..TurnEnd::rate_limited(Some(Span::seconds(90))) },
        ),
    ] {
        let script =
            format!("printf '{result}' >\"$ORGRUN_RESULT\"; echo out; echo err >&2; exit {code}");
        assert_eq!(TestDirectory::new().run_script_turn(&script).await, end, "{result}");
    }
}

#[tokio::test]
async fn malformed_result_file_fails_the_turn_with_the_cause() {
    for (write, cause) in [
        (r#"echo '{"outcom": "ok"}' >"#, "unknown field `outcom`"),
        ("echo '{' >", "EOF while parsing"),
        ("mkfifo", "is not a regular file"),
    ] {
        let end =
            TestDirectory::new().run_script_turn(&format!("{write} \"$ORGRUN_RESULT\"")).await;
        assert_failed(&end, "ORGRUN_RESULT");
        assert_failed(&end, cause);
    }
}

#[tokio::test]
async fn command_receives_its_prompt_input_file_and_variables() {
    let directory = TestDirectory::new();
    let script = r#"cat >prompt; cp "$ORGRUN_INPUT" input
        echo $ORGRUN_RUN $ORGRUN_MEMBER $ORGRUN_TURN $ORGRUN_TASK $ORGRUN_URL $ORGRUN_DATA $OWN"#;
    let team = format!("{}env = {{ OWN = '{{member}}!' }}\n{TASK}", format_member("ada", script));
    let end = directory.run_first_turn(&team).await;

    let data = directory.path("data").canonicalize().unwrap();
    let expected = format!("test ada turn-1 a http://127.0.0.1:1 {} ada!", data.display());
    assert_eq!(end, TurnEnd::completed(expected));
    let input: TurnInput = serde_json::from_str(&directory.read("input")).unwrap();
    assert_eq!(directory.read("prompt"), input.prompt());
    assert_eq!(std::fs::read_dir(data.join("orgrun-turns/running")).unwrap().count(), 0);
}

#[tokio::test]
async fn host_address_is_exempt_from_every_proxy() {
    for (proxy, lowercase, uppercase, expected) in [
        ("http_proxy", "", ".corp", ".corp,127.0.0.1 .corp,127.0.0.1"),
        ("HTTPS_PROXY", "", "", "127.0.0.1 127.0.0.1"),
        ("https_proxy", "a", "b", "a,b,127.0.0.1 a,b,127.0.0.1"),
        ("PROXY_SET_BY_A_WRAPPER", "", "", "127.0.0.1 127.0.0.1"),
        ("ALL_PROXY", "*", "", "* *"),
        ("HTTPS_PROXY", "*", ".corp", "* .corp,127.0.0.1"),
    ] {
        let env = format!(
            "env = {{ {proxy} = 'http://proxy', no_proxy = '{lowercase}', NO_PROXY = '{uppercase}' }}"
        );
        let team =
            format!("{}{env}\n{TASK}", format_member("ada", r#"echo "$no_proxy $NO_PROXY""#));
        assert_eq!(
            TestDirectory::new().run_first_turn(&team).await,
            TurnEnd::completed(expected),
            "{env}"
        );
    }
}

#[tokio::test]
async fn arguments_are_not_expanded_and_the_program_path_is_relative_to_the_team_file() {
    let directory = TestDirectory::new();
    directory.run_shell(
        r#"mkdir sub; printf '#!/bin/sh\necho "${PWD##*/} $1|$2"' >work; chmod +x work"#,
    );
    let ada =
        "[[member]]\nid = 'ada'\ncommand = ['./work', '$HOME *']\nargs = ['; x']\ncwd = 'sub'";
    assert_eq!(
        directory.run_first_turn(&format!("{ada}\n{TASK}")).await,
        TurnEnd::completed("sub $HOME *|; x")
    );
}

#[tokio::test]
async fn exit_0_without_a_task_is_ok() {
    let directory = TestDirectory::new();
    let mut host =
        directory.launch(&format_member("ada", r#"test "${ORGRUN_TASK-unset}" = """#)).await;
    host.run.send("ada", "Hello").await.unwrap();
    assert_eq!(host.wait_for_turn_end().await, TurnEnd::ok());
}

#[tokio::test]
async fn spawn_failure_fails_only_that_members_turn() {
    for (ada, cause) in [
        ("command = ['no-such-program']", "is not on the PATH"),
        ("command = ['./missing']", "no such file"),
        ("command = ['./plain']", "chmod +x"),
        ("command = ['./windows']", "Windows line endings"),
        ("command = ['true']\ncwd = 'nowhere'", "nowhere does not exist"),
    ] {
        let directory = TestDirectory::new();
        directory
            .run_shell(r"touch plain; printf '#!/bin/sh\r\ntrue\r\n' >windows; chmod +x windows");
        let (bob, shared) =
            (format_member("bob", "echo fine"), "eligible_member_ids = ['ada', 'bob']");
        let team = format!("[[member]]\nid = 'ada'\n{ada}\n{bob}{TASK}{shared}");
        let mut host = directory.launch(&team).await;
        assert_failed(&host.wait_for_turn_end().await, cause);
        assert_eq!(host.wait_for_turn_end().await, TurnEnd::completed("fine"));
    }
}

#[tokio::test]
async fn prompt_larger_than_the_pipe_buffer_can_be_ignored_or_read_whole() {
    let description = "x".repeat(limits::TEXT_BYTES);
    let team = format!("{}{TASK}description = '{description}'", format_member("ada", "echo done"));
    assert_eq!(TestDirectory::new().run_first_turn(&team).await, TurnEnd::completed("done"));

    let directory = TestDirectory::new();
    let ada = format_member("ada", r#"cat >prompt; cp "$ORGRUN_INPUT" input"#);
    directory.run_first_turn(&format!("{ada}{TASK}description = '{description}'")).await;
    let input: TurnInput = serde_json::from_str(&directory.read("input")).unwrap();
    assert_eq!(directory.read("prompt"), input.prompt());
}

#[tokio::test]
async fn log_keeps_the_last_64_kib_and_the_output_file_keeps_everything() {
    let directory = TestDirectory::new();
    let end = directory.run_script_turn("echo aside >&2; yes é | head -n 100000; echo last").await;
    let output = end.output.unwrap();
    assert!(output.starts_with("[earlier text cut]\n") && output.ends_with("é\nlast"));
    assert!(output.len() <= limits::TEXT_BYTES && !output.contains('\u{fffd}'));
    let file = get_output_path(&directory.path("data"), &"test".into(), TurnId(1));
    assert_eq!(file.metadata().unwrap().len(), 6 + 300_000 + 5);
}

#[tokio::test]
async fn new_run_removes_the_output_of_an_earlier_run_with_the_same_name() {
    let (directory, run) = (TestDirectory::new(), "test".into());
    let data = directory.path("data");
    let [first, ninth] = [1, 9].map(|turn| get_output_path(&data, &run, TurnId(turn)));
    directory.run_script_turn("echo the earlier run").await;
    std::fs::write(&ninth, "old").unwrap();

    directory.run_script_turn("echo new").await;
    assert_eq!(std::fs::read_to_string(&first).unwrap(), "new\n");
    assert!(!ninth.exists());

    assert!(remove_outputs(&data, &"..".into()).is_err());
    remove_outputs(&data, &run).unwrap();
    remove_outputs(&data, &run).unwrap();
    assert!(!first.exists());
}

#[tokio::test]
async fn hidden_variable_is_not_inherited_unless_the_members_env_sets_it() {
    // `PATH` stands in for a credential, because a test cannot safely set a variable of its own.
    let inherited = format!("PATH={}", std::env::var("PATH").unwrap());
    for (hidden_variables, env, expected) in [
        (vec![], "", Some(inherited.as_str())),
        (vec!["PATH"], "", None),
        (vec!["PATH"], "env = { PATH = '/own' }", Some("PATH=/own")),
    ] {
        let directory = TestDirectory::new();
        let team = format!("[[member]]\nid = 'ada'\ncommand = ['/usr/bin/env']\n{env}\n{TASK}");
        directory.launch_hiding(&team, &hidden_variables).await.wait_for_turn_end().await;
        let output = directory.read("data/orgrun-turns/output/test/turn-1.log");
        assert_eq!(output.lines().find(|line| line.starts_with("PATH=")), expected);
    }
}
