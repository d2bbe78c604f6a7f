//! The turn protocol, for runners that pull their turns.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use orgrun_core::{
    AgentId, CallId, Code, Command, Policy, Redactor, Reply, RequiredTasks, Runner, Span, Text,
    TurnEnd, TurnInput, TurnRef, limits,
};
use tokio::sync::oneshot;

use crate::actors::{Grant, RunMessage, Waiter};
use crate::follow::OUTAGE_RETRY_DELAY;
use crate::replay::Moment;
use crate::{Error, PulledTurn, Run};

/// A remote worker's request for a turn.
#[derive(Clone, Debug)]
pub struct Poll {
    /// The idempotency key. The same key returns the same turn, and a poll that gets no turn does
    /// not consume it.
    pub key: CallId,
    /// How long to wait for a turn.
    pub wait: Duration,
    /// How long the worker may be silent before its turn is lost, if less than `stale_after`.
    pub lease: Option<Span>,
    /// The worker's name, which is recorded in the log.
    pub worker: Option<Text>,
}

impl Poll {
    /// Creates a poll with the default lease and no worker name.
    pub fn new(key: impl Into<CallId>, wait: Duration) -> Self {
        Self { key: key.into(), wait, lease: None, worker: None }
    }
}

/// A registration in an agent's queue of waiters. Dropping it removes the waiter.
struct WaiterRegistration<'a> {
    run: &'a Run,
    removal: Option<RunMessage>,
    grant: oneshot::Receiver<Result<Grant, Error>>,
}

impl<'a> WaiterRegistration<'a> {
    fn register(run: &'a Run, agent: AgentId, runner: Runner) -> Self {
        static WAITERS: AtomicU64 = AtomicU64::new(1);
        let id = WAITERS.fetch_add(1, Ordering::Relaxed);
        let (sender, grant) = oneshot::channel();
        let deliver = Box::new(move |grant| drop(sender.send(grant)));
        let wait = RunMessage::AddWaiter(agent.clone(), Waiter { id, runner, deliver });
        run.host.send(&run.id, run.apply_guard(wait));
        Self { run, removal: Some(RunMessage::RemoveWaiter(agent, id)), grant }
    }

    async fn wait_for_grant(&mut self) -> Result<Grant, Error> {
        let grant = (&mut self.grant).await;
        self.removal = None;
        grant.unwrap_or_else(|_| Err(self.run.host.get_no_reply_error()))
    }

    fn unregister(&mut self) {
        if let Some(removal) = self.removal.take() {
            self.run.host.send(&self.run.id, removal);
        }
    }
}

impl Drop for WaiterRegistration<'_> {
    fn drop(&mut self) {
        self.unregister();
    }
}

impl Run {
    /// Waits for an agent's next turn, to be run in this process.
    ///
    /// It is safe to drop: a turn that starts just then is interrupted, at no cost in budget.
    pub async fn next_turn(&self, agent: impl Into<AgentId>) -> Result<PulledTurn, Error> {
        let agent = agent.into();
        loop {
            match WaiterRegistration::register(self, agent.clone(), Runner::InProcess)
                .wait_for_grant()
                .await
            {
                Ok(Grant::InProcess(turn)) => return Ok(turn.accept()),
                Ok(Grant::Remote(_) | Grant::Replayed(..) | Grant::NoTurn)
                | Err(Error::Restarted) => {}
                Err(error) if error.is_transient() => tokio::time::sleep(OUTAGE_RETRY_DELAY).await,
                Err(error) => return Err(error),
            }
        }
    }

    /// Waits for an agent's next turn, to be run by a worker that outlives this process.
    ///
    /// The turn survives a restart. The worker sends [heartbeats](Run::heartbeat), calls tools as
    /// [`Caller::Turn`](crate::Caller::Turn), and [ends](Run::end_turn) it.
    pub async fn poll(
        &self,
        agent: impl Into<AgentId>,
        poll: Poll,
    ) -> Result<Option<Arc<TurnInput>>, Error> {
        let Poll { key, wait, lease, worker } = poll;
        key.check().map_err(|refusal| Code::InvalidContext.with_message(refusal.message))?;
        // Both are logged, and redacting the key would make two keys equal.
        let redactor = Redactor::default();
        if redactor.is_match(key.as_str()) || worker.iter().any(|name| redactor.is_match(name)) {
            let message = "The poll's key or worker name contains an access token. Use another.";
            return Err(Code::InvalidContext.with_message(message).into());
        }
        limits::check(
            "worker's name",
            worker.as_ref().map_or(0, Text::len),
            limits::ID_BYTES,
            "bytes",
        )?;
        if lease.is_some_and(|lease| lease < Policy::MIN_DURATION) {
            return Err(Code::InvalidArguments
                .with_message("A lease must be at least 50ms.")
                .into());
        }
        let lease = lease.map(|lease| lease.min(Span::MAX));
        let mut registration =
            WaiterRegistration::register(self, agent.into(), Runner::Remote { key, lease, worker });
        let grant = match tokio::time::timeout(wait, registration.wait_for_grant()).await {
            Ok(grant) => grant,
            // A turn may have started before the waiter was removed. It belongs to this poll.
            Err(_) => {
                registration.unregister();
                registration.wait_for_grant().await
            }
        };
        Ok(match grant? {
            Grant::Remote(input) => Some(input),
            Grant::Replayed(turn, seq) => {
                self.history().state_at(Moment::Seq(seq)).await?.input(turn).map(Arc::new)
            }
            Grant::InProcess(_) | Grant::NoTurn => None,
        })
    }

    /// Renews the lease of `turn`, and returns whether it is still running.
    pub async fn heartbeat(&self, turn: TurnRef) -> Result<bool, Error> {
        Ok(self
            .visit(
                |_| RequiredTasks::Current,
                move |machine, now| machine.renew_lease(&turn, false, now),
            )
            .await??)
    }

    /// Ends `turn`. This is idempotent. For a stale turn, the reply reports that the output was
    /// dropped.
    pub async fn end_turn(&self, turn: TurnRef, end: TurnEnd) -> Result<Reply, Error> {
        let end = self.host.secrets.get_redactor(&self.id).redact_turn_end(end);
        self.execute(Command::EndTurn(turn, end)).await
    }
}
