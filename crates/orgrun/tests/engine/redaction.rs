//! Secrets stay out of the log, and redaction does not affect retries or other runs.

use std::sync::Arc;

use orgrun::store::MemoryLog;
use orgrun::{
    Agent, Agents, Caller, Engine, Event, Member, Options, Request, Run, TaskSpec, Team, ToolCall,
    Turn, TurnEnd,
};
use serde_json::{Value, json};

use crate::support::{
    build_team, call, get_reply_code, launch_team, read_entries, start_virtual_engine, take_turn,
    wake_agent,
};

const TOKEN: &str = "orgrun_aB3-x_9Qa1b2-3d4e5f6g_h8i9j0k1l2dQ";

/// An agent that declares secrets and is never given work.
struct SecretHolder(&'static [&'static str]);

impl Agent for SecretHolder {
    fn secrets(&self) -> Vec<String> {
        self.0.iter().map(ToString::to_string).collect()
    }

    async fn run(&self, _: Turn) -> TurnEnd {
        TurnEnd::ok()
    }
}

async fn register_secrets(run: &Run, secrets: &'static [&'static str]) {
    run.attach(Agents::new().with("bob", SecretHolder(secrets))).await.unwrap();
}

async fn restart_engine(engine: Engine, log: MemoryLog) -> (Engine, Run) {
    let clock = Arc::new(orgrun::VirtualClock::new(engine.now()));
    drop(engine);
    let options = Options { clock, ..Options::default() };
    let engine = Engine::start(Arc::new(log), options).await.unwrap();
    let run = engine.run("t");
    (engine, run)
}

async fn read_log_text(run: &Run) -> String {
    serde_json::to_string(&read_entries(run).await).unwrap()
}

fn create_message(text: &str) -> Value {
    json!({"to": "user", "text": text})
}

#[tokio::test]
async fn retry_replays_after_the_set_of_secrets_has_changed() {
    let (engine, log, _) = start_virtual_engine().await;
    let run = launch_team(&engine).await;
    let turn = wake_agent(&run, "ada").await;
    assert_eq!(
        get_reply_code(&call(&run, &turn, "1", "message_send", create_message("a hunter2")).await),
        "ok"
    );
    register_secrets(&run, &["hunter2", "hunter3"]).await;
    assert_eq!(
        get_reply_code(&call(&run, &turn, "2", "message_send", create_message("b hunter3")).await),
        "ok"
    );
    assert!(call(&run, &turn, "1", "message_send", create_message("a hunter2")).await.replayed);

    let (_engine, run) = restart_engine(engine, log.reopen()).await;
    assert!(call(&run, &turn, "2", "message_send", create_message("b hunter3")).await.replayed);
    let other = call(&run, &turn, "2", "message_send", create_message("c hunter3")).await;
    assert_eq!(get_reply_code(&other), "call_id_conflict");
}

#[tokio::test]
async fn retry_replays_in_a_store_with_another_key() {
    let (engine, log, _) = start_virtual_engine().await;
    let run = launch_team(&engine).await;
    register_secrets(&run, &["hunter2"]).await;
    let turn = wake_agent(&run, "ada").await;
    assert_eq!(
        get_reply_code(&call(&run, &turn, "1", "message_send", create_message("hunter2")).await),
        "ok"
    );

    let (_engine, run) = restart_engine(engine, log.reopen().with_secret([7; 32])).await;
    register_secrets(&run, &["hunter2"]).await;
    assert!(call(&run, &turn, "1", "message_send", create_message("hunter2")).await.replayed);
}

#[tokio::test]
async fn receipt_of_the_first_release_replays() {
    let (engine, ..) = start_virtual_engine().await;
    let run = launch_team(&engine).await;
    let turn = wake_agent(&run, "ada").await;
    // Release 0.1 digested the request after it had replaced every occurrence of a secret.
    let stored =
        call(&run, &turn, "1", "message_send", create_message("tokio-[masked] [masked]")).await;
    assert_eq!(get_reply_code(&stored), "ok");
    register_secrets(&run, &["postgres"]).await;
    let original = create_message(&format!("tokio-postgres {TOKEN}"));
    assert!(call(&run, &turn, "1", "message_send", original).await.replayed);
}

#[tokio::test]
async fn stored_digest_does_not_confirm_a_guessed_secret() {
    let sent = ToolCall::MessageSend { to: "user".into(), text: "hunter2".into(), quiet: false };
    let mut digests = vec![Request::from(sent.clone()).digest()];
    for _store in 0..2 {
        let (engine, ..) = start_virtual_engine().await;
        let run = launch_team(&engine).await;
        register_secrets(&run, &["hunter2"]).await;
        let turn = wake_agent(&run, "ada").await;
        run.request(turn, Some("1".into()), sent.clone()).await.unwrap().result.unwrap();
        let last = read_entries(&run).await.pop().unwrap();
        digests.extend(last.events.iter().find_map(|event| match event {
            Event::CallAnswered { receipt } => Some(receipt.digest),
            _ => None,
        }));
    }
    let [guessed, first, second] = digests[..] else { panic!("{digests:?}") };
    assert!(guessed.0[..16] != first.0[..16] && guessed.0[16..] != first.0[16..]);
    assert_ne!(first, second);
}

