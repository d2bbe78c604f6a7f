//! Invalid requests, slow clients and overload.

use std::time::Duration;

use orgrun::limits::REQUEST_BYTES;
use orgrun_server::{Config, Method};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::host::{Host, Request, Response, with_timeout};
use crate::mcp::create_rpc_request;

const TASK_CREATE_PATH: &str = "/v1/runs/docs/tools/task_create";

fn create_task_request(host: &Host) -> Request {
    Request::new("POST", TASK_CREATE_PATH).with_token(&host.user_token).with_unique_key()
}

#[tokio::test]
async fn malformed_body_is_rejected_on_every_kind_of_route() {
    let host = Host::new().await;
    let (turn, _) = host.start_turn("docs", "ada").await;
    let (initial_count, end) =
        (host.count_log_entries().await, format!("/v1/runs/docs/turns/{turn}/end"));
    let nested = format!(r#"{{"metadata": {}1{}}}"#, r#"{"a":"#.repeat(50_000), "}".repeat(50_000));
    let long_key = format!(r#"{{"{}": 1}}"#, "k".repeat(100_000));
    let bodies: [&[u8]; 7] = [
        b"{",
        b"7",
        b"{} {}",
        b"{\"subject\": \"\xff\"}",
        &[b'['; 100_000],
        nested.as_bytes(),
        long_key.as_bytes(),
    ];
    let poll = "/v1/runs/docs/members/bob/turns";
    for path in
        [TASK_CREATE_PATH, "/v1/runs", "/v1/runs/docs/pause", "/v1/runs/docs/members", poll, &end]
    {
        for body in bodies {
            let request = Request::new("POST", path)
                .body(body)
                .with_token(&host.user_token)
                .with_unique_key();
            let response = host.send(request).await;
            assert_eq!(
                (response.status, &response.parse_json()["ok"]),
                (400, &json!(false)),
                "{path}"
            );
            assert!(response.body.len() < 2000, "{path} echoes the request");
        }
    }
    for body in bodies {
        let response = host
            .send(create_rpc_request("", json!({})).body(body).with_token(&host.user_token))
            .await;
        assert!((400..500).contains(&response.status), "{response:?}");
    }
    assert_eq!(host.count_log_entries().await, initial_count);
}

#[tokio::test]
async fn error_message_names_the_invalid_parameter() {
    let host = Host::new().await;
    for (method, path, body, status, code, expected_text) in [
        ("POST", "docs/members/ada/turns?wait=soon", "", 400, "invalid_arguments", "`wait`"),
        ("POST", "docs/members/ada/turns?leese=1m", "", 400, "invalid_arguments", "leese"),
        ("POST", "docs/members/eve/turns", "", 404, "unknown_member", "ada, bob"),
        ("POST", "docs/turns/seven/end", "", 400, "invalid_arguments", "turn-7"),
        ("POST", "docs/turns/turn-7/end", "", 400, "invalid_context", "turn-7"),
        ("POST", "docs/pause", r#"{"now": 3}"#, 400, "invalid_arguments", "now"),
        ("POST", "docs/tools/task_make", "", 404, "unknown_tool", "task_create"),
        ("GET", "docs/log?after=-1", "", 400, "invalid_arguments", "after"),
        ("GET", "..%2Fdocs", "", 400, "invalid_arguments", "run name"),
        ("GET", "nope", "", 404, "unknown_run", "nope"),
        ("GET", "nope/log", "", 404, "unknown_run", "nope"),
        ("GET", "docs/pause", "", 405, "wrong_method", "Allow"),
        ("GET", "docs/nope", "", 404, "unknown_path", "/v1/runs"),
    ] {
        let request = Request::new(method, &format!("/v1/runs/{path}")).body(body);
        let message = host
            .send(request.with_token(&host.user_token).with_unique_key())
            .await
            .expect_error(status, code);
        assert!(message.contains(expected_text), "{path}: {message}");
    }
}

#[tokio::test]
async fn body_with_a_byte_order_mark_is_accepted() {
    let host = Host::new().await;
    host.send(create_task_request(&host).body("\u{feff}{\"subject\": \"Work\"}\r\n"))
        .await
        .expect_result();
}

#[tokio::test]
async fn oversized_request_is_rejected() {
    let host = Host::new().await;
    // Only the headers of this request are sent.
    let declared_length = create_task_request(&host).header("Content-Length", 1_u64 << 40);
    let actual_length = create_task_request(&host).body(vec![b' '; REQUEST_BYTES + 1]);
    let many_values = create_task_request(&host).body(format!("[{}0]", "[0],".repeat(300_000)));
    let over_mcp =
        create_rpc_request("", json!({}))
            .with_token(&host.user_token)
            .body(vec![b' '; REQUEST_BYTES + 1]);
    for request in [declared_length, actual_length, many_values, over_mcp] {
        host.send(request).await.expect_error(413, "limit_exceeded");
    }

    let mut chunked =
        host.start_request(create_task_request(&host).header("Transfer-Encoding", "chunked")).await;
    for _ in 0..5 {
        chunked.write_all(&[b"100000\r\n", &[b' '; 1 << 20][..], b"\r\n"].concat()).await.unwrap();
    }
    Response::read(chunked).await.expect_error(413, "limit_exceeded");
    assert_eq!(
        host.send(create_task_request(&host).header("Padding", "x".repeat(200_000))).await.status,
        431
    );
}

#[tokio::test]
async fn request_timeout_applies_to_slow_requests_but_not_to_long_polls_or_idle_connections() {
    let request_timeout = Duration::from_millis(200);
    let host = Host::with_config(Config { request_timeout, ..Config::default() }).await;
    let poll = Request::new("POST", "/v1/runs/docs/members/ada/turns?wait=5m");
    let poll = host.start_request(poll.with_token(&host.user_token).with_unique_key()).await;
    let whoami = Request::new("GET", "/v1/whoami").with_token(&host.user_token);
    let keep_alive_request = whoami.clone().header("Connection", "keep-alive");
    let (mut idle, mut reused) = (
        host.start_request(keep_alive_request.clone()).await,
        host.start_request(keep_alive_request).await,
    );
    for stream in [&mut idle, &mut reused] {
        assert_ne!(stream.read(&mut [0; 1024]).await.unwrap(), 0);
    }
    reused.write_all(b"GET /v1/ru").await.unwrap();

    for mut stream in [host.write_raw(b"").await, host.write_raw(b"POST /v1/ru").await, reused] {
        assert_eq!(
            with_timeout(stream.read(&mut [0; 1])).await.unwrap(),
            0,
            "the connection is closed"
        );
    }
    let truncated_body = create_task_request(&host).body("{").header("Content-Length", 100);
    host.send(truncated_body).await.expect_error(408, "too_slow");
    let truncated_export =
        Request::new("POST", "/v1/restore").body("{").header("Content-Length", 100);
    host.send(truncated_export.with_token(&host.user_token)).await.expect_error(408, "too_slow");

    idle.write_all(&whoami.to_bytes()).await.unwrap();
    Response::read(idle).await.expect_result();
    host.create_task("docs", "ada").await;
    Response::read(poll).await.expect_result();
}

#[track_caller]
fn assert_overloaded(response: Response) {
    response.expect_error(503, "overloaded");
    assert!(response.head.contains("retry-after: 1"));
}

#[tokio::test]
async fn requests_above_max_requests_are_rejected_while_writes_are_blocked() {
    let host = Host::with_config(Config { max_requests: 4, ..Config::default() }).await;
    let request = || create_task_request(&host).body(r#"{"subject": "Work", "owner": "ada"}"#);
    host.log.defer_appends();
    let mut blocked_streams = Vec::new();
    for _ in 0..4 {
        blocked_streams.push(host.start_request(request()).await);
    }
    while host.log.count_pending_appends() < 4 {
        tokio::task::yield_now().await;
    }
    assert_overloaded(host.send(request()).await);

    host.log.release();
    for stream in blocked_streams {
        Response::read(stream).await.expect_result();
    }
    host.send(request()).await.expect_result();
    assert_eq!(host.engine.run("docs").view().await.unwrap().tasks.len(), 5);
}

#[tokio::test]
async fn polls_followers_and_large_bodies_do_not_starve_other_calls() {
    let (max_requests, max_polls, max_followers, max_body_bytes) = (2, 8, 3, 1 << 20);
    let config =
        Config { max_requests, max_polls, max_followers, max_body_bytes, ..<_>::default() };
    let host = Host::with_config(config).await;
    let poll = Request::new("POST", "/v1/runs/docs/members/bob/turns?wait=5m");
    let follow = Request::new("GET", "/v1/runs/docs/log").header("Accept", "text/event-stream");
    let mut open_streams = Vec::new();
    for (kind, request, max_count) in
        [("polls", poll, max_polls), ("followers", follow, max_followers)]
    {
        let request = request.with_token(&host.user_token);
        for count in 1..=max_count {
            open_streams.push(host.start_request(request.clone().with_unique_key()).await);
            host.wait_until_in_flight(kind, count).await;
        }
        assert_overloaded(host.send(request.with_unique_key()).await);
    }
    let large = create_task_request(&host).header("Content-Length", max_body_bytes + (16 << 10));
    open_streams.push(host.start_request(large.clone()).await);
    host.wait_until_in_flight("body_bytes", max_body_bytes).await;
    assert_overloaded(host.send(large).await);
    host.create_task("docs", "ada").await;

    drop(open_streams);
    for kind in ["polls", "followers", "body_bytes"] {
        host.wait_until_in_flight(kind, 0).await;
    }
}

#[tokio::test]
async fn stalled_follower_blocks_no_writes_and_receives_every_entry() {
    let host = Host::new().await;
    let follow = Request::new("GET", "/v1/runs/docs/log").header("Accept", "text/event-stream");
    let mut stalled = host.start_request(follow.with_token(&host.user_token)).await;
    host.wait_until_in_flight("followers", 1).await;

    // 15 MB of log entries, which exceeds the socket buffers.
    let (client, description) = (host.create_client(), "x".repeat(60_000));
    for index in 0..250 {
        let task = json!({"subject": "Work", "description": description, "owner": "ada"});
        let reply =
            client.send(Method::POST, TASK_CREATE_PATH, Some(&format!("c{index}")), task).await;
        reply.unwrap().result.unwrap();
    }

    let (last_seq, mut received_seq) = (host.count_log_entries().await, 0);
    let mut lines = tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(&mut stalled));
    while received_seq < last_seq {
        if let Some(id) =
            with_timeout(lines.next_line()).await.unwrap().unwrap().strip_prefix("id: ")
        {
            received_seq += 1;
            assert_eq!(id, received_seq.to_string());
        }
    }
}

#[tokio::test]
async fn response_announces_the_close_exactly_when_the_request_body_is_unread() {
    let host = Host::new().await;
    let large_body = vec![b' '; 1 << 20];
    for (request, status, is_closed) in [
        (create_task_request(&host).header("Content-Length", REQUEST_BYTES + 1), 413, true),
        (
            Request::new("POST", TASK_CREATE_PATH).header("Content-Length", large_body.len()),
            401,
            true,
        ),
        (Request::new("POST", "/missing").header("Content-Length", large_body.len()), 404, true),
        (create_task_request(&host).body(large_body), 400, false),
        (Request::new("GET", "/v1/whoami").with_token(&host.user_token), 200, false),
    ] {
        let mut stream = host.start_request(request.header("Connection", "keep-alive")).await;
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(with_timeout(stream.read_u8()).await.unwrap());
        }
        let head = String::from_utf8(head).unwrap();
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{head}");
        assert_eq!(head.contains("connection: close"), is_closed, "{head}");
    }
}

#[tokio::test]
async fn request_head_is_limited_to_32_kib() {
    let host = Host::new().await;
    for (padding_bytes, status) in [(32_000, 200), (33_000, 431), (40_000, 431)] {
        let request = Request::new("GET", "/v1/whoami").with_token(&host.user_token);
        let response = host.send(request.header("Padding", "x".repeat(padding_bytes))).await;
        assert_eq!(response.status, status, "{padding_bytes}");
    }
}

#[tokio::test]
async fn event_stream_rejects_a_position_that_is_not_in_the_log() {
    let host = Host::new().await;
    let last_seq = host.count_log_entries().await;
    let follow = |query: &str| {
        Request::new("GET", &format!("/v1/runs/docs/log{query}"))
            .header("Accept", "text/event-stream")
            .with_token(&host.user_token)
    };
    for (request, expected) in [
        (follow("").header("Last-Event-ID", last_seq + 1), format!("ends at {last_seq}")),
        (follow(&format!("?after={}", last_seq + 1)), format!("ends at {last_seq}")),
        (follow("").header("Last-Event-ID", "abc"), "Last-Event-ID".into()),
    ] {
        let message = host.send(request).await.expect_error(400, "invalid_arguments");
        assert!(message.contains(&expected), "{message}");
    }
}
