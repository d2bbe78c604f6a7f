//! A call has one effect, however often it is sent.

use futures_util::future::join_all;
use orgrun::{Caller, Control, Engine, Invocation, Reply, Request, Run, TaskSpec, TurnEnd};
use serde_json::{Value, json};

use crate::support::*;

fn list_write_calls() -> Vec<(&'static str, Value)> {
    vec![
        ("task_create", json!({"subject": "s", "owner": "ada"})),
        ("task_graph_create", json!({"tasks": [{"subject": "s"}, {"subject": "t"}]})),
        ("task_update", json!({"id": "x", "priority": 0})),
        ("task_reassign", json!({"id": "x", "owner": "ada"})),
        ("task_cancel", json!({"id": "x"})),
        ("task_note", json!({"text": "t"})),
        ("message_send", json!({"to": "coordinator", "text": "t"})),
        ("inbox_read", json!({})),
        ("task_complete", json!({"output": "o"})),
        // Refusals on the state of the graph are results too.
        ("task_fail", json!({"reason": "too late"})),
        ("task_cancel", json!({"id": "nowhere"})),
    ]
}

async fn assert_all_replay(run: &Run, writer: &Caller, first: &[Reply], when: &str) {
    let before = get_last_seq(run).await;
    for (index, ((tool, arguments), first)) in list_write_calls().into_iter().zip(first).enumerate()
    {
        let id = format!("c{index}");
        let again = call(run, writer, &id, tool, arguments).await;
        assert_eq!(again, Reply { replayed: true, result: first.result.clone() }, "{tool} {when}");
        let other_request =
            call(run, writer, &id, "task_create", json!({"subject": "different"})).await;
        assert_eq!(get_reply_code(&other_request), "call_id_conflict", "{tool} {when}");
    }
    assert_eq!(get_last_seq(run).await, before, "something was written {when}");
}

