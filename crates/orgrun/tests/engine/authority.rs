//! Authorization of tools and controls.

use orgrun::{
    Agents, Audience, Caller, Control, Engine, Error, Member, Run, TaskSpec, Team, Tool, TurnId,
    TurnRef,
};
use serde_json::{Value, json};

use crate::support::*;

const CALLERS: [&str; 6] = ["user", "coordinator", "granted", "plain", "linked", "titled"];

fn create_team() -> Team {
    Team::new("t")
        .with_coordinator()
        .member(Member { writer: true, ..Member::new("granted") })
        .member("plain")
        .member(Member { links: vec!["granted".into()], ..Member::new("linked") })
        .member(Member {
            role: Some("writer".into()),
            instructions: "You are a Writer.".into(),
            ..Member::new("titled")
        })
        .member("spare")
}

/// A fresh run in which the caller is in a turn, holding the task `own` if it is a member.
async fn set_up_caller(name: &str) -> (Engine, Run, Caller) {
    let engine = Engine::in_memory().await.unwrap();
    let run = engine.launch(create_team(), Agents::new()).await.unwrap();
    run.import([TaskSpec::new("other", "Another's").owned_by("spare")]).await.unwrap();
    let caller = match name {
        "user" => Caller::User,
        "coordinator" => wake_agent(&run, name).await,
        _ => {
            let metadata = json!({"writer": true, "caller": "coordinator"}).into();
            run.import([TaskSpec { metadata, ..TaskSpec::new("own", "Mine").owned_by(name) }])
                .await
                .unwrap();
            take_turn(&run, name).await
        }
    };
    (engine, run, caller)
}

#[tokio::test]
async fn tool_authorization_matches_the_matrix() {
    const NOT_WRITER: &str = "not_writer";
    const NOT_HELD: &str = "not_task_holder";
    let graph = ["ok", "ok", "ok", NOT_WRITER, NOT_WRITER, NOT_WRITER];
    let matrix: [(&str, Value, [&str; 6]); 22] = [
        ("task_create", json!({"subject": "s"}), graph),
        ("task_create", json!({"subject": "s", "metadata": {"writer": true, "as": "user"}}), graph),
        ("task_create", json!({"subject": "s", "caller": "user"}), ["invalid_arguments"; 6]),
        ("task_graph_create", json!({"tasks": [{"subject": "s"}]}), graph),
        ("task_update", json!({"id": "other", "priority": 0}), graph),
        ("task_cancel", json!({"id": "other"}), graph),
        ("task_reassign", json!({"id": "other", "owner": "plain"}), graph),
        ("task_complete", json!({"output": "o"}), [NOT_HELD, NOT_HELD, "ok", "ok", "ok", "ok"]),
        ("task_complete", json!({"id": "other", "output": "o"}), [NOT_HELD; 6]),
        ("task_ask", json!({"question": "q"}), [NOT_HELD, NOT_HELD, "ok", "ok", "ok", "ok"]),
        ("task_approve", json!({}), [NOT_HELD; 6]),
        ("task_reject", json!({"feedback": "f"}), [NOT_HELD; 6]),
        ("task_fail", json!({"reason": "r"}), [NOT_HELD, NOT_HELD, "ok", "ok", "ok", "ok"]),
        ("task_fail", json!({"id": "other", "reason": "r"}), [NOT_HELD; 6]),
        (
            "task_note",
            json!({"text": "t"}),
            ["invalid_arguments", "invalid_arguments", "ok", "ok", "ok", "ok"],
        ),
        (
            "task_note",
            json!({"id": "other", "text": "t"}),
            ["ok", "ok", "ok", NOT_HELD, NOT_HELD, NOT_HELD],
        ),
        (
            "message_send",
            json!({"to": "granted", "text": "t"}),
            ["ok", "ok", "unknown_member", "unknown_member", "ok", "unknown_member"],
        ),
        (
            "message_send",
            json!({"to": "user", "text": "t"}),
            ["unknown_member", "ok", "ok", "ok", "ok", "ok"],
        ),
        ("inbox_read", json!({}), ["invalid_context", "ok", "ok", "ok", "ok", "ok"]),
        ("task_get", json!({"id": "other"}), ["ok"; 6]),
        ("task_list", json!({}), ["ok"; 6]),
        ("team_status", json!({}), ["ok"; 6]),
    ];
    assert!(Tool::ALL.iter().all(|tool| matrix.iter().any(|(name, ..)| *name == tool.as_str())));
    for (tool, arguments, expected) in matrix {
        for (name, expected) in CALLERS.into_iter().zip(expected) {
            let (_engine, run, caller) = set_up_caller(name).await;
            let before = get_last_seq(&run).await;
            let reply = call(&run, &caller, "c", tool, arguments.clone()).await;
            assert_eq!(get_reply_code(&reply), expected, "{name} calling {tool} {arguments}");
            let writes = expected == "ok" && !Tool::parse(tool).unwrap().is_read_only();
            assert_eq!(
                get_last_seq(&run).await,
                before + u64::from(writes),
                "{name} calling {tool}"
            );
        }
    }
}

