//! Nomad's own services, joined with their allocations.

mod api;
mod deployment;
mod join;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;

use futures_util::future;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;

use self::api::{Api, NOMAD, Watch, next_of};
use self::deployment::Rollbacks;
use self::join::{Allocation, Job, Join, Registration};
use super::shared::client::{ServerUrl, Tls};
use super::shared::follow::if_any;
use super::shared::hashicorp::{self, Access, did_you_mean, or_default, variable};
use super::{Feed, Follower, Hosts, SourceError, Text, each_backend};
use crate::model::{Label, Listing};

/// Each job costs a connection that stays open.
const MOST_JOBS: usize = 500;

/// A Nomad service with `provider = "nomad"`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NomadConfig {
    /// The service's name. `{backend}` stands for the backend's name.
    service: Text,
    /// Only the instances with this tag. If the tag is not in `canary_tags`, canaries join only after their promotion.
    tag: Option<Text>,
    /// Work together with Nomad's deployments: a canary waits at its last step until Nomad promotes it, and a rollback
    /// fails the deployment. The token needs `submit-job`. Default: false
    #[serde(default)]
    deployments: bool,
    /// The service's namespace. Default: NOMAD_NAMESPACE, or `default`.
    namespace: Option<Text>,
    /// The service's region. Default: NOMAD_REGION, or that of the Nomad agent.
    region: Option<Text>,
    /// Nomad's agents. The next is asked when one fails. Default: NOMAD_ADDR, or the local agent.
    #[serde(default)]
    urls: Vec<ServerUrl>,
    /// A file with an ACL token, read again for each request. Default: the token in NOMAD_TOKEN.
    token_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "Tls::checked")]
    tls: Tls,
}

impl NomadConfig {
    pub fn from_flag(value: &str) -> Result<Self, String> {
        hashicorp::from_flag(value)
    }

    pub fn follows_deployments(&self) -> bool {
        self.deployments
    }

    pub async fn run(self, feed: Feed) {
        let access = Access { urls: &self.urls, token_file: self.token_file.as_deref(), tls: &self.tls };
        let client = access.client(&NOMAD, &feed);
        each_backend(feed.clone(), |outlet| {
            let setting =
                |key: &Option<Text>, name| key.as_ref().map(|key| outlet.fill(key)).or_else(|| variable(name));
            let api = client.clone().map(|client| Api { client, region: setting(&self.region, "NOMAD_REGION") });
            let namespace = setting(&self.namespace, "NOMAD_NAMESPACE").unwrap_or_else(|| "default".into());
            let rollbacks = api.clone().ok().filter(|_| self.deployments).map(|api| Rollbacks {
                api,
                namespace: namespace.clone(),
                backend: outlet.backend().clone(),
                standings: feed.standings.clone(),
                trouble: watch::Sender::default(),
            });
            let watcher = api.map(|api| Watcher {
                api,
                namespace,
                deployment_trouble: rollbacks.as_ref().map(|rollbacks| rollbacks.trouble.subscribe()),
                join: Join::new(outlet.fill(&self.service), self.tag.as_ref().map(|tag| outlet.fill(tag))),
                hosts: Hosts::default(),
                watches: None,
            });
            async move {
                tokio::select! {
                    () = outlet.follow_merging(watcher) => {}
                    never = if_any(rollbacks.map(Rollbacks::run)) => match never {},
                }
            }
        })
        .await;
    }
}

struct Watches {
    registrations: Watch<Registration>,
    allocations: BTreeMap<Job, Watch<Allocation>>,
}

struct Watcher {
    api: Api,
    namespace: String,
    /// Present with `deployments = true`.
    deployment_trouble: Option<watch::Receiver<Option<Label>>>,
    join: Join,
    hosts: Hosts,
    /// Empty at the start and after an error.
    watches: Option<Watches>,
}

impl Follower for Watcher {
    async fn next(&mut self) -> Result<Listing, SourceError> {
        let mut watches = match self.watches.take() {
            Some(watches) => self.await_change(watches).await?,
            None => {
                let mut registrations = self.api.watch(&self.namespace, &["v1", "service", &self.join.service]);
                self.join.set_registrations(next_of(&mut registrations).await?);
                Watches { registrations, allocations: BTreeMap::new() }
            }
        };
        let jobs = self.join.jobs();
        if jobs.len() > MOST_JOBS {
            return Err(SourceError::new(format!(
                "more than {MOST_JOBS} jobs register `{}`, which is the limit; choose among them with `tag`",
                self.join.service
            )));
        }
        watches.allocations.retain(|job, _| jobs.contains(job));
        for job in jobs {
            if let Entry::Vacant(vacancy) = watches.allocations.entry(job.clone()) {
                let mut watch = self.api.watch(&job.namespace, &["v1", "job", &job.id, "allocations"]);
                self.join.set_allocations(&job, next_of(&mut watch).await?);
                vacancy.insert(watch);
            }
        }
        let (entries, mut warning) = self.join.entries();
        if entries.is_empty() && warning.is_none() {
            warning = Some(self.no_such_service().await);
        }
        let mut listing = self.hosts.resolve(&entries).await?;
        listing.warning = warning.map(Into::into).or(listing.warning);
        if let Some(trouble) = &mut self.deployment_trouble {
            listing.warning = trouble.borrow_and_update().clone().or(listing.warning);
            listing.hints.unpromoted = self.join.unpromoted();
        }
        self.watches = Some(watches);
        Ok(listing)
    }
}

impl Watcher {
    async fn await_change(&mut self, mut watches: Watches) -> Result<Watches, SourceError> {
        let of_any_job = async {
            if watches.allocations.is_empty() {
                return future::pending().await;
            }
            let each = watches.allocations.iter_mut();
            future::select_all(each.map(|(job, watch)| Box::pin(async move { (job, next_of(watch).await) }))).await.0
        };
        tokio::select! {
            (job, allocations) = of_any_job => self.join.set_allocations(job, allocations?),
            registrations = next_of(&mut watches.registrations) => self.join.set_registrations(registrations?),
            Ok(()) = if_any(self.deployment_trouble.as_mut().map(watch::Receiver::changed)) => {}
        }
        Ok(watches)
    }

    async fn no_such_service(&mut self) -> String {
        #[derive(Deserialize)]
        struct Namespace {
            #[serde(rename = "Services", deserialize_with = "or_default")]
            services: Vec<Service>,
        }

        #[derive(Deserialize)]
        struct Service {
            #[serde(rename = "ServiceName")]
            name: String,
        }

        let all: Vec<Namespace> =
            self.api.query(&self.namespace, &[]).aside(&["v1", "services"]).await.unwrap_or_default();
        let names = all.iter().flat_map(|namespace| &namespace.services).map(|service| service.name.as_str());
        format!(
            "Nomad lists no service `{}`{} in the namespace `{}`; check both names, and that the job's service has \
             `provider = \"nomad\"`",
            self.join.service,
            did_you_mean(&self.join.service, names),
            self.namespace
        )
    }
}
