//! Every run is reachable through any host, and through a command that has no host.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::database::Server;
use super::{Host, HttpClient, LONG_LEASE, get_holder_url, read_response, wait_for_event};
use crate::harness::{TestDirectory, wait_until};

#[test]
fn any_host_forwards_requests_to_the_holder() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let (directory, store) = (TestDirectory::new(), database.url() + LONG_LEASE);
    let [a, b, c] = ["a", "b", "c"].map(|name| Host::start(&directory, name, &store, ""));
    a.client.launch_run("docs", &["api"]);
    b.client.launch_run("docs", &["api"]);
    let accept = "Accept: text/event-stream\r\n";
    let mut events = c.client.send_request("GET /v1/runs/docs/log", accept, &Value::Null).unwrap();
    wait_for_event(&mut events, "id: 1");

    let member = b.client.call("POST /v1/runs/docs/members/dev/token", "-", Value::Null);
    let poll = "POST /v1/runs/docs/members/dev/turns";
    let turn = c.client.with_token(&member["token"]).call(poll, "poll", Value::Null);
    let turn_client = b.client.with_token(&turn["token"]);
    assert_eq!(turn_client.get("/v1/whoami")["member"], "dev");
    let mcp_calls = [
        (&turn_client, "task_note", json!({"text": "from the turn", "call_id": "1"})),
        (&c.client, "task_create", json!({"subject": "from the user", "call_id": "2"})),
    ];
    for (client, tool, arguments) in mcp_calls {
        let params = json!({"name": tool, "arguments": arguments});
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        let headers =
            "Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2025-06-18\r\n";
        let (status, reply) =
            read_response(client.send_request("POST /mcp", headers, &call).unwrap()).unwrap();
        assert!(status == 200 && reply["result"]["isError"] != true, "{reply}");
    }
    wait_for_event(&mut events, "from the turn");
    wait_for_event(&mut events, "from the user");
    assert_eq!(get_holder_url(&database, "docs"), a.client.url);

    let forwarded =
        b.client.send_request("GET /v1/runs/docs", "Orgrun-Forwarded: 1\r\n", &Value::Null);
    assert_eq!(read_response(forwarded.unwrap()).unwrap().0, 421);
    let fork = b.client.try_call("POST /v1/runs/docs/fork", "-", &json!({"name": "docs"})).unwrap();
    assert_eq!(fork.1["error"]["code"], "run_exists");

    // After a clean stop another host takes the run over without a request, and the turn continues.
    let stopped_url = a.client.url.clone();
    a.process.send_signal(Signal::TERM);
    assert_eq!(a.process.wait_for_exit().0, Some(130));
    wait_until("the takeover", || {
        ![stopped_url.as_str(), ""].contains(&get_holder_url(&database, "docs").as_str())
    });
    let end = format!("POST /v1/runs/docs/turns/{}/end", turn["turn"].as_str().unwrap());
    turn_client.call(&end, "-", json!({"outcome": "completed", "output": "done"}));
    assert_eq!(c.client.get("/v1/runs/docs")["tasks"][0]["status"], "completed");
}

#[test]
fn inactive_run_is_released() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let directory = TestDirectory::new();
    let host = Host::start(&directory, "a", &(database.url() + LONG_LEASE), "");
    host.client.launch_run("docs", &[]);
    host.client.call("POST /v1/runs/docs/archive", "-", Value::Null);
    wait_until("the release", || database.run_sql("SELECT holder IS NULL FROM orgrun_runs") == "t");
    host.client.call("DELETE /v1/runs/docs", "-", Value::Null);
    wait_until("the name to be released", || {
        database.run_sql("SELECT count(*) FROM orgrun_runs") == "0"
    });
}

