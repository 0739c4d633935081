//! A Service's EndpointSlices, written as their controller would write them.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::{Certificate, Client, RequestBuilder};
use serde_json::{Value, json};

use super::{Publisher, block_on};
use crate::list::{Entry, PORT};

pub const SLICES: &str = "https://127.0.0.1:6443/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
const PER_SLICE: usize = 100;

/// As the administrator of the control plane in `lab`.
pub fn client(lab: &Path) -> Client {
    let authority = Certificate::from_pem(&fs::read(lab.join("ca.crt")).unwrap()).unwrap();
    let tokens = fs::read_to_string(lab.join("tokens.csv")).unwrap();
    let bearer = format!("Bearer {}", tokens.split(',').next().unwrap());
    let headers = HeaderMap::from_iter([(AUTHORIZATION, bearer.parse().unwrap())]);
    Client::builder().no_proxy().tls_certs_only([authority]).default_headers(headers).build().unwrap()
}

pub struct Service {
    name: String,
    client: Client,
    listed: Vec<Entry>,
}

impl Service {
    pub fn create(lab: &Path, name: &str, list: &[Entry]) -> Self {
        let service = Self { name: name.into(), client: client(lab), listed: list.into() };
        for (number, entries) in list.chunks(PER_SLICE).enumerate() {
            send(service.client.post(SLICES).json(&service.slice(number, entries)));
        }
        service
    }

    fn slice(&self, number: usize, entries: &[Entry]) -> Value {
        let endpoint = |&Entry { address, terminating }: &Entry| {
            let id = address.ip().to_bits();
            let (name, uid) = (format!("{}-{id:x}", self.name), format!("{id:08x}-0000-0000-0000-000000000000"));
            json!({
                "addresses": [address.ip()],
                "conditions": { "ready": !terminating, "serving": true, "terminating": terminating },
                "targetRef": { "kind": "Pod", "namespace": "default", "name": name, "uid": uid },
            })
        };
        json!({
            "metadata": { "name": format!("{}-{number}", self.name), "labels": { SERVICE_LABEL: self.name } },
            "addressType": "IPv4",
            "ports": [{ "name": "http", "port": PORT }],
            "endpoints": entries.iter().map(endpoint).collect::<Value>(),
        })
    }
}

impl Publisher for Service {
    fn publish(&mut self, list: &[Entry]) -> SystemTime {
        let mut slices = self.listed.chunks(PER_SLICE).zip(list.chunks(PER_SLICE)).enumerate();
        let (number, (_, entries)) = slices.find(|(_, (old, new))| old != new).expect("one slice changes");
        let request = self.client.put(format!("{SLICES}/{}-{number}", self.name)).json(&self.slice(number, entries));
        self.listed = list.into();
        let start = SystemTime::now();
        send(request);
        start
    }
}

fn send(request: RequestBuilder) {
    block_on(async { request.send().await?.error_for_status()?.bytes().await }).unwrap();
}
