//! The messages of the run actor.

use std::sync::Arc;

use orgrun_core::{
    AgentId, Command, CommandResponse, LogEntry, Machine, RequiredTasks, Runner, Seq, State, Time,
    TurnId, TurnInput,
};
use tokio::sync::{oneshot, watch};

use super::barrier::{DurableStatus, Effect};
use crate::turn::OfferedTurn;
use crate::{Agents, Error};

pub(crate) type Responder<T> = oneshot::Sender<Result<T, Error>>;

pub(crate) type Guard = Arc<dyn Fn(&State) -> bool + Send + Sync>;

pub(crate) enum RunMessage {
    /// A message that is handled only if the guard returns true.
    Guarded(Guard, Box<RunMessage>),
    Command(Command, Option<Responder<CommandResponse>>),
    Visit(StateVisitor),
    Subscribe(Responder<watch::Receiver<DurableStatus>>),
    /// Registers a runner that waits for a turn of this agent.
    AddWaiter(AgentId, Waiter),
    /// Removes the waiter with this id.
    RemoveWaiter(AgentId, u64),
    Attach(Agents, Responder<()>),
    Detach(Responder<()>),
    /// Stores copied log entries as this run's log, followed by the result of the command.
    Adopt(Vec<LogEntry>, Command, Responder<()>),
    Delete(Responder<()>),
    /// The watchdog's deadline timer fired.
    Deadline,
    /// Requests a watchdog inspection at engine startup, in a sweep, or after a restart.
    Inspect,
    /// The run's idle timeout has elapsed.
    Unload,
    ShutDown(Responder<()>),
    #[cfg(feature = "faults")]
    Fail(crate::FaultTarget),
}

impl RunMessage {
    /// Sends `error` to the message's responder, if it has one.
    pub fn refuse(self, error: Error) {
        match self {
            Self::Guarded(_, message) => message.refuse(error),
            Self::Command(_, Some(responder)) => drop(responder.send(Err(error))),
            Self::Subscribe(responder) => drop(responder.send(Err(error))),
            Self::Visit(visitor) => drop((visitor.visit)(Err(error))),
            Self::AddWaiter(_, waiter) => (waiter.deliver)(Err(error)),
            Self::Attach(_, responder)
            | Self::Detach(responder)
            | Self::Adopt(.., responder)
            | Self::Delete(responder)
            | Self::ShutDown(responder) => drop(responder.send(Err(error))),
            Self::Command(_, None)
            | Self::RemoveWaiter(..)
            | Self::Deadline
            | Self::Inspect
            | Self::Unload => {}
            #[cfg(feature = "faults")]
            Self::Fail(_) => {}
        }
    }
}

/// Creates an effect that sends `answer`, or the append's error, to `responder`.
pub(super) fn create_reply_effect<T: Send + 'static>(responder: Responder<T>, answer: T) -> Effect {
    Box::new(move |durable| drop(responder.send(durable.map(|()| answer))))
}

type VisitCallback = Box<dyn FnOnce(Result<(&mut Machine, Time), Error>) -> Option<Effect> + Send>;

/// A callback that reads the state or records runner liveness, and appends nothing.
pub(crate) struct StateVisitor {
    pub(super) select_tasks: Box<dyn FnOnce(&State) -> RequiredTasks + Send>,
    pub(super) visit: VisitCallback,
}

impl StateVisitor {
    pub fn new<T: Send + 'static>(
        select_tasks: impl FnOnce(&State) -> RequiredTasks + Send + 'static,
        visit: impl FnOnce(&mut Machine, Time) -> T + Send + 'static,
        responder: Responder<T>,
    ) -> Self {
        let visit: VisitCallback = Box::new(|machine| match machine {
            Ok((machine, now)) => Some(create_reply_effect(responder, visit(machine, now))),
            Err(error) => responder.send(Err(error)).ok().and(None),
        });
        Self { select_tasks: Box::new(select_tasks), visit }
    }
}

/// A runner that waits for a turn.
pub(crate) struct Waiter {
    pub id: u64,
    pub runner: Runner,
    pub deliver: Box<dyn FnOnce(Result<Grant, Error>) + Send>,
}

impl Waiter {
    /// The waiter id of a member actor. Unlike other waiters, it does not keep the run loaded.
    pub const MEMBER: u64 = 0;
}

/// The result of waiting for a turn.
pub(crate) enum Grant {
    InProcess(OfferedTurn),
    Remote(Arc<TurnInput>),
    /// The poll's key was already used for this turn, which started in this log entry and whose
    /// input is not in memory.
    Replayed(TurnId, Seq),
    /// The waiter was removed before a turn started.
    NoTurn,
}