#[test]
fn commands_need_no_host_and_read_commands_write_nothing() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let (directory, store) = (TestDirectory::new(), database.url() + LONG_LEASE);
    let run_orgrun = |arguments: &str| {
        directory.expect_success(&format!("ORGRUN_STORE='{store}' orgrun {arguments}"))
    };
    run_orgrun("list");
    // Without a store, `ui` would accept writes that are never persisted.
    directory.expect_exit(1, &format!("orgrun ui --store '{store}'"));
    assert_eq!(database.run_sql("SELECT to_regclass('orgrun_store')"), "");

    let host = Host::start(&directory, "a", &store, "");
    host.client.launch_run("docs", &["api"]);
    let run_read_commands = || {
        let rows = "SELECT xmin, * FROM orgrun_runs; SELECT last_value FROM orgrun_hosts_id_seq";
        let before = database.run_sql(rows);
        let outputs = ["status", "why", "log", "list", "verify", "export"].map(run_orgrun);
        assert_eq!(database.run_sql(rows), before);
        outputs.concat()
    };
    run_orgrun(r#"call task_create '{"subject": "through the holder"}'"#);
    assert_eq!(get_holder_url(&database, "docs"), host.client.url);
    assert!(run_read_commands().contains("through the holder"));
    let mut page = directory.spawn(&format!("orgrun ui --data page --store '{store}'"));
    page.wait_for_line("http://");
    let page_client = HttpClient::from_host_file(&directory, "page");
    let mut events = page_client
        .send_request("GET /v1/runs/docs/log", "Accept: text/event-stream\r\n", &Value::Null)
        .unwrap();
    wait_for_event(&mut events, "through the holder");
    let second = directory.expect_exit(1, &format!("orgrun serve --data a --store '{store}'"));
    let expected_process = format!("process {} ", host.process.child.id());
    assert!(second.stderr.contains(&expected_process), "{second:?}");
    assert!(second.stderr.contains("choose another data"), "{second:?}");

    host.process.send_signal(Signal::TERM);
    host.process.wait_for_exit();
    run_orgrun(r#"call task_create '{"subject": "with no host"}'"#);
    wait_for_event(&mut events, "with no host");
    assert!(run_read_commands().contains("with no host"));
    assert_eq!(database.run_sql("SELECT holder FROM orgrun_runs"), "0");
    assert!(!directory.path(".orgrun").exists());
}

#[test]
fn export_and_restore_move_a_run_between_sled_and_postgres() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let (directory, store) = (TestDirectory::new(), format!("--store '{}'", database.url()));
    directory.expect_success("orgrun demo --pace 1ms");
    let original = directory.expect_success("orgrun export");
    // The data directory's host must not be used when `--store` names another store.
    let mut local = directory.spawn("orgrun serve");
    local.wait_for_line("Serving");
    directory.expect_success(&format!(
        "orgrun export | orgrun restore - {store} && orgrun verify {store}"
    ));
    assert_ne!(database.run_sql("SELECT count(*) FROM orgrun_records"), "0");
    directory.expect_success(&format!("orgrun export {store} | orgrun restore - --data back"));
    assert_eq!(directory.expect_success("orgrun export --data back"), original);
    let duplicate = directory.expect_exit(1, &format!("orgrun export | orgrun restore - {store}"));
    assert!(duplicate.stderr.contains("exists"), "{duplicate:?}");
}

#[test]
fn command_on_a_restored_dump_does_not_connect_to_the_original_host() {
    let Some(server) = Server::get_shared() else { return };
    let (original, copy, directory) =
        (server.create_database(), server.create_database(), TestDirectory::new());
    let host = Host::start(&directory, "a", &(original.url() + LONG_LEASE), "");
    host.client.launch_run("docs", &["api"]);
    // Each of these databases is a schema, which the dump names.
    let [source_schema, target_schema] = [&original.schema, &copy.schema];
    let (url, rename) =
        (original.url(), format!("/^CREATE SCHEMA/d; s/{source_schema}/{target_schema}/g"));
    server.run_script(&format!(
        "pg_dump -n {source_schema} '{url}' | sed '{rename}' | psql -Xq '{url}'"
    ));
    assert_eq!(get_holder_url(&copy, "docs"), host.client.url);

    // Neither the holder that the dump names nor the data directory's host may get the call.
    for data in ["elsewhere", "a"] {
        let create = r#"orgrun call task_create '{"subject": "In the copy"}'"#;
        directory.expect_success(&format!("{create} --data {data} --store '{}'", copy.url()));
    }
    let copied = directory.expect_json(&format!("orgrun status --json --store '{}'", copy.url()));
    assert_eq!(copied["counts"]["pending"], 3);
    assert_eq!(host.client.get("/v1/runs/docs")["counts"]["pending"], 1);
}

