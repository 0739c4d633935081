//! `drainward check`: `evidence` looks, and `rules` judge what it saw with no I/O of their own.

mod evidence;
mod finding;
mod rules;

use std::sync::Arc;

pub use finding::{Finding, Level};

use crate::config::Config;
use crate::haproxy::cfg::{Context, HaproxyCfg};

/// `cfg` is the haproxy.cfg that the user has named, if any.
pub async fn check(config: Arc<Config>, cfg: Option<HaproxyCfg>, context: Context) -> Vec<Finding> {
    match crate::daemon::inspect(config.clone()).await {
        Ok(inspection) => rules::judge(&evidence::gather(config, inspection, cfg, context).await),
        Err(why) => vec![
            socket_fault(&why, &config, cfg.as_ref()),
            Finding::unseen("socket", "sources, peers and backends are checked once HAProxy answers"),
        ],
    }
}

fn socket_fault(why: &str, config: &Config, cfg: Option<&HaproxyCfg>) -> Finding {
    let finding = Finding::relayed(Level::Error, "socket", why);
    let Some(cfg) = cfg else { return finding };
    match cfg.socket_line(&config.socket).or(cfg.global("stats socket").next()) {
        Some(line) => finding.at(line),
        // A master socket is on no line of haproxy.cfg.
        None if why.contains("master") => finding,
        None => finding
            .fix("haproxy.cfg has no `stats socket` line; add the lines that `drainward init --patch` prints, and reload")
            .at(cfg.sections("global").next().map(|section| &section.header)),
    }
}
