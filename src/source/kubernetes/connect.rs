//! Finds the cluster and the credentials. They are read again for each new connection, so all of them may rotate.

use std::env;
use std::path::PathBuf;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use super::api::{Api, credentials_error};
use super::config::{KubernetesConfig, Namespace, ServerUrl};
use crate::source::{Feed, SourceError, offload};

#[derive(Clone)]
pub struct Connector {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    urls: Vec<ServerUrl>,
}

impl Connector {
    pub fn new(config: &KubernetesConfig, feed: &Feed) -> Self {
        let kubeconfig = config.kubeconfig.as_ref().map(|path| feed.path(path));
        Self { kubeconfig, context: config.context.clone(), urls: config.urls.clone() }
    }

    pub async fn default_namespace(&self) -> Result<Namespace, SourceError> {
        let name = self.load().await?.default_namespace;
        name.trim().to_owned().try_into().map_err(|cause| SourceError::new(format!("{cause}; set `namespace`")))
    }

    /// A client with connections of its own. Each call takes the next of `urls`.
    pub async fn connect(&mut self) -> Result<Api, SourceError> {
        let mut config = self.load().await?;
        if let Some(ServerUrl(url)) = self.urls.first() {
            config.cluster_url = url.as_str().parse().map_err(|error| SourceError::new(format!("`urls`: {error}")))?;
            self.urls.rotate_left(1);
        }
        // Its retries would hide a failure for minutes.
        config.default_retry = false;
        let server = config.cluster_url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        let server = server.unwrap_or_default().to_owned();
        // A kubeconfig may run a program for its credentials.
        let client = offload(move || Client::try_from(config).map_err(|error| credentials_error(&error))).await?;
        Ok(Api::new(client, server))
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
