//! MCP over raw HTTP. The workspace's `tests/clients` covers real MCP clients.

use serde_json::{Value, json};

use crate::host::{Host, Request, expect_string};

pub const ACCEPT: &str = "application/json, text/event-stream";

pub fn create_rpc_request(method: &str, params: Value) -> Request {
    create_rpc_request_for_path("/mcp", method, params)
}

fn create_rpc_request_for_path(path: &str, method: &str, params: Value) -> Request {
    Request::post(path, json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
        .header("Content-Type", "application/json")
        .header("Accept", ACCEPT)
}

/// Returns the structured reply, after asserting that the text content and `isError` match it.
pub async fn call_tool(host: &Host, token: &str, path: &str, params: Value) -> Value {
    let result = &host
        .send(create_rpc_request_for_path(path, "tools/call", params).with_token(token))
        .await
        .parse_json()["result"];
    let reply = result["structuredContent"].clone();
    assert_eq!(
        serde_json::from_str::<Value>(&expect_string(&result["content"][0]["text"])).unwrap(),
        reply
    );
    assert_eq!(result["isError"], reply["ok"] == false);
    reply
}

pub async fn list_tools(host: &Host, token: &str) -> Value {
    host.send(create_rpc_request("tools/list", json!({})).with_token(token)).await.parse_json()["result"]["tools"].clone()
}

#[tokio::test]
async fn tool_definitions_are_small_flat_and_need_no_approval() {
    let host = Host::new().await;
    let (member, writer) =
        (host.start_turn("docs", "ada").await.1, host.start_turn("docs", "wes").await.1);
    for (token, count, max_bytes) in
        [(&member, 9, 4000), (&writer, 14, 9000), (&host.user_token, 10, 9000)]
    {
        let tools = list_tools(&host, token).await;
        let serialized = tools.to_string();
        println!("{count} tools take {} bytes", serialized.len());
        assert!(serialized.len() <= max_bytes, "{} bytes", serialized.len());
        assert!(
            !["$ref", "oneOf", "anyOf", "allOf"].iter().any(|keyword| serialized.contains(keyword))
        );
        assert_eq!(tools.as_array().unwrap().len(), count);
        for tool in tools.as_array().unwrap() {
            let (schema, annotations) = (&tool["inputSchema"], &tool["annotations"]);
            let is_write = annotations["readOnlyHint"] != true;
            assert_eq!(
                (&schema["type"], &annotations["openWorldHint"]),
                (&json!("object"), &json!(false))
            );
            assert_eq!(annotations["destructiveHint"] == false, is_write);
            assert_eq!(schema["properties"]["call_id"]["type"] == "string", is_write);
            assert_eq!(
                schema["required"].as_array().unwrap().contains(&json!("call_id")),
                is_write
            );
        }
    }
}

#[tokio::test]
async fn call_id_comes_from_meta_or_from_the_argument_and_is_never_generated() {
    let host = Host::new().await;
    let create = async |meta: &Value, call_id: Value| {
        let arguments = json!({"subject": "Work", "call_id": call_id, "wait_for_previous": true});
        let params = json!({"name": "task_create", "arguments": arguments, "_meta": meta});
        call_tool(&host, &host.user_token, "/mcp", params).await
    };
    let mut meta = json!({"orgrun/callId": ""});
    for missing_id in [Value::Null, json!(""), json!(" ")] {
        assert_eq!(create(&meta, missing_id).await["error"]["code"], "invalid_context");
    }
    assert_eq!(create(&meta, json!(7)).await["replayed"], false);
    assert_eq!(create(&meta, json!("7")).await["replayed"], true);
    for key in ["agent-tool-call-request-id", "callId", "claudecode/toolUseId"] {
        meta[key] = json!(format!("é {key}"));
        assert_eq!(create(&meta, Value::Null).await["replayed"], false, "{key}");
        assert_eq!(create(&meta, Value::Null).await["replayed"], true, "{key}");
    }
    meta["orgrun/callId"] = json!("explicit");
    assert_eq!(create(&meta, json!(7)).await["replayed"], false);
    assert_eq!(create(&meta, json!(8)).await["replayed"], true);
    assert_eq!(host.engine.run("docs").view().await.unwrap().tasks.len(), 5);
}

#[tokio::test]
async fn model_retry_replays_although_the_client_id_is_new() {
    let host = Host::new().await;
    let (_, token) = host.start_turn("docs", "wes").await;
    let initial_count = host.engine.run("docs").view().await.unwrap().tasks.len();
    let calls = [("A", false), ("A", true), ("B", false), ("C", false), ("B", true), ("A", true)];
    for (index, (subject, is_replayed)) in calls.into_iter().enumerate() {
        let arguments = json!({"subject": subject, "call_id": "1"});
        let meta = json!({"claudecode/toolUseId": format!("toolu_{index}")});
        let params = json!({"name": "task_create", "arguments": arguments, "_meta": meta});
        let reply = call_tool(&host, &token, "/mcp", params).await;
        assert_eq!((&reply["ok"], &reply["replayed"]), (&json!(true), &json!(is_replayed)));
    }
    assert_eq!(host.engine.run("docs").view().await.unwrap().tasks.len(), initial_count + 3);

    let without_client_id =
        json!({"name": "task_create", "arguments": {"subject": "D", "call_id": "1"}});
    let reply = call_tool(&host, &token, "/mcp", without_client_id).await;
    assert_eq!(reply["error"]["code"], "call_id_conflict");
}

#[tokio::test]
async fn refusal_is_a_tool_result_and_the_token_determines_the_caller() {
    let host = Host::new().await;
    let (_, token) = host.start_turn("docs", "ada").await;
    for (name, arguments, code) in [
        ("task_create", json!({"subject": "Mine", "call_id": "a"}), "not_writer"),
        ("task_note", json!({"text": "Hm", "member": "wes", "call_id": "b"}), "invalid_arguments"),
        ("task_note", json!({"text": "Hm", "call_id": "c\r\nHost: x"}), "invalid_arguments"),
        ("../pause", json!({"call_id": "d"}), "unknown_tool"),
    ] {
        let reply =
            call_tool(&host, &token, "/mcp", json!({"name": name, "arguments": arguments})).await;
        assert_eq!(reply["error"]["code"], code);
    }
    assert_eq!(call_tool(&host, &token, "/mcp", json!({"name": "team_status"})).await["ok"], true);
}

#[tokio::test]
async fn user_token_requires_the_run_parameter_unless_there_is_one_run() {
    let host = Host::new().await;
    host.create_task("docs", "ada").await;
    let list =
        async |path| call_tool(&host, &host.user_token, path, json!({"name": "task_list"})).await;
    assert_ne!(list("/mcp").await["result"]["tasks"], json!([]));
    host.launch_run("other").await;
    assert!(expect_string(&list("/mcp").await["error"]["message"]).contains("docs, other"));
    assert_eq!(list("/mcp?run=other").await["result"]["tasks"], json!([]));
    assert_eq!(list("/mcp?run=docs/pause%3F").await["error"]["code"], "invalid_arguments");
}

#[tokio::test]
async fn client_of_an_older_protocol_revision_works_across_a_restart() {
    let host = Host::new().await;
    let client = json!({"name": "old", "version": "1"});
    let params = json!({"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": client});
    let response = host
        .send(create_rpc_request("initialize", params).with_token(&host.user_token))
        .await
        .parse_json();
    assert_eq!(response["result"]["protocolVersion"], "2025-03-26");
    let host = host.restart().await;
    assert_eq!(list_tools(&host, &host.user_token).await[0]["name"], "task_create");
}

#[tokio::test]
async fn task_get_is_paged_for_the_user() {
    let host = Host::new().await;
    let task = json!({"id": "a", "subject": "Work", "description": "x".repeat(60_000)});
    host.post(&host.user_token, "/v1/runs/docs/tools/task_create", task).await.expect_result();
    let params = json!({"name": "task_get", "arguments": {"id": "a"}});
    let response = host
        .send(create_rpc_request("tools/call", params).with_token(&host.user_token))
        .await
        .parse_json();
    let reply = &response["result"]["structuredContent"];
    assert_eq!(reply["ok"], true);
    assert!(reply.to_string().len() < 32 << 10);
}
