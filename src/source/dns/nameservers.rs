//! Whom to ask, and what an answer means.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hickory_resolver::config::{
    ConnectionConfig, NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts, ServerOrderingStrategy,
};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{TokioResolver, system_conf};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::printable;
use crate::source::SourceError;

const PORT: u16 = 53;
const TIMEOUT: Duration = Duration::from_secs(2);

/// `IP` or `IP:PORT`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct Nameserver(SocketAddr);

impl TryFrom<String> for Nameserver {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let address = text.parse().or_else(|_| text.parse().map(|ip: IpAddr| SocketAddr::new(ip, PORT)));
        address.ok().filter(|address| address.port() != 0).map(Self).ok_or_else(|| {
            format!("`{}` is not a nameserver's address; write IP or IP:PORT, such as 127.0.0.1:8600", printable(&text))
        })
    }
}

/// Shared by all the backends of one source.
pub struct Nameservers {
    configured: Vec<Nameserver>,
    askers: OnceLock<(Asker, Asker)>,
}

impl Nameservers {
    pub fn new(configured: Vec<Nameserver>) -> Self {
        Self { configured, askers: OnceLock::new() }
    }

    /// Over TCP, and over UDP.
    pub fn askers(&self) -> Result<(Asker, Asker), SourceError> {
        if let Some(askers) = self.askers.get() {
            return Ok(askers.clone());
        }
        let (mut config, mut options) = (ResolverConfig::from_name_servers(Vec::new()), ResolverOpts::default());
        let mut addresses: Vec<SocketAddr> = self.configured.iter().map(|nameserver| nameserver.0).collect();
        if addresses.is_empty() {
            (config, options) = system_conf::read_system_conf().map_err(|error| {
                SourceError::new(format!("cannot use /etc/resolv.conf: {error}; set the source's `nameservers`"))
            })?;
            addresses = config.name_servers.iter().map(|server| SocketAddr::new(server.ip, PORT)).collect();
        }
        options.cache_size = 0;
        options.timeout = TIMEOUT;
        options.attempts = 1;
        options.num_concurrent_reqs = 1;
        options.max_active_requests = 4096;
        options.use_hosts_file = ResolveHosts::Never;
        options.server_ordering_strategy = ServerOrderingStrategy::UserProvidedOrder;
        let asker = |connection: ConnectionConfig| {
            let resolvers = addresses.iter().map(|address| {
                let (mut config, mut connection) = (config.clone(), connection.clone());
                connection.port = address.port();
                config.name_servers = vec![NameServerConfig::new(address.ip(), true, vec![connection])];
                let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
                let resolver = builder.with_options(options.clone()).build();
                Ok((*address, resolver.map_err(|error| SourceError::new(format!("cannot set up DNS: {error}")))?))
            });
            Ok(Asker { resolvers: resolvers.collect::<Result<_, SourceError>>()?, current: Arc::default() })
        };
        let askers = (asker(ConnectionConfig::tcp())?, asker(ConnectionConfig::udp())?);
        Ok(self.askers.get_or_init(|| askers).clone())
    }
}

/// Stays with one nameserver until it fails, since two of them may be at different points of a deploy.
#[derive(Clone)]
pub struct Asker {
    resolvers: Arc<[(SocketAddr, TokioResolver)]>,
    current: Arc<AtomicUsize>,
}

impl Asker {
    /// `None` if a nameserver says that there is no such record. Any other failure is an error, never an empty list.
    pub async fn ask(&self, name: &Name, kind: RecordType) -> Result<Option<Lookup>, SourceError> {
        let first = self.current.load(Relaxed);
        let mut failures = Vec::new();
        for index in (0..self.resolvers.len()).map(|step| (first + step) % self.resolvers.len()) {
            let (address, resolver) = &self.resolvers[index];
            let answer = match resolver.lookup(name.clone(), kind).await {
                Ok(answer) => Some(answer),
                Err(NetError::Dns(DnsError::NoRecordsFound(none))) if none.soa.is_some() || none.ns.is_none() => None,
                Err(error) => {
                    failures.push(format!("{address}: {error}"));
                    continue;
                }
            };
            self.current.store(index, Relaxed);
            return Ok(answer);
        }
        failures.sort();
        let cure = "check the name, `nameservers`, and that they can be reached over TCP";
        Err(SourceError::new(format!("no answer for the {kind} records of `{name}` ({}); {cure}", failures.join(", "))))
    }
}
