//! The interface through which a turn gets a directory of its own to work in.

use std::path::PathBuf;

use async_trait::async_trait;
use orgrun::Turn;

/// Prepares a checkout for each turn of a team's process agents.
#[async_trait]
pub trait CheckoutProvider: Send + Sync {
    /// Returns the checkout of `turn`. It is called once the processes of ended turns with the same
    /// agent or task have exited, and the future is dropped if the turn is interrupted.
    ///
    /// An error is the host's failure, and its text names the cause. It spends no retry of the agent.
    async fn acquire_checkout(&self, turn: &Turn) -> Result<Checkout, String>;
}

/// A directory that one turn uses exclusively.
pub struct Checkout {
    /// The root of the checkout, which the sandbox makes writable.
    pub directory: PathBuf,
    /// The working directory of the agent's program, which replaces its `cwd`.
    pub working_directory: PathBuf,
    /// The value of `ORGRUN_SLOT`, which is unique among the checkouts in use.
    pub slot: u32,
    /// Paths outside `directory` that the sandbox must not hide.
    pub readable_paths: Vec<PathBuf>,
    /// Text that follows the turn's prompt. It may be empty.
    pub prompt_notes: String,
    /// A value that is dropped once all of the turn's processes have exited.
    pub guard: Box<dyn Send + Sync>,
}
