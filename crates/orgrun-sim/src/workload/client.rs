//! A client that loses replies and repeats calls. Every reply is checked on arrival.

use std::sync::Arc;
use std::time::Duration;

use orgrun::{CallId, Caller, Code, Json, Refusal, Reply, Request, Run, Span, ToolCall, limits};

use crate::Fault;
use crate::check::{CallKey, MODEL_CALL_PREFIX};
use crate::coverage::Probe;
use crate::environment::{Environment, RunRecorder, sleep};
use crate::rng::Rng;

pub(crate) struct SimulatedClient {
    pub environment: Arc<Environment>,
    pub recorder: Arc<RunRecorder>,
    pub caller: Caller,
    pub rng: Rng,
    /// The prefix of each call id, which distinguishes several clients of one caller.
    prefix: &'static str,
    call_count: u64,
}

impl SimulatedClient {
    pub fn new(
        environment: Arc<Environment>,
        recorder: Arc<RunRecorder>,
        caller: Caller,
        prefix: &'static str,
        rng: Rng,
    ) -> Self {
        Self { environment, recorder, caller, rng, prefix, call_count: 0 }
    }

    /// Whether it makes its calls through `Run::for_model`.
    pub fn is_model(&self) -> bool {
        self.prefix == MODEL_CALL_PREFIX
    }

    pub fn generate_call_id(&mut self) -> CallId {
        self.call_count += 1;
        format!("{}{}", self.prefix, self.call_count).into()
    }

    pub fn should_inject(&mut self, fault: Fault, period: u64) -> bool {
        self.environment.should_inject(fault, period, &mut self.rng)
    }

    /// Retries `attempt`, across restarts, until the run returns a result or a refusal.
    pub async fn retry_until_reply<T, Attempt: Future<Output = Result<T, orgrun::Error>>>(
        &self,
        attempt: impl Fn(Run) -> Attempt,
    ) -> Result<T, Refusal> {
        self.environment.retry_until_reply(|engine| attempt(engine.run(&self.recorder.name))).await
    }

    /// Makes a new call, checks its reply, and discards the result.
    pub async fn call_and_discard(&mut self, request: impl Into<Request>) {
        self.call(request).await.ok();
    }

    /// Sends `request` under a new call id, and checks the reply.
    pub async fn call(&mut self, request: impl Into<Request>) -> Result<Json, Refusal> {
        let id = self.generate_call_id();
        self.call_with_id(id, request.into()).await
    }

    pub async fn call_with_id(&mut self, id: CallId, request: Request) -> Result<Json, Refusal> {
        let key = (self.caller.turn(), id);
        if self.should_inject(Fault::LostReply, 8) {
            let reply_timeout = Duration::from_millis(self.rng.sample_range(0, 4));
            tokio::time::timeout(reply_timeout, self.send_call(&key, &request)).await.ok();
            sleep(
                self.rng
                    .sample_fraction(self.environment.scenario.turn_time, 0, 50)
                    .min(Span::minutes(1)),
            )
            .await;
        }
        if self.should_inject(Fault::RepeatedCall, 8) {
            let both_calls = futures_util::future::join(
                self.send_call(&key, &request),
                self.send_call(&key, &request),
            );
            return both_calls.await.1;
        }
        self.send_call(&key, &request).await
    }

    async fn send_call(&self, key: &CallKey, request: &Request) -> Result<Json, Refusal> {
        let had_receipt = self.recorder.lock().model.receipts.contains_key(key);
        let earlier_max_tasks = self.recorder.lock().model.policy.max_tasks;
        let attempt = |run: Run| async move {
            // A replay writes nothing, so it is also sent while the secret is not registered.
            if self.caller.turn().is_some() && !had_receipt {
                self.environment.wait_for_secret_registration(&self.recorder).await;
            }
            let run = if self.is_model() { run.for_model() } else { run };
            run.request(self.caller.clone(), Some(key.1.clone()), request.clone()).await
        };
        let reply = self.retry_until_reply(attempt).await?;
        // Deleting a run also deletes its receipts.
        let is_unknown = reply.result.as_ref().is_err_and(|error| error.code == Code::UnknownRun);
        let had_receipt = had_receipt && !(is_unknown && self.recorder.lock().is_deleted);
        self.environment.record_result(self.recorder.lock().model.check_reply(
            key,
            had_receipt,
            &reply,
        ));
        if reply.result.as_ref().is_err_and(|refusal| refusal.code == Code::LimitExceeded)
            && let Some(new_count) = count_valid_new_tasks(request)
        {
            let check_result =
                self.recorder.lock().model.check_task_limit_refusal(new_count, earlier_max_tasks);
            self.environment.record_result(check_result);
            self.environment.lock().coverage.add_probe(Probe::MaxTasksRefusal);
        }
        self.count_refusal(reply)
    }

    /// Counts a refusal toward the coverage.
    pub fn count_refusal(&self, reply: Reply) -> Result<Json, Refusal> {
        reply
            .result
            .inspect_err(|refusal| self.environment.lock().coverage.add_refusal(refusal.code))
    }

    /// Reads the run view, and stores it for comparison with the replay.
    pub async fn record_current_view(&self) {
        if let Ok(view) = self.retry_until_reply(|run| async move { run.view().await }).await {
            self.environment.record_result(self.recorder.lock().record_view(view));
        }
    }
}

/// Returns the number of tasks that `request` creates, or `None` if it is another kind of request
/// or may exceed a limit other than `max_tasks`.
fn count_valid_new_tasks(request: &Request) -> Option<usize> {
    let tasks = match request {
        Request::Tool(ToolCall::TaskCreate(task)) => std::slice::from_ref(task),
        Request::Tool(ToolCall::TaskGraphCreate { tasks }) => tasks,
        _ => return None,
    };
    let is_valid =
        tasks.len() <= limits::TASKS_PER_CALL && tasks.iter().all(|task| task.check().is_ok());
    is_valid.then_some(tasks.len())
}
