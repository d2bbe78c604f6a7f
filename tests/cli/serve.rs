//! `orgrun serve` over the network: TLS, memory limits under load, secrets and the documented worker.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use orgrun::Reply;
use orgrun_server::{Client, ClientError, Method};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{BackgroundProcess, TestDirectory, wait_until};

const TEAM: &str = r#"
name = "docs"
member = [{ id = "ada" }]
task = [{ id = "a", subject = "First" }, { id = "b", subject = "Second", depends_on = ["a"] }]
"#;

/// Spawns `command`, and returns the process and the JSON line with its URL.
fn start_host(directory: &TestDirectory, command: &str) -> (BackgroundProcess, Value) {
    let mut host = directory.spawn(command);
    let startup_json = serde_json::from_str(&host.wait_for_line("url")).unwrap();
    (host, startup_json)
}

fn read_user_token(directory: &TestDirectory) -> String {
    let file: Value = serde_json::from_str(&directory.read(".orgrun/host.json")).unwrap();
    file["token"].as_str().unwrap().into()
}

fn wait_until_idle(directory: &TestDirectory) -> Value {
    wait_until("an idle run", || directory.expect_json("orgrun status --json")["status"] == "idle");
    directory.expect_json("orgrun status --json")
}

#[test]
fn documented_python_worker_completes_a_plan() {
    let (_, remainder) =
        include_str!("../../docs/guides/remote-workers.md").split_once("```python\n").unwrap();
    let (worker, _) = remainder.split_once("```").unwrap();
    assert!(worker.lines().count() < 40);
    let directory = TestDirectory::new();
    directory.write("team.toml", TEAM);
    directory.write("worker.py", worker);
    let (_host, startup_json) = start_host(&directory, "orgrun serve team.toml --json");

    let worker = directory.spawn(&format!(
        "sh -c 'export no_proxy=127.0.0.1 ORGRUN_TOKEN=$(orgrun token --member ada); ORGRUN_URL={} exec python3 worker.py docs ada 2>&1'",
        startup_json["url"]
    ));
    let view = wait_until_idle(&directory);
    assert_eq!(view["counts"]["completed"], 2);
    assert!(view["tasks"][1]["output"].as_str().unwrap().starts_with("I read a prompt"));
    assert_eq!(view["user_mail"][0]["text"], "Working");
    directory.expect_success("orgrun archive docs");
    assert!(worker.wait_for_exit().1.contains("is archived"));
}

#[test]
fn tls_requires_a_trusted_certificate_except_for_local_commands() {
    let directory = TestDirectory::new();
    directory.write("team.toml", TEAM);
    for name in ["server", "other"] {
        directory.expect_success(&format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
             -keyout {name}.key -out {name}.pem"
        ));
    }
    let command =
        "orgrun serve team.toml --json --listen 127.0.0.1:0 --tls-cert server.pem --tls-key";
    assert!(directory.expect_exit(1, &format!("{command} other.key")).stderr.contains("other.key"));
    let (_host, startup_json) = start_host(&directory, &format!("{command} server.key"));
    let url = startup_json["url"].as_str().unwrap();
    assert!(url.starts_with("https://"), "{url}");

    directory.write("token", read_user_token(&directory));
    let format_status_command = |certificate_path: &str| {
        format!(
            "SSL_CERT_FILE={certificate_path} ORGRUN_URL={url} ORGRUN_TOKEN=$(cat token) orgrun status docs --json"
        )
    };
    assert_eq!(directory.expect_json(&format_status_command("server.pem"))["run"], "docs");
    assert!(
        directory
            .expect_exit(1, &format_status_command("other.pem"))
            .stderr
            .contains("certificate")
    );
    assert_eq!(directory.expect_json("orgrun status --json")["run"], "docs");
}

