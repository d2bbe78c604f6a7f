//! Spawns and supervises processes, so that none outlives its turn or the host.

mod exit;
mod group;
mod namespace;
mod pipes;
mod supervised;

pub(crate) use exit::{ProcessExit, describe_exit_status};
pub(crate) use group::{ProcessGroup, SpawnError};
pub(crate) use pipes::{ProcessPipes, write_and_close};
pub(crate) use supervised::{
    BACKGROUND_GRACE_PERIOD, DRAIN_TIMEOUT, FLUSH_TIMEOUT, SupervisedProcess,
    TERMINATION_GRACE_PERIOD,
};
