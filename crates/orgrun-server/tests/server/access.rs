//! Authentication, authorization and origin checks.

use std::collections::BTreeSet;

use orgrun::store::MemoryLog;
use orgrun::{Tool, replay::Moment};
use orgrun_server::{Config, Tokens};
use serde_json::{Value, json};

use crate::host::{Host, Request, Response};
use crate::mcp::create_rpc_request;

/// The expected status of each route for each valid token. `{turn}` and `{member}` are ada's.
const MATRIX: &str = r#"
                                                        user member turn ended bob's-member bob's-turn foreign-member foreign-turn
GET    /v1/whoami                                       200  200    200  200   200 200 200 200
POST   /v1/token/rotate                                 200  403    403  403   403 403 403 403
GET    /v1/runs                                         200  200    200  409   200 200 200 200
POST   /v1/runs                                         200  403    403  403   403 403 403 403  {"name":"new","member":[{"id":"eve"}]}
GET    /v1/runs/{run}                                   200  403    403  403   403 403 403 403
DELETE /v1/runs/{run}                                   409  403    403  403   403 403 403 403
GET    /v1/runs/{run}/summary                           200  403    403  403   403 403 403 403
GET    /v1/runs/{run}/why                               200  403    403  403   403 403 403 403
GET    /v1/runs/{run}/log                               200  403    403  403   403 403 403 403
GET    /v1/runs/{run}/tools                             200  403    200  200   403 200 403 403
POST   /v1/runs/{run}/tools/task_create                 200  403    403  409   403 403 403 403  {"subject":"More"}
POST   /v1/runs/{run}/tools/task_graph_create           200  403    403  409   403 403 403 403  {"tasks":[{"subject":"More"}]}
POST   /v1/runs/{run}/tools/task_update                 200  403    403  409   403 403 403 403  {"id":"spare","priority":0}
POST   /v1/runs/{run}/tools/task_cancel                 200  403    403  409   403 403 403 403  {"id":"spare"}
POST   /v1/runs/{run}/tools/task_reassign               200  403    403  409   403 403 403 403  {"id":"spare","owner":"bob"}
POST   /v1/runs/{run}/tools/task_complete               403  403    200  409   403 403 403 403  {"id":"{task}","output":"Done"}
POST   /v1/runs/{run}/tools/task_fail                   403  403    200  409   403 403 403 403  {"id":"{task}","reason":"No"}
POST   /v1/runs/{run}/tools/task_ask                    403  403    200  409   403 200 403 403  {"question":"Why?"}
POST   /v1/runs/{run}/tools/task_approve                403  403    403  409   403 403 403 403
POST   /v1/runs/{run}/tools/task_reject                 403  403    403  409   403 403 403 403  {"feedback":"No"}
POST   /v1/runs/{run}/tools/task_note                   200  403    200  409   403 403 403 403  {"id":"{task}","text":"Note"}
POST   /v1/runs/{run}/tools/message_send                200  403    200  409   403 200 403 403  {"to":"coordinator","text":"Hi"}
POST   /v1/runs/{run}/tools/inbox_read                  400  403    200  409   403 200 403 403
POST   /v1/runs/{run}/tools/task_get                    200  403    200  409   403 200 403 403  {"id":"spare"}
POST   /v1/runs/{run}/tools/task_list                   200  403    200  409   403 200 403 403
POST   /v1/runs/{run}/tools/team_status                 200  403    200  409   403 200 403 403
POST   /v1/runs/{run}/members/{member}/turns?wait=0     204  204    403  403   403 403 403 403
POST   /v1/runs/{run}/turns/{turn}/heartbeat            200  200    200  403   403 403 403 403
POST   /v1/runs/{run}/turns/{turn}/end                  200  200    200  403   403 403 403 403  {"outcome":"ok"}
POST   /v1/runs/{run}/turns/{turn}/progress             200  200    200  403   403 403 403 403  {"usage":{"input_tokens":1}}
POST   /v1/runs/{run}/turns/{turn}/transcript           200  200    200  403   403 403 403 403  {"events":[]}
GET    /v1/runs/{run}/transcript                        200  403    403  403   403 403 403 403
POST   /v1/runs/{run}/sync                              200  403    403  403   403 403 403 403  {"tasks":[]}
POST   /v1/runs/{run}/pause                             200  403    403  403   403 403 403 403
POST   /v1/runs/{run}/resume                            200  403    403  403   403 403 403 403
POST   /v1/runs/{run}/retry                             200  403    403  403   403 403 403 403
POST   /v1/runs/{run}/interrupt                         200  403    403  403   403 403 403 403  {"turn":"{turn}"}
POST   /v1/runs/{run}/archive                           200  403    403  403   403 403 403 403
POST   /v1/runs/{run}/policy                            200  403    403  403   403 403 403 403  {"max_turns":99}
POST   /v1/runs/{run}/members                           200  403    403  403   403 403 403 403  {"id":"eve"}
POST   /v1/runs/{run}/members/{member}/token            200  403    403  403   403 403 403 403
POST   /v1/runs/{run}/members/{member}/revoke           200  403    403  403   403 403 403 403
POST   /v1/runs/{run}/answer                            409  403    403  403   403 403 403 403  {"task":"spare","text":"Yes"}
POST   /v1/runs/{run}/approve                           409  403    403  403   403 403 403 403  {"task":"spare"}
POST   /v1/runs/{run}/approve_plan                      409  403    403  403   403 403 403 403
POST   /v1/runs/{run}/reject                            409  403    403  403   403 403 403 403  {"task":"spare","feedback":"No"}
POST   /v1/runs/{run}/steer                             200  403    403  403   403 403 403 403  {"task":"{task}","text":"Faster"}
POST   /v1/runs/{run}/cancel                            200  403    403  403   403 403 403 403  {"task":"{task}"}
POST   /v1/runs/{run}/goal                              200  403    403  403   403 403 403 403  {"goal":"Ship"}
GET    /v1/runs/{run}/task_diff?task=spare              404  403    403  403   403 403 403 403
GET    /v1/runs/{run}/jobs/{job}/output                 404  403    403  403   403 403 403 403
GET    /v1/runs/{run}/replay?at=2                       200  403    403  403   403 403 403 403
GET    /v1/runs/{run}/diff?from=2                       200  403    403  403   403 403 403 403
GET    /v1/runs/{run}/turns/{turn}                      200  403    403  403   403 403 403 403
GET    /v1/runs/{run}/report                            200  403    403  403   403 403 403 403
GET    /v1/runs/{run}/verify                            200  403    403  403   403 403 403 403
POST   /v1/runs/{run}/fork                              200  403    403  403   403 403 403 403
GET    /v1/runs/{run}/export                            200  403    403  403   403 403 403 403
POST   /v1/restore                                      400  403    403  403   403 403 403 403
GET    /v1/verify                                       200  403    403  403   403 403 403 403
POST   /mcp?run={run}                                   200  403    200  200   403 200 403 403  {"jsonrpc":"2.0","id":1,"method":"tools/list"}
GET    /metrics                                         200  403    403  403   403 403 403 403
"#;

