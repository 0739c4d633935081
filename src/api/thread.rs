//! Threads for work that other processes set the size of, and which must therefore stay off the loop's.

use std::io;

use tokio::runtime::Builder;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Runs a future, and all the tasks that it spawns, on a new thread until the guard is dropped.
pub fn spawn(name: &str, work: impl Future<Output = ()> + Send + 'static) -> io::Result<DropGuard> {
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    let (report, started) = std::sync::mpsc::channel();
    std::thread::Builder::new().name(name.into()).spawn(move || {
        match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = report.send(Ok(()));
                runtime.block_on(stop.run_until_cancelled(work));
                // A name lookup that hangs must not keep the thread alive.
                runtime.shutdown_background();
            }
            Err(error) => drop(report.send(Err(error))),
        }
    })?;
    started.recv().map_err(io::Error::other)??;
    Ok(guard)
}