#[test]
fn command_without_store_uses_the_local_host_unless_a_local_store_exists() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let (directory, store) = (TestDirectory::new(), database.url() + LONG_LEASE);
    directory.expect_success("orgrun demo --pace 1ms --data both");
    let [agentless, _both] =
        ["agentless", "both"].map(|data| Host::start(&directory, data, &store, ""));
    agentless.client.launch_run("demo", &["api"]);
    assert_eq!(
        directory.expect_json("orgrun list --json --data agentless")["runs"][0]["run"],
        "demo"
    );
    for options in ["--data both", "--data agentless --store ''"] {
        let output = directory.expect_exit(1, &format!("orgrun archive demo {options}"));
        assert!(output.stderr.contains("its host serves PostgreSQL"), "{output:?}");
    }
    assert_eq!(agentless.client.get("/v1/runs/demo")["status"], "working");
}

#[test]
fn restore_succeeds_after_an_earlier_restore_was_killed() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let (directory, url) = (TestDirectory::new(), database.url());
    let export = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1/export.jsonl");
    let restore = format!("orgrun restore '{export}' --store '{url}&lease=3s'");
    drop(Host::start(&directory, "setup", &url, ""));
    // The trigger stalls the restore's append until its process has been killed, and then fails it.
    database.run_sql(
        "CREATE TABLE stalled AS SELECT;
         CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF NOT EXISTS (SELECT FROM stalled) THEN RETURN NULL; END IF;
             WHILE EXISTS (SELECT FROM stalled) LOOP PERFORM pg_sleep(0.01); END LOOP;
             RAISE 'the client was killed';
         END $$;
         CREATE TRIGGER stall BEFORE INSERT ON orgrun_records EXECUTE FUNCTION stall()",
    );
    let killed_restore = directory.spawn(&restore);
    let stalled_count = "SELECT count(*) FROM pg_stat_activity JOIN pg_locks USING (pid)
        WHERE relation = 'stalled'::regclass AND wait_event = 'PgSleep'";
    wait_until("the append", || database.run_sql(stalled_count) == "1");
    drop(killed_restore);
    database.run_sql("DELETE FROM stalled");

    directory.expect_success(&restore);
    let restored = directory.expect_success(&format!("orgrun export --store '{url}'"));
    assert_eq!(restored, std::fs::read_to_string(export).unwrap());
}

#[test]
fn command_on_a_physical_copy_does_not_connect_to_the_original_host() {
    let Some(server) = Server::start_dedicated() else { return };
    let (database, directory) = (server.create_database(), TestDirectory::new());
    let host = Host::start(&directory, "a", &(database.url() + LONG_LEASE), "");
    host.client.launch_run("docs", &["api"]);
    let copy = server.start_copy("");
    let copy_url = database.format_url_with_port(copy.port);
    // The command waits until the original host's lease has expired in the copy.
    let shorten_lease = "UPDATE orgrun_hosts SET expires_at = now() + '2s', written_in = DEFAULT";
    copy.run_script(&format!("psql -Xq '{copy_url}' -c \"{shorten_lease}\""));

    let create = r#"orgrun call task_create '{"subject": "In the copy"}'"#;
    directory.expect_success(&format!("{create} --store '{copy_url}'"));
    let copied = directory.expect_json(&format!("orgrun status --json --store '{copy_url}'"));
    assert_eq!(copied["counts"]["pending"], 2);
    assert_eq!(host.client.get("/v1/runs/docs")["counts"]["pending"], 1);
}
