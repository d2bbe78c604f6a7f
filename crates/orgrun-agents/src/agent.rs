//! An agent that spawns a program for each turn.

use std::sync::Arc;

use orgrun::{Agent, Text, Turn, TurnEnd};

use crate::adapter::AgentAdapter;
use crate::adapters::create_adapter;
use crate::checkout::{Checkout, CheckoutProvider};
use crate::environment::ProgramEnvironment;
use crate::host_context::HostContext;
use crate::output_redactor::OutputRedactor;
use crate::resources::{TurnError, wait_for_resource};
use crate::sandbox::AgentState;
use crate::turn_context::TurnContext;

pub(crate) struct ProcessAgent {
    host: Arc<HostContext>,
    /// The error, such as an unknown preset, fails each turn of a host that skipped the preflight.
    adapter: Result<Box<dyn AgentAdapter>, String>,
    environment: ProgramEnvironment,
    redactor: OutputRedactor,
    checkouts: Option<Arc<dyn CheckoutProvider>>,
}

impl Agent for ProcessAgent {
    fn secrets(&self) -> Vec<String> {
        self.redactor.secrets().map(String::from).collect()
    }

    async fn run(&self, turn: Turn) -> TurnEnd {
        let _guard = self.host.active_turns.register(&turn).await;
        let end = match self.run_adapter(&turn).await {
            Ok(end) => end,
            Err(TurnError::Program(message)) => TurnEnd::failed(message),
            Err(TurnError::Host(cause)) => {
                turn.report_host_failure(&cause).await;
                TurnEnd::failed(cause)
            }
            Err(TurnError::Abandoned) => {
                turn.abandon().await;
                // The turn has ended as interrupted, so the engine discards this outcome.
                TurnEnd::failed("The host abandoned the turn.")
            }
        };
        // The engine redacts both texts with the secrets of the run, which include this agent's.
        let trim_text = |text: Text| Text::from(text.trim_end());
        TurnEnd { output: end.output.map(trim_text), error: end.error.map(trim_text), ..end }
    }
}

impl ProcessAgent {
    pub fn new(
        host: Arc<HostContext>,
        environment: ProgramEnvironment,
        checkouts: Option<Arc<dyn CheckoutProvider>>,
    ) -> Self {
        Self {
            host,
            adapter: create_adapter(&environment.program),
            redactor: OutputRedactor::from_environment(&environment.program.env),
            environment,
            checkouts,
        }
    }

    async fn run_adapter(&self, turn: &Turn) -> Result<TurnEnd, TurnError> {
        let Self { host, environment, redactor, .. } = self;
        let adapter = self.adapter.as_ref().map_err(|error| TurnError::Program(error.clone()))?;
        let _permit = wait_for_resource(turn, host.process_limit.acquire()).await?;
        // The context is dropped first, which kills the remaining processes before this is released.
        let checkout = self.acquire_checkout(turn).await?;
        let state = self.prepare_state(turn, adapter.executable())?;
        let context =
            TurnContext::create(turn, host, environment, redactor, checkout.as_ref(), state)
                .await?;
        let end = tokio::select! {
            biased;
            end = adapter.run_turn(&context) => end,
            never = context.maintain_files() => match never {},
        };
        // A detached process could still change the checkout. A sandbox leaves none.
        if checkout.is_some() && !context.is_sandboxed() {
            context.directory.kill_orphans().await;
        }
        end
    }

    async fn acquire_checkout(&self, turn: &Turn) -> Result<Option<Checkout>, TurnError> {
        let Some(provider) = &self.checkouts else { return Ok(None) };
        tokio::select! {
            biased;
            () = turn.interrupted() => Err(TurnError::Abandoned),
            checkout = provider.acquire_checkout(turn) => checkout.map(Some).map_err(TurnError::Host),
        }
    }

    fn prepare_state(
        &self,
        turn: &Turn,
        executable: &str,
    ) -> Result<Option<AgentState>, TurnError> {
        let ProgramEnvironment { program, sandbox: Some(_), .. } = &self.environment else {
            return Ok(None);
        };
        AgentState::prepare(&self.host.data_directory, turn.input(), executable, &program.env)
            .map(Some)
            .map_err(|error| {
                TurnError::Host(format!(
                    "The state of {executable} cannot be copied into the sandbox: {error}."
                ))
            })
    }
}