struct Row {
    method: &'static str,
    path: &'static str,
    statuses: Vec<u16>,
    body: &'static str,
}

fn parse_rows() -> impl Iterator<Item = Row> {
    MATRIX.lines().skip(2).map(|line| {
        let fields = Vec::from_iter(line.split_whitespace());
        let statuses = fields[2..10].iter().map(|status| status.parse().unwrap()).collect();
        Row { method: fields[0], path: fields[1], statuses, body: fields.get(10).unwrap_or(&"") }
    })
}

/// A host with one token of every kind.
struct Fixture {
    host: Host,
    /// In the order of the matrix's columns.
    valid_tokens: [String; 8],
    /// Every route rejects these with 401.
    invalid_tokens: Vec<String>,
    turn: String,
    task: String,
}

async fn create_fixture() -> Fixture {
    let host = Host::new().await;
    let user = host.user_token.clone();
    let spare = json!({"id": "spare", "subject": "Spare", "owner": "wes"});
    host.post(&user, "/v1/runs/docs/tools/task_create", spare).await.expect_result();
    let end = async |(turn, token): (String, String)| {
        let path = format!("/v1/runs/docs/turns/{turn}/end");
        host.post(&token, &path, json!({"outcome": "completed"})).await.expect_result();
        token
    };
    let revoked_member = host.issue_member_token("docs", "ada").await;
    let revoked_turn = end(host.start_turn("docs", "ada").await).await;
    host.post(&user, "/v1/runs/docs/members/ada/revoke", json!({})).await.expect_result();
    let ended_token = end(host.start_turn("docs", "ada").await).await;
    let (turn, running_token) = host.start_turn("docs", "ada").await;
    let task = host.engine.run("docs").view().await.unwrap().tasks.pop().unwrap().id.to_string();

    host.launch_run("other").await;
    let valid_tokens = [
        user.clone(),
        host.issue_member_token("docs", "ada").await,
        running_token.clone(),
        ended_token,
        host.issue_member_token("docs", "bob").await,
        host.start_turn("docs", "bob").await.1,
        host.issue_member_token("other", "ada").await,
        host.start_turn("other", "ada").await.1,
    ];
    let log = MemoryLog::new().with_secret([9; 32]);
    let other_store = orgrun::Engine::start(std::sync::Arc::new(log), Default::default()).await;
    // The signature of a turn's token, followed by the user's claims.
    let forged = [&running_token[..39], &user[39..]].concat();
    let invalid_tokens = vec![
        String::new(),
        "wrong".into(),
        user[..user.len() - 1].into(),
        forged,
        Tokens::new(&other_store.unwrap()).issue_user_token(),
        revoked_member,
        revoked_turn,
    ];
    Fixture { host, valid_tokens, invalid_tokens, turn, task }
}

