//! Several hosts on one PostgreSQL store.

mod agents;
mod credentials;
#[path = "../../../crates/orgrun-store/tests/store/database.rs"]
mod database;
mod environment;
mod faults;
mod migrations;
#[path = "../../../crates/orgrun-store/tests/store/relay.rs"]
mod relay;
mod routing;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use self::database::Database;
use crate::harness::{BackgroundProcess, TestDirectory};

/// This lease never expires during a test, so a run changes its holder only by being released.
const LONG_LEASE: &str = "&lease=1h";

/// A running `orgrun serve`.
struct Host {
    process: BackgroundProcess,
    client: HttpClient,
}

/// Sends HTTP requests to one host with one token.
#[derive(Clone)]
struct HttpClient {
    url: String,
    token: String,
    timeout: Duration,
}

impl Host {
    fn start(directory: &TestDirectory, name: &str, store: &str, teams: &str) -> Self {
        let serve = format!("orgrun serve {teams} --data {name} --store '{store}' --json");
        let mut process = directory.spawn(&serve);
        process.wait_for_line("url");
        Self { process, client: HttpClient::from_host_file(directory, name) }
    }
}

impl HttpClient {
    /// Reads the address and the user's token from `host.json` in `data_directory`.
    fn from_host_file(directory: &TestDirectory, data_directory: &str) -> Self {
        let file: Value =
            serde_json::from_str(&directory.read(&format!("{data_directory}/host.json"))).unwrap();
        let [url, token] = ["url", "token"].map(|key| file[key].as_str().unwrap().to_owned());
        Self { url, token, timeout: Duration::from_secs(120) }
    }

    fn with_token(&self, token: &Value) -> Self {
        Self { token: token.as_str().unwrap().into(), ..self.clone() }
    }

    /// Sends a request such as `GET /v1/runs`. Each header ends with a line break.
    fn send_request(
        &self,
        request: &str,
        headers: &str,
        body: &Value,
    ) -> io::Result<BufReader<TcpStream>> {
        let (address, token) = (self.url.trim_start_matches("http://"), &self.token);
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(self.timeout))?;
        let message = format!(
            "{request} HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n{headers}\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(message.as_bytes())?;
        Ok(BufReader::new(stream))
    }

    fn try_call(&self, request: &str, key: &str, body: &Value) -> io::Result<(u16, Value)> {
        read_response(self.send_request(request, &format!("Idempotency-Key: {key}\r\n"), body)?)
    }

    /// Asserts that the status is 200, and returns the reply's `result`.
    #[track_caller]
    fn call(&self, request: &str, key: &str, body: Value) -> Value {
        let (status, mut reply) = self.try_call(request, key, &body).unwrap();
        assert_eq!(status, 200, "{request}: {reply}");
        reply["result"].take()
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}"), "-", Value::Null)
    }

    /// Launches a run whose member `dev` is remote, with a task for each id.
    #[track_caller]
    fn launch_run(&self, run: &str, task_ids: &[&str]) {
        let tasks: Vec<_> = task_ids.iter().map(|id| json!({"id": id, "subject": id})).collect();
        self.call(
            "POST /v1/runs",
            "-",
            json!({"name": run, "member": [{"id": "dev"}], "task": tasks}),
        );
    }
}

fn read_response(mut stream: BufReader<TcpStream>) -> io::Result<(u16, Value)> {
    let mut text = String::new();
    stream.read_to_string(&mut text)?;
    let (head, body) = text.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    let body = if body.is_empty() { Value::Null } else { serde_json::from_str(body)? };
    Ok((head[9..12].parse().unwrap(), body))
}

/// Reads an event stream up to the first line that contains `text`.
#[track_caller]
fn wait_for_event(stream: &mut BufReader<TcpStream>, text: &str) {
    assert!(stream.lines().any(|line| line.unwrap().contains(text)), "no event has {text:?}");
}

/// The URL of the holder of `run` according to the database, or an empty string.
fn get_holder_url(database: &Database, run: &str) -> String {
    database.run_sql(&format!(
        "SELECT address FROM orgrun_runs JOIN orgrun_hosts h ON h.id = holder WHERE name = '{run}'"
    ))
}