#[tokio::test]
async fn controls_are_refused_for_every_agent() {
    let controls = [
        Control::Pause { now: false },
        Control::Resume {},
        Control::Archive {},
        Control::Retry { task: None },
        Control::Interrupt { turn: TurnId(1) },
        Control::Policy { changes: json!({"max_turns": 9}).into() },
        Control::AddMember(Member::new("new")),
        Control::BindSession { agent: "plain".into(), session: "s".into() },
        Control::Revoke { agent: "plain".into() },
        Control::Reconcile(create_team()),
        Control::Approve { task: "other".into(), submission: None, comment: "".into() },
        Control::ApprovePlan {},
        Control::Reject { task: "other".into(), submission: None, feedback: "f".into() },
        Control::Answer { task: "other".into(), text: "t".into() },
        Control::Steer { task: "other".into(), text: "t".into() },
        Control::Cancel { task: "other".into(), reason: "".into() },
        Control::SetGoal { goal: "g".into(), confirm_plan: false },
        Control::Import { tasks: vec![TaskSpec::new("x", "X")] },
    ];
    for name in &CALLERS[1..] {
        let (_engine, run, caller) = set_up_caller(name).await;
        let before = get_last_seq(&run).await;
        for control in &controls {
            let reply =
                run.request(caller.clone(), Some("c".into()), control.clone()).await.unwrap();
            assert_eq!(get_reply_code(&reply), "not_user", "{name} using {}", control.name());
        }
        assert_eq!(get_last_seq(&run).await, before);
    }
}

#[test]
fn tool_list_contains_only_authorized_tools() {
    let names = |audience: Audience| {
        Vec::from_iter(audience.tools().iter().map(|tool| tool.name.as_str())).join(" ")
    };
    let (graph, reads) = (
        "task_create task_graph_create task_update task_cancel task_reassign",
        "task_get task_list team_status",
    );
    assert_eq!(
        names(Audience::Member),
        format!("task_complete task_fail task_note message_send inbox_read {reads} task_ask")
    );
    assert_eq!(
        names(Audience::Reviewer),
        format!("task_note message_send inbox_read {reads} task_approve task_reject")
    );
    assert_eq!(names(Audience::Writer), format!("{graph} {}", names(Audience::Member)));
    assert_eq!(
        names(Audience::Coordinator),
        format!("{graph} task_note message_send inbox_read {reads}")
    );
    assert_eq!(names(Audience::User), format!("{graph} task_note message_send {reads}"));

    let may_name_a_task = |audience: Audience| {
        let note = audience.tools().into_iter().find(|tool| tool.name == Tool::TaskNote).unwrap();
        note.input_schema["properties"].get("id").is_some()
    };
    assert!(may_name_a_task(Audience::Writer) && !may_name_a_task(Audience::Member));
}

