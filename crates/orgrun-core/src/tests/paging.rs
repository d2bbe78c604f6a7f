//! Tool replies stay below 32 KiB, which `TestRun::get_result` asserts, and pages omit no data.

use serde_json::{Value, json};

use super::{TestRun, get_reply_code};
use crate::{Caller, Control, Event, Member, TaskSpec, Team, TurnEnd};

/// Returns about `byte_count` bytes that include every kind of JSON escape and multi-byte characters.
fn generate_text(byte_count: usize) -> String {
    let text: String = (0..byte_count / 8).map(|index| format!("{index}\"\\\n\u{1}é😀")).collect();
    text[..text.floor_char_boundary(byte_count)].into()
}

fn append_text(text: &mut Value, part: &Value) {
    *text = format!("{}{}", text.as_str().unwrap_or_default(), part.as_str().unwrap()).into();
}

/// Follows the cursors of `task_get`, and merges the pages as docs/reference/tools.md describes.
fn merge_task_pages(run: &mut TestRun, caller: &Caller, id: &str) -> Value {
    let (mut task, mut cursor) = (json!({}), Value::Null);
    loop {
        let mut page = run.get_result(caller, "task_get", json!({"id": id, "cursor": cursor}));
        cursor = page.as_object_mut().unwrap().remove("next").unwrap_or_default();
        for (key, value) in page.as_object().unwrap() {
            match (key.as_str(), value, &mut task[key]) {
                ("description" | "output" | "metadata_json", Value::String(_), text) => {
                    append_text(text, value);
                }
                (_, Value::Array(items), Value::Array(merged)) => {
                    let pointer = if key == "notes" { "/text" } else { "/end/error" };
                    for item in items {
                        if item["continued"] == true {
                            let text = merged.last_mut().unwrap().pointer_mut(pointer).unwrap();
                            append_text(text, item.pointer(pointer).unwrap());
                        } else {
                            merged.push(item.clone());
                        }
                    }
                }
                (_, _, field) => *field = value.clone(),
            }
        }
        if cursor.is_null() {
            if let Some(Value::String(text)) = task.as_object_mut().unwrap().remove("metadata_json")
            {
                task["metadata"] = serde_json::from_str(&text).unwrap();
            }
            return task;
        }
    }
}

#[test]
fn task_get_pages_merge_into_the_whole_task() {
    for byte_count in [10, 9_000, 15_000, 65_536] {
        let text = generate_text(byte_count);
        let mut run = TestRun::launch(Team::new("t").member("ada").member("bob"));
        let metadata = json!({"key": "\"".repeat(byte_count / 3)});
        let task = json!({"id": "a", "subject": "s", "description": text, "metadata": metadata, "eligible_member_ids": "*"});
        run.get_result(&Caller::User, "task_create", task);
        let (input, _) = run.start_turn("ada");
        run.end_turn(input.turn, TurnEnd::failed(&text));
        let (_, caller) = run.start_turn("bob");
        for note in [&text, "short", &text] {
            run.get_result(&caller, "task_note", json!({"text": note}));
        }
        run.get_result(&caller, "task_complete", json!({"output": text}));

        let state = run.machine.state();
        let expected = json!(state.task(&"a".into()));
        let unpaged = crate::Query::TaskGet { id: "a".into(), cursor: None };
        assert!(state.execute_query(&Caller::User, &unpaged).result.unwrap().value() == expected);
        assert!(merge_task_pages(&mut run, &caller, "a") == expected, "{byte_count} bytes");
    }
}

#[test]
fn task_get_refuses_a_malformed_cursor() {
    let mut run = TestRun::launch(Team::new("t").member("ada"));
    run.create_task("a", "ada");
    let query = crate::Query::TaskGet { id: "a".into(), cursor: Some("2".into()) };
    let refusal = run.machine.state().execute_query(&Caller::User, &query).result.unwrap_err();
    assert_eq!(refusal.code, crate::Code::InvalidArguments);
}