#[tokio::test(flavor = "multi_thread")]
async fn receipts_replay_after_turn_end_pause_restart_and_archive() {
    let directory = tempfile::tempdir().unwrap();
    let engine = Engine::open(directory.path()).await.unwrap();
    let run = launch_team(&engine).await;
    run.import([
        TaskSpec::new("own", "Mine").owned_by("w1"),
        TaskSpec::new("x", "X").owned_by("bob"),
    ])
    .await
    .unwrap();
    let writer = take_turn(&run, "w1").await;
    run.send("w1", "mail for inbox_read").await.unwrap();

    let mut first = Vec::new();
    for (index, (tool, arguments)) in list_write_calls().into_iter().enumerate() {
        first.push(call(&run, &writer, &format!("c{index}"), tool, arguments).await);
    }
    assert_eq!(
        Vec::from_iter(first.iter().map(get_reply_code))[8..],
        ["ok", "task_terminal", "unknown_task"]
    );
    assert!(first[..9].iter().all(|reply| reply.result.is_ok() && !reply.replayed));
    assert_all_replay(&run, &writer, &first, "at once").await;

    run.import([TaskSpec::new("nowhere", "Now it exists")]).await.unwrap();
    let Caller::Turn(turn) = writer.clone() else { unreachable!() };
    run.end_turn(turn, TurnEnd::ok()).await.unwrap().result.unwrap();
    assert_all_replay(&run, &writer, &first, "after the turn's end").await;
    assert_eq!(
        get_reply_code(&call(&run, &writer, "new", "task_note", json!({"text": "t"})).await),
        "stale_turn"
    );

    run.perform(Control::Pause { now: false }).await.unwrap();
    assert_all_replay(&run, &writer, &first, "after a pause").await;

    engine.crash();
    engine.log().close().await;
    let engine = Engine::open(directory.path()).await.unwrap();
    let run = engine.run("t");
    assert_all_replay(&run, &writer, &first, "after a restart").await;
    run.perform(Control::Archive {}).await.unwrap();
    assert_all_replay(&run, &writer, &first, "after an archive").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_duplicate_calls_have_one_effect() {
    let directory = tempfile::tempdir().unwrap();
    let engine = Engine::open(directory.path()).await.unwrap();
    let run = launch_team(&engine).await;
    let writer = wake_agent(&run, "w1").await;
    let ada = tokio::spawn({
        let run = run.clone();
        async move { run.next_turn("ada").await.unwrap() }
    });
    for (tool, arguments) in [
        ("task_create", json!({"subject": "s", "owner": "ada"})),
        ("message_send", json!({"to": "user", "text": "t"})),
    ] {
        let copies = (0..16).map(|_| {
            let (run, writer, arguments) = (run.clone(), writer.clone(), arguments.clone());
            tokio::spawn(async move { call(&run, &writer, tool, tool, arguments).await })
        });
        let replies: Vec<_> = join_all(copies).await.into_iter().map(Result::unwrap).collect();
        assert_eq!(replies.iter().filter(|reply| !reply.replayed).count(), 1);
        assert!(
            replies.iter().all(|reply| reply.result.is_ok() && reply.result == replies[0].result)
        );
    }
    let _turn = ada.await.unwrap();
    let view = run.view().await.unwrap();
    assert_eq!(
        (
            view.tasks.len(),
            view.summary.generation,
            view.summary.turns_started,
            view.summary.user_mail.len()
        ),
        (1, 1, 2, 1)
    );
}

#[tokio::test]
async fn two_call_ids_or_two_turns_are_two_operations_and_reads_leave_no_receipt() {
    let engine = Engine::in_memory().await.unwrap();
    let run = launch_team(&engine).await;
    let (w1, w2) = (wake_agent(&run, "w1").await, wake_agent(&run, "w2").await);
    for (caller, id) in [(&w1, "a"), (&w1, "b"), (&w2, "a"), (&Caller::User, "a")] {
        assert!(!call(&run, caller, id, "task_create", json!({"subject": "same"})).await.replayed);
    }
    assert_eq!(run.view().await.unwrap().tasks.len(), 4);

    let before = get_last_seq(&run).await;
    for (tool, arguments) in [
        ("task_get", json!({"id": "task-1"})),
        ("task_get", json!({"id": "no"})),
        ("task_list", json!({})),
        ("team_status", json!({})),
    ] {
        assert!(!call(&run, &w1, "read", tool, arguments).await.replayed);
    }
    // Nor does a refusal of the arguments use its call id up.
    assert_eq!(
        get_reply_code(
            &call(&run, &w1, "read", "task_create", json!({"subject": "s", "owner": "nobody"}))
                .await
        ),
        "unknown_member"
    );
    assert_eq!(get_last_seq(&run).await, before);
    assert_eq!(
        get_reply_code(&call(&run, &w1, "read", "task_create", json!({"subject": "s"})).await),
        "ok"
    );
}

#[tokio::test]
async fn control_with_a_key_is_idempotent() {
    let engine = Engine::in_memory().await.unwrap();
    let run = launch_team(&engine).await;
    let pause = || run.request(Caller::User, Some("k".into()), Control::Pause { now: false });
    assert!(!pause().await.unwrap().replayed);
    run.perform(Control::Resume {}).await.unwrap();
    assert!(pause().await.unwrap().replayed);
    assert_eq!(run.summary().await.unwrap().status.as_str(), "idle");
}

fn compute_digest(tool: &str, arguments: Value) -> String {
    let Ok(Invocation::Write(call)) = Invocation::parse(tool, arguments.clone()) else {
        panic!("{tool} refused {arguments}")
    };
    Request::Tool(*call).digest().to_string()
}

/// Stored receipts hold these, so they must never change. Each is the SHA-256 of the text beside it.
#[test]
fn digests_are_pinned() {
    let pinned = [
        (
            r#"{"task_create":{"depends_on":["a"],"eligible_member_ids":["*"],"id":"b","metadata":{"k":[1,null]},"priority":0,"subject":"é"}}"#,
            "2bd2352bd4e8b449496ccfd9414721fbf77267d86affeef34bce105561699ac6",
        ),
        (
            r#"{"task_graph_create":{"tasks":[{"owner":"ada","replaces":"a","subject":"s"}]}}"#,
            "34809b6e3c945d9e2d7d2537f0802ddf8100a4f2d0702ce34132aa3f8c03304a",
        ),
        (
            r#"{"task_update":{"add_depends_on":["b"],"clear":["owner"],"id":"a","priority":2}}"#,
            "27e45fd120f1746e6ef8e2f8489f3962b00ffe125e7f03a2bd50617aa02bcc73",
        ),
        (
            r#"{"task_cancel":{"id":"a"}}"#,
            "7d3bfe3bb8b67c1f3b339a1eac1b8252e9468f158cf76bb2042d819e9eb8c976",
        ),
        (
            r#"{"task_reassign":{"id":"a","owner":"ada"}}"#,
            "77845c71cf916d328adda6dd264b9b04298d13f5ac6a9252fb26de0c60aa3ae4",
        ),
        (
            r#"{"task_complete":{"output":"o"}}"#,
            "bb711a4ee6d8c7164fe78e11ecb31cf8ae46a414dc5496b28d95e093f0e061f6",
        ),
        (
            r#"{"task_fail":{"id":"a","reason":"r"}}"#,
            "4d9133b7f2d6650de9aabb4bf2373f25c7b2e81e196754344c1826bc7530be46",
        ),
        (
            r#"{"task_note":{"text":"t"}}"#,
            "f7757fd665b1cc41350175c84fb6db0ca4ab5ef933fae500e8479bd37e043b5e",
        ),
        (
            r#"{"message_send":{"quiet":true,"text":"t","to":"user"}}"#,
            "3270a4d2d2b824f84bf19bda779709664632c60310a3f42af91e9310adb12963",
        ),
        (
            r#"{"inbox_read":{}}"#,
            "3219c3b623df5c4c6e74ca6f02e5cc703fbbd25b519d4440da6d7e5d3881eeb7",
        ),
    ];
    for (text, expected) in pinned {
        let (tool, arguments) = serde_json::from_str::<serde_json::Map<_, _>>(text)
            .unwrap()
            .into_iter()
            .next()
            .unwrap();
        assert_eq!(compute_digest(&tool, arguments), expected, "{text}");
    }
}

#[test]
fn fractional_number_is_refused_as_an_id_and_accepted_as_text() {
    for arguments in
        [json!({"subject": "s", "id": 1.10}), json!({"subject": "s", "depends_on": [1.10]})]
    {
        let refusal = Invocation::parse("task_create", arguments).err().unwrap();
        assert!(refusal.message.contains(r#""1.1" or "1.10""#), "{refusal}");
    }
    assert_eq!(
        compute_digest("task_create", json!({"subject": 1.5})),
        compute_digest("task_create", json!({"subject": "1.5"}))
    );
}

#[test]
fn tolerated_spellings_have_the_canonical_digest() {
    let canonical = json!({"id": "7", "subject": "s", "depends_on": ["6"], "priority": 1, "metadata": {"a": null, "b": [1]}});
    let tolerated = [
        json!({"metadata": "{\"b\": [1], \"a\": null}", "priority": "1", "depends_on": 6, "subject": "s", "id": 7}),
        json!({"id": 7.0, "subject": "s", "depends_on": "[6]", "priority": 1.0, "metadata": canonical["metadata"], "owner": null, "description": "", "eligible_member_ids": []}),
        json!({"id": "7", "subject": "s", "depends_on": ["6", "", null], "priority": 1, "metadata": canonical["metadata"], "replaces": [], "eligible_member_ids": "[]"}),
        json!(canonical.to_string()),
    ];
    for arguments in tolerated {
        assert_eq!(
            compute_digest("task_create", arguments.clone()),
            compute_digest("task_create", canonical.clone()),
            "{arguments}"
        );
        assert_eq!(
            compute_digest("task_graph_create", json!({"tasks": arguments})),
            compute_digest("task_graph_create", json!({"tasks": [canonical]}))
        );
    }
    // A default priority says nothing about a new task, but is a change to an old one.
    assert_eq!(
        compute_digest("task_create", json!({"subject": "s", "priority": 2})),
        compute_digest("task_create", json!({"subject": "s"}))
    );
    assert_ne!(
        compute_digest("task_update", json!({"id": "a", "subject": "s", "priority": 2})),
        compute_digest("task_update", json!({"id": "a", "subject": "s"}))
    );
    assert_ne!(
        compute_digest("task_update", json!({"id": "a", "metadata": {"k": null}})),
        compute_digest("task_update", json!({"id": "a", "metadata": {"j": null}}))
    );
}

#[tokio::test]
async fn limits_accept_the_maximum_and_refuse_one_more() {
    let engine = Engine::in_memory().await.unwrap();
    let run = launch_team(&engine).await;
    run.import((0..1025).map(|n| TaskSpec::new(n.to_string(), "s").owned_by("bob"))).await.unwrap();
    let writer = wake_agent(&run, "w1").await;
    let text = |bytes| "x".repeat(bytes);
    let nested = |depth| (1..depth).fold(json!({}), |inner, _| json!({"k": inner}));
    type Case<'a> = (&'a str, usize, &'a dyn Fn(usize) -> Value);
    let cases: [Case; 9] = [
        ("task_create", 128, &|n| json!({"subject": "s", "id": text(n)})),
        ("task_create", 500, &|n| json!({"subject": "é".repeat(n)})),
        ("task_create", 65536, &|n| json!({"subject": "s", "description": text(n)})),
        ("task_create", 65536 - 8, &|n| json!({"subject": "s", "metadata": {"k": text(n)}})),
        ("task_create", 32, &|n| json!({"subject": "s", "metadata": nested(n)})),
        ("task_create", 1024, &|n| json!({"subject": "s", "depends_on": Vec::from_iter(0..n)})),
        ("task_graph_create", 256, &|n| json!({"tasks": vec![json!({"subject": "s"}); n]})),
        ("message_send", 65536, &|n| json!({"to": "user", "text": text(n)})),
        ("task_note", 65536, &|n| json!({"id": "0", "text": text(n)})),
    ];
    for (index, (tool, limit, arguments)) in cases.into_iter().enumerate() {
        for (size, expected) in [(limit + 1, "limit_exceeded"), (limit, "ok")] {
            assert_eq!(
                get_reply_code(
                    &call(&run, &writer, &index.to_string(), tool, arguments(size)).await
                ),
                expected,
                "case {index} at {size}"
            );
        }
    }
    for sent in 0..=1000 {
        let reply = call(
            &run,
            &Caller::User,
            &format!("m{sent}"),
            "message_send",
            json!({"to": "ada", "text": "t"}),
        )
        .await;
        assert_eq!(get_reply_code(&reply), if sent < 1000 { "ok" } else { "limit_exceeded" });
    }

    let Caller::Turn(turn) = take_turn(&run, "bob").await else { unreachable!() };
    run.end_turn(turn, TurnEnd::completed("é".repeat(100_000) + "end"))
        .await
        .unwrap()
        .result
        .unwrap();
    let output = run.view().await.unwrap().tasks.swap_remove(0).output.unwrap();
    assert!(
        output.len() <= 65536
            && output.starts_with("[earlier text cut]")
            && output.ends_with("éend")
    );
}
