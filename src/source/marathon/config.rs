use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use crate::source::Text;
use crate::source::shared::client::{ServerUrl, Tls};

/// The tasks of Marathon's apps. Without `app`, each backend follows the app after which marathon-lb has named it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, remote = "Self")]
pub struct MarathonConfig {
    /// The Marathon servers of one cluster. The agent stays with one until it fails.
    #[schemars(length(min = 1))]
    pub(super) urls: Vec<ServerUrl>,
    /// An app's id or a deployment group, for a backend that marathon-lb does not write. `{backend}` stands for the
    /// backend's name.
    pub(super) app: Option<Text>,
    /// The port of `app` to use: its name, or its position counted from 0. The default is the first port.
    pub(super) port: Option<PortChoice>,
    /// A file that holds `USER:PASSWORD`, for basic authentication.
    pub(super) credentials_file: Option<PathBuf>,
    /// A file that holds a DC/OS authentication token.
    pub(super) token_file: Option<PathBuf>,
    /// A DC/OS service account's secret: JSON with `uid`, `private_key` and `login_endpoint`. The agent logs in with
    /// it, and again when its token expires.
    pub(super) service_account_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "Tls::checked")]
    #[schemars(with = "Option<Tls>")]
    pub(super) tls: Tls,
    /// marathon-lb's folder of templates, which tells the agent how HAProxy checks servers. The default is
    /// `/marathon-lb/templates`.
    pub(super) templates_dir: Option<PathBuf>,
}

/// A port's name, or its place among the app's ports, counted from 0.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "give a port's name in quotes, or its place among the app's ports, counted from 0")]
#[schemars(inline)]
pub(super) enum PortChoice {
    Index(usize),
    Name(String),
}

impl fmt::Display for PortChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => write!(f, "at place {index}"),
            Self::Name(name) => write!(f, "named `{name}`"),
        }
    }
}

impl<'de> Deserialize<'de> for MarathonConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let config = Self::deserialize(deserializer)?;
        let secrets = [&config.credentials_file, &config.token_file, &config.service_account_file];
        let fault = if config.urls.is_empty() {
            "`urls` is empty; list Marathon's servers, such as [\"http://marathon.mesos:8080\"]"
        } else if config.port.is_some() && config.app.is_none() {
            "`port` needs `app`; without `app`, the backend's name says which port it is"
        } else if secrets.into_iter().flatten().count() > 1 {
            "give only one of `credentials_file`, `token_file` and `service_account_file`"
        } else {
            return Ok(config);
        };
        Err(de::Error::custom(fault))
    }
}

impl MarathonConfig {
    /// Reads `URL[,URL…][#APP]`.
    pub fn from_flag(value: &str) -> Result<Self, String> {
        let (urls, app) = value.split_once('#').map_or((value, None), |(urls, app)| (urls, Some(app)));
        Ok(Self {
            urls: urls.split(',').map(|url| ServerUrl::with_default_scheme(url, "http")).collect::<Result<_, _>>()?,
            app: app.map(str::parse).transpose()?,
            port: None,
            credentials_file: None,
            token_file: None,
            service_account_file: None,
            tls: Tls::default(),
            templates_dir: None,
        })
    }

    pub fn is_beside_marathon_lb(&self) -> bool {
        self.app.is_none()
    }
}
