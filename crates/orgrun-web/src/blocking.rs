//! Runs log replay and rendering on the blocking thread pool.

use orgrun::Error;
use tokio::task::JoinError;

/// The reason why a view or a report could not be rendered.
#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    /// The run does not exist, or its log could not be read.
    #[error(transparent)]
    Engine(#[from] Error),
    /// The rendering task panicked, or the runtime cancelled it during shutdown.
    #[error(transparent)]
    Join(#[from] JoinError),
}

/// Drives a CPU-bound `future` on a blocking thread, so that it delays no run's actor.
pub(crate) async fn run_blocking<T: Send + 'static>(
    future: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, RenderError> {
    let runtime = tokio::runtime::Handle::current();
    Ok(tokio::task::spawn_blocking(move || runtime.block_on(future)).await??)
}
