//! Agents that run in this process.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use orgrun_core::{AgentId, SubmittedWork, Text, TurnEnd};

use crate::executor::{DynJobExecutor, FunctionCheck};
use crate::{JobExecutor, Turn};

/// A boxed error of any type.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Executes one agent's turns. A closure from a [`Turn`] to a future [`TurnEnd`] is one too.
pub trait Agent: Send + Sync + 'static {
    /// Initializes the agent. A new run stays `starting` until every agent is prepared, and fails
    /// if any returns an error.
    fn prepare(&self) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// The secrets that this agent can see. From the moment that it is attached, its run stores
    /// them as `[masked]` in the tool calls, output and errors of every agent.
    fn secrets(&self) -> Vec<String> {
        Vec::new()
    }

    /// Works through one turn. A panic fails the turn and harms nothing else.
    ///
    /// Once the turn is [interrupted](Turn::interrupted), the future has five seconds to return
    /// before it is dropped. A turn that was ended through [`Run::end_turn`](crate::Run::end_turn)
    /// is interrupted two seconds later.
    fn run(&self, turn: Turn) -> impl Future<Output = TurnEnd> + Send;
}

impl<F, Work> Agent for F
where
    F: Fn(Turn) -> Work + Send + Sync + 'static,
    Work: Future<Output = TurnEnd> + Send,
{
    fn run(&self, turn: Turn) -> impl Future<Output = TurnEnd> + Send {
        self(turn)
    }
}

/// [`Agent`] as a trait object.
pub(crate) trait DynAgent: Send + Sync {
    fn prepare(&self) -> BoxFuture<'_, Result<(), BoxError>>;
    fn secrets(&self) -> Vec<String>;
    fn run(&self, turn: Turn) -> BoxFuture<'_, TurnEnd>;
}

impl<A: Agent> DynAgent for A {
    fn prepare(&self) -> BoxFuture<'_, Result<(), BoxError>> {
        Box::pin(async { Agent::prepare(self).await })
    }

    fn secrets(&self) -> Vec<String> {
        Agent::secrets(self)
    }

    fn run(&self, turn: Turn) -> BoxFuture<'_, TurnEnd> {
        Box::pin(async { Agent::run(self, turn).await })
    }
}

/// The in-process agents of a run, by member id or `coordinator`, and the executor of its jobs.
#[derive(Clone, Default)]
pub struct Agents {
    pub(crate) by_id: BTreeMap<AgentId, Arc<dyn DynAgent>>,
    pub(crate) executor: Option<Arc<dyn DynJobExecutor>>,
    /// The name of the check function, which a launch adds to a team that names no check.
    pub(crate) check_name: Option<Text>,
}

impl Agents {
    /// Creates an empty set, for a team whose turns are all pulled or remote.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the agent that takes `id`'s turns.
    pub fn with(mut self, id: impl Into<AgentId>, agent: impl Agent) -> Self {
        self.by_id.insert(id.into(), Arc::new(agent));
        self
    }

    /// Sets the executor of the run's jobs, which a team with a workspace or a check requires.
    pub fn with_executor(self, executor: impl JobExecutor) -> Self {
        Self { executor: Some(Arc::new(executor)), ..self }
    }

    /// Makes every task pass `check` before it completes. `name` describes the check in prompts.
    ///
    /// An error is the feedback with which the task returns to its author. After a crash, `check`
    /// can be called again with the same submission.
    pub fn with_check<Verdict>(
        self,
        name: impl Into<Text>,
        check: impl Fn(SubmittedWork) -> Verdict + Send + Sync + 'static,
    ) -> Self
    where
        Verdict: Future<Output = Result<(), String>> + Send + 'static,
    {
        Self { check_name: Some(name.into()), ..self.with_executor(FunctionCheck(check)) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_id.is_empty() && self.executor.is_none()
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.by_id.extend(other.by_id);
        self.executor = other.executor.or(self.executor.take());
    }
}
