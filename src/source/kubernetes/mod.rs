//! The Kubernetes source. For all backends of a config table it has, in each namespace, one watch of EndpointSlices, one
//! of pods if it needs their versions or readiness gates, and one of Services if it reads their annotations.
//!
//! A `follower` joins the parts for one namespace. `watch` fills a `mirror`, from which `tracker` derives each backend's
//! `listing`, and `ending` asks whether an app is over. The other way, `tracker` casts what HAProxy has proven to
//! `agreement`, `gate` acts on that, and `events` tells people.

mod agreement;
mod annotations;
mod api;
mod app;
mod config;
mod connect;
mod ending;
mod events;
mod follower;
mod gate;
mod listing;
mod mirror;
mod objects;
mod partial;
mod permission;
mod pod;
mod slice;
#[cfg(test)]
mod tests;
mod tracker;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::sync::Arc;

use tokio::sync::watch as cell;
use tokio_util::task::AbortOnDropHandle;

pub use self::config::KubernetesConfig;
use self::config::{NameTemplate, Namespace};
use self::connect::Connector;
use self::events::Pace;
use self::follower::Follower;
use super::{Backoff, Feed, SourceError};
use crate::model::BackendName;

impl KubernetesConfig {
    pub async fn run(self, feed: Feed) {
        let connector = Connector::new(&self, &feed);
        let follower = Follower { config: Arc::new(self), connector, pace: Pace::default() };
        match &follower.config.namespace {
            Some(template) => follow_each_namespace(&follower, &template.0, feed).await,
            None => follow_own_namespace(&follower, feed).await,
        }
    }
}

async fn follow_each_namespace(follower: &Follower, template: &NameTemplate, mut feed: Feed) {
    let mut running: BTreeMap<Namespace, (cell::Sender<BTreeSet<BackendName>>, AbortOnDropHandle<_>)> = BTreeMap::new();
    loop {
        let mut groups: BTreeMap<Namespace, BTreeSet<BackendName>> = BTreeMap::new();
        let backends = feed.backends.borrow_and_update().clone();
        for backend in backends {
            match Namespace::try_from(template.of(&backend, &feed.placeholders)) {
                Ok(namespace) => drop(groups.entry(namespace).or_default().insert(backend)),
                Err(why) => {
                    let error = SourceError::absence(format!("{why}; rename the backend, or give it its own table"));
                    feed.report(&backend, Err(error));
                }
            }
        }
        running.retain(|namespace, _| groups.contains_key(namespace));
        for (namespace, group) in groups {
            if let Some((backends, _)) = running.get(&namespace) {
                backends.send_replace(group);
                continue;
            }
            let backends = cell::Sender::new(group);
            let task = follower.clone().run(namespace.clone(), Feed { backends: backends.subscribe(), ..feed.clone() });
            running.insert(namespace, (backends, AbortOnDropHandle::new(tokio::spawn(task))));
        }
        if feed.backends.changed().await.is_err() {
            return pending().await;
        }
    }
}

async fn follow_own_namespace(follower: &Follower, feed: Feed) {
    loop {
        let namespace = find_own_namespace(&follower.connector, &feed).await;
        tokio::select! {
            never = follower.clone().run(namespace.clone(), feed.clone()) => match never {},
            () = follower.connector.until_namespace_differs(&namespace) => {
                tracing::info!("the kubeconfig names another namespace than `{namespace}`, and the source follows");
            }
        }
    }
}

async fn find_own_namespace(connector: &Connector, feed: &Feed) -> Namespace {
    let mut backoff = Backoff::default();
    loop {
        match connector.default_namespace().await {
            Ok(namespace) => return namespace,
            Err(error) => feed.backends.borrow().iter().for_each(|name| feed.report(name, Err(error.clone()))),
        }
        backoff.wait().await;
    }
}
