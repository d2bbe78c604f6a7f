//! The user's routes, called through the client, and their OpenAPI document.

use futures_util::StreamExt;
use orgrun::{Code, RunStatus, RunView, Summary};
use orgrun_server::{Client, LogPage, Method, Reasons, RunList};
use serde_json::{Value, json};

use crate::host::{Host, Request};

#[tokio::test]
async fn run_is_launched_controlled_and_deleted_over_the_network_and_in_process() {
    let host = Host::new().await;
    for client in [host.create_client(), Client::local(host.engine.clone(), None)] {
        let post = async |path: &str, body| {
            client.send(Method::POST, &format!("/v1/runs{path}"), None, body).await.unwrap().result
        };
        let task = json!({"id": "api", "subject": "Document the API"});
        let team = json!({"name": "new", "member": [{"id": "dev", "count": 2}], "task": [task]});
        let view = post("", team.clone()).await.unwrap();
        assert_eq!(post("", team).await.unwrap(), view, "launch is idempotent");

        post("/new/members", json!({"id": "eve"})).await.unwrap();
        post("/new/policy", json!({"max_turns": 7})).await.unwrap();
        post("/new/pause", Value::Null).await.unwrap();
        let RunView { summary, tasks } = client.get("/v1/runs/new").await.unwrap();
        assert_eq!((summary.status, summary.policy.max_turns), (RunStatus::Paused, Some(7)));
        assert_eq!((summary.members.len(), tasks.len()), (3, 1));
        assert_eq!(client.get::<Summary>("/v1/runs/new/summary").await.unwrap(), summary);
        assert_eq!(
            client.get::<Reasons>("/v1/runs/new/why?task=api").await.unwrap().tasks.len(),
            1
        );
        assert_eq!(client.get::<RunList>("/v1/runs").await.unwrap().runs[1].seq, summary.seq);

        let delete = async || client.send(Method::DELETE, "/v1/runs/new", None, Value::Null).await;
        assert_eq!(delete().await.unwrap().result.unwrap_err().code, Code::RunNotAccepting);
        post("/new/archive", Value::Null).await.unwrap();
        delete().await.unwrap().result.unwrap();
        assert_eq!(client.get::<Value>("/v1/runs/new").await.unwrap_err().code(), "unknown_run");
    }
    let invalid_client = Client::local(host.engine.clone(), Some("wrong".into()));
    let result = invalid_client.send(Method::POST, "/v1/runs/docs/pause", None, Value::Null).await;
    assert_eq!(result.unwrap_err().code(), "unauthorized");
}

#[tokio::test]
async fn launch_rejects_commands_and_paths() {
    let host = Host::new().await;
    for team in [
        json!({"name": "new", "member": [{"id": "eve", "command": ["true"]}]}),
        json!({"name": "new", "member": [{"id": "eve"}], "plan": "plan.toml"}),
    ] {
        host.post(&host.user_token, "/v1/runs", team).await.expect_error(400, "invalid_arguments");
    }
    let member = json!({"id": "eve", "command": ["true"]});
    host.post(&host.user_token, "/v1/runs/docs/members", member)
        .await
        .expect_error(400, "invalid_arguments");
}

#[tokio::test]
async fn control_with_an_idempotency_key_is_applied_once() {
    let host = Host::new().await;
    let pause =
        Request::new("POST", "/v1/runs/docs/pause").with_token(&host.user_token).with_key("p");
    host.send(pause.clone()).await.expect_result();
    host.post(&host.user_token, "/v1/runs/docs/resume", json!({})).await.expect_result();
    assert_eq!(host.send(pause).await.parse_json()["replayed"], true);
    assert_eq!(host.engine.run("docs").summary().await.unwrap().status, RunStatus::Idle);
}

#[tokio::test]
async fn log_is_readable_from_any_sequence_number_without_loading_the_run() {
    let host = Host::new().await.restart().await;
    let (client, last_seq) = (host.create_client(), host.count_log_entries().await);
    client.get::<RunList>("/v1/runs").await.unwrap();
    for after in 0..last_seq + 2 {
        let page: LogPage = client.get(&format!("/v1/runs/docs/log?after={after}")).await.unwrap();
        assert!(page.commits.iter().map(|entry| entry.seq).eq(after + 1..=last_seq));
    }
    assert_eq!(host.engine.loaded_run_count(), 0);

    let mut events = client.stream(&format!("/v1/runs/docs/log?after={last_seq}")).await.unwrap();
    host.create_task("docs", "ada").await;
    let event = String::from_utf8(events.next().await.unwrap().unwrap().into()).unwrap();
    let data = event.strip_prefix(&format!("id: {}\ndata: ", last_seq + 1)).unwrap();
    assert_eq!(serde_json::from_str::<orgrun::LogEntry>(data).unwrap().seq, last_seq + 1);
    host.server.stop().await;
    assert!(events.next().await.is_none());
}

