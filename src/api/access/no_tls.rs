//! Takes the place of `tls.rs` in a build without the cargo feature `tls`, and refuses whatever needs that.

use std::io;
use std::path::Path;

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder};

use crate::config::AgentTls;

const LEFT_OUT: &str = "this build of drainward leaves out TLS; build it again with `--features tls`";

pub fn plain_client() -> ClientBuilder {
    Client::builder().no_proxy().redirect(Policy::none())
}

pub fn tls_client(_authorities: Option<&str>) -> Result<ClientBuilder, String> {
    Err(LEFT_OUT.into())
}

/// Only Marathon has probes over HTTPS, and its feature brings TLS.
pub fn probe_client() -> ClientBuilder {
    plain_client()
}

pub fn handshake_cure(_: &reqwest::Error) -> Option<&'static str> {
    None
}

pub fn read_authorities(_: &Path) -> Result<String, String> {
    Err(LEFT_OUT.into())
}

pub fn try_identity(tls: &AgentTls) -> Result<(), String> {
    if tls.cert_file.is_some() { Err(LEFT_OUT.into()) } else { Ok(()) }
}

pub enum TlsAcceptor {}

impl TlsAcceptor {
    pub async fn accept<S>(&self, _: S) -> io::Result<S> {
        match *self {}
    }
}

#[derive(Default)]
pub struct Identity;

impl Identity {
    pub async fn acceptor(&self, _: AgentTls) -> Option<TlsAcceptor> {
        None
    }
}
