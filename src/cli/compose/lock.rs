//! One deploy of a service at a time, on this machine.
//!
//! Compose is told how many containers there should be, and stops any beyond that. So nothing else may add one between
//! the count and the command, not even a `docker` that an interrupted run has left behind.

use std::io;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::process::Stdio;

use super::service::Service;

/// The name of an abstract socket, which needs no file and is free again once its last holder has ended.
pub struct Lock(OwnedFd);

impl Lock {
    /// Nothing if another process has it.
    pub fn try_take(service: &Service) -> io::Result<Option<Self>> {
        // Both names are ASCII. Two services whose names are cut to the same merely take turns.
        let name = format!("drainward-compose/{:.40}/{:.40}", service.project, service.name);
        match UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?) {
            Ok(socket) => Ok(Some(Self(socket.into()))),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A child with this as its input holds the lock too. It can read nothing from it, so no question gets a yes.
    pub fn as_input(&self) -> io::Result<Stdio> {
        self.0.try_clone().map(Stdio::from)
    }
}