impl Fixture {
    fn build_request(&self, row: &Row, token: &str) -> Request {
        let substitute = |text: &str| {
            let text =
                text.replace("{run}", "docs").replace("{member}", "ada").replace("{job}", "job-1");
            text.replace("{turn}", &self.turn).replace("{task}", &self.task)
        };
        Request::new(row.method, &substitute(row.path))
            .header("Content-Type", "application/json")
            .header("Accept", if row.path.starts_with("/mcp") { crate::mcp::ACCEPT } else { "*/*" })
            .body(substitute(row.body))
            .with_token(token)
            .with_unique_key()
    }

    async fn assert_status(&self, row: &Row, request: Request, status: u16, caller: &str) {
        let initial_count = self.host.count_log_entries().await;
        let response = self.host.send(request).await;
        assert_eq!(
            response.status, status,
            "{} {} by {caller}: {response:?}",
            row.method, row.path
        );
        // A refusal on the state of the task graph is stored as a receipt.
        if status >= 400 && !response.body.contains("not_waiting") {
            assert_eq!(
                self.host.count_log_entries().await,
                initial_count,
                "{} wrote for {caller}",
                row.path
            );
        }
    }
}

#[tokio::test]
async fn every_route_returns_the_expected_status_for_every_token() {
    for row in parse_rows() {
        let mut fixture = create_fixture().await;
        for (index, token) in fixture.invalid_tokens.iter().enumerate() {
            fixture
                .assert_status(
                    &row,
                    fixture.build_request(&row, token),
                    401,
                    &format!("invalid token {index}"),
                )
                .await;
        }
        for (column, status) in row.statuses.iter().enumerate() {
            let initial_count = fixture.host.count_log_entries().await;
            let request = fixture.build_request(&row, &fixture.valid_tokens[column]);
            fixture.assert_status(&row, request, *status, &format!("column {column}")).await;
            if fixture.host.count_log_entries().await != initial_count {
                fixture = create_fixture().await;
            }
        }
    }
}

#[test]
fn matrix_covers_every_route_and_tool() {
    let tested = parse_rows()
        .filter(|row| row.path.starts_with("/v1"))
        .map(|row| (row.method.to_lowercase(), row.path.split('?').next().unwrap().to_owned()));
    let openapi = orgrun_server::openapi();
    let described = openapi["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(|method| (method.clone(), path.clone()))
    });
    assert_eq!(BTreeSet::from_iter(tested), BTreeSet::from_iter(described));
    assert!(Tool::ALL.iter().all(|tool| MATRIX.contains(&format!("/tools/{tool} "))));
}

#[tokio::test]
async fn foreign_host_or_origin_is_rejected_on_every_route() {
    let fixture = create_fixture().await;
    let foreign_headers = [
        ("Host", "evil.example"),
        ("Host", "localhost.evil.example"),
        ("Host", "localhost:80@evil.example"),
        ("Host", ""),
        ("Origin", "https://evil.example"),
        ("Origin", "http://localhost:1"),
        ("Origin", "null"),
    ];
    for row in parse_rows() {
        for (name, value) in foreign_headers {
            let request = fixture.build_request(&row, &fixture.host.user_token).header(name, value);
            fixture.assert_status(&row, request, 403, value).await;
        }
    }
}

#[tokio::test]
async fn loopback_and_public_hosts_are_accepted_with_a_matching_origin() {
    let public_hosts = vec!["team.example".into()];
    let host = Host::with_config(Config { public_hosts, ..Config::default() }).await;
    for (name, origin, status) in [
        ("127.0.0.1:7", "http://127.0.0.1:7", 200),
        ("[::1]:7", "http://[::1]:7", 200),
        ("Team.Example", "https://team.example", 200),
        ("localhost:7", "https://team.example", 200),
        ("team.example", "https://team.example:8443", 403),
    ] {
        let request = Request::new("GET", "/v1/runs").header("Host", name).header("Origin", origin);
        assert_eq!(
            host.send(request.with_token(&host.user_token)).await.status,
            status,
            "{name} {origin}"
        );
    }
}

