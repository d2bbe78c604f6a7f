//! Spending limits inside a turn, the display of cost, and the limit on task generations.
#![cfg(target_os = "linux")]

use crate::acp::{format_member, list_events, write_team};

#[test]
fn three_streaming_agents_exceed_max_tokens_by_at_most_one_response_each() {
    let format_agent = |id| {
        format!("{}[[task]]\nsubject = 'Spend'\nowner = '{id}'\n", format_member(id, "spends"))
    };
    let agents = ["ada", "bob", "cy"].map(format_agent).concat();
    let directory = write_team(&format!("[policy]\nmax_tokens = 200000\n{agents}"));
    directory.expect_exit(3, "orgrun run team.toml");

    let view = directory.expect_json("orgrun status --json");
    let response_count: u64 =
        directory.expect_success("cat *.calls | grep -c response").trim().parse().unwrap();
    println!("{response_count} responses of 1,000 tokens under a limit of 200,000");
    assert!((200..=203).contains(&response_count), "{response_count}");
    assert_eq!(view["usage"]["input_tokens"], response_count * 900);
    assert_eq!(
        (view["pause_cause"].as_str(), view["counts"]["pending"].as_u64()),
        (Some("max_tokens"), Some(3))
    );
    let ends = list_events(&directory, "turn_ended");
    assert!(ends.len() == 3 && ends.iter().all(|end| end["ending"] == "interrupted"));
}

#[test]
fn launch_names_the_limits_that_a_program_cannot_report_against() {
    let directory = write_team(
        "[policy]\nmax_tokens = 1000\nmax_cost = 5\n\
         [[member]]\nid = 'plain'\ncommand = ['true']\n\
         [[member]]\nid = 'cx'\npreset = 'codex'\n\
         [[task]]\nsubject = 'Work'\nowner = 'plain'\n",
    );
    let output = directory.expect_exit(0, "ln -s /bin/true .bin/codex; orgrun run team.toml");
    for expected in [
        "max_cost does not limit cx",
        "max_cost limits plain only if",
        "max_tokens limits plain only if",
    ] {
        assert!(output.stderr.contains(expected), "{}", output.stderr);
    }
    assert!(!output.stderr.contains("max_tokens does not limit"), "{}", output.stderr);
}

#[test]
fn cost_is_shown_with_its_currency_or_as_unknown() {
    let directory = write_team(
        "[policy]\ncurrency = 'EUR'\n\
         [[member]]\nid = 'priced'\ncommand = ['sh', '-c', 'cp priced.json $ORGRUN_RESULT']\n\
         [[member]]\nid = 'unpriced'\ncommand = ['true']\n\
         [[task]]\nid = 'a'\nsubject = 'First'\nowner = 'unpriced'\n\
         [[task]]\nsubject = 'Second'\nowner = 'priced'\ndepends_on = ['a']\n",
    );
    directory.write("priced.json", r#"{"usage": {"cost": 1.5}}"#);
    directory.expect_success("orgrun run team.toml");
    for (command, expected) in [
        ("status", "cost at least 1.5 EUR"),
        ("turn 1", "cost unknown"),
        ("turn 2", "cost 1.5 EUR"),
        ("report", "unknown"),
    ] {
        let output = directory.expect_success(&format!("orgrun {command}"));
        assert!(output.contains(expected), "{output}");
    }
}

#[test]
fn writer_that_always_creates_a_follow_up_is_paused_until_the_user_acts() {
    let directory = write_team(
        "[[member]]\nid = 'ada'\nwriter = true\ncommand = ['sh', 'work.sh']\n\
         [[task]]\nsubject = 'First'\n",
    );
    directory.write("work.sh", r#"orgrun call task_create '{"subject": "Next", "owner": "ada"}'"#);
    let run_until_paused = || {
        directory.expect_exit(3, "orgrun run team.toml");
        let view = directory.expect_json("orgrun status --json");
        assert_eq!(view["pause_cause"], "max_task_generations");
        view["turns_started"].as_u64().unwrap()
    };
    assert_eq!(run_until_paused(), 50);
    directory.expect_success("orgrun policy max_task_generations=3 && orgrun resume");
    assert_eq!(run_until_paused(), 53);
}
