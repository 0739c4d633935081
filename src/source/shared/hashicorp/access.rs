//! Addresses and credentials: from the config, else from the variables that the product's own tool reads.

use std::path::{Path, PathBuf};

use crate::source::shared::client::{Client, ServerUrl, Tls, Token};
use crate::source::{Feed, SourceError};

pub struct Product {
    /// `CONSUL` or `NOMAD`.
    pub prefix: &'static str,
    /// The prefix of the variables for the address and the token.
    pub http_prefix: &'static str,
    pub default_address: &'static str,
    pub index_header: &'static str,
    /// What to do about a 403.
    pub permission_cure: &'static str,
}

/// The keys that both config tables have.
pub struct Access<'a> {
    pub urls: &'a [ServerUrl],
    pub token_file: Option<&'a Path>,
    pub tls: &'a Tls,
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Access<'_> {
    pub fn client(&self, product: &Product, feed: &Feed) -> Result<Client, SourceError> {
        let http = |name| variable(&format!("{}_{name}", product.http_prefix));
        let general = |name| variable(&format!("{}_{name}", product.prefix));
        let mut urls = self.urls.to_vec();
        if urls.is_empty() {
            let secure = http("SSL").is_some_and(|on| ["1", "t", "true"].contains(&on.to_ascii_lowercase().as_str()));
            let address = http("ADDR").unwrap_or_else(|| product.default_address.into());
            let url = ServerUrl::with_default_scheme(&address, if secure { "https" } else { "http" });
            urls.push(url.map_err(|why| SourceError::new(format!("{}_ADDR: {why}", product.http_prefix)))?);
        }
        let token_file = self.token_file.map(|path| feed.path(path)).or_else(|| http("TOKEN_FILE").map(PathBuf::from));
        let token = token_file.map(Token::bearer_file).or_else(|| http("TOKEN").map(Token::bearer));
        let mut tls = self.tls.located(feed);
        tls.ca_file = tls.ca_file.or_else(|| general("CACERT").or_else(|| general("CAPATH")).map(PathBuf::from));
        tls.server_name = tls.server_name.or_else(|| general("TLS_SERVER_NAME"));
        if tls.cert_file.is_none() {
            tls.cert_file = general("CLIENT_CERT").map(PathBuf::from);
            tls.key_file = general("CLIENT_KEY").map(PathBuf::from);
        }
        Ok(Client::new(urls, tls, token))
    }
}
