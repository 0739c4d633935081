//! Work that may block or take long, kept off the threads that the other sources run on.

use std::time::Duration;

use tokio::sync::Semaphore;

use crate::source::SourceError;

/// Keeps hundreds of backends that wake together from starting a thread each.
static TURNS: Semaphore = Semaphore::const_new(4);

/// Work that outlasts this gives up its turn, so a huge document or a hung disk holds up nobody else.
const TURN: Duration = Duration::from_millis(20);

pub async fn offload<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, SourceError> + Send + 'static,
) -> Result<T, SourceError> {
    let turn = TURNS.acquire().await;
    let mut task = tokio::task::spawn_blocking(work);
    let quick = tokio::time::timeout(TURN, &mut task).await;
    drop(turn);
    let outcome = match quick {
        Ok(outcome) => outcome,
        Err(_) => task.await,
    };
    outcome.unwrap_or_else(|error| Err(SourceError::new(format!("reading the source was cut short: {error}"))))
}
