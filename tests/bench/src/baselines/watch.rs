//! Hearing of a change as the agent does: by inotify, a blocking query, or a watch.

use std::collections::BTreeMap;
use std::fs;
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};

use rustix::fs::inotify;
use serde::{Deserialize, Serialize};

use super::WATCHING;
use crate::list::{self, Entry, PORT};
use crate::publishers::{block_on, consul, kubernetes};

#[derive(Clone, Serialize, Deserialize)]
pub enum Watch {
    File(PathBuf),
    Consul { service: String },
    Kubernetes { lab: PathBuf, service: String },
}

impl Watch {
    /// Calls `changed` with the whole list after each change.
    pub(super) fn follow(&self, changed: impl FnMut(&[Entry])) -> ! {
        match self {
            Self::File(path) => follow_file(path, changed),
            Self::Consul { service } => block_on(follow_consul(service, changed)),
            Self::Kubernetes { lab, service } => block_on(follow_slices(lab, service, changed)),
        }
        panic!("the watch has ended");
    }
}

fn follow_file(path: &Path, mut changed: impl FnMut(&[Entry])) {
    let events = inotify::init(inotify::CreateFlags::empty()).unwrap();
    inotify::add_watch(&events, path.parent().unwrap(), inotify::WatchFlags::MOVED_TO).unwrap();
    println!("{WATCHING}");
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut events = inotify::Reader::new(events, &mut buffer);
    while events.next().is_ok() {
        changed(&list::from_text(&fs::read_to_string(path).unwrap()));
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Instance {
    service: Service,
    checks: Vec<Check>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    address: Ipv4Addr,
    port: u16,
}

#[derive(Deserialize)]
struct Check {
    #[serde(rename = "CheckID")]
    id: String,
}

async fn follow_consul(service: &str, mut changed: impl FnMut(&[Entry])) {
    let client = consul::client();
    let mut index = "0".to_owned();
    println!("{WATCHING}");
    while let Ok(reply) = client.get(format!("{}/health/service/{service}?index={index}", consul::API)).send().await {
        index = reply.headers()["x-consul-index"].to_str().unwrap().to_owned();
        let entry = |Instance { service, checks }| Entry {
            address: SocketAddrV4::new(service.address, service.port),
            terminating: checks.iter().any(|check| check.id.starts_with(consul::MAINTENANCE)),
        };
        changed(&reply.json::<Vec<Instance>>().await.unwrap().into_iter().map(entry).collect::<Vec<_>>());
    }
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Slice,
}

#[derive(Deserialize)]
struct Slice {
    metadata: Metadata,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
}

#[derive(Deserialize)]
struct Endpoint {
    addresses: [Ipv4Addr; 1],
    conditions: Conditions,
}

#[derive(Deserialize)]
struct Conditions {
    terminating: bool,
}

async fn follow_slices(lab: &Path, service: &str, mut changed: impl FnMut(&[Entry])) {
    let url = format!("{}?watch=1&labelSelector={}={service}", kubernetes::SLICES, kubernetes::SERVICE_LABEL);
    let mut events = kubernetes::client(lab).get(url).send().await.unwrap();
    println!("{WATCHING}");
    let mut slices: BTreeMap<String, Vec<Entry>> = BTreeMap::new();
    let mut line: Vec<u8> = Vec::new();
    while let Ok(Some(chunk)) = events.chunk().await {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            line.extend(piece);
            if !line.ends_with(b"\n") {
                continue;
            }
            let event: Event = serde_json::from_slice(&std::mem::take(&mut line)).unwrap();
            let entry = |Endpoint { addresses: [ip], conditions }| Entry {
                address: SocketAddrV4::new(ip, PORT),
                terminating: conditions.terminating,
            };
            slices.insert(event.object.metadata.name, event.object.endpoints.into_iter().map(entry).collect());
            // The slices that were there at the start come as `ADDED`.
            if event.r#type == "MODIFIED" {
                changed(&slices.values().flatten().copied().collect::<Vec<_>>());
            }
        }
    }
}
