//! Runs the presets against stub programs that replay the output of the real ones.

use orgrun::Outcome;

use super::*;

/// Launches a preset whose program is `script`, with the samples' directory in `$S`.
async fn launch_stub(directory: &TestDirectory, preset: &str, script: &str) -> TestHost {
    std::fs::write(directory.path("script"), format!("#!/bin/sh\necho \"$*\" >>calls\n{script}"))
        .unwrap();
    directory.run_shell(&format!("cp script {preset}; chmod +x {preset}"));
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/src/adapters/samples");
    let env =
        format!("{{ PATH = '{}:/usr/bin:/bin', S = '{samples}' }}", directory.0.path().display());
    let ada = format!("[[member]]\nid = 'ada'\npreset = '{preset}'\nargs = ['--own']\nenv = {env}");
    directory.launch(&format!("[policy]\nbackoff = ['50ms']\n{ada}\n{TASK}")).await
}

#[tokio::test]
async fn conversation_is_resumed_until_a_turn_fails_and_arguments_contain_no_token() {
    for preset in ["claude", "codex"] {
        let directory = TestDirectory::new();
        let script = format!(
            "case $* in *resume*) cat $S/{preset}-resumed.jsonl;; *) cat $S/{preset}-done.jsonl;; esac"
        );
        let mut host = launch_stub(&directory, preset, &script).await;
        assert_eq!(host.wait_for_turn_end().await.outcome, Outcome::Ok);
        assert_eq!(host.wait_for_turn_end().await.usage.unwrap().tokens(), 107);
        host.wait_for_turn_end().await;

        let calls = directory.read("calls");
        let resumed: Vec<_> = calls.lines().take(3).map(|call| call.contains("resume ")).collect();
        assert_eq!(resumed, [false, true, false], "{calls}");
        assert!(calls.contains("--own") && calls.contains("http://127.0.0.1:1/mcp"));
        assert!(!calls.contains(TOKEN));
    }
}

#[tokio::test]
async fn reminder_starts_a_new_conversation_if_resuming_fails() {
    let directory = TestDirectory::new();
    let script = "case $* in *resume*) cat $S/claude-gone.jsonl; exit 1;; esac
        grep -q 'Your task' && cat $S/claude-done.jsonl";
    let mut host = launch_stub(&directory, "claude", script).await;
    let first = host.wait_for_turn_end().await;
    assert_eq!(first.usage.unwrap().tokens(), 321);
    assert_eq!(host.wait_for_turn_end().await, first);
    assert!(directory.read("calls").contains("--resume"));
}

#[tokio::test]
async fn claude_is_stopped_if_it_cannot_connect_to_the_tools() {
    let directory = TestDirectory::new();
    let mut host =
        launch_stub(&directory, "claude", "head -n 1 $S/claude-no-tools.jsonl; sleep 600").await;
    assert_failed(&host.wait_for_turn_end().await, "couldn't connect to orgrun's tools");
}

#[tokio::test]
async fn program_that_keeps_running_after_its_final_result_is_stopped_with_that_result() {
    let run_case = async |preset, sample, hang, outcome, token_count| {
        let directory = TestDirectory::new();
        let script = format!("cat $S/{sample}.jsonl; {hang}");
        let end = launch_stub(&directory, preset, &script).await.wait_for_turn_end().await;
        let actual = (end.outcome, end.usage.unwrap_or_default().tokens());
        assert_eq!(actual, (outcome, token_count), "{script}");
    };
    tokio::join!(
        run_case("claude", "claude-done", "sleep 600", Outcome::Ok, 321),
        run_case("claude", "claude-done", "exec sleep 600 >&-", Outcome::Ok, 321),
        run_case("codex", "codex-done", "while echo {}; do sleep 0.1; done", Outcome::Ok, 214),
        run_case("codex", "codex-rate-limit", "sleep 600", Outcome::RateLimited, 0),
        run_case("codex", "codex-quota", "sleep 600", Outcome::Failed, 0),
    );
}