#[tokio::test]
async fn editing_the_definition_after_launch_grants_nothing() {
    let (engine, run, plain) = set_up_caller("plain").await;
    let mut edited = create_team().member(Member { writer: true, ..Member::new("late") });
    edited.members.iter_mut().for_each(|member| member.writer = member.id.as_str() != "granted");

    let relaunch = engine.launch(edited.clone(), Agents::new()).await.err();
    std::assert_matches!(relaunch, Some(Error::Refused(refusal)) if refusal.code.as_str() == "run_exists");
    let changes = run.perform(Control::Reconcile(edited)).await.unwrap().value();
    assert_eq!(changes["added"], json!(["late"]));
    assert_eq!(changes["ignored"].as_array().unwrap().len(), 6);

    for (caller, expected) in [
        (plain, "not_writer"),
        (wake_agent(&run, "late").await, "not_writer"),
        (wake_agent(&run, "granted").await, "ok"),
    ] {
        assert_eq!(
            get_reply_code(&call(&run, &caller, "c", "task_create", json!({"subject": "s"})).await),
            expected
        );
    }
    let writer = Control::AddMember(Member { writer: true, ..Member::new("later") });
    assert_eq!(
        get_reply_code(&run.request(Caller::User, None, writer).await.unwrap()),
        "invalid_arguments"
    );
}

#[tokio::test(start_paused = true)]
async fn corrupt_launch_entry_fails_every_call() {
    let (engine, log, clock) = start_virtual_engine().await;
    let writer = wake_agent(&launch_team(&engine).await, "w1").await;
    engine.shut_down().await.unwrap();
    let log = log.reopen();
    log.corrupt(&"t".into(), 1);

    let engine = start_engine(log, &clock).await;
    let is_damage = |error: Option<Error>| {
        error.is_some_and(|error| error.to_string().contains("damaged at log entry 1"))
    };
    assert!(
        is_damage(engine.launch(build_team(), Agents::new()).await.err()),
        "it fell back to the definition"
    );
    for caller in [Caller::User, writer] {
        for (tool, arguments) in
            [("task_create", json!({"subject": "s"})), ("team_status", json!({}))]
        {
            assert!(is_damage(
                engine.run("t").call(caller.clone(), Some("c".into()), tool, arguments).await.err()
            ));
        }
    }
}

#[tokio::test]
async fn call_requires_matching_session_turn_and_call_id() {
    let (engine, run, caller) = set_up_caller("granted").await;
    let turn_of =
        |caller: Caller| if let Caller::Turn(turn) = caller { turn } else { unreachable!() };
    let (own, other_turn) = (turn_of(caller), turn_of(wake_agent(&run, "plain").await));
    let other_run =
        engine.launch(Team { name: "u".into(), ..create_team() }, Agents::new()).await.unwrap();
    let other_run_turn = turn_of(wake_agent(&other_run, "granted").await);
    assert_eq!(other_run_turn.turn, own.turn);

    let before = get_last_seq(&run).await;
    let contexts = [
        (TurnRef { session: "".into(), ..own.clone() }, Some("c")),
        (TurnRef { turn: TurnId(0), ..own.clone() }, Some("c")),
        (TurnRef { turn: TurnId(99), ..own.clone() }, Some("c")),
        (TurnRef { turn: other_turn.turn, ..own.clone() }, Some("c")),
        (TurnRef { session: other_turn.session, ..own.clone() }, Some("c")),
        (other_run_turn, Some("c")),
        (own.clone(), Some("")),
        (own.clone(), Some("  ")),
        (own.clone(), None),
    ];
    for (turn, id) in contexts {
        let reply = run
            .call(
                Caller::Turn(turn.clone()),
                id.map(Into::into),
                "task_complete",
                json!({"output": "o"}),
            )
            .await;
        assert_eq!(get_reply_code(&reply.unwrap()), "invalid_context", "{turn:?} {id:?}");
    }
    assert_eq!(get_last_seq(&run).await, before);
    assert_eq!(
        get_reply_code(
            &call(&run, &Caller::Turn(own), "c", "task_complete", json!({"output": "o"})).await
        ),
        "ok"
    );
}
