//! The command line. Each command has a file of its own.

mod check;
mod client;
#[cfg(feature = "docker")]
mod compose;
mod generate;
mod history;
mod init;
mod install_self;
mod logging;
mod order;
mod output;
mod plan;
mod receipt;
mod report;
mod setup;
mod status;
mod wait;
mod wait_quiet;
mod why;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand};
use futures_util::FutureExt;

use self::output::{Failure, note};
use crate::api::OrderBody;
use crate::log_queue::LogQueue;

/// Moves servers in and out of HAProxy so that a deploy loses no request and no sticky session, and needs no reload.
#[derive(Debug, Parser)]
#[command(name = "drainward", version, after_help = EXIT_STATUS, max_term_width = 100)]
pub struct Cli {
    /// The config file [default: /etc/drainward/drainward.toml]
    #[arg(long, short, global = true, value_name = "FILE", env = "DRAINWARD_CONFIG")]
    config: Option<std::path::PathBuf>,
    #[command(subcommand)]
    command: Command,
}

const EXIT_STATUS: &str = "Exit status: 0 done, 1 failed or refused, 2 bad usage or config, 3 timed out.";

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the agent
    Run {
        #[command(flatten)]
        setup: setup::Setup,
        #[command(flatten)]
        logging: logging::Logging,
    },
    /// Print a config for the live HAProxy, with the lines of haproxy.cfg to change
    Init(init::Init),
    /// Test the config, the sources and HAProxy's set-up, and say what to change; change nothing
    Check(check::Check),
    /// Show what `run` would do now, and why; change nothing
    Plan(plan::Plan),
    /// Show each server's phase, and what it is waiting for
    Status(status::Show),
    /// Show which clients keep a server busy, on every replica, and how to end its drain sooner
    Why(why::Ask),
    /// Block until a server may be stopped, until it is UP, or until a deploy is over
    Wait(wait::Wait),
    /// Block until new connections have stopped arriving, so that HAProxy itself may be stopped
    WaitQuiet(wait_quiet::WaitQuiet),
    /// Show the receipt of a deploy: what it cost, counted from real traffic
    Report(report::Report),
    /// Show what has happened, who ordered it, and why
    History(history::Recall),
    /// Take a server out, if enough others are left
    Drain(order::Drain),
    /// Bring back a server that a person took out
    Undrain(order::Undrain),
    /// Stop all changes, in one backend or in all
    Pause(order::AnyBackend),
    /// Let changes go on
    Resume(order::AnyBackend),
    /// Let a backend's next version go live now
    Promote(order::Promote),
    /// Go back to a backend's old version, and keep the new one out
    Rollback(order::Rollback),
    /// Make the agent read its config again
    Reload(order::Common),
    /// Replace the containers of a Compose service, and lose no request and no session
    #[cfg(feature = "docker")]
    Compose(compose::Compose),
    /// Copy this binary into a folder, for an image that has no shell
    InstallSelf(install_self::InstallSelf),
    /// Make the JSON Schema, shell completions or man pages
    #[command(subcommand)]
    Generate(generate::Generate),
}

pub fn main() -> ExitCode {
    let Cli { config, command } = Cli::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(|error| Failure::Failed(format!("cannot start: {error}"))).and_then(|runtime| {
        // Boxed, so that the compiler does not make a copy of every command for each way in which tokio may poll it.
        let outcome = runtime.block_on(execute(command, config.as_deref()).boxed_local());
        // A name lookup that hangs must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    if let Err(failure) = &outcome {
        note(&failure.to_string());
    }
    let _ = LogQueue.flush();
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    ExitCode::from(match failure {
        Failure::Failed(_) => 1,
        Failure::Usage(_) => 2,
        Failure::TimedOut(_) => 3,
    })
}

async fn execute(command: Command, config: Option<&std::path::Path>) -> Result<(), Failure> {
    match command {
        Command::Run { setup, logging } => {
            let path = config.map(std::path::Path::to_path_buf);
            logging.start().map_err(|error| Failure::Failed(format!("cannot start: {error}")))?;
            let config = setup.load_to_run(config)?;
            crate::daemon::run(config, Arc::new(move || setup.load_to_run(path.as_deref())))
                .await
                .map_err(Failure::Failed)
        }
        Command::Init(init) => init.run().await,
        Command::Generate(generate) => generate.run(Cli::command()),
        Command::Check(check) => check.run(config).await,
        Command::Plan(plan) => plan.run(config).await,
        Command::Status(show) => show.run(config).await,
        Command::Why(ask) => ask.run(config).await,
        Command::Wait(wait) => wait.run(config).await,
        Command::WaitQuiet(wait) => wait.run().await,
        Command::Report(report) => report.run(config).await,
        Command::History(recall) => recall.run(config).await,
        Command::Drain(drain) => drain.run(config).await,
        Command::Undrain(undrain) => undrain.run(config).await,
        Command::Pause(it) => {
            it.common.run(config, OrderBody::Pause { backend: it.backend, fleet: it.fleet }, None).await
        }
        Command::Resume(it) => {
            it.common.run(config, OrderBody::Resume { backend: it.backend, fleet: it.fleet }, None).await
        }
        Command::Promote(promote) => promote.run(config).await,
        Command::Rollback(rollback) => rollback.run(config).await,
        Command::Reload(common) => common.run(config, OrderBody::Reload, None).await,
        #[cfg(feature = "docker")]
        Command::Compose(compose) => compose.run(config).await,
        Command::InstallSelf(install) => install.run(),
    }
}
