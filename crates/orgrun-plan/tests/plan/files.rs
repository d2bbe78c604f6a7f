//! Encodings, limits and malformed input.

use miette::NarratableReportHandler;
use orgrun_core::{Code, Refusal, limits};
use orgrun_plan::TeamFile;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::*;

fn build_samples() -> [String; 7] {
    let task_master = "{\"master\": {\"tasks\": [\n{\"id\": 1, \"title\": \"Été\", \"subtasks\": [\n\
                       {\"id\": 1, \"title\": \"S\", \"dependencies\": [2]}]}]}}";
    [
        native::TOML.into(),
        build_issues("é; b <é; c ^b"),
        task_master.into(),
        markdown::SPEC_KIT.into(),
        markdown::KIRO.into(),
        ralph::STORIES.into(),
        github::build_issues("1; 2 <1; 3 ^2"),
    ]
}

#[test]
fn bom_crlf_and_utf16_parse_like_utf8() {
    for sample in build_samples() {
        let text = format!("\u{feff}\n{sample}\n\n").replace('\n', "\r\n");
        let utf16_le = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let utf16_be = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.into_bytes(), utf16_le, utf16_be] {
            assert_eq!(
                Plan::parse("plan", &bytes, &PlanOptions::default()).unwrap(),
                parse_plan(&format!("\n{sample}"))
            );
        }
    }
}

#[test]
fn unsupported_encodings_are_rejected() {
    assert_error(&get_parse_error(b"[[task]]\nsubject = 'Caf\xe9'"), 2, "not valid UTF-8");
    assert_error(&get_parse_error("# Tasks\r- [ ] A\r"), 1, "end in CR");
    assert_error(&get_parse_error(b"[\0]\0"), 1, "UTF-16 without");
}

#[test]
fn integers_may_have_a_zero_fraction() {
    let file = r#"{"tasks": [{"id": 1.0, "title": "A", "priority": 1.0},
                             {"id": 2, "title": "B", "dependencies": [1.0]}]}"#;
    assert_eq!(parse_plan(file), parse_plan(&file.replace(".0", "")));
}

#[test]
fn markdown_fences_and_comments_are_rejected() {
    assert_error(&get_parse_error("\n```json\n{}\n```"), 2, "Markdown fence");
    assert_error(&get_parse_error("// ours\n{}"), 1, "comment");
}

#[test]
fn unknown_formats_are_rejected_with_the_list_of_formats() {
    for text in [
        "# Notes\n\nSome prose.\n\n- a bullet\n",
        "id,title\n1,First\n",
        "tasks:\n  - title: First\n",
        r#"{"name": "package", "version": "1.0.0"}"#,
        r#"[{"summary": "First"}]"#,
    ] {
        let message = get_parse_error(text).to_string();
        assert!(message.contains("no known format") && message.contains("spec-kit"), "{message}");
    }
}

#[test]
fn errors_are_truncated_and_have_no_control_characters() {
    let (padding, key) = ("é".repeat(50_000), "\\u001b[2J\u{9b}\u{202e}".repeat(5000));
    let error = get_parse_error(format!("\n[{{\"description\": \"{padding}\", \"{key}\": 1}}]"));
    assert!(error.to_string().starts_with("plan:2:50022: Unknown key"), "{error}");
    let mut report = String::new();
    NarratableReportHandler::new().render_report(&mut report, &error).unwrap();
    assert!(report.contains("snippet line 2: …éé") && report.len() < 2000, "{report}");
    assert!(!report.contains(['\u{1b}', '\u{9b}', '\u{202e}']));
}

#[test]
fn input_over_a_limit_is_rejected_with_that_limit() {
    let excess_count = limits::TASKS_PER_PLAN + 1;
    for (bytes, expected) in [
        (vec![0; limits::PLAN_BYTES + 1], "64 MiB"),
        (format!("[{}0]", "0,".repeat(8_000_000)).into(), "8000000 JSON values"),
        (format!("task = [{}]", "{},".repeat(1_000_001)).into(), "1000000 TOML tables"),
        (format!("task = [{}0]", "0,".repeat(6_000_000)).into(), "12000000 TOML tokens"),
        (format!("[{{\"metadata\":[{}0]}}]", "0,".repeat(70_000)).into(), "65536 bytes"),
        (format!("[{}{{}}]", "{},".repeat(excess_count)).into(), "200000 tasks"),
        ("*a".repeat(4_000_002).into(), "4000000 markup characters"),
        ("{\"id\":1}\n".repeat(excess_count).into(), "200000 tasks"),
        (
            format!("[{{\"metadata\":{}{}}}]", "[".repeat(9999), "]".repeat(9999)).into(),
            "32 levels",
        ),
    ] {
        let refusal = Refusal::from(get_parse_error(bytes));
        assert!(
            refusal.code == Code::LimitExceeded && refusal.message.contains(expected),
            "{refusal}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn corrupted_file_gives_a_valid_plan_or_an_error(
        sample in 0..7usize,
        edits in prop::collection::vec(any::<(usize, usize)>(), 1..4),
    ) {
        let mut bytes = build_samples()[sample].clone().into_bytes();
        let length = bytes.len();
        for (to, from) in edits {
            bytes[to % length] = bytes[from % length];
        }
        prop_assert!(TeamFile::from_request(&bytes).is_err());
        match Plan::parse("plan", &bytes, &INCLUDE_ALL) {
            // The native format rejects cycles and unknown ids, so reading it back checks the graph.
            Ok(plan) => prop_assert_eq!(parse_plan(&serde_json::to_string(&plan).unwrap()).tasks, plan.tasks),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}
