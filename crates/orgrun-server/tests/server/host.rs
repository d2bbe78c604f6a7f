//! The test host, and a raw HTTP client that can send malformed requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use orgrun::store::MemoryLog;
use orgrun::{Engine, Options};
use orgrun_server::{Client, Config, Listen, Server, Tokens};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub struct Host {
    pub log: Arc<MemoryLog>,
    pub engine: Engine,
    pub server: Server,
    pub directory: TempDir,
    pub user_token: String,
}

impl Host {
    /// Starts a host with the run `docs`, as [`Host::launch_run`] creates it.
    pub async fn new() -> Self {
        Self::with_config(Config::default()).await
    }

    pub async fn with_config(config: Config) -> Self {
        let host = Self::open(MemoryLog::new(), TempDir::new().unwrap(), config).await;
        host.launch_run("docs").await;
        host
    }

    pub async fn open(log: MemoryLog, directory: TempDir, config: Config) -> Self {
        let log = Arc::new(log);
        let transcript_directory = Some(directory.path().join("transcripts"));
        let options = Options { transcript_directory, ..Options::default() };
        let engine = Engine::start(log.clone(), options).await.unwrap();
        let start = Server::start_with(engine.clone(), directory.path(), Listen::default(), config);
        let server = start.await.unwrap();
        Self { user_token: Tokens::new(&engine).issue_user_token(), log, engine, server, directory }
    }

    pub async fn restart(self) -> Self {
        self.server.stop().await;
        Self::open(self.log.crash(0), self.directory, Config::default()).await
    }

    /// Launches a run with a coordinator, the members ada and bob, and the Writer wes.
    pub async fn launch_run(&self, name: &str) {
        let members = json!([{"id": "ada"}, {"id": "bob"}, {"id": "wes", "writer": true}]);
        let team = json!({"name": name, "coordinator": {}, "member": members});
        self.post(&self.user_token, "/v1/runs", team).await.expect_result();
    }

    pub async fn create_task(&self, run: &str, owner: &str) {
        let task = json!({"subject": "Work", "owner": owner});
        self.post(&self.user_token, &format!("/v1/runs/{run}/tools/task_create"), task)
            .await
            .expect_result();
    }

    pub async fn issue_member_token(&self, run: &str, member: &str) -> String {
        let path = format!("/v1/runs/{run}/members/{member}/token");
        expect_string(&self.post(&self.user_token, &path, json!({})).await.expect_result()["token"])
    }

    /// Creates a task for `member`, polls for its turn, and returns the turn's id and token.
    pub async fn start_turn(&self, run: &str, member: &str) -> (String, String) {
        self.create_task(run, member).await;
        let path = format!("/v1/runs/{run}/members/{member}/turns");
        let turn = self.post(&self.user_token, &path, json!({})).await.expect_result();
        (expect_string(&turn["turn"]), expect_string(&turn["token"]))
    }

    pub async fn count_log_entries(&self) -> u64 {
        self.engine.runs().await.unwrap().iter().map(|run| run.seq).sum()
    }

    pub fn create_client(&self) -> Client {
        Client::remote(self.server.url(), &self.user_token)
    }

    pub async fn get(&self, token: &str, path: &str) -> Response {
        self.send(Request::new("GET", path).with_token(token)).await
    }

    pub async fn post(&self, token: &str, path: &str, body: Value) -> Response {
        self.send(Request::post(path, body).with_token(token).with_unique_key()).await
    }

    pub async fn send(&self, request: Request) -> Response {
        Response::read(self.start_request(request).await).await
    }

    /// Sends a request and leaves its response unread.
    pub async fn start_request(&self, request: Request) -> TcpStream {
        self.write_raw(&request.to_bytes()).await
    }

    pub async fn write_raw(&self, bytes: &[u8]) -> TcpStream {
        let address = self.server.url().strip_prefix("http://").unwrap();
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(bytes).await.unwrap();
        stream
    }

    /// Waits until the capacity pool `kind` has `count` permits in use, and until the run has
    /// processed the requests that hold them.
    pub async fn wait_until_in_flight(&self, kind: &str, count: usize) {
        let line = format!("orgrun_http_in_hand{{kind=\"{kind}\"}} {count}\n");
        with_timeout(async {
            while !self.get(&self.user_token, "/metrics").await.body.contains(&line) {}
        })
        .await;
        self.engine.run("docs").summary().await.unwrap();
    }
}

/// Awaits `future`. The timeout only turns a hang into a test failure.
pub async fn with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("timed out after 120 s")
}

pub fn expect_string(value: &Value) -> String {
    value.as_str().unwrap().into()
}

#[derive(Clone)]
pub struct Request {
    request_line: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl Request {
    pub fn new(method: &str, path: &str) -> Self {
        Self {
            request_line: format!("{method} {path} HTTP/1.1"),
            headers: Vec::new(),
            body: Vec::new(),
        }
        .header("Host", "localhost")
        .header("Connection", "close")
    }

    pub fn post(path: &str, body: Value) -> Self {
        Self::new("POST", path).body(body.to_string())
    }

    /// Sets the header `name`, replacing any previous value.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.retain(|(other, _)| other != name);
        self.headers.push((name.into(), value.to_string()));
        self
    }

    /// An empty token sends no header.
    pub fn with_token(self, token: &str) -> Self {
        if token.is_empty() {
            self
        } else {
            self.header("Authorization", format!("Bearer {token}"))
        }
    }

    pub fn with_key(self, key: impl ToString) -> Self {
        self.header("Idempotency-Key", key)
    }

    pub fn with_unique_key(self) -> Self {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        self.with_key(NEXT_KEY.fetch_add(1, Ordering::Relaxed))
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        let length = body.len();
        Self { body, ..self }.header("Content-Length", length)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let headers = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        let head = format!("{}\r\n{}\r\n", self.request_line, String::from_iter(headers));
        [head.as_bytes(), &self.body].concat()
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// The status line and the headers, in lower case.
    pub head: String,
    pub body: String,
}

impl Response {
    pub async fn read(mut stream: TcpStream) -> Self {
        let mut raw_response = String::new();
        with_timeout(stream.read_to_string(&mut raw_response)).await.unwrap();
        let (head, body) = raw_response.split_once("\r\n\r\n").expect("an HTTP response");
        Self { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() }
    }

    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    #[track_caller]
    pub fn expect_result(&self) -> Value {
        assert_eq!((self.status, &self.parse_json()["ok"]), (200, &json!(true)), "{self:?}");
        self.parse_json()["result"].clone()
    }

    /// Asserts that the response is an error with `status` and `code`, and returns its message.
    #[track_caller]
    pub fn expect_error(&self, status: u16, code: &str) -> String {
        let reply = self.parse_json();
        assert_eq!((self.status, &reply["error"]["code"]), (status, &json!(code)), "{self:?}");
        assert_eq!((&reply["ok"], &reply["replayed"]), (&json!(false), &json!(false)));
        expect_string(&reply["error"]["message"])
    }
}
