//! The user's decisions over HTTP, and the tools of review turns and models over MCP.

use serde_json::{Value, json};

use crate::host::{Host, Request, expect_string};
use crate::mcp::{call_tool, list_tools};

async fn call_mcp_tool(host: &Host, token: &str, name: &str, arguments: Value) -> Value {
    call_tool(host, token, "/mcp", json!({"name": name, "arguments": arguments})).await
}

#[tokio::test]
async fn message_from_the_user_refuses_only_the_submission_of_a_model() {
    let host = Host::new().await;
    let start_turn_with_mail = async |member: &str| {
        let (_, token) = host.start_turn("docs", member).await;
        let mail = json!({"to": member, "text": "Use sqlite."});
        host.post(&host.user_token, "/v1/runs/docs/tools/message_send", mail).await.expect_result();
        token
    };
    let (path, output) = ("/v1/runs/docs/tools/task_complete", json!({"output": "Done"}));

    let token = start_turn_with_mail("ada").await;
    let complete = async |call_id: &str| {
        let arguments = json!({"output": "Done", "call_id": call_id});
        call_mcp_tool(&host, &token, "task_complete", arguments).await
    };
    let refusal = &complete("1").await["error"];
    assert_eq!(refusal["code"], "unread_mail");
    assert!(expect_string(&refusal["message"]).contains("Use sqlite."), "{refusal}");
    assert_eq!(complete("2").await["result"]["status"], "completed");

    let token = start_turn_with_mail("bob").await;
    let result = host.post(&token, path, output.clone()).await.expect_result();
    assert_eq!((&result["status"], &result["unread_mail"]), (&json!("completed"), &json!(1)));

    let token = start_turn_with_mail("wes").await;
    let request = Request::post(path, output).with_token(&token).with_unique_key();
    host.send(request.header("Orgrun-Model-Call", "true")).await.expect_error(409, "unread_mail");
}

#[tokio::test]
async fn review_turn_has_the_tools_of_a_reviewer_and_the_user_approves_last() {
    let host = Host::new().await;
    let gates = orgrun::Verification {
        reviewers: vec!["bob".into()],
        approval: orgrun::Approval::BeforeCompletion,
        ..Default::default()
    };
    let team = orgrun::Team::new("app").member("ada").member("bob");
    let team = orgrun::Team { verification: Some(gates), ..team };
    host.engine.launch(team, orgrun::Agents::new()).await.unwrap();
    let user = &host.user_token;
    let (turn, token) = host.start_turn("app", "ada").await;
    let end = json!({"outcome": "completed"});
    host.post(&token, &format!("/v1/runs/app/turns/{turn}/end"), end).await.expect_result();

    let review = host.post(user, "/v1/runs/app/members/bob/turns", json!({})).await.expect_result();
    let (token, task) = (expect_string(&review["token"]), &review["task"]["id"]);
    let tools = list_tools(&host, &token).await;
    let has_tool = |name: &str| tools.as_array().unwrap().iter().any(|tool| tool["name"] == name);
    let names = ["task_approve", "task_reject", "task_complete", "task_ask"];
    assert_eq!(names.map(has_tool), [true, true, false, false]);
    let row = &call_mcp_tool(&host, &token, "task_list", json!({})).await["result"]["tasks"][0];
    assert_eq!(row["status"], "submitted");
    call_mcp_tool(&host, &token, "task_approve", json!({"call_id": "1"})).await;
    let reply = call_mcp_tool(&host, &token, "task_get", json!({"id": task})).await;
    assert_eq!(reply["result"]["stage"], "approval");

    let approve = |submission: &str| {
        let body = json!({"task": task, "submission": submission});
        host.send(Request::post("/v1/runs/app/approve", body).with_token(user).with_key(submission))
    };
    approve("turn-9").await.expect_error(409, "not_waiting");
    assert_eq!(approve(&turn).await.expect_result(), json!({"approved": [task]}));
    assert_eq!(approve(&turn).await.parse_json()["replayed"], true);
    assert_eq!(host.engine.run("app").summary().await.unwrap().counts.completed, 1);
}
