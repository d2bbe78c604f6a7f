//! The turn protocol.

use futures_util::StreamExt;
use orgrun::{Ending, Event};
use serde_json::json;

use crate::host::{Host, Request, Response, expect_string, with_timeout};

const POLL_PATH: &str = "/v1/runs/docs/members/ada/turns";

#[tokio::test]
async fn repeated_key_returns_the_same_turn_and_an_empty_poll_does_not_consume_it() {
    let host = Host::new().await;
    let poll = Request::post(&format!("{POLL_PATH}?wait=1ms"), json!({"worker": "laptop"}));
    let poll = poll.with_token(&host.issue_member_token("docs", "ada").await);
    host.send(poll.clone()).await.expect_error(400, "invalid_context");
    assert_eq!(host.send(poll.clone().with_key("k")).await.status, 204);

    host.create_task("docs", "ada").await;
    let turn = host.send(poll.clone().with_key("k")).await.expect_result();
    assert_eq!((&turn["task"]["subject"], &turn["mail"]), (&json!("Work"), &json!([])));
    assert!(expect_string(&turn["prompt"]).contains("Work") && turn["session"].is_string());
    assert_eq!(host.send(poll.clone().with_key("k")).await.expect_result(), turn);
    let host = host.restart().await;
    assert_eq!(host.send(poll.with_key("k")).await.expect_result(), turn);
}

#[tokio::test]
async fn ended_turn_replays_its_receipts_and_its_end() {
    let host = Host::new().await;
    let (turn, token) = host.start_turn("docs", "ada").await;
    let note =
        Request::post("/v1/runs/docs/tools/task_note", json!({"text": "Hm"})).with_token(&token);
    let end = json!({"outcome": "completed", "output": "Done", "usage": {"cost": 0.25}});
    let end = Request::post(&format!("/v1/runs/docs/turns/{turn}/end"), end).with_token(&token);
    for replayed in [false, true] {
        for request in [note.clone().with_key("n"), end.clone()] {
            let reply = host.send(request).await.parse_json();
            assert_eq!((&reply["ok"], &reply["replayed"]), (&json!(true), &json!(replayed)));
        }
    }
    host.send(note.with_key("new")).await.expect_error(409, "stale_turn");
    let heartbeat =
        host.post(&token, &format!("/v1/runs/docs/turns/{turn}/heartbeat"), json!({})).await;
    assert_eq!(heartbeat.expect_result(), json!({"running": false}));
    let view = host.get(&host.user_token, "/v1/runs/docs").await.expect_result();
    assert_eq!(
        (&view["tasks"][0]["output"], &view["usage"]["cost"]),
        (&json!("Done"), &json!(0.25))
    );
}

#[tokio::test]
async fn poll_of_a_disconnected_client_starts_no_turn() {
    let host = Host::new().await;
    let poll = Request::new("POST", &format!("{POLL_PATH}?wait=5m")).with_token(&host.user_token);
    let poll_stream = host.start_request(poll.with_unique_key()).await;
    host.wait_until_in_flight("polls", 1).await;
    drop(poll_stream);
    host.wait_until_in_flight("polls", 0).await;
    host.create_task("docs", "ada").await;
    assert_eq!(host.engine.run("docs").summary().await.unwrap().turns_started, 0);
}

#[tokio::test]
async fn turn_whose_response_is_never_read_is_lost_when_its_lease_expires() {
    let host = Host::new().await;
    let poll = Request::new("POST", &format!("{POLL_PATH}?wait=5m&lease=50ms"))
        .with_token(&host.user_token);
    let _unread = host.start_request(poll.with_unique_key()).await;
    let task = json!({"id": "a", "subject": "Work", "eligible_member_ids": ["ada", "bob"]});
    host.post(&host.user_token, "/v1/runs/docs/tools/task_create", task).await.expect_result();

    let entries = host.engine.run("docs").follow(0).await.unwrap().into_stream();
    let mut entries = std::pin::pin!(entries);
    let is_lost_turn =
        |event: &Event| matches!(event, Event::TurnEnded { ending: Ending::Lost, .. });
    while !with_timeout(entries.next()).await.unwrap().unwrap().events.iter().any(is_lost_turn) {}
    let path = "/v1/runs/docs/members/bob/turns?wait=0";
    assert_eq!(
        host.post(&host.user_token, path, json!({})).await.expect_result()["task"]["id"],
        "a"
    );
}

#[tokio::test]
async fn shutdown_ends_a_waiting_poll_with_retry_after() {
    let host = Host::new().await;
    let poll = Request::new("POST", &format!("{POLL_PATH}?wait=5m")).with_token(&host.user_token);
    let poll_stream = host.start_request(poll.with_unique_key()).await;
    host.wait_until_in_flight("polls", 1).await;
    host.server.stop().await;
    let response = Response::read(poll_stream).await;
    response.expect_error(503, "unavailable");
    assert!(response.head.contains("retry-after: 1"));
}