#[test]
fn inbox_read_marks_a_message_shown_only_with_its_last_byte() {
    let mut run = TestRun::launch(Team::new("t").member("ada"));
    run.create_task("a", "ada");
    let (_, caller) = run.start_turn("ada");
    let sent: Vec<_> = [5_000; 12].into_iter().chain([65_536, 20]).map(generate_text).collect();
    for text in &sent {
        run.get_result(&Caller::User, "message_send", json!({"to": "ada", "text": text}));
    }
    let mut received = vec![String::new(); sent.len()];
    loop {
        let page = run.get_result(&caller, "inbox_read", json!({}));
        for mail in page["mail"].as_array().unwrap() {
            let id: crate::MailId = serde_json::from_value(mail["id"].clone()).unwrap();
            received[id.0 as usize - 1] += mail["text"].as_str().unwrap();
        }
        let shown_count: usize = (run.log.iter().flat_map(|entry| &entry.events))
            .map(|event| if let Event::MailShown { mail, .. } = event { mail.len() } else { 0 })
            .sum();
        assert_eq!(shown_count, sent.iter().zip(&received).filter(|(a, b)| a == b).count());
        if page["unread_mail"].is_null() {
            break;
        }
    }
    assert!(received == sent);
}

#[test]
fn partly_read_message_is_whole_in_the_next_turn() {
    let mut run = TestRun::launch(Team::new("t").member("ada"));
    run.create_task("a", "ada");
    let ((input, caller), text) = (run.start_turn("ada"), generate_text(65_536));
    run.get_result(&Caller::User, "message_send", json!({"to": "ada", "text": text}));
    assert_eq!(run.get_result(&caller, "inbox_read", json!({}))["unread_mail"], 1);
    run.end_turn(input.turn, TurnEnd::completed("done"));
    assert!(run.start_turn("ada").0.mail[0].text == text);
}

#[test]
fn long_lists_are_paged_or_counted_as_omitted() {
    let pad_id = |index: usize| format!("{index:0128}");
    let writer = Team::new("t").member(Member { writer: true, ..Member::new("ada") });
    let mut run = TestRun::launch(
        (1..256).fold(writer, |team, index| team.member(Member::new(pad_id(index).as_str()))),
    );
    run.create_task("a", "ada");
    let (_, caller) = run.start_turn("ada");
    let ids: Vec<_> = (0..256).map(pad_id).collect();
    let tasks = Vec::from_iter(ids.iter().map(|id| json!({"id": id, "subject": "😀".repeat(500)})));
    let count_items = |result: &Value, key: &str| {
        result[key].as_array().unwrap().len() as u64 + result["omitted"][key].as_u64().unwrap()
    };
    let created = run.get_result(&caller, "task_graph_create", json!({"tasks": tasks}));
    assert_eq!(count_items(&created, "ids"), 256);
    let status = run.get_result(&Caller::User, "team_status", json!({}));
    assert_eq!((count_items(&status, "members"), count_items(&status, "can_message")), (256, 256));

    let tasks = vec![TaskSpec::new("sum", "s").after(ids), TaskSpec::new("last", "s")];
    run.request(Caller::User, Control::Import { tasks });
    let (mut rows, mut after) = (Vec::new(), Value::Null);
    while rows.is_empty() || !after.is_null() {
        let page = run.get_result(&caller, "task_list", json!({"after": after, "limit": 500}));
        rows.extend(page["tasks"].as_array().unwrap().clone());
        after = page["next"].clone();
    }
    let expected_ids = run.machine.state().tasks().map(|task| task.id.as_str());
    assert!(rows.iter().map(|row| row["id"].as_str().unwrap()).eq(expected_ids));
    assert_eq!(count_items(&rows[257], "depends_on"), 256);
}

#[test]
fn notes_are_limited_by_count_and_by_total_bytes() {
    for (note_bytes, accepted_count) in [(1, 1000), (65_536, 16)] {
        let mut run = TestRun::launch(Team::new("t").member("ada"));
        run.create_task("a", "ada");
        let note = json!({"id": "a", "text": "n".repeat(note_bytes)});
        for _ in 0..accepted_count {
            assert_eq!(get_reply_code(&run.call(Caller::User, "task_note", note.clone())), "ok");
        }
        assert_eq!(get_reply_code(&run.call(Caller::User, "task_note", note)), "limit_exceeded");
    }
}
