//! The instances of a Consul service, with their health.

mod health;

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use self::health::{Instance, Selection};
use super::shared::client::{Request, ServerUrl, Tls};
use super::shared::hashicorp::{self, Access, BlockingQuery, Product, did_you_mean, variable};
use super::{Feed, Follower, Hosts, SourceError, Text, each_backend};
use crate::model::Listing;

const CONSUL: Product = Product {
    prefix: "CONSUL",
    http_prefix: "CONSUL_HTTP",
    default_address: "127.0.0.1:8500",
    index_header: "x-consul-index",
    permission_cure: "give a token with `read` on the service and on its nodes, in `token_file` or CONSUL_HTTP_TOKEN",
};

/// A service in Consul's catalog.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsulConfig {
    /// The service's name. `{backend}` stands for the backend's name.
    service: Text,
    /// Only the instances with this tag.
    tag: Option<Text>,
    /// The service's datacenter. Default: that of the Consul agent.
    datacenter: Option<Text>,
    /// The service's namespace, in Consul Enterprise. Default: CONSUL_NAMESPACE.
    namespace: Option<Text>,
    /// The service's partition, in Consul Enterprise. Default: CONSUL_PARTITION.
    partition: Option<Text>,
    /// The key in an instance's `Meta` that holds its version, for rollouts. Default: `version`.
    version_meta: Option<Text>,
    /// If an instance has no `version_meta` key, its version is the rest of the tag that starts with this prefix.
    version_tag_prefix: Option<Text>,
    /// Consul's agents or servers. The next is asked when one fails. Default: CONSUL_HTTP_ADDR, or the local agent.
    #[serde(default)]
    urls: Vec<ServerUrl>,
    /// A file with an ACL token, read again for each request. Default: CONSUL_HTTP_TOKEN_FILE, or CONSUL_HTTP_TOKEN.
    token_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "Tls::checked")]
    tls: Tls,
}

impl ConsulConfig {
    pub fn from_flag(value: &str) -> Result<Self, String> {
        hashicorp::from_flag(value)
    }

    pub async fn run(self, feed: Feed) {
        let client = Access { urls: &self.urls, token_file: self.token_file.as_deref(), tls: &self.tls };
        let client = client.client(&CONSUL, &feed);
        each_backend(feed, |outlet| {
            let fill = |text: &Option<Text>| text.as_ref().map(|text| outlet.fill(text));
            let selection = Selection {
                service: outlet.fill(&self.service),
                tag: fill(&self.tag),
                version_meta: fill(&self.version_meta).unwrap_or_else(|| "version".into()),
                version_tag_prefix: fill(&self.version_tag_prefix),
            };
            // Neither `passing` nor `tag` is sent: each would make a state or a mistake look like absence.
            let mut request = Request::new(&["v1", "health", "service", &selection.service]);
            let scope = [
                ("dc", fill(&self.datacenter)),
                ("ns", fill(&self.namespace).or_else(|| variable("CONSUL_NAMESPACE"))),
                ("partition", fill(&self.partition).or_else(|| variable("CONSUL_PARTITION"))),
            ];
            request.query.extend(scope.into_iter().filter_map(|(key, value)| Some((key, value?))));
            let query = client.clone().map(|client| BlockingQuery::new(client, &CONSUL, request));
            outlet.follow_merging(query.map(|query| Watcher { query, selection, hosts: Hosts::default() }))
        })
        .await;
    }
}

struct Watcher {
    query: BlockingQuery,
    selection: Selection,
    hosts: Hosts,
}

impl Follower for Watcher {
    async fn next(&mut self) -> Result<Listing, SourceError> {
        self.listing().await.inspect_err(|_| self.query.reset())
    }
}

impl Watcher {
    async fn listing(&mut self) -> Result<Listing, SourceError> {
        let (mut instances, mut hidden) = self.instances().await?;
        let mut why_empty = None;
        if instances.is_empty() && !hidden {
            let catalog: Option<BTreeMap<String, IgnoredAny>> = self.query.aside(&["v1", "catalog", "services"]).await;
            if catalog.as_ref().is_some_and(|catalog| catalog.contains_key(&self.selection.service)) {
                // Either it has just been registered, or the token may see the service and not its nodes.
                self.query.reset();
                (instances, hidden) = self.instances().await?;
                hidden |= instances.is_empty();
            } else {
                why_empty = Some(no_such_service(&self.selection.service, catalog));
            }
        }
        let hiding =
            || format!("Consul's ACLs hide instances of `{}`; {}", self.selection.service, CONSUL.permission_cure);
        if hidden && instances.is_empty() {
            return Err(SourceError::new(hiding()));
        }
        let (entries, oddity) = self.selection.entries(&instances);
        let mut listing = self.hosts.resolve(&entries).await?;
        listing.warning = why_empty.or_else(|| hidden.then(hiding)).or(oddity).map(Into::into).or(listing.warning);
        Ok(listing)
    }

    /// Also says whether Consul admits to having left some out, which old releases never do.
    async fn instances(&mut self) -> Result<(Vec<Instance>, bool), SourceError> {
        let reply = self.query.next().await?;
        let hidden = reply.header("x-consul-results-filtered-by-acls") == Some("true");
        Ok((reply.json().await?, hidden))
    }
}

fn no_such_service(service: &str, catalog: Option<BTreeMap<String, IgnoredAny>>) -> String {
    match catalog {
        // Consul always lists itself, so an empty catalog is a filtered one.
        Some(catalog) if catalog.is_empty() => format!(
            "Consul shows this token no service at all: `{service}` is not registered, or its ACLs hide it; {}",
            CONSUL.permission_cure
        ),
        catalog => format!(
            "Consul lists no service `{service}`{}; check `service` and `datacenter`, and that the token may read it",
            did_you_mean(service, catalog.iter().flat_map(BTreeMap::keys).map(String::as_str))
        ),
    }
}
