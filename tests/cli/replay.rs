//! The replay tools, with a running host, without a host, and on an exported file.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::TestDirectory;

const AGENT: &str = r#"
printf 'made %s \033[2J\302\233 <b>[x](y)</b>' "$ORGRUN_TASK"
orgrun call task_note '{"text": "\u001b]0;title\u0007"}' --key note > /dev/null
echo '{"usage": {"input_tokens": 100, "output_tokens": 10, "cost": 0.25}}' > "$ORGRUN_RESULT"
test "$ORGRUN_TURN" != turn-2 || { printf 'broke\033[31m' >&2; exit 1; }
"#;

const TEAM: &str = r#"
name = "t"
[[member]]
id = "dev"
command = ["sh", "agent.sh"]
[policy]
backoff = ["50ms"]
[[task]]
id = "a"
subject = "First \u001b[1m \"] | *"
[[task]]
id = "b"
subject = "Second"
depends_on = ["a"]
"#;

fn create_finished_run() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write("agent.sh", AGENT);
    directory.write("team.toml", TEAM);
    assert_no_control_chars(&directory.expect_success("orgrun run team.toml 2>&1"));
    directory
}

#[track_caller]
fn assert_no_control_chars(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

const READ_COMMANDS: [&str; 12] = [
    "log",
    "status",
    "why --at 4",
    "replay --at 5",
    "diff 3 latest",
    "turn 1",
    "turn 2",
    "report",
    "report --at 6",
    "verify",
    "list",
    "export",
];

#[test]
fn read_commands_match_across_sources_escape_control_chars_and_write_nothing() {
    let directory = create_finished_run();
    let backup = directory.expect_success("orgrun export | tee backup.jsonl");
    let collect_outputs = |options: &str| {
        let commands = READ_COMMANDS.iter().flat_map(|arguments| {
            [
                format!("orgrun {arguments} {options}"),
                format!("orgrun {arguments} {options} --json"),
            ]
        });
        let outputs = commands
            .map(|command| directory.expect_success(&command))
            .inspect(|output| assert_no_control_chars(output));
        // An export has no output files.
        outputs
            .map(|output| {
                output
                    .split("\nAll that it printed")
                    .next()
                    .unwrap()
                    .split("\"output_file")
                    .next()
                    .unwrap()
                    .to_owned()
            })
            .collect::<Vec<_>>()
    };
    let expected = collect_outputs("");
    assert_eq!(collect_outputs("--file backup.jsonl --data nowhere"), expected);
    let mut host = directory.spawn("orgrun serve");
    host.wait_for_line("Serving");
    assert_eq!(collect_outputs(""), expected);
    assert_eq!(directory.expect_success("orgrun export"), backup);
}

#[test]
fn read_commands_do_not_recover_a_killed_run() {
    let directory = TestDirectory::new();
    directory.write("agent.sh", "tail -f /dev/null");
    directory.write("team.toml", TEAM);
    directory.spawn("orgrun run team.toml").wait_for_line("dev started a");
    let before = directory.expect_success("orgrun export");
    for arguments in [
        "status",
        "status --json",
        "why",
        "call team_status",
        "policy",
        "report",
        "verify",
        "token --member dev",
    ] {
        directory.expect_success(&format!("orgrun {arguments}"));
    }
    assert_eq!(directory.expect_success("orgrun export"), before);

    // A backup of a working run is restored as paused, with nothing running.
    let restored = directory.expect_json("orgrun export | orgrun restore - --data other --json");
    assert_eq!(
        (&restored["status"], &restored["counts"]["in_progress"]),
        (&json!("paused"), &json!(0))
    );
}

#[test]
fn replay_commands_report_the_history_of_a_run() {
    let directory = create_finished_run();
    let list_event_kinds = |filter: &str| {
        let lines = directory.expect_success(&format!("orgrun log --json {filter}"));
        let events = lines.lines().flat_map(|line| {
            serde_json::from_str::<Value>(line).unwrap()["events"].as_array().unwrap().clone()
        });
        events.map(|event| event["type"].as_str().unwrap().to_owned()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        list_event_kinds("--turn 1"),
        "turn_started task_noted call_answered task_completed turn_ended"
    );
    assert_eq!(
        list_event_kinds("--task b --kind turn"),
        "turn_started turn_ended turn_started turn_ended"
    );
    assert_eq!(
        list_event_kinds("--member dev --kind task_completed,agent_delayed"),
        "task_completed agent_delayed task_completed"
    );
    assert_eq!(
        (list_event_kinds("--until '1h ago'"), list_event_kinds("--since '1h ago'")),
        (String::new(), list_event_kinds(""))
    );

    let turn = directory.expect_json("orgrun turn 3 --json");
    assert!(turn["prompt"].as_str().unwrap().contains("An earlier attempt by dev ended: failed"));
    assert!(
        std::fs::read_to_string(directory.path(turn["output_file"].as_str().unwrap()))
            .unwrap()
            .contains("made b")
    );
    assert_eq!(
        directory.expect_json("orgrun replay --at latest --json"),
        directory.expect_json("orgrun status --json")
    );
    assert_eq!(directory.expect_json("orgrun why --at 4 --task b --json")["tasks"][0]["root"], "a");
    assert!(directory.expect_success("orgrun diff 3 4").contains("status: pending -> in_progress"));
    assert!(directory.expect_exit(1, "orgrun replay --at 999").stderr.contains("has only"));

    let report = directory.expect_json("orgrun report --json");
    assert_eq!(
        (
            &report["usage"]["cost"],
            &report["tasks"][1]["usage"]["cost"],
            &report["agents"][0]["failed_turns"]
        ),
        (&json!(0.75), &json!(0.5), &json!(1))
    );
    assert_eq!(
        (&report["critical_path"], &report["time_lost"]["backoff"]),
        (&json!(["a", "b"]), &json!("50ms"))
    );
    let markdown = directory.expect_success("orgrun report --markdown");
    assert!(
        markdown.contains(r"\<b\>\[x\](y)")
            && markdown.contains("t0 ==> t1")
            && !markdown.contains("\"] |"),
        "{markdown}"
    );
}

#[test]
fn fork_is_independent_and_rejects_tokens_of_the_original() {
    let directory = create_finished_run();
    let (original, token) = (
        directory.expect_success("orgrun export"),
        directory.expect_success("orgrun token --member dev"),
    );
    assert_eq!(directory.expect_json("orgrun fork --at 4 --json")["status"], "paused");
    let get_access_status = |run: &str| {
        directory
            .run_shell(&format!(
                "ORGRUN_TOKEN={} orgrun list --json | grep -q '\"{run}\"'",
                token.trim()
            ))
            .status
    };
    assert_eq!((get_access_status("t"), get_access_status("t-fork")), (Some(0), Some(1)));
    assert_ne!(directory.expect_success("orgrun token t-fork --member dev"), token);

    directory.expect_success(r#"orgrun call task_update '{"id": "b", "subject": "Another way"}' --run t-fork && orgrun resume t-fork"#);
    assert_eq!(
        directory.expect_json("orgrun run team.toml --run t-fork --json")["tasks"][1]["subject"],
        "Another way"
    );
    assert_eq!(directory.expect_success("orgrun export t"), original);
    directory.expect_success(
        "orgrun export t-fork | orgrun restore - --data other && orgrun verify --data other",
    );
    directory.expect_exit(1, "orgrun fork t --name t-fork");
}

#[test]
fn tampered_export_is_refused_at_its_line_and_restores_nothing() {
    let directory = create_finished_run();
    directory.expect_success(r#"orgrun call task_note '{"id": "a", "text": "once"}' --key k"#);
    let export = directory.expect_success("orgrun export | tee backup.jsonl");
    let line_count = export.lines().count();
    let tamperings = [
        ("sed '4s/Second/Sekond/'", 4),
        ("sed '1s/\"t\"/\"u\"/'", 1),
        ("sed '1s/\"version\":1/\"version\":2/'", 1),
        ("sed '5{h;d};6G'", 5),
        ("sed 7d", 7),
        ("sed 7p", 8),
        ("sed '6s/\"type\"/\"extra\":1,\"type\"/'", 6),
        ("head -n 8", 9),
        ("head -n -1", line_count),
        ("head -c -20", line_count),
        ("cat - backup.jsonl <", line_count + 1),
    ];
    for (tamper, line) in tamperings {
        let refusal = directory
            .expect_exit(
                1,
                &format!("{tamper} backup.jsonl > bad.jsonl; orgrun restore bad.jsonl --data new"),
            )
            .stderr;
        assert!(refusal.contains(&format!("line {line}:")), "{tamper}: {refusal}");
        assert_eq!(directory.expect_json("orgrun list --data new --json"), json!({"runs": []}));
    }

    // PowerShell's `>` writes UTF-16 with a byte order mark and CRLF line endings.
    let utf16 = "\u{feff}"
        .encode_utf16()
        .chain(export.replace('\n', "\r\n\r\n").encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect::<Vec<_>>();
    directory.write("windows.jsonl", utf16);
    directory.expect_success("orgrun restore windows.jsonl --data new");
    assert_eq!(
        directory.expect_json(
            r#"orgrun call task_note '{"id": "a", "text": "once"}' --key k --data new"#
        )["replayed"],
        true
    );
    assert_eq!(directory.expect_success("orgrun export --data new"), export);
    assert!(
        directory
            .expect_exit(1, "orgrun restore backup.jsonl --data new")
            .stderr
            .contains("exists")
    );
}

#[test]
fn damage_is_reported_and_salvage_keeps_the_entries_before_it() {
    let directory = create_finished_run();
    let mut bytes = std::fs::read(directory.path(".orgrun/store/sled/db")).unwrap();
    let offsets: Vec<_> = bytes
        .windows(6)
        .enumerate()
        .filter(|(_, window)| window == b"made b")
        .map(|(offset, _)| offset)
        .collect();
    offsets.into_iter().for_each(|offset| bytes[offset] ^= 1);
    directory.write(".orgrun/store/sled/db", bytes);

    for command in ["verify", "status", "run team.toml"] {
        let output = directory.expect_exit(1, &format!("orgrun {command}"));
        assert!((output.stdout + &output.stderr).contains("salvage"), "{command}");
    }
    let salvaged = directory.run_shell("orgrun salvage saved").stdout;
    assert!(!salvaged.contains("Nothing is missing"), "{salvaged}");
    directory.expect_success("orgrun verify --data saved");
    assert_eq!(
        directory.expect_json("orgrun status --data saved --json")["counts"]["completed"],
        1
    );
    assert_eq!(
        directory.expect_json("orgrun run team.toml --data saved --json")["counts"]["completed"],
        2
    );
}

#[test]
fn log_follow_fails_when_another_run_reuses_the_name() {
    let directory = TestDirectory::new();
    directory.expect_success("orgrun demo --pace 1ms && orgrun demo --pace 1ms --data new");
    // The second log must be longer than the first, regardless of how the turns were scheduled.
    directory.expect_success("for n in $(seq 10); do orgrun send ada $n --quiet --data new; done");
    let mut host = directory.spawn("orgrun serve");
    host.wait_for_line("Serving");
    let mut follower = directory.spawn("orgrun log --follow 2>&1");
    follower.wait_for_line("Search is shipped");
    // The follower is suspended so that it cannot poll between the delete and the restore.
    follower.send_signal(Signal::STOP);
    directory.expect_success(
        "orgrun archive && orgrun delete && orgrun export --data new | orgrun restore -",
    );
    follower.send_signal(Signal::CONT);
    let (status, printed) = follower.wait_for_exit();
    assert_eq!(status, Some(1));
    assert!(printed.contains("no longer the run that was being read"), "{printed}");
}
