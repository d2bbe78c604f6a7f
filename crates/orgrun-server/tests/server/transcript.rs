//! The transcript and progress routes.

use futures_util::StreamExt;
use serde_json::json;

use crate::host::{Host, with_timeout};

#[tokio::test]
async fn worker_appends_to_the_transcript_which_only_the_user_reads_or_follows() {
    let host = Host::new().await;
    let (turn, token) = host.start_turn("docs", "ada").await;
    let append_path = format!("/v1/runs/docs/turns/{turn}/transcript");
    let append = async |event| host.post(&token, &append_path, json!({"events": [event]})).await;
    append(json!({"type": "text", "text": format!("My token is {token}")})).await.expect_result();
    append(json!({"type": "song"})).await.expect_error(400, "invalid_arguments");

    let path = "/v1/runs/docs/transcript";
    assert_eq!(host.get(&token, path).await.status, 403);
    let page = host.get(&host.user_token, path).await.expect_result();
    assert_eq!(
        page["entries"][0]["event"],
        json!({"type": "text", "text": "My token is [masked]"})
    );
    assert_eq!(page["entries"][0]["member"], "ada");

    let stream_path = format!("{path}?after={}", page["cursor"]);
    let mut stream = std::pin::pin!(host.create_client().stream(&stream_path).await.unwrap());
    append(json!({"type": "tool_call", "name": "shell", "input": "make"})).await.expect_result();
    let chunk = with_timeout(stream.next()).await.unwrap().unwrap();
    assert!(String::from_utf8_lossy(&chunk).contains(r#""input":"make""#));

    let end_path = format!("/v1/runs/docs/turns/{turn}/end");
    host.post(&token, &end_path, json!({"outcome": "completed"})).await.expect_result();
    append(json!({"type": "text", "text": "Late"})).await.expect_error(409, "stale_turn");
}

#[tokio::test]
async fn progress_report_tells_a_worker_to_stop_at_the_limit() {
    let host = Host::new().await;
    let (turn, token) = host.start_turn("docs", "ada").await;
    let changes = json!({"max_tokens": 100});
    host.post(&host.user_token, "/v1/runs/docs/policy", changes).await.expect_result();
    let path = format!("/v1/runs/docs/turns/{turn}/progress");
    for (input_tokens, running) in [(99, true), (100, false)] {
        let progress = json!({"usage": {"input_tokens": input_tokens}, "conversation": "c1"});
        let result = host.post(&token, &path, progress).await.expect_result();
        assert_eq!(result, json!({"running": running}));
    }
}
