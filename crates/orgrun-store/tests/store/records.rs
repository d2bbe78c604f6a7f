//! The record format, and the reader that checks its chain.

use std::sync::Arc;

use orgrun_core::{Digest, Event, LogEntry, Policy, Principal, Seq, Text, Time, limits};
use orgrun_store::{MemoryLog, Reader, StoreError, record};

use crate::fixtures::*;

fn create_entry(seq: Seq) -> LogEntry {
    let note = Event::TaskNoted { task: "t".into(), by: Principal::User, text: "née".into() };
    LogEntry { seq, at: Time(1_700_000_000_000), events: vec![note, Event::RunWentIdle {}] }
}

fn create_chain(count: Seq) -> Vec<Vec<u8>> {
    let encode_next = |hash: &mut Digest, seq| {
        let encoded = record::encode_record(&create_entry(seq), *hash);
        *hash = encoded.hash;
        Some(encoded.bytes)
    };
    (1..=count).scan(Digest::default(), encode_next).collect()
}

/// Edits a record or snapshot, and recomputes its checksum.
fn edit_record(bytes: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut body = bytes[..bytes.len() - 4].to_vec();
    edit(&mut body);
    body.extend(crc32fast::hash(&body).to_le_bytes());
    body
}

#[test]
fn record_round_trips() {
    let previous = Digest::compute("before");
    let encoded = record::encode_record(&create_entry(2), previous);
    let expected = record::DecodedRecord {
        log_entry: create_entry(2),
        previous,
        hash: Digest::compute(&encoded.bytes),
    };
    assert_eq!(encoded.hash, expected.hash);
    assert_eq!(record::decode_record(&encoded.bytes), Ok(expected));
}

#[test]
fn flipped_bit_truncation_or_trailing_byte_is_reported_as_damage() {
    let bytes = &create_chain(1)[0];
    let is_damaged =
        |bytes: &[u8]| matches!(record::decode_record(bytes), Err(StoreError::Damaged(_)));
    for index in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[index] ^= 2;
        assert!(is_damaged(&flipped) && is_damaged(&bytes[..index]), "{index}");
    }
    assert!(is_damaged(&edit_record(bytes, |body| body.push(0))));
}

/// An entry with one event that format 1 can represent and one that it cannot.
fn create_format_2_entry() -> LogEntry {
    let policy = Box::new(Policy { max_tasks: Some(7), ..Policy::default() });
    let mut entry = create_entry(1);
    entry.events.push(Event::PolicyChanged { policy, declared: None });
    entry
}

fn replace_bytes(body: &mut [u8], pattern: &str, replacement: &str) {
    for start in 0..body.len() {
        if body[start..].starts_with(pattern.as_bytes()) {
            body[start..start + replacement.len()].copy_from_slice(replacement.as_bytes());
        }
    }
}

#[test]
fn entry_is_encoded_in_the_lowest_version_that_represents_it() {
    for (entry, expected_version) in [(create_entry(1), 1), (create_format_2_entry(), 2)] {
        let bytes = record::encode_record(&entry, Digest::default()).bytes;
        assert_eq!(record::get_version(&bytes), expected_version);
        assert_eq!(record::find_required_version(&entry.events), expected_version);
        assert_eq!(record::decode_record(&bytes).unwrap().log_entry, entry);
    }
}

#[test]
fn unknown_version_kind_or_key_is_reported_as_a_newer_release() {
    let bytes = record::encode_record(&create_format_2_entry(), Digest::default()).bytes;
    for (newer, expected) in [
        (edit_record(&bytes, |body| body[0] = 3), "format version 3"),
        (
            edit_record(&bytes, |body| replace_bytes(body, "policy_changed", "policy_removed")),
            "policy_removed",
        ),
        (edit_record(&bytes, |body| replace_bytes(body, "max_tasks", "max_steps")), "max_steps"),
        (edit_record(&bytes, |body| replace_bytes(body, "declared", "reviewer")), "reviewer"),
    ] {
        let Err(StoreError::TooNew(message)) = record::decode_record(&newer) else {
            panic!("{expected}")
        };
        assert!(message.contains("newer release") && message.contains(expected), "{message}");
    }
}

