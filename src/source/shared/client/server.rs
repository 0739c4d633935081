use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

/// An `http://` or `https://` URL, or `unix://` and the path of a socket.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct ServerUrl(#[schemars(with = "String")] Url);

impl ServerUrl {
    /// Reads a URL, or a bare `HOST:PORT` as the tools of Consul and Nomad take it.
    pub fn with_default_scheme(text: &str, scheme: &str) -> Result<Self, String> {
        if text.contains("://") { text.parse() } else { format!("{scheme}://{text}").parse() }
    }

    pub fn url(&self) -> &Url {
        &self.0
    }
}

impl FromStr for ServerUrl {
    type Err = String;

    /// An error does not repeat the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let cure = "write it as http://HOST:PORT or https://HOST:PORT";
        match Url::parse(text.trim()) {
            Ok(url) if ["http", "https", "unix"].contains(&url.scheme()) => Ok(Self(url)),
            Ok(_) => Err(format!("the URL is neither HTTP nor HTTPS; {cure}")),
            Err(error) => Err(format!("the URL is not valid ({error}); {cure}")),
        }
    }
}

impl TryFrom<String> for ServerUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Without the user, the password and the query, where secrets go.
impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.0[url::Position::BeforeHost..url::Position::AfterPath];
        write!(f, "{}://{}", self.0.scheme(), shown.trim_end_matches('/'))
    }
}

impl fmt::Debug for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
