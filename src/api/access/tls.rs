//! The listener's certificate, and clients for other agents.

use std::path::Path;
use std::sync::Arc;

use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder};
use rustls::ServerConfig;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use tokio::sync::Mutex;
pub use tokio_rustls::TlsAcceptor;

use crate::config::AgentTls;
use crate::model::{find_cause, printable};
use crate::plain_file;

/// A client that goes only where it is told, and needs no CA certificates on the machine.
pub fn plain_client() -> ClientBuilder {
    Client::builder().no_proxy().redirect(Policy::none()).tls_certs_only([])
}

/// The same for HTTPS. It trusts the certificates in this PEM text, or else the system's.
pub fn tls_client(authorities: Option<&str>) -> Result<ClientBuilder, String> {
    let builder = Client::builder().no_proxy().redirect(Policy::none());
    Ok(match authorities {
        Some(pem) => builder.tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default()),
        None => builder,
    })
}

/// A probe asks only whether a server answers. Whether to trust its certificate is for HAProxy's config to say.
pub fn probe_client() -> ClientBuilder {
    plain_client().tls_danger_accept_invalid_certs(true)
}

/// What to do about a request to an agent that has failed, if TLS is the cause.
pub fn handshake_cure(error: &reqwest::Error) -> Option<&'static str> {
    Some(match find_cause(error)? {
        rustls::Error::InvalidCertificate(_) => "use a name that its certificate has, and give --ca-file",
        _ => "check that its config has a `tls.cert_file`",
    })
}

/// It blocks.
pub fn read_authorities(path: &Path) -> Result<String, String> {
    let pem = read_pem(path)?;
    match Certificate::from_pem_bundle(pem.as_bytes()) {
        Ok(found) if !found.is_empty() => Ok(pem),
        _ => Err(format!("{} holds no certificate; give a CA's, in PEM format", printable(&path.to_string_lossy()))),
    }
}

/// Fails if the listener's certificate files cannot be used. It blocks.
pub fn try_identity(tls: &AgentTls) -> Result<(), String> {
    read_identity(tls)?.as_deref().map(acceptor).transpose().map(drop)
}

/// The listener's certificates and key, if it has any.
fn read_identity(tls: &AgentTls) -> Result<Option<String>, String> {
    let texts = tls.cert_file.iter().chain(&tls.key_file).map(|path| read_pem(path)).collect::<Result<Vec<_>, _>>()?;
    Ok((!texts.is_empty()).then(|| texts.join("\n")))
}

fn read_pem(path: &Path) -> Result<String, String> {
    let bytes = plain_file::read(path).map_err(|error| {
        format!(
            "cannot read {}: {error}; check the path, and who may read the file",
            printable(&path.to_string_lossy())
        )
    })?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn acceptor(identity: &str) -> Result<TlsAcceptor, String> {
    let refuse = |why: &str| {
        format!("cannot use `tls.cert_file` and `tls.key_file`: {why}; give a PEM certificate and its unencrypted key")
    };
    // The parser's own errors may quote a line of the key.
    let chain = CertificateDer::pem_slice_iter(identity.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| refuse("no certificate is found"))?;
    let key = PrivateKeyDer::from_pem_slice(identity.as_bytes()).map_err(|_| refuse("no key is found"))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config.map_err(|error| refuse(&error.to_string()))?).into())
}

/// Follows the listener's certificate files. While they cannot be used, as in mid-renewal, the last good ones stay.
#[derive(Default)]
pub struct Identity(Mutex<Loaded>);

#[derive(Default)]
struct Loaded {
    read: Option<Result<Option<String>, String>>,
    acceptor: Option<TlsAcceptor>,
}

impl Identity {
    pub async fn acceptor(&self, tls: AgentTls) -> Option<TlsAcceptor> {
        let mut loaded = self.0.lock().await;
        let read = tokio::task::spawn_blocking(move || read_identity(&tls)).await.ok()?;
        if loaded.read.as_ref() != Some(&read) {
            match read.clone().and_then(|identity| identity.as_deref().map(acceptor).transpose()) {
                Ok(acceptor) => loaded.acceptor = acceptor,
                Err(why) => tracing::warn!("the listener keeps its last certificate: {why}"),
            }
            loaded.read = Some(read);
        }
        loaded.acceptor.clone()
    }
}