#[test]
fn corrupt_length_is_rejected_without_an_allocation() {
    let oversized_length = [253, 0, 0, 0, 0, 0, 0, 1, 0];
    let empty = record::encode_record(
        &LogEntry { events: Vec::new(), ..create_entry(1) },
        Digest::default(),
    );
    let overwrite_length = |body: &mut Vec<u8>| {
        body.pop();
        body.extend(oversized_length);
    };
    assert!(record::decode_record(&edit_record(&empty.bytes, overwrite_length)).is_err());
    let text = edit_record(&record::encode_snapshot(&""), overwrite_length);
    assert_eq!(record::decode_snapshot::<String>(&text), None);
}

#[test]
fn largest_plan_decodes() {
    // Short ids consume the most of bincode's allocation limit per byte of a plan.
    let bytes_per_task = limits::PLAN_BYTES / limits::TASKS_PER_PLAN;
    let description = Text::from("d".repeat(bytes_per_task));
    let create_task_event = |number| Event::TaskCreated {
        task: format!("task-{number}").into(),
        by: Principal::User,
        subject: "s".into(),
        description: description.clone(),
        priority: Default::default(),
        owner: None,
        eligible_member_ids: vec!["*".into()],
        depends_on: vec!["a".into(); if number % 50 == 0 { bytes_per_task / 4 } else { 1 }],
        metadata: Default::default(),
        approval: None,
    };
    let plan = LogEntry {
        events: (0..limits::TASKS_PER_PLAN).map(create_task_event).collect(),
        ..create_entry(1)
    };
    let encoded = record::encode_record(&plan, Digest::default());
    assert!(encoded.bytes.len() > limits::PLAN_BYTES);
    assert!(record::decode_record(&encoded.bytes).unwrap().log_entry == plan);
}

#[test]
fn snapshot_decodes_only_if_intact_and_as_its_own_type() {
    let mut bytes = record::encode_snapshot(&(7u64, "seven"));
    assert_eq!(record::decode_snapshot(&bytes), Some((7u64, "seven".to_string())));
    assert_eq!(record::decode_snapshot::<u64>(&bytes), None);
    bytes[1] ^= 1;
    assert_eq!(record::decode_snapshot::<(u64, String)>(&bytes), None);
    assert_eq!(record::decode_snapshot::<()>(&[]), None);
}

#[tokio::test]
async fn reader_returns_new_entries_and_resumes_from_a_position() {
    let (log, chain) = (Arc::new(MemoryLog::new()), create_chain(3));
    let mut reader = Reader::new(log.clone(), "a".into());
    append_and_wait(&*log, "a", 1, &chain[..2]).await.unwrap();
    assert_eq!(reader.next_page().await.unwrap(), [create_entry(1), create_entry(2)]);
    assert_eq!(reader.next_page().await.unwrap(), []);
    let mut resumed = Reader::after(log.clone(), "a".into(), reader.seq(), reader.hash());
    append_and_wait(&*log, "a", 3, &chain[2..]).await.unwrap();
    assert_eq!(reader.next_page().await.unwrap(), [create_entry(3)]);
    assert_eq!(resumed.next_page().await.unwrap(), [create_entry(3)]);
}

#[tokio::test]
async fn reader_error_names_the_damaged_log_entry() {
    let chain = create_chain(3);
    let unchained = record::encode_record(&create_entry(2), Digest::default()).bytes;
    let renumbered = record::encode_record(&create_entry(3), Digest::compute(&chain[0])).bytes;
    for second in [None, Some(unchained), Some(renumbered)] {
        let log = Arc::new(MemoryLog::new());
        let records = [chain[0].clone(), second.clone().unwrap_or(chain[1].clone())];
        append_and_wait(&*log, "a", 1, &records).await.unwrap();
        if second.is_none() {
            log.corrupt(&"a".into(), 2);
        }
        let mut reader = Reader::new(log, "a".into());
        assert_eq!(reader.next_page().await.unwrap(), [create_entry(1)]);
        let error = reader.next_page().await.unwrap_err().to_string();
        assert!(error.starts_with("run a is damaged at log entry 2"), "{error}");
    }
}
