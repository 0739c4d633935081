//! `drainward init`: a config for the live HAProxy, followed by what `check` would say of it.

mod diff;
mod draft;
mod kind;
mod needs;
mod patch;
mod request;
mod trial;

use std::path::Path;
use std::sync::Arc;

pub use patch::patch;
pub use request::{InitError, Request};

use self::draft::Surroundings;
use self::needs::StatePlan;
use crate::config::{Config, DEFAULT_PATH, DEFAULT_SOCKET};
use crate::haproxy::Socket;
use crate::haproxy::cfg::{self as haproxy_cfg, Context, Launch};
use crate::setup::check::check;
use crate::setup::site::Site;

pub async fn init(request: &Request) -> Result<String, InitError> {
    let dir = Path::new(DEFAULT_PATH).parent().unwrap_or(Path::new("/"));
    let backends = request.backends.to_string();
    let mut config = Config::from_flags(&backends, None, dir).map_err(|error| InitError::Failed(error.to_string()))?;
    let socket = request.socket.clone().map_or_else(|| find_socket(request), Ok)?;
    config.socket = socket.clone();
    config.state_dir = request.state_dir();
    let context = Context::at(&socket).await;
    let given = if request.files.is_empty() { None } else { Some(request.read(&request.files, context.clone())?) };
    let live = crate::daemon::inspect(Arc::new(config)).await.map_err(InitError::Failed)?;
    let launch = Launch::of(live.info.pid);
    let found = haproxy_cfg::of_process(launch.as_ref(), &socket, context.clone()).ok();
    let cfg = given.as_ref().or(found.as_ref());
    let surroundings = Surroundings {
        socket: &socket,
        state_dir: request.state_dir.as_deref(),
        state: &StatePlan::new(cfg, &request.backends, launch.as_ref(), &request.state_dir()),
        launch: launch.as_ref(),
        cfg,
        files_to_name: if found.is_none() { &request.files } else { &[] },
    };

    let text = draft::config(&live, &surroundings).ok_or_else(|| {
        InitError::Failed(format!(
            "HAProxy has no backend with servers that matches `{backends}`; name one with --backend"
        ))
    })?;
    let config = Config::parse(text.as_bytes(), dir)
        .map_err(|error| InitError::Failed(format!("the config would not load: {error}")))?;
    Ok(text + &draft::changes(&check(Arc::new(config), given, context).await))
}

fn find_socket(request: &Request) -> Result<Socket, InitError> {
    let site = Site::find(&request.files);
    let cfg = match request.read(&site.paths, Context { variables: site.variables, version: None }) {
        Ok(cfg) if !cfg.files.is_empty() => cfg,
        Err(error) if !request.files.is_empty() => return Err(error),
        _ => return Ok(Socket::Unix(DEFAULT_SOCKET.into())),
    };
    let line = needs::admin_socket(&cfg);
    // The usual socket may be declared in a file that was not found.
    if line.and_then(needs::socket_of).is_none() && request.files.is_empty() && Path::new(DEFAULT_SOCKET).exists() {
        return Ok(Socket::Unix(DEFAULT_SOCKET.into()));
    }
    let Some(line) = line else {
        let line = needs::socket_line(&cfg, &needs::new_socket(&cfg, request.state_dir.as_deref()));
        return Err(InitError::Failed(format!(
            "haproxy.cfg has no socket with `level admin`; add `{line}` to `global` and reload HAProxy. \
             `drainward init --patch` prints all the lines to add"
        )));
    };
    let address = line.written_from(2).next().unwrap_or_default();
    match needs::socket_of(line) {
        None => Err(InitError::Failed(format!(
            "haproxy.cfg has its socket at {address}, and the value of that variable is not known here; set it for \
             this command, or give --socket"
        ))),
        Some(Socket::Unix(path)) if site.launch.is_some() && path.try_exists().is_ok_and(|exists| !exists) => {
            Err(InitError::Failed(format!("HAProxy runs, but has not opened its socket {address} yet; reload HAProxy")))
        }
        Some(socket) => Ok(socket),
    }
}
