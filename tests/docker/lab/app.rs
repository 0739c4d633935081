//! The app in the containers, which is the rig's. The image holds this very program.

use std::time::Duration;
use std::{env, fs, process, thread};

use drainward_rig::App;
use tokio::signal::unix::{SignalKind, signal};

/// It is set in the image.
pub const MARK: &str = "DRAINWARD_LAB_APP";

/// Answers on port 8000 with `VERSION-HOSTNAME`. The other variables:
///
/// - `START_MS`: how long it takes until it listens.
/// - `FAULT`: `unhealthy` fails `/health`, and `errors` fails all else.
/// - `LINGER_MS`: how long it goes on serving after SIGTERM. With `FAULT=unhealthy-at-stop` it fails `/health` then.
pub fn serve() -> ! {
    let text = |name| env::var(name).unwrap_or_default();
    let time = |name| Duration::from_millis(text(name).parse().unwrap_or(0));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let mut terminations = runtime.block_on(async { signal(SignalKind::terminate()).unwrap() });

    let host = fs::read_to_string("/etc/hostname").unwrap();
    let app = App::stopped_at(&format!("{}-{}", text("VERSION"), host.trim()), ([0, 0, 0, 0], 8000).into());
    let fault = text("FAULT");
    app.set_healthy(fault != "unhealthy");
    app.set_error_percent(if fault == "errors" { 100 } else { 0 });
    println!("{} is starting", app.name());
    thread::sleep(time("START_MS"));
    app.listen();

    runtime.block_on(terminations.recv());
    if fault == "unhealthy-at-stop" {
        app.set_healthy(false);
    }
    thread::sleep(time("LINGER_MS"));
    process::exit(0)
}
