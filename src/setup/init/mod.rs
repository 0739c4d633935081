//! `drainward init`: a config for the live HAProxy, followed by what `check` would say of it.

mod draft;

use std::path::Path;
use std::sync::Arc;

use self::draft::Surroundings;
use crate::config::{Config, DEFAULT_PATH, DEFAULT_SOCKET, default_state_dir};
use crate::haproxy::Socket;
use crate::haproxy::cfg::{self as haproxy_cfg, HaproxyCfg, Launch};
use crate::setup::check::check;

const USUAL_HAPROXY_CFG: &str = "/etc/haproxy/haproxy.cfg";

/// `backends` is a name or a glob.
pub async fn init(socket: Option<Socket>, backends: &str, given: Option<HaproxyCfg>) -> Result<String, String> {
    let dir = Path::new(DEFAULT_PATH).parent().unwrap_or(Path::new("/"));
    let mut config = Config::from_flags(backends, None, dir).map_err(|error| error.to_string())?;
    config.socket = socket.unwrap_or_else(|| {
        let usual = || haproxy_cfg::read(&[USUAL_HAPROXY_CFG.into()]).ok();
        given.clone().or_else(usual).and_then(|cfg| admin_socket(&cfg)).unwrap_or(Socket::Unix(DEFAULT_SOCKET.into()))
    });
    let socket = config.socket.clone();
    let live = crate::daemon::inspect(Arc::new(config)).await?;
    let launch = Launch::of(live.info.pid);
    let cfg = given.clone().or_else(|| haproxy_cfg::of_process(launch.as_ref(), &socket).ok());
    let state_dir = default_state_dir();
    let surroundings =
        Surroundings { socket: &socket, state_dir: &state_dir, launch: launch.as_ref(), cfg: cfg.as_ref() };

    let text = draft::config(&live, &surroundings)
        .ok_or(format!("HAProxy has no backend with servers that matches `{backends}`; name one with --backend"))?;
    let config = Config::parse(text.as_bytes(), dir).map_err(|error| format!("the config would not load: {error}"))?;
    Ok(text + &draft::changes(&check(Arc::new(config), given).await))
}

/// The socket with `level admin`, else the first, whose level is then the error to report.
fn admin_socket(cfg: &HaproxyCfg) -> Option<Socket> {
    let lines = || cfg.global("stats socket");
    let address = lines().find(|line| line.value("level") == Some("admin")).or(lines().next())?.word(2)?;
    draft::socket_at(address)
}
