//! A service in Consul's catalog, whose instances go into maintenance.

use std::time::SystemTime;

use reqwest::Client;
use serde_json::{Value, json};

use super::{Publisher, block_on};
use crate::list::Entry;

pub const API: &str = "http://127.0.0.1:8500/v1";
pub const MAINTENANCE: &str = "_service_maintenance:";

pub fn client() -> Client {
    Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

pub struct Service {
    name: String,
    client: Client,
    listed: Vec<Entry>,
}

impl Service {
    /// Each instance is on a node of its own.
    pub fn register(name: &str, list: &[Entry]) -> Self {
        let service = Self { name: name.into(), client: client(), listed: list.into() };
        for entry in list {
            let (ip, port) = (entry.address.ip(), entry.address.port());
            let instance = json!({ "Service": name, "Address": ip, "Port": port });
            service.put("register", &json!({ "Node": service.node(entry), "Address": ip, "Service": instance }));
        }
        service
    }

    fn node(&self, entry: &Entry) -> String {
        format!("{}-{}", self.name, entry.address.ip().to_bits())
    }

    fn put(&self, action: &str, body: &Value) {
        let request = self.client.put(format!("{API}/catalog/{action}")).json(body);
        block_on(async { request.send().await?.error_for_status()?.bytes().await }).unwrap();
    }
}

impl Publisher for Service {
    fn publish(&mut self, list: &[Entry]) -> SystemTime {
        let (_, entry) = self.listed.iter().zip(list).find(|(old, new)| old != new).expect("one instance changes");
        let (node, id) = (self.node(entry), format!("{MAINTENANCE}{}", self.name));
        let check = json!({ "CheckID": id, "Name": "maintenance", "Status": "critical", "ServiceID": self.name });
        self.listed = list.into();
        let start = SystemTime::now();
        match entry.terminating {
            true => self.put("register", &json!({ "Node": node, "SkipNodeUpdate": true, "Check": check })),
            false => self.put("deregister", &json!({ "Node": node, "CheckID": id })),
        }
        start
    }
}
