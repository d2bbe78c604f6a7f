//! Clients that create, claim and complete tasks, through a `Run` handle or over HTTP.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use orgrun::{Caller, Poll, Run, TaskSpec, ToolCall, TurnEnd, TurnRef};
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const POLL_TIMEOUT: Duration = Duration::from_secs(30);

/// A client for one member of one run. Each call is durable and idempotent.
pub trait TaskClient {
    type Turn;

    async fn create_task(&mut self, task: &str, text: &str) -> Result<()>;
    /// Polls for the member's next turn, which must be for `task`.
    async fn claim_task(&mut self, task: &str) -> Result<Self::Turn>;
    async fn complete_task(&mut self, turn: Self::Turn, text: &str) -> Result<()>;
}

pub struct EmbeddedClient {
    pub run: Run,
    pub member: String,
}

impl TaskClient for EmbeddedClient {
    type Turn = TurnRef;

    async fn create_task(&mut self, task: &str, text: &str) -> Result<()> {
        let spec = TaskSpec {
            description: text.into(),
            ..TaskSpec::new(task, "A task").owned_by(self.member.as_str())
        };
        self.run
            .request(Caller::User, Some(task.into()), ToolCall::TaskCreate(spec))
            .await?
            .result?;
        Ok(())
    }

    async fn claim_task(&mut self, task: &str) -> Result<TurnRef> {
        let input = self
            .run
            .poll(self.member.as_str(), Poll::new(task, POLL_TIMEOUT))
            .await?
            .context("the poll returned no turn")?;
        ensure!(
            input.task.as_ref().is_some_and(|held| held.id.as_str() == task),
            "the turn is not for task {task}"
        );
        Ok(input.turn_ref())
    }

    async fn complete_task(&mut self, turn: TurnRef, text: &str) -> Result<()> {
        self.run.end_turn(turn, TurnEnd::completed(text)).await?.result?;
        Ok(())
    }
}

/// A minimal keep-alive client, which leaves most of the CPU time to the server.
pub struct HttpClient {
    stream: TcpStream,
    buffer: Vec<u8>,
    run: String,
    member: String,
    token: String,
}

#[derive(Deserialize)]
pub struct TurnResponse {
    turn: String,
    token: String,
    task: TaskResponse,
}

#[derive(Deserialize)]
struct TaskResponse {
    id: String,
}

impl HttpClient {
    pub async fn connect(url: &str, token: String, run: String, member: String) -> Result<Self> {
        let stream = TcpStream::connect(url.trim_start_matches("http://")).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, buffer: Vec::with_capacity(8192), run, member, token })
    }

    async fn post(
        &mut self,
        path: &str,
        token: Option<&str>,
        key: &str,
        body: &str,
    ) -> Result<&[u8]> {
        let (run, token, length) = (&self.run, token.unwrap_or(&self.token), body.len());
        let request = format!(
            "POST /v1/runs/{run}/{path} HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {token}\r\n\
             idempotency-key: {key}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        self.stream.write_all(request.as_bytes()).await?;
        self.buffer.clear();
        loop {
            ensure!(
                self.stream.read_buf(&mut self.buffer).await? > 0,
                "the host closed the connection"
            );
            let mut headers = [httparse::EMPTY_HEADER; 16];
            let mut response = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(start) = response.parse(&self.buffer)? else { continue };
            let length = response.headers.iter().find(|header| header.name == "content-length");
            let length: usize =
                str::from_utf8(length.context("the response has no content-length")?.value)?
                    .parse()?;
            if self.buffer.len() >= start + length {
                ensure!(response.code == Some(200), "{}", String::from_utf8_lossy(&self.buffer));
                return Ok(&self.buffer[start..]);
            }
        }
    }
}

impl TaskClient for HttpClient {
    type Turn = TurnResponse;

    async fn create_task(&mut self, task: &str, text: &str) -> Result<()> {
        let body =
            json!({"id": task, "subject": "A task", "description": text, "owner": self.member});
        self.post("tools/task_create", None, task, &body.to_string()).await.map(drop)
    }

    async fn claim_task(&mut self, task: &str) -> Result<TurnResponse> {
        #[derive(Deserialize)]
        struct Reply {
            result: TurnResponse,
        }
        let path = format!("members/{}/turns?wait=30s", self.member);
        let Reply { result } = serde_json::from_slice(self.post(&path, None, task, "").await?)?;
        ensure!(result.task.id == task, "the turn is not for task {task}");
        Ok(result)
    }

    async fn complete_task(&mut self, turn: TurnResponse, text: &str) -> Result<()> {
        let body = json!({"outcome": "completed", "output": text}).to_string();
        self.post(&format!("turns/{}/end", turn.turn), Some(&turn.token), "end", &body)
            .await
            .map(drop)
    }
}

/// Runs clients on one thread of their own, as a load generator in another process would be.
pub async fn run_on_client_thread<T: Send + 'static>(
    clients: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(clients())
    })
    .await?
}
