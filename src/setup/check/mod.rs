//! `drainward check`: `evidence` looks, and `rules` judge what it saw with no I/O of their own.

mod evidence;
mod finding;
mod rules;

use std::sync::Arc;

pub use finding::{Finding, Level};
pub use rules::{QUICK_CHECK, SLOT_OPTIONS, is_common};

use crate::config::Config;
use crate::haproxy::cfg::HaproxyCfg;

/// `cfg` is the haproxy.cfg that the user has named, if any.
pub async fn check(config: Arc<Config>, cfg: Option<HaproxyCfg>) -> Vec<Finding> {
    match crate::daemon::inspect(config.clone()).await {
        Ok(inspection) => rules::judge(&evidence::gather(config, inspection, cfg).await),
        Err(why) => {
            let line =
                cfg.as_ref().and_then(|cfg| cfg.socket_line(&config.socket).or(cfg.global("stats socket").next()));
            vec![
                Finding::relayed(Level::Error, "socket", &why).at(line),
                Finding::unseen("socket", "sources, peers and backends are checked once HAProxy answers"),
            ]
        }
    }
}