#[tokio::test]
async fn failed_append_returns_a_storage_error() {
    let host = Host::new().await;
    host.log.fail_next_append();
    host.post(&host.user_token, "/v1/runs/docs/pause", json!({}))
        .await
        .expect_error(500, "storage");
}

#[tokio::test]
async fn metrics_are_labelled_by_route_template_and_not_by_request_path() {
    let host = Host::new().await;
    host.create_task("docs", "ada").await;
    host.get("", "/made-up").await;
    let metrics = host.get(&host.user_token, "/metrics").await.body;
    for line in [
        r#"_seconds_count{route="/v1/runs/{run}/tools/{tool}",status="200"} 1"#,
        r#"_seconds_count{route="unknown",status="404"} 1"#,
        r#"orgrun_runs{status="working"} 1"#,
    ] {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
}

#[test]
fn published_openapi_matches_the_generated_document() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../schema/openapi.json");
    let generated = format!("{:#}\n", orgrun_server::openapi());
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    let published = std::fs::read_to_string(path).unwrap();
    assert!(published == generated, "schema/openapi.json is stale: test with UPDATE_SCHEMAS=1");
}

#[test]
fn every_json_result_refers_to_a_named_schema() {
    let document = orgrun_server::openapi();
    let paths = document["paths"].as_object().unwrap();
    for operation in paths.values().flat_map(|methods| methods.as_object().unwrap().values()) {
        let (id, content) = (&operation["operationId"], &operation["responses"]["200"]["content"]);
        if id == "export" {
            assert!(content["application/jsonl"].is_object());
            continue;
        }
        let result = &content["application/json"]["schema"]["properties"]["result"];
        let pointer = result["$ref"].as_str().unwrap_or_else(|| panic!("{id} has {result}"));
        assert_ne!(pointer, "#/components/schemas/Json", "{id}");
        assert!(document.pointer(pointer.trim_prefix('#')).is_some(), "{id} refers to {pointer}");
    }
}

#[test]
fn operation_parameters_are_derived_from_the_handler() {
    let document = orgrun_server::openapi();
    let list_parameters = |path: &str, method: &str| {
        let parameters = document["paths"][path][method]["parameters"].as_array().unwrap();
        Value::from_iter(
            parameters.iter().map(|item| json!([item["in"], item["name"], item["required"]])),
        )
    };
    assert_eq!(
        list_parameters("/v1/runs/{run}/members/{member}/turns", "post"),
        json!([
            ["path", "run", true],
            ["path", "member", true],
            ["query", "lease", false],
            ["query", "wait", false],
            ["header", "Idempotency-Key", true],
        ])
    );
    assert_eq!(
        list_parameters("/v1/runs/{run}/diff", "get"),
        json!([["path", "run", true], ["query", "from", true], ["query", "to", false]])
    );
}

#[tokio::test]
async fn unnamed_fork_with_an_idempotency_key_creates_one_run() {
    let host = Host::new().await;
    let initial_count = host.engine.runs().await.unwrap().len();
    let fork = async |key| {
        let request = Request::new("POST", "/v1/runs/docs/fork").with_token(&host.user_token);
        host.send(request.with_key(key)).await.expect_result()["run"].clone()
    };
    let first_name = fork("first").await;
    assert_eq!(fork("first").await, first_name);
    assert_ne!(fork("second").await, first_name);
    assert_eq!(host.engine.runs().await.unwrap().len(), initial_count + 2);
}

#[tokio::test]
async fn launch_refuses_a_second_plan_that_reuses_finished_ids() {
    let host = Host::new().await;
    let launch = async |tasks: Value| {
        let team = json!({"name": "shop", "member": [{"id": "dev"}], "task": tasks});
        host.post(&host.user_token, "/v1/runs", team).await.parse_json()
    };
    assert_eq!(launch(json!([{"id": "1", "subject": "Write the login form"}])).await["ok"], true);
    let run = host.engine.run("shop");
    let turn = run.next_turn("dev").await.unwrap();
    turn.end(orgrun::TurnEnd::completed("done")).await.unwrap().result.unwrap();

    let second_plan = json!([
        {"id": "1", "subject": "Billing"},
        {"id": "2", "subject": "Refunds", "depends_on": ["1"]},
    ]);
    assert_eq!(launch(second_plan).await["ok"], false);
    assert_eq!(run.view().await.unwrap().tasks.len(), 1);
}
