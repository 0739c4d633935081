//! Finds the cluster and the credentials. They are read again and again, so all of them may rotate.

use std::env;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use tokio::time::sleep;

use super::api::{Api, credentials_error};
use super::config::{KubernetesConfig, Namespace, ServerUrl};
use crate::source::shared::failover::{Failover, Failure};
use crate::source::{Feed, SourceError, offload};

/// How often the kubeconfig is read to see whether it has changed.
const REREAD: Duration = Duration::from_secs(5);

/// What a connection was made from.
#[derive(Clone, Copy)]
pub struct Route {
    /// A position in `urls`.
    server: usize,
    settings: u64,
}

#[derive(Clone)]
pub struct Connector {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    urls: Vec<ServerUrl>,
    failover: Arc<Failover>,
}

impl Connector {
    pub fn new(config: &KubernetesConfig, feed: &Feed) -> Self {
        let kubeconfig = config.kubeconfig.as_ref().map(|path| feed.path(path));
        let failover = Failover::new(config.urls.iter().map(|ServerUrl(url)| url.origin().ascii_serialization()));
        Self { kubeconfig, context: config.context.clone(), urls: config.urls.clone(), failover: Arc::new(failover) }
    }

    pub async fn default_namespace(&self) -> Result<Namespace, SourceError> {
        let name = self.load().await?.default_namespace;
        name.trim().to_owned().try_into().map_err(|cause| SourceError::new(format!("{cause}; set `namespace`")))
    }

    /// Waits until the context names another namespace.
    pub async fn until_namespace_differs(&self, known: &Namespace) {
        loop {
            sleep(REREAD).await;
            if self.default_namespace().await.is_ok_and(|namespace| namespace != *known) {
                return;
            }
        }
    }

    /// Waits until the cluster or the credentials have changed. A file that cannot be read ends no working connection.
    pub async fn until_outdated(&self, route: Route) {
        loop {
            sleep(REREAD).await;
            if self.load().await.is_ok_and(|config| digest(&config) != route.settings) {
                tracing::info!("the settings for Kubernetes have changed, so the source connects again");
                return;
            }
        }
    }

    pub fn has_several_servers(&self) -> bool {
        self.urls.len() > 1
    }

    /// The next connection, of the watches and of the gates alike, goes to the next of `urls`.
    pub fn leave(&self, route: Route, why: &SourceError) {
        self.failover.leave(route.server, Failure::Other, why);
    }

    /// A client with connections of its own.
    pub async fn connect(&self) -> Result<(Api, Route), SourceError> {
        let mut config = self.load().await?;
        let route = Route { server: self.failover.current(), settings: digest(&config) };
        if let Some(ServerUrl(url)) = self.urls.get(route.server) {
            config.cluster_url = url.as_str().parse().map_err(|error| SourceError::new(format!("`urls`: {error}")))?;
        }
        // Its retries would hide a failure for minutes.
        config.default_retry = false;
        let server = config.cluster_url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        let server = server.unwrap_or_default().to_owned();
        // A kubeconfig may run a program for its credentials.
        let client = offload(move || Client::try_from(config).map_err(|error| credentials_error(&error))).await?;
        Ok((Api::new(client, server), route))
    }

    async fn load(&self) -> Result<Config, SourceError> {
        let path = self.kubeconfig.clone();
        let is_set = |variable| env::var_os(variable).is_some_and(|value| !value.is_empty());
        if path.is_none() && self.context.is_none() && !is_set("KUBECONFIG") && is_set("KUBERNETES_SERVICE_HOST") {
            return Config::incluster().map_err(|error| {
                let cure = "give the pod `automountServiceAccountToken: true`";
                SourceError::new(format!("cannot use the pod's service account: {error}; {cure}"))
            });
        }
        let file = offload(|| path.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(unusable)).await?;
        let context = self.context.as_ref().or(file.current_context.as_ref());
        let proxied = names_a_proxy(&file, context);
        let options = KubeConfigOptions { context: context.cloned(), ..KubeConfigOptions::default() };
        let mut config = Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)?;
        if proxied {
            return Err(SourceError::new("the kubeconfig has a `proxy-url`, which is not supported; remove it"));
        }
        // Like every source, this one ignores proxy variables.
        config.proxy_url = None;
        Ok(config)
    }
}

fn digest(config: &Config) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&config.cluster_url, &config.root_cert, &config.tls_server_name).hash(&mut hasher);
    // A JSON value sorts the keys of the maps in it, which have no order of their own.
    serde_json::to_value(&config.auth_info).ok().hash(&mut hasher);
    hasher.finish()
}

fn names_a_proxy(file: &Kubeconfig, context: Option<&String>) -> bool {
    let context = file.contexts.iter().find(|named| Some(&named.name) == context);
    let name = context.and_then(|named| named.context.as_ref()).map(|context| &context.cluster);
    let cluster = file.clusters.iter().find(|named| Some(&named.name) == name).and_then(|named| named.cluster.as_ref());
    cluster.and_then(|cluster| cluster.proxy_url.as_ref()).is_some_and(|url| !url.is_empty())
}

fn unusable(error: KubeconfigError) -> SourceError {
    SourceError::new(match error {
        // The parser's own message quotes the file, which holds secrets.
        KubeconfigError::Parse(error) => {
            let place = error.location().map(|place| format!(" at line {}", place.line())).unwrap_or_default();
            format!("the kubeconfig is malformed{place}; test it with `kubectl config view`")
        }
        KubeconfigError::ReadConfig(error, path) => {
            format!("cannot read the kubeconfig {}: {error}; set `kubeconfig` or $KUBECONFIG", path.display())
        }
        KubeconfigError::LoadContext(name) => {
            format!("the kubeconfig has no context `{name}`; set `context` to one of `kubectl config get-contexts`")
        }
        other => format!("cannot use the kubeconfig: {other}; check `kubeconfig` and `context`"),
    })
}
