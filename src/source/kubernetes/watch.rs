//! Lists one kind of object, then watches it, for ever.
//!
//! kube's own watcher reconnects in silence, so it cannot say whether a quiet watch is still alive.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use kube::api::{ListParams, WatchParams};
use kube::core::{Request, Status};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::api::{Api, Fault};
use super::config::Namespace;
use super::connect::Connector;
use super::mirror::Update;
use super::objects::{Metadata, Object, Uid, null_as_empty};
use crate::source::{Backoff, SourceError};

/// The server ends each watch after this many seconds, which is the sign that it is alive.
const TERM: u32 = if cfg!(test) { 3 } else { 30 };
/// A page is held whole while it is parsed, and a pod can take tens of kilobytes.
const PAGE: u32 = 100;
/// Of one list: its objects, and the endpoints in them. It also ends a list whose pages never end.
const MOST_LISTED: usize = 1_000_000;
const GONE: u16 = 410;

pub struct Watch<'a> {
    pub connector: Connector,
    pub namespace: &'a Namespace,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

#[derive(Deserialize)]
#[serde(bound = "O: DeserializeOwned")]
pub struct Page<O> {
    pub metadata: Metadata,
    #[serde(deserialize_with = "null_as_empty")]
    pub items: Vec<O>,
}

impl Watch<'_> {
    /// Each object is cut down by `keep` as soon as it is read.
    pub async fn run<O: Object, T>(self, keep: impl Fn(O) -> T, updates: mpsc::Sender<Update<T>>) -> Infallible {
        let permission = format!(
            "`list` and `watch` on `{}` ({} API group) in namespace `{}`",
            O::PLURAL,
            O::API_GROUP,
            self.namespace
        );
        let mut backoff = Backoff::default();
        loop {
            let error = match self.connector.connect().await {
                Ok((api, route)) => tokio::select! {
                    Err(fault) = self.follow(&api, &keep, &updates, &mut backoff) => match fault {
                        // The server has forgotten our place, as after its restart. A new list cures that.
                        Fault::Refused { code: GONE, .. } => None,
                        fault => {
                            let error = api.explain(fault, &permission);
                            self.connector.leave(route, &error);
                            Some(error)
                        }
                    },
                    () = self.connector.until_outdated(route) => None,
                },
                Err(error) => Some(error),
            };
            if let Some(error) = error {
                drop(updates.send(Update::Failed(error)).await);
            }
            backoff.wait().await;
        }
    }

    async fn follow<O: Object, T>(
        &self,
        api: &Api,
        keep: &impl Fn(O) -> T,
        updates: &mpsc::Sender<Update<T>>,
        backoff: &mut Backoff,
    ) -> Result<Infallible, Fault> {
        let request = Request::new(format!("{}/namespaces/{}/{}", O::API_PATH, self.namespace, O::PLURAL));
        let (items, mut version) = self.list(api, &request, keep).await?;
        let mut listed = Some(items);
        // With another server to turn to, it pays to notice a hang sooner.
        let term = if self.connector.has_several_servers() { TERM / 2 } else { TERM };
        let params = WatchParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields.clone(),
            timeout: Some(term),
            ..WatchParams::default()
        };
        let term = Duration::from_secs(term.into());
        let grace = term / 3;
        loop {
            let mut stream = api.open(request.watch(&params, &version)).await?;
            let opened = Instant::now();
            // The list waits until here, so that a right to list but not to watch never looks like success.
            drop(updates.send(listed.take().map_or(Update::Alive, Update::Listed)).await);
            loop {
                let overdue = Instant::now().max(opened + term) + grace;
                let line = timeout_at(overdue, api.read_json(&mut stream, Some(b'\n'))).await;
                let line = line.map_err(|_| Fault::Silent)??;
                if line.bytes().is_empty() {
                    break;
                }
                let update;
                (update, version) = read_event(line.bytes(), keep)?;
                if let Some(update) = update {
                    drop(updates.send(update).await);
                }
            }
            if opened.elapsed() > grace { backoff.reset() } else { backoff.wait().await }
        }
    }

    async fn list<O: Object, T>(
        &self,
        api: &Api,
        request: &Request,
        keep: &impl Fn(O) -> T,
    ) -> Result<(BTreeMap<Uid, T>, String), Fault> {
        // With no resource version the list is current even from a server that lags, so time never runs backwards.
        let mut params = ListParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields.clone(),
            limit: Some(PAGE),
            ..ListParams::default()
        };
        let mut items = BTreeMap::new();
        let mut listed = 0;
        loop {
            let page: Page<O> = api.fetch(request.list(&params)).await?;
            listed += page.items.len().max(PAGE as usize) + page.items.iter().map(O::endpoints).sum::<usize>();
            if listed > MOST_LISTED {
                return Err(Fault::OverLimit(SourceError::new(format!(
                    "the {} of namespace `{}` are over the limit of {MOST_LISTED} objects and endpoints; use several \
                     namespaces",
                    O::PLURAL,
                    self.namespace
                ))));
            }
            items.extend(page.items.into_iter().map(|object| (object.metadata().uid.clone(), keep(object))));
            if page.metadata.next_page.is_empty() {
                return Ok((items, version_of(&page.metadata)?));
            }
            params.continue_token = Some(page.metadata.next_page);
        }
    }
}

/// One line of a watch: what it changes, and the resource version to go on from.
pub fn read_event<O: Object, T>(line: &[u8], keep: &impl Fn(O) -> T) -> Result<(Option<Update<T>>, String), Fault> {
    #[derive(Deserialize)]
    struct Head {
        r#type: String,
    }
    #[derive(Deserialize)]
    struct Body<O> {
        object: O,
    }
    #[derive(Deserialize)]
    struct Bare {
        metadata: Metadata,
    }

    match serde_json::from_slice::<Head>(line)?.r#type.as_str() {
        "ADDED" | "MODIFIED" => {
            let object = serde_json::from_slice::<Body<O>>(line)?.object;
            let (uid, version) = (object.metadata().uid.clone(), version_of(object.metadata())?);
            Ok((Some(Update::Put(uid, keep(object))), version))
        }
        "ERROR" => {
            let status = serde_json::from_slice::<Body<Status>>(line)?.object;
            Err(Fault::Refused { code: status.code, message: status.message })
        }
        kind => {
            let metadata = serde_json::from_slice::<Body<Bare>>(line)?.object.metadata;
            let version = version_of(&metadata)?;
            Ok(((kind == "DELETED").then_some(Update::Removed(metadata.uid)), version))
        }
    }
}

/// A watch from no version would replay the present and miss deletions.
fn version_of(metadata: &Metadata) -> Result<String, Fault> {
    match metadata.resource_version.as_str() {
        "" => Err(Fault::Garbled("it has no resourceVersion".into())),
        version => Ok(version.into()),
    }
}