#[tokio::test]
async fn secrets_apply_from_attach_and_only_to_their_own_run() {
    let (engine, ..) = start_virtual_engine().await;
    let own = launch_team(&engine).await;
    let other =
        engine.launch(Team { name: "other".into(), ..build_team() }, Agents::new()).await.unwrap();
    register_secrets(&own, &["postgres"]).await;
    for (run, expected) in [(&own, "tokio-postgres [masked]"), (&other, "tokio-postgres postgres")]
    {
        run.import([TaskSpec::new("a", "Use postgres").owned_by("ada")]).await.unwrap();
        let Caller::Turn(turn) = take_turn(run, "ada").await else { unreachable!() };
        let end = TurnEnd::completed("tokio-postgres postgres");
        run.end_turn(turn, end).await.unwrap().result.unwrap();
        let task = serde_json::to_value(&run.view().await.unwrap().tasks[0]).unwrap();
        assert_eq!((&task["subject"], &task["output"]), (&json!("Use postgres"), &json!(expected)));
    }
}

#[tokio::test]
async fn secrets_in_metadata_are_redacted_and_in_names_and_call_ids_refused() {
    let (engine, ..) = start_virtual_engine().await;
    let run = launch_team(&engine).await;
    run.import([TaskSpec::new("admin", "Known").owned_by("ada")]).await.unwrap();
    register_secrets(&run, &["fakekey", "otherkey", "48151623", "admin"]).await;
    let turn = wake_agent(&run, "w1").await;

    let metadata = json!({"fakekey": 1, "otherkey": 2, "pin": 48151623});
    let task = json!({"id": "a", "subject": "s", "depends_on": ["admin"], "metadata": metadata});
    assert_eq!(get_reply_code(&call(&run, &turn, "1", "task_create", task).await), "ok");
    let stored = call(&run, &turn, "2", "task_get", json!({"id": "a"})).await.result.unwrap();
    assert!(
        stored.as_str().contains(r#"{"[masked]":1,"[masked]_":2,"pin":"[masked]"}"#),
        "{stored}"
    );

    for (call_id, tool, arguments, expected) in [
        ("3", "task_create", json!({"subject": "s", "owner": "fakekey"}), "invalid_arguments"),
        ("4", "task_cancel", json!({"id": "fakekey"}), "unknown_task"),
        ("5", "message_send", json!({"to": "fakekey", "text": "x"}), "invalid_arguments"),
        ("fakekey", "message_send", create_message("x"), "invalid_context"),
        (TOKEN, "message_send", create_message("x"), "invalid_context"),
    ] {
        assert_eq!(get_reply_code(&call(&run, &turn, call_id, tool, arguments).await), expected);
    }
    let log_text = read_log_text(&run).await;
    assert!(!["fakekey", "48151623", TOKEN].iter().any(|secret| log_text.contains(secret)));
}

#[tokio::test]
async fn task_id_with_a_secret_is_stored_as_an_alias_that_later_calls_resolve() {
    let (engine, log, _) = start_virtual_engine().await;
    let run = launch_team(&engine).await;
    register_secrets(&run, &["fakekey", "otherkey"]).await;
    let turn = wake_agent(&run, "w1").await;
    let first_task = json!({"id": "fakekey", "subject": "First"});
    for (call_id, tool, arguments, expected) in [
        ("1", "task_create", first_task.clone(), "ok"),
        ("2", "task_create", first_task.clone(), "task_exists"),
        ("3", "task_create", json!({"id": "otherkey", "subject": "Second"}), "ok"),
        ("4", "task_update", json!({"id": "otherkey", "add_depends_on": ["fakekey"]}), "ok"),
        ("5", "task_list", json!({"after": "fakekey"}), "ok"),
    ] {
        assert_eq!(get_reply_code(&call(&run, &turn, call_id, tool, arguments).await), expected);
    }
    let tasks = serde_json::to_value(run.view().await.unwrap().tasks).unwrap();
    let alias = tasks[0]["id"].as_str().unwrap();
    assert!(alias.starts_with("masked-") && tasks[1]["id"] != alias, "{tasks}");
    assert_eq!(tasks[1]["depends_on"], json!([alias]));
    for id in ["fakekey", alias] {
        let task = call(&run, &turn, "6", "task_get", json!({"id": id})).await.result.unwrap();
        assert!(task.as_str().contains(r#""subject":"First""#), "{task}");
    }
    let log_text = read_log_text(&run).await;
    assert!(!log_text.contains("fakekey") && !log_text.contains("otherkey"));

    let (_engine, run) = restart_engine(engine, log.reopen().with_secret([7; 32])).await;
    register_secrets(&run, &["fakekey"]).await;
    assert!(call(&run, &turn, "1", "task_create", first_task).await.replayed);
}

#[tokio::test]
async fn access_token_in_a_team_or_a_plan_is_redacted() {
    let (engine, ..) = start_virtual_engine().await;
    let member = Member { instructions: format!("Use {TOKEN}").into(), ..Member::new("ada") };
    let team = Team::new("t").member(member);
    let run = engine.launch(team.clone(), Agents::new()).await.unwrap();
    run.import([TaskSpec::new("a", format!("Use {TOKEN}"))]).await.unwrap();
    let log_text = read_log_text(&run).await;
    assert_eq!(log_text.matches("Use [masked]").count(), 2, "{log_text}");
    assert!(!log_text.contains(TOKEN));
    engine.launch(team, Agents::new()).await.unwrap();
}

#[tokio::test]
async fn in_memory_engines_have_different_secrets() {
    let (first, second) = (Engine::in_memory().await.unwrap(), Engine::in_memory().await.unwrap());
    assert_ne!(first.log().secret(), second.log().secret());
}
