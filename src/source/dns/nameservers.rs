//! Whom to ask, and what an answer means.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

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
use tokio::sync::Mutex;

use crate::model::printable;
use crate::source::shared::failover::{Failover, Failure};
use crate::source::{SourceError, offload};

const PORT: u16 = 53;
const TIMEOUT: Duration = Duration::from_secs(2);
const RESOLV_CONF: &str = "/etc/resolv.conf";
/// All the backends of a source share one reading of resolv.conf in this time.
const READING_LIFE: Duration = Duration::from_secs(1);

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
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// From the last settings that could be used.
    askers: Option<Arc<Askers>>,
    /// The text that `askers` were made from.
    resolv_conf: Vec<u8>,
    read_at: Option<Instant>,
    error: Option<SourceError>,
}

impl Nameservers {
    pub fn new(configured: Vec<Nameserver>) -> Self {
        Self { configured, state: Mutex::default() }
    }

    pub async fn askers(&self) -> Result<Arc<Askers>, SourceError> {
        let mut state = self.state.lock().await;
        let Some(askers) = state.askers.clone() else { return self.load(&mut state).await };
        if state.read_at.is_none_or(|at| at.elapsed() < READING_LIFE) {
            return Ok(askers);
        }
        // The tools that write resolv.conf leave it empty or missing for a moment, so that is no reason to stop.
        let loaded = self.load(&mut state).await;
        if let Err(error) = &loaded
            && state.error.as_ref() != Some(error)
        {
            tracing::warn!("the DNS source keeps its nameservers: {error}");
        }
        state.error = loaded.as_ref().err().cloned();
        Ok(loaded.unwrap_or(askers))
    }

    async fn load(&self, state: &mut State) -> Result<Arc<Askers>, SourceError> {
        if !self.configured.is_empty() {
            let addresses: Vec<SocketAddr> = self.configured.iter().map(|nameserver| nameserver.0).collect();
            let config = ResolverConfig::from_name_servers(Vec::new());
            let askers = Askers::new(&addresses, &config, ResolverOpts::default())?;
            return Ok(state.askers.insert(Arc::new(askers)).clone());
        }
        state.read_at = Some(Instant::now());
        let text = offload(|| std::fs::read(RESOLV_CONF).map_err(unusable)).await?;
        if let Some(askers) = &state.askers
            && text == state.resolv_conf
        {
            return Ok(askers.clone());
        }
        let (config, options) = system_conf::parse_resolv_conf(&text).map_err(unusable)?;
        let addresses: Vec<_> = config.name_servers.iter().map(|server| SocketAddr::new(server.ip, PORT)).collect();
        let askers = Arc::new(Askers::new(&addresses, &config, options)?);
        if state.askers.replace(askers.clone()).is_some() {
            tracing::info!("{RESOLV_CONF} has changed, and the DNS source now asks {addresses:?}");
        }
        state.resolv_conf = text;
        Ok(askers)
    }
}

fn unusable(error: impl std::fmt::Display) -> SourceError {
    SourceError::new(format!("cannot use {RESOLV_CONF}: {error}; set the source's `nameservers`"))
}

/// The two ways to ask one list of nameservers.
pub struct Askers {
    pub tcp: Asker,
    pub udp: Asker,
    pub tcp_has_worked: AtomicBool,
}

impl Askers {
    fn new(addresses: &[SocketAddr], config: &ResolverConfig, mut options: ResolverOpts) -> Result<Self, SourceError> {
        options.cache_size = 0;
        options.timeout = TIMEOUT;
        options.attempts = 1;
        options.num_concurrent_reqs = 1;
        options.max_active_requests = 4096;
        options.use_hosts_file = ResolveHosts::Never;
        options.server_ordering_strategy = ServerOrderingStrategy::UserProvidedOrder;
        Ok(Self {
            tcp: Asker::new(addresses, config, &options, &ConnectionConfig::tcp())?,
            udp: Asker::new(addresses, config, &options, &ConnectionConfig::udp())?,
            tcp_has_worked: AtomicBool::new(false),
        })
    }
}

pub struct Asker {
    resolvers: Vec<(SocketAddr, TokioResolver)>,
    failover: Failover,
}

impl Asker {
    fn new(
        addresses: &[SocketAddr],
        config: &ResolverConfig,
        options: &ResolverOpts,
        connection: &ConnectionConfig,
    ) -> Result<Self, SourceError> {
        let mut resolvers = Vec::new();
        for address in addresses {
            let mut connection = connection.clone();
            connection.port = address.port();
            let mut config = config.clone();
            config.name_servers = vec![NameServerConfig::new(address.ip(), true, vec![connection])];
            let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
            let resolver = builder.with_options(options.clone()).build();
            let resolver = resolver.map_err(|error| SourceError::new(format!("cannot set up DNS: {error}")))?;
            resolvers.push((*address, resolver));
        }
        Ok(Self { resolvers, failover: Failover::new(addresses) })
    }

    /// `None` if a nameserver says that there is no such record. Any other failure is an error, never an empty list.
    pub async fn ask(&self, name: &Name, kind: RecordType) -> Result<Option<Lookup>, SourceError> {
        let mut failures = Vec::new();
        for index in self.failover.order() {
            let (address, resolver) = &self.resolvers[index];
            let answer = match resolver.lookup(name.clone(), kind).await {
                Ok(answer) => Some(answer),
                Err(NetError::Dns(DnsError::NoRecordsFound(none))) if none.soa.is_some() || none.ns.is_none() => None,
                Err(error) => {
                    failures.push((index, format!("{address}: {error}")));
                    continue;
                }
            };
            if let Some((first, failure)) = failures.first() {
                self.failover.switch(*first, index, Failure::Other, no_answer(name, kind, failure));
            }
            return Ok(answer);
        }
        failures.sort();
        let failures: Vec<String> = failures.into_iter().map(|(_, failure)| failure).collect();
        Err(no_answer(name, kind, &failures.join(", ")))
    }
}

fn no_answer(name: &Name, kind: RecordType, failures: &str) -> SourceError {
    let cure = "check the name, `nameservers`, and that they can be reached over TCP";
    SourceError::new(format!("no answer for the {kind} records of `{name}` ({failures}); {cure}"))
}
