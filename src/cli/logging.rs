use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal, Write};

use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{fmt, registry};

use crate::log_queue::LogQueue;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Args)]
pub(super) struct Logging {
    /// How the log on standard error is written
    #[arg(long, value_name = "FORMAT", default_value = "text", env = "DRAINWARD_LOG_FORMAT")]
    log_format: Format,
    /// How much to log: error, warn, info or debug, which shows every step
    #[arg(long, value_name = "LEVEL", default_value = "info", env = "DRAINWARD_LOG_LEVEL")]
    log_level: Level,
}

impl Logging {
    pub fn start(self) -> io::Result<()> {
        LogQueue::start()?;
        // The usual hook would wait for the log's reader, and leave a process that neither works nor ends.
        std::panic::set_hook(Box::new(|panic| {
            let trace = Backtrace::capture();
            if trace.status() == BacktraceStatus::Captured {
                tracing::error!("{panic}\n{trace}");
            } else {
                tracing::error!("{panic}");
            }
            let _ = LogQueue.flush();
        }));
        // Libraries stay out of the log: theirs can hold URLs and headers, and each fault is reported once here.
        let own = registry().with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), self.log_level));
        let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let layer =
            fmt::layer().with_writer(|| LogQueue).with_target(false).with_ansi(colour).log_internal_errors(false);
        match self.log_format {
            Format::Json => own.with(layer.json().flatten_event(true)).init(),
            // The journal has its own times.
            Format::Text if std::env::var_os("JOURNAL_STREAM").is_some() && !colour => {
                own.with(layer.without_time()).init()
            }
            Format::Text => own.with(layer).init(),
        }
        Ok(())
    }
}
