//! Byte-exact status edits.

use std::path::Path;

use orgrun_plan::StatusEditor;

fn mark_finished(bytes: &[u8], tag: Option<&str>, ids: &[&str]) -> Option<Vec<u8>> {
    let ids = ids.iter().map(|id| (*id).into()).collect();
    let editors = StatusEditor::list_for_tasks(Path::new("plan"), tag, ids).unwrap();
    editors[0].mark_finished(bytes).unwrap()
}

/// Encodes `text` as UTF-8 and as UTF-16, with LF, CRLF and mixed line endings.
fn list_encodings(text: &str) -> Vec<Vec<u8>> {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        text.into(),
        text.replacen('\n', "\r\n", 2).into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
    ]
}

#[test]
fn only_the_status_bytes_change_in_every_format_and_encoding() {
    // `«old|new»` marks each expected edit.
    for (template, tag, ids) in [
        (
            "# É\n\n- [« |x»] 1. A\n\t- [«|x»] 1.1 B\n- [ ] 2. C\n\n- [«-|x»] 2. D",
            None,
            &["1", "1.1", "2~2"][..],
        ),
        ("- [ ] other\n- [« |x»] abc\n", None, &["task-ba7816bf8f01"]),
        (
            "{\"userStories\": [\n{\"passes\" : «false|true», \"id\": 1, \"title\": \"é\"},\n{«|\"passes\":true,»\"id\": 2, \"title\": \"B\"}]}",
            None,
            &["1", "2"],
        ),
        ("[{\"description\": \"abc\",\n\"complete\": «false|true»}]", None, &["task-ba7816bf8f01"]),
        (
            "{\"id\":\"a\",\"title\":\"é\"}\n{\"id\":\"b\",\"status\":«\"hooked\"|\"closed\"»}\n",
            None,
            &["b"],
        ),
        (
            "[{\"number\":2,\"state\":«\"OPEN\"|\"CLOSED\"»},\n{\"number\":1,\"state\":«null|\"CLOSED\"»}]",
            None,
            &["1", "2"],
        ),
        (
            "{\"master\": {\"tasks\": [{\"id\": 1}]},\n\"next\": {\"tasks\": [{\"id\": 1, \"subtasks\": [\n{\"id\": 1, \"status\": «\"pending\"|\"done\"»}]}]}}",
            Some("next"),
            &["1.1"],
        ),
    ] {
        let render = |side: usize| -> String {
            let parts = template.split(['«', '»']).enumerate();
            let select = |(index, part)| match index % 2 {
                0 => part,
                _ => str::split(part, '|').nth(side).unwrap(),
            };
            parts.map(select).collect()
        };
        for (before, after) in list_encodings(&render(0)).iter().zip(list_encodings(&render(1))) {
            assert_eq!(mark_finished(&after, tag, ids), None, "{template}");
            assert_eq!(mark_finished(before, tag, ids), Some(after), "{template}");
        }
    }
}

#[test]
fn cancelled_missing_and_native_tasks_are_not_edited() {
    let cancelled = r#"{"tasks": [{"id": 1, "title": "A", "status": "cancelled"}]}"#;
    for text in [cancelled, "- [ ] 2. Another\n", "[[task]]\nid = 1\nsubject = 'A'"] {
        assert_eq!(mark_finished(text.as_bytes(), None, &["1"]), None);
    }
}
