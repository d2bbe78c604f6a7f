//! The actors. The engine supervises each loaded run and its watchdog, and the watchdog supervises
//! that run's members.

mod engine;
mod member;
mod run;
mod shared_log;
mod watchdog;

pub(crate) use engine::EngineActor;
pub use engine::EngineMessage;
pub(crate) use run::{
    DurableStatus, Grant, Guard, Responder, RunActor, RunMessage, StateVisitor, Waiter,
};

use tokio_util::task::AbortOnDropHandle;

/// The stop reason of an actor that exits normally and needs no restart.
const NORMAL_EXIT: &str = "retired";

/// Returns the id of the actor if `event` reports an abnormal termination.
fn get_failed_actor(event: &ractor::SupervisionEvent) -> Option<ractor::ActorId> {
    match event {
        ractor::SupervisionEvent::ActorFailed(actor, error) => {
            tracing::error!(%error, "an actor failed");
            Some(actor.get_id())
        }
        ractor::SupervisionEvent::ActorTerminated(actor, _, reason)
            if reason.as_deref() != Some(NORMAL_EXIT) =>
        {
            Some(actor.get_id())
        }
        _ => None,
    }
}

/// Spawns a task that is aborted when its handle is dropped. ractor does not stop an actor's tasks.
fn spawn_owned(task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(task))
}
