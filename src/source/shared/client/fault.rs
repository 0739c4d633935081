//! The words for a request that has failed.

use rustls::CertificateError::{NotValidForName, NotValidForNameContext};
use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};

use super::server::ServerUrl;
use crate::model::{find_cause, root_cause};
use crate::source::SourceError;

pub fn unreachable(server: &ServerUrl, error: reqwest::Error) -> SourceError {
    let cure = match find_cause(&error) {
        Some(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "use a host that its certificate names, or set `tls.server_name`"
        }
        Some(InvalidCertificate(_)) => "set `tls.ca_file` to the CA that signed its certificate",
        Some(AlertReceived(_)) => "it may want a client certificate: check `tls.cert_file` and `tls.key_file`",
        Some(InvalidMessage(_)) => "it may not speak TLS: try http://",
        _ => "check the address, and that the server runs",
    };
    let cause = if error.is_timeout() { "it does not respond".into() } else { causes(error) };
    SourceError::new(format!("cannot reach {server}: {cause}; {cure}"))
}

/// The root cause of `error`, without the URL, which may hold a secret.
pub fn causes(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}
