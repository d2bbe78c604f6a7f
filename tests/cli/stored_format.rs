//! Released formats are frozen. The files in `fixtures/format-N` must open in every later release
//! and are never regenerated. A new event, field or key adds a line to the latest `events.jsonl`.

use std::collections::BTreeSet;

use orgrun::store::record;
use orgrun::{
    Code, Digest, Ending, Event, LogEntry, MailKind, PauseCause, ProblemKind, RunStatus, TaskField,
    Time, TurnReason, WaitCause,
};
use serde_json::{Value, json};

use crate::harness::TestDirectory;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1");

#[test]
fn every_event_has_golden_bytes() {
    let (mut kinds, mut mismatches) = (Vec::new(), Vec::new());
    let format_1 = include_str!("../fixtures/format-1/events.jsonl").lines();
    for line in format_1.chain(include_str!("../fixtures/format-2/events.jsonl").lines()) {
        let golden: Value = serde_json::from_str(line).unwrap();
        let event: Event = serde_json::from_value(golden["event"].clone()).unwrap();
        assert_eq!(json!(event), golden["event"]);
        kinds.push(event.kind());

        let entry = LogEntry { seq: 300, at: Time(1_798_761_600_000), events: vec![event] };
        let bytes = record::encode_record(&entry, Digest([7; 32])).bytes;
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        if hex != golden["record"] {
            mismatches.push(json!({"event": golden["event"], "record": hex}).to_string());
        }
        assert_eq!(record::decode_record(&bytes).unwrap().log_entry, entry);
    }
    assert!(mismatches.is_empty(), "these events have other bytes:\n{}", mismatches.join("\n"));
    assert_eq!(BTreeSet::from_iter(&kinds), BTreeSet::from_iter(Event::KINDS));
}

/// The names of stored variants are part of format 2 and of exports.
#[test]
fn stored_enums_keep_their_order() {
    let orders = [
        (json!(RunStatus::ALL), "starting idle working paused archived failed"),
        (
            json!(PauseCause::ALL),
            "user copied max_turns max_tokens max_cost max_duration max_fruitless_turns",
        ),
        (json!(TaskField::ALL), "description priority owner eligible_member_ids depends_on"),
        (json!(TurnReason::ALL), "assigned claimed reminder mail"),
        (json!(Ending::ALL), "completed ok failed rate_limited lost timed_out interrupted crashed"),
        (json!(WaitCause::ALL), "backoff rate_limit"),
        (
            json!(MailKind::ALL),
            "message notice escalation work_ended task_failed owner_failed turn_lost turn_slow rate_limit limit_reached",
        ),
        (
            json!(ProblemKind::ALL),
            "no_eligible_member members_exhausted no_runner task_held dependency_failed dependency_cancelled mail_undeliverable",
        ),
        (
            json!(Code::ALL),
            "invalid_arguments invalid_context limit_exceeded not_writer not_task_holder stale_turn call_id_conflict run_not_accepting \
             unknown_task unknown_member task_exists task_terminal task_in_progress dependency_cycle",
        ),
    ];
    for (variants, expected) in orders {
        let expected: Vec<_> = expected.split(' ').collect();
        assert_eq!(variants.as_array().unwrap()[..expected.len()], expected);
    }
}

#[test]
fn format_1_store_and_export_load_completely_and_accept_writes() {
    let export = include_str!("../fixtures/format-1/export.jsonl");
    for setup_script in [
        format!("tar -xzf '{FIXTURES}/store.tar.gz'"),
        format!("orgrun restore '{FIXTURES}/export.jsonl'"),
    ] {
        let directory = TestDirectory::new();
        directory.expect_success(&format!("{setup_script} && orgrun verify"));
        assert_eq!(directory.expect_success("orgrun export"), export);
        let view = directory.expect_json("orgrun status --json");
        assert_eq!(
            (&view["status"], &view["counts"]["completed"], &view["tasks"][0]["output"]),
            (&json!("idle"), &json!(9), &json!("Done: Design the search schema."))
        );
        assert_eq!(
            directory.expect_json(
                r#"orgrun call task_note '{"id": "ship", "text": "Kept."}' --key frozen"#
            )["replayed"],
            true
        );
        directory.expect_success(
            r#"orgrun call task_create '{"subject": "More", "owner": "ada"}' && orgrun verify"#,
        );
    }
}

#[test]
fn format_1_run_continues_with_format_2_entries() {
    let directory = TestDirectory::new();
    directory.expect_success(&format!(
        "tar -xzf '{FIXTURES}/store.tar.gz' && orgrun policy max_tasks=10"
    ));
    let create_task = r#"orgrun call task_create '{"subject": "More", "owner": "ada"}'"#;
    assert!(
        directory
            .expect_exit(1, &format!("{create_task} && {create_task}"))
            .stdout
            .contains("max_tasks=10")
    );
    directory.expect_success("orgrun verify && orgrun export > export.jsonl");

    // The format 1 entries keep their lines, and so their hashes.
    let (released, export) =
        (include_str!("../fixtures/format-1/export.jsonl"), directory.read("export.jsonl"));
    let released_entries: Vec<_> =
        released.lines().filter(|line| line.contains(r#""events""#)).collect();
    assert_eq!(
        export.lines().skip(1).take(released_entries.len()).collect::<Vec<_>>(),
        released_entries
    );
    assert_eq!(directory.expect_json("head -1 export.jsonl")["version"], 2);

    directory
        .expect_success("orgrun --data copy restore export.jsonl && orgrun --data copy verify");
    assert_eq!(
        directory.expect_json("orgrun --data copy status --json")["policy"]["max_tasks"],
        10
    );

    directory.write("newer.jsonl", export.replace("max_tasks", "max_steps"));
    let refusal = directory.expect_exit(1, "orgrun --data other restore newer.jsonl").stderr;
    assert!(refusal.contains("newer") && refusal.contains("max_steps"), "{refusal}");
}
