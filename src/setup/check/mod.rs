//! `drainward check`: `evidence` looks, and `rules` judge what it saw with no I/O of their own.

mod evidence;
mod finding;
mod rules;

use std::sync::Arc;

pub use finding::{Finding, Level};

use crate::config::{Config, DEFAULT_SOCKET};
use crate::haproxy::Socket;
use crate::haproxy::cfg::{self as haproxy_cfg, Context, HaproxyCfg};
use crate::setup::site::Site;

/// `cfg` is the haproxy.cfg that the user has named, if any.
pub async fn check(config: Arc<Config>, cfg: Option<HaproxyCfg>, context: Context) -> Vec<Finding> {
    match crate::daemon::inspect(config.clone()).await {
        Ok(inspection) => rules::judge(&evidence::gather(config, inspection, cfg, context).await),
        Err(why) => vec![
            socket_fault(&why, &config, cfg),
            Finding::unseen("socket", "sources, peers and backends are checked once HAProxy answers"),
        ],
    }
}

/// The socket's own message cannot know that HAProxy runs, or that its config has no socket.
fn socket_fault(why: &str, config: &Config, given: Option<HaproxyCfg>) -> Finding {
    let finding = Finding::relayed(Level::Error, "socket", why);
    let usual = || {
        let site = Site::find(&[]);
        haproxy_cfg::read(&site.paths, Context { variables: site.variables, version: None }).ok()
    };
    let is_usual = config.socket == Socket::Unix(DEFAULT_SOCKET.into());
    let cfg = if given.is_none() && is_usual { usual() } else { given };
    let Some(cfg) = cfg.filter(|cfg| !cfg.files.is_empty()) else { return finding };
    let is_missing = matches!(&config.socket, Socket::Unix(path) if path.try_exists().is_ok_and(|exists| !exists));
    let is_running = || Site::find(&[cfg.files[0].to_path_buf()]).launch.is_some();
    match (cfg.socket_line(&config.socket), cfg.global("stats socket").next()) {
        (Some(line), _) if is_missing && is_running() => {
            finding.fix("reload HAProxy, so that it opens this socket").at(line)
        }
        (None, Some(line)) if is_missing => {
            finding.fix("set `socket` to the address of a `stats socket` with `level admin`").at(line)
        }
        (None, None) if is_missing => finding
            .fix("haproxy.cfg has no `stats socket`, so add the lines that `drainward init --patch` prints, and reload")
            .at(cfg.sections("global").next().map(|section| &section.header)),
        (own, first) => finding.at(own.or(first)),
    }
}