#[tokio::test]
async fn agent_token_lists_only_its_run_and_reports_its_identity() {
    let Fixture { host, valid_tokens, turn, .. } = create_fixture().await;
    let list_run_names = async |token| {
        let list = host.get(token, "/v1/runs").await.expect_result();
        Value::from_iter(list["runs"].as_array().unwrap().iter().map(|run| run["run"].clone()))
    };
    assert_eq!(list_run_names(&valid_tokens[0]).await, json!(["docs", "other"]));
    assert_eq!(list_run_names(&valid_tokens[1]).await, json!(["docs"]));
    assert_eq!(list_run_names(&valid_tokens[7]).await, json!(["other"]));
    assert_eq!(
        host.get(&valid_tokens[2], "/v1/whoami").await.expect_result(),
        json!({"kind": "turn", "run": "docs", "member": "ada", "turn": turn})
    );
}

#[tokio::test]
async fn revocation_rejects_a_running_turn_and_a_waiting_poll() {
    let host = Host::new().await;
    let (_, running_token) = host.start_turn("docs", "bob").await;
    let member = host.issue_member_token("docs", "ada").await;
    let poll = Request::new("POST", "/v1/runs/docs/members/ada/turns?wait=5m");
    let poll_stream = host.start_request(poll.with_token(&member).with_unique_key()).await;
    host.wait_until_in_flight("polls", 1).await;

    for member in ["ada", "bob"] {
        let path = format!("/v1/runs/docs/members/{member}/revoke");
        host.post(&host.user_token, &path, json!({})).await.expect_result();
    }
    host.create_task("docs", "ada").await;
    Response::read(poll_stream).await.expect_error(401, "unauthorized");
    assert_eq!(host.engine.run("docs").summary().await.unwrap().turns_started, 1);
    for body in [json!({"output": "Done"}), json!({"nonsense": 1})] {
        let response = host.post(&running_token, "/v1/runs/docs/tools/task_complete", body).await;
        response.expect_error(401, "unauthorized");
    }
    host.send(create_rpc_request("tools/list", json!({})).with_token(&running_token))
        .await
        .expect_error(401, "unauthorized");
}

#[tokio::test]
async fn tokens_survive_a_restart_but_not_a_fork_or_a_new_run_of_the_same_name() {
    let host = Host::new().await;
    let tokens =
        [host.issue_member_token("docs", "ada").await, host.start_turn("docs", "ada").await.1];
    let host = host.restart().await;
    let send_heartbeat = async |token: &str, run: &str| {
        host.post(token, &format!("/v1/runs/{run}/turns/turn-1/heartbeat"), json!({})).await
    };
    let history = host.engine.run("docs").history();
    history
        .fork(&host.engine, Moment::Seq(host.count_log_entries().await), "copy".into())
        .await
        .unwrap();
    for token in &tokens {
        assert_eq!(send_heartbeat(token, "docs").await.expect_result(), json!({"running": true}));
        send_heartbeat(token, "copy").await.expect_error(403, "forbidden");
    }

    host.post(&host.user_token, "/v1/runs/docs/archive", json!({})).await.expect_result();
    host.send(Request::new("DELETE", "/v1/runs/docs").with_token(&host.user_token))
        .await
        .expect_result();
    send_heartbeat(&tokens[1], "docs").await.expect_error(401, "unauthorized");
    host.launch_run("docs").await;
    host.start_turn("docs", "ada").await;
    for token in &tokens {
        send_heartbeat(token, "docs").await.expect_error(401, "unauthorized");
    }
}

#[tokio::test]
async fn token_in_a_turn_output_is_redacted() {
    let host = Host::new().await;
    let (turn, token) = host.start_turn("docs", "ada").await;
    let lookalike = format!("orgrun_{}", "Ab".repeat(30));
    let issued = host.post(&host.user_token, "/v1/runs/docs/members/ada/token", json!({})).await;
    let member_token = crate::host::expect_string(&issued.expect_result()["token"]);
    let output = format!("é{token}\n{} {member_token}, {lookalike} orgrun_core", host.user_token);
    let end = json!({"outcome": "completed", "output": output});
    host.post(&token, &format!("/v1/runs/docs/turns/{turn}/end"), end).await.expect_result();
    assert_eq!(
        host.get(&host.user_token, "/v1/runs/docs").await.expect_result()["tasks"][0]["output"],
        format!("é[masked]\n[masked] [masked], {lookalike} orgrun_core")
    );
}
