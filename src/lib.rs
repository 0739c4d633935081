//! drainward moves servers in and out of HAProxy so that a deploy loses no request and no sticky session.
//!
//! The product is the `drainward` binary, and [`main`] is all that the library offers.

mod api;
mod cli;
mod clock;
mod config;
mod daemon;
mod engine;
mod haproxy;
mod journal;
mod lock;
mod log_queue;
mod memory;
mod model;
mod plain_file;
mod plan;
mod setup;
mod source;
mod syntax;

/// Runs the command line of this process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}

/// The crate's insides, for its own simulation, fuzz targets and benchmarks. Any release may change them.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    macro_rules! open {
        ($($module:ident),*) => { $(pub mod $module { pub use crate::$module::*; })* };
    }

    open!(api, cli, config, engine, haproxy, journal, model, plan, source);
}
