//! The two listeners: HTTP, which tokens guard, and the control socket, which file permissions do. Each has a thread and a
//! share of the open files to itself, so that its clients can hold up neither the loop nor the other.

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use axum::Router;
use socket2::SockRef;
use tokio::net::UnixStream;
use tokio_util::sync::DropGuard;

use super::access::tls::Identity;
use super::caller::Caller;
use super::clients::{Client, Clients};
use super::handle::Handle;
use super::limits::Limits;
use super::why::Audience;
use super::{connection, control, http, thread};
use crate::config::Config;

/// Its name in `state_dir`.
pub const CONTROL_SOCKET: &str = "control.sock";

/// A burst of connections beyond this makes clients wait a second and try again.
const BACKLOG: i32 = 1024;

pub struct Listeners {
    http: Option<std::net::TcpListener>,
    control: UnixListener,
    control_path: PathBuf,
}

/// Serves until it is dropped.
pub struct Serving {
    control_path: PathBuf,
    _threads: Vec<DropGuard>,
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.control_path);
    }
}

impl Listeners {
    /// The caller holds the lock on `state_dir`, so a control socket that is there already is a dead agent's.
    pub fn bind(config: &Config) -> Result<Self, String> {
        let http = match config.listen {
            Some(address) => Some(std::net::TcpListener::bind(address).map_err(|error| {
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

    pub fn serve(self, handle: &Handle) -> io::Result<Serving> {
        let Self { http, control, control_path } = self;
        let (http_limits, control_limits) = Limits::share_out();
        control.set_nonblocking(true)?;
        let serving = serve_control(control, handle.clone(), Clients::new(control_limits));
        let mut threads = vec![thread::spawn("control", logging_failure(serving))?];
        if let Some(listener) = http {
            listener.set_nonblocking(true)?;
            SockRef::from(&listener).listen(BACKLOG)?;
            let serving = serve_http(listener, handle.clone(), Clients::new(http_limits));
            threads.push(thread::spawn("listener", logging_failure(serving))?);
        }
        Ok(Serving { control_path, _threads: threads })
    }
}

async fn logging_failure(serving: impl Future<Output = io::Result<()>>) {
    if let Err(error) = serving.await {
        tracing::error!("cannot serve clients: {error}; restart the agent");
    }
}

async fn serve_control(listener: UnixListener, handle: Handle, clients: Arc<Clients>) -> io::Result<()> {
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let router = http::routes(&handle, &clients, Audience::Operators).merge(control::routes(handle));
    let serve = |stream: UnixStream, _, client, router| {
        let uid = stream.peer_cred().ok().map(|credentials| credentials.uid());
        connection::serve(stream, Caller::Local { uid }, client, router)
    };
    accept(|| listener.accept(), serve, &clients, &router).await;
    Ok(())
}

async fn serve_http(listener: std::net::TcpListener, handle: Handle, clients: Arc<Clients>) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let router = http::routes(&handle, &clients, Audience::Anyone).merge(control::routes(handle.clone()));
    let identity: Arc<Identity> = Arc::default();
    let serve = |stream, from: SocketAddr, client, router| {
        let tls = Some(handle.snapshot().config.tls.clone()).filter(|tls| tls.cert_file.is_some());
        connection::serve_tcp(stream, from.ip().to_canonical(), tls.map(|tls| (tls, identity.clone())), client, router)
    };
    accept(|| listener.accept(), serve, &clients, &router).await;
    Ok(())
}

async fn accept<Stream, Address, Accepting, Served>(
    next: impl Fn() -> Accepting,
    serve: impl Fn(Stream, Address, Client, Router) -> Served,
    clients: &Arc<Clients>,
    router: &Router,
) where
    Accepting: Future<Output = io::Result<(Stream, Address)>>,
    Served: Future<Output = ()> + Send + 'static,
{
    loop {
        let Ok((stream, from)) = next().await else {
            // Out of files, most likely, which trying again at once would not mend.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Some(client) = clients.admit().await else { return };
        tokio::spawn(serve(stream, from, client, router.clone()));
    }
}
