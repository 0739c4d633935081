//! The two listeners: read-only HTTP, and the control socket, which file permissions guard.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::{control, http};
use crate::agent::{CONTROL_SOCKET, Handle};
use crate::config::Config;

/// For each listener. Clients must never use up the files that the agent needs to reach HAProxy.
const MOST_CONNECTIONS: usize = super::wait::MOST_OPEN + 256;
/// A connection that sends no request for this long is closed.
const IDLE: Duration = Duration::from_secs(10);

pub struct Listeners {
    http: Option<TcpListener>,
    control: UnixListener,
    control_path: PathBuf,
}

/// Serves until it is dropped.
pub struct Serving {
    control_path: PathBuf,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.control_path);
    }
}

impl Listeners {
    /// The caller holds the lock on `state_dir`, so a control socket that is there already is a dead agent's.
    pub async fn bind(config: &Config) -> Result<Self, String> {
        let mut limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        limit.current = limit.maximum;
        let _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, limit);

        let http = match config.listen {
            Some(address) => Some(TcpListener::bind(address).await.map_err(|error| {
                format!("cannot listen on {address}: {error}; set `listen` to another address, or to \"off\"")
            })?),
            None => None,
        };
        let control_path = config.state_dir.join(CONTROL_SOCKET);
        let _ = fs::remove_file(&control_path);
        let control = UnixListener::bind(&control_path)
            .and_then(|listener| {
                fs::set_permissions(&control_path, fs::Permissions::from_mode(0o660)).map(|()| listener)
            })
            .map_err(|error| {
                format!(
                    "cannot make the control socket {}: {error}; choose a shorter, writable state_dir",
                    control_path.display()
                )
            })?;
        Ok(Self { http, control, control_path })
    }

    pub fn serve(self, handle: Handle) -> Serving {
        let Self { http, control, control_path } = self;
        let all = http::routes().merge(control::routes()).with_state(handle.clone());
        let mut tasks =
            vec![tokio::spawn(async move { accept(|| async { Ok(control.accept().await?.0) }, all).await })];
        if let Some(listener) = http {
            let read_only = http::routes().with_state(handle);
            tasks.push(tokio::spawn(
                async move { accept(|| async { Ok(listener.accept().await?.0) }, read_only).await },
            ));
        }
        Serving { control_path, _tasks: tasks.into_iter().map(AbortOnDropHandle::new).collect() }
    }
}

async fn accept<S, F>(next: impl Fn() -> F, router: Router)
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    F: Future<Output = io::Result<S>>,
{
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok(stream) = next().await else {
            // Out of files, most likely, which trying again at once would not mend.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(async move {
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(64 << 10);
            let _ = server.serve_connection(TokioIo::new(stream), service).await;
            drop(place);
        });
    }
}