#[cfg(target_os = "linux")]
#[test]
fn concurrent_expensive_requests_are_rejected_within_a_memory_limit() {
    let directory = TestDirectory::new();
    directory.write("team.toml", TEAM);
    let limited_command =
        "sh -c 'ulimit -d 524288; TOKIO_WORKER_THREADS=2 exec orgrun serve team.toml --json'";
    let (host, startup_json) = start_host(&directory, limited_command);
    let (address, token) =
        (&startup_json["url"].as_str().unwrap()[7..], read_user_token(&directory));

    let build_json = |item: &str, count| format!(r#"{{"x":[{}0]}}"#, item.repeat(count));
    let build_mcp_call = |arguments| {
        let params = format!(r#"{{"name":"task_get","arguments":{arguments}}}"#);
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
    };
    let bodies = [
        build_json(r#"{"":[0]},"#, 131_000),
        build_json(r#"{"":0},"#, 590_000),
        build_json("0,", 524_000),
        build_json("0,", 2_000_000),
        build_mcp_call(build_json(r#"{"":[0]},"#, 32_000)),
        build_mcp_call(build_json(r#"{"":[0]},"#, 131_000)),
        "[".repeat(131_000),
        " ".repeat(8 << 20),
    ];
    let send_post = |path: &str, body: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nIdempotency-Key: k\r\n\
             Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        // The host may reject the request and close the connection before the body is sent.
        stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(body.as_bytes())).ok();
        let mut status = [0; 12];
        stream
            .read_exact(&mut status)
            .ok()
            .map(|()| String::from_utf8_lossy(&status[9..]).into_owned())
    };
    let paths = ["/v1/runs/docs/tools/task_create", "/v1/runs", "/mcp"];
    let requests =
        Vec::from_iter(paths.iter().flat_map(|path| bodies.iter().map(move |body| (*path, body))));
    // MCP returns a tool's refusal with HTTP status 200.
    let is_refusal =
        |path, status: &str| status.starts_with('4') || (path, status) == ("/mcp", "200");
    for (path, body) in &requests {
        assert!(is_refusal(*path, &send_post(path, body).unwrap()), "{path}");
    }
    let mut overload_count = 0;
    std::thread::scope(|scope| {
        let senders = requests.iter().cycle().take(150);
        let senders = senders.map(|(path, body)| (*path, scope.spawn(|| send_post(path, body))));
        for (path, sender) in Vec::from_iter(senders) {
            match sender.join().unwrap().as_deref() {
                Some("503") => overload_count += 1,
                status => assert!(status.is_none_or(|status| is_refusal(path, status))),
            }
        }
    });
    assert!(overload_count > 0);

    assert_eq!(directory.expect_json("orgrun status --json")["counts"]["pending"], 2);
    let status = directory.read(&format!("/proc/{}/status", host.child.id()));
    println!(
        "{}",
        status.lines().find(|line| line.starts_with("VmHWM")).expect("the host is running")
    );
}

#[cfg(target_os = "linux")]
#[test]
fn log_export_trace_and_command_lines_contain_no_token_or_key() {
    let directory = TestDirectory::new();
    directory.write("team.toml", TEAM.replace(r#""ada""#, r#""ada", command = ["sh", "work.sh"]"#));
    directory.write(
        "work.sh",
        r#"set -e
        echo "$ORGRUN_TOKEN" >> tokens
        cat /proc/$$/cmdline /proc/$PPID/cmdline >> arguments
        orgrun call task_note "{\"text\": \"My token is $ORGRUN_TOKEN\"}" >> replies 2>> trace
        python3 mcp.py >> replies
        echo "Done with $ORGRUN_TOKEN and $PROVIDER_API_KEY""#,
    );
    directory.write(
        "mcp.py",
        r#"
import http.client, json, os
host = http.client.HTTPConnection(os.environ["ORGRUN_URL"].removeprefix("http://"))
token = os.environ["ORGRUN_TOKEN"]
params = {"name": "message_send", "arguments": {"to": "user", "text": "Hi", "call_id": "c"}}
host.request("POST", "/mcp", json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}), {
    "Authorization": "Bearer " + token, "Content-Type": "application/json", "Accept": "application/json, text/event-stream"})
assert not json.load(host.getresponse())["result"]["isError"]
"#,
    );
    let key = "sk-not-a-real-key-0123456789";
    let command = format!(
        "env ORGRUN_LOG=trace PROVIDER_API_KEY={key} orgrun serve team.toml --json 2>> trace"
    );
    let (host, _) = start_host(&directory, &command);
    assert_eq!(wait_until_idle(&directory)["counts"]["completed"], 2);
    directory.expect_success(
        "orgrun token --member ada >> tokens; orgrun log --json > log; orgrun export > export",
    );
    host.send_signal(Signal::INT);
    host.wait_for_exit();

    let secrets = format!("{}{}\n{key}", directory.read("tokens"), read_user_token(&directory));
    assert_eq!(secrets.lines().count(), 5);
    for (name, expected_text) in [
        ("log", "Done with"),
        ("export", "My token is"),
        ("trace", "commit"),
        ("arguments", "work.sh"),
    ] {
        let text = directory.read(name);
        assert!(text.contains(expected_text), "{name} does not contain {expected_text:?}");
        assert!(!secrets.lines().any(|secret| text.contains(secret)), "{name} contains a secret");
    }
}

#[test]
fn command_on_a_copied_data_directory_does_not_connect_to_the_original_host() {
    let directory = TestDirectory::new();
    directory.expect_success("orgrun demo --pace 1ms");
    let mut host = directory.spawn("orgrun serve");
    host.wait_for_line("Serving");
    directory.expect_success("cp -r .orgrun copy && orgrun archive --data copy");
    assert_eq!(directory.expect_json("orgrun status --json --data copy")["status"], "archived");
    assert_eq!(directory.expect_json("orgrun status --json")["status"], "idle");
}

#[test]
fn ui_without_a_host_grants_no_turn() {
    let directory = TestDirectory::new();
    directory.write("team.toml", TEAM);
    drop(start_host(&directory, "orgrun serve team.toml --json"));
    let (_ui, _) = start_host(&directory, "orgrun ui --json");
    let error =
        send_request(&directory, Method::POST, "/v1/runs/docs/members/ada/turns").unwrap_err();
    assert_eq!(error.code(), "unavailable");
    assert!(error.to_string().contains("orgrun serve"), "{error}");
    assert_eq!(directory.expect_json("orgrun status --json")["counts"]["in_progress"], 0);
}

/// Sends a request without a body to the data directory's host, as the user.
fn send_request(
    directory: &TestDirectory,
    method: Method,
    path: &str,
) -> Result<Reply, ClientError> {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = Client::discover(&directory.path(".orgrun"), None).await.unwrap();
        client.send(method, path, Some("key"), Value::Null).await
    })
}

#[test]
fn mcp_starts_before_the_host_and_reconnects_when_its_port_changes() {
    let directory = TestDirectory::new();
    directory.write("team.toml", TEAM);
    let mut command = directory.build_command("exec orgrun mcp");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut mcp = BackgroundProcess { stdout: BufReader::new(child.stdout.take().unwrap()), child };
    let mut call_method = |method: &str, params: Value| {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        writeln!(input, "{request}").unwrap();
        serde_json::from_str::<Value>(&mcp.wait_for_line("jsonrpc")).unwrap()["result"].take()
    };
    let client_info = json!({"name": "test", "version": "1"});
    let params =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client_info});
    assert_eq!(call_method("initialize", params)["serverInfo"]["name"], "orgrun");
    assert!(call_method("tools/list", json!({})).to_string().contains("task_create"));
    let mut get_task = || {
        let params = json!({"name": "task_get", "arguments": {"id": "a"}});
        call_method("tools/call", params)["structuredContent"].take()
    };
    assert_eq!(get_task()["error"]["code"], "unavailable");

    for _ in 0..2 {
        let _host = start_host(&directory, "orgrun serve team.toml --json --listen 127.0.0.1:0");
        assert_eq!(get_task()["ok"], true);
    }
    drop(input);
    assert_eq!(mcp.wait_for_exit().0, Some(0));
}

#[test]
fn restore_rejects_unbounded_input_at_its_first_line() {
    let directory = TestDirectory::new();
    for command in ["restore -", "restore /dev/zero", "log --file /dev/zero"] {
        let script =
            format!("ulimit -d 524288; TOKIO_WORKER_THREADS=2 orgrun {command} < /dev/zero");
        let stderr = directory.expect_exit(1, &script).stderr;
        assert!(stderr.contains("line 1: this is not an export"), "{command}: {stderr}");
    }
}

#[test]
fn delete_removes_turn_output_through_every_interface() {
    for host_command in [Some("orgrun serve --json"), Some("orgrun ui --json"), None] {
        let directory = TestDirectory::new();
        directory
            .write("team.toml", TEAM.replace(r#""ada""#, r#""ada", command = ["echo", "hi"]"#));
        directory.expect_success("orgrun run team.toml && orgrun archive docs");
        let output_path = directory.path(".orgrun/orgrun-turns/output/docs");
        assert!(output_path.exists());
        match host_command.map(|command| start_host(&directory, command)) {
            Some(_host) => {
                send_request(&directory, Method::DELETE, "/v1/runs/docs").unwrap().result.unwrap();
            }
            None => drop(directory.expect_success("orgrun delete docs")),
        }
        assert!(!output_path.exists(), "{host_command:?}");
    }
}
