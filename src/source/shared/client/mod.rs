//! The HTTP client of the sources. It ignores proxy variables, and follows a redirect only within one origin.

mod credentials;
mod fault;
mod lookup;
mod reply;
mod server;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Response, StatusCode, redirect};
use tokio::sync::Mutex;
use url::Url;

use self::credentials::Pems;
pub use self::credentials::{Tls, Token, read_secret};
pub use self::fault::causes;
use self::fault::unreachable;
use self::lookup::{HostLookup, LastAddresses};
pub use self::reply::Reply;
pub use self::server::ServerUrl;
use super::body::Body;
use super::failover::{Failover, Failure};
use crate::source::{SourceError, offload};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A long poll is silent, so only these probes notice a server that went away without a word.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// A pool is made anew after this time, which reads the system's certificates and looks up its host again.
const POOL_LIFE: Duration = Duration::from_secs(300);
/// The same after a failure. It is not zero, because hundreds of backends may fail together.
const FAILED_POOL_LIFE: Duration = Duration::from_secs(2);

/// A GET, or with `json` a POST.
#[derive(Clone, Debug)]
pub struct Request {
    /// Segments to add to the server's URL. They are escaped.
    pub path: Vec<String>,
    pub query: Vec<(&'static str, String)>,
    pub headers: HeaderMap,
    pub json: Option<serde_json::Value>,
    /// For each server: until the whole answer with `get`, until its head with `open`.
    pub timeout: Duration,
    /// The parameters that make it a long poll, and the time that they add. After a failure they are left out.
    pub long_poll: Option<(Vec<(&'static str, String)>, Duration)>,
}

impl Request {
    pub fn new(path: &[&str]) -> Self {
        let path = path.iter().map(|&segment| segment.to_owned()).collect();
        Self {
            path,
            query: Vec::new(),
            headers: HeaderMap::new(),
            json: None,
            timeout: Duration::from_secs(10),
            long_poll: None,
        }
    }

    pub fn query(mut self, key: &'static str, value: impl Into<String>) -> Self {
        self.query.push((key, value.into()));
        self
    }
}

/// Asks one of several equal servers, and stays with it until it fails. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    servers: Arc<[ServerUrl]>,
    failover: Arc<Failover>,
    token: Option<Token>,
    shared: Arc<Shared>,
}

struct Shared {
    tls: Tls,
    pools: Mutex<Pools>,
    addresses: LastAddresses,
}

/// The connections to each origin, and the certificates that they were made with.
#[derive(Default)]
struct Pools {
    pems: Arc<Pems>,
    by_origin: HashMap<String, Pool>,
}

struct Pool {
    connections: reqwest::Client,
    made_at: Instant,
}

/// Why one server gave no answer.
struct Miss {
    server: usize,
    failure: Failure,
    error: SourceError,
}

impl Client {
    pub fn new(servers: Vec<ServerUrl>, tls: Tls, token: Option<Token>) -> Self {
        let shared = Shared { tls, pools: Mutex::default(), addresses: LastAddresses::default() };
        Self { failover: Arc::new(Failover::new(&servers)), servers: servers.into(), token, shared: Arc::new(shared) }
    }

    /// The same connections and credentials for other URLs.
    pub fn with_servers(&self, servers: Vec<ServerUrl>) -> Self {
        Self { failover: Arc::new(Failover::new(&servers)), servers: servers.into(), ..self.clone() }
    }

    /// The same connections, and the same choice of server, with another token.
    pub fn with_token(&self, token: Token) -> Self {
        Self { token: Some(token), ..self.clone() }
    }

    pub fn has_several_servers(&self) -> bool {
        self.servers.len() > 1
    }

    pub(in crate::source) fn failover(&self) -> &Failover {
        &self.failover
    }

    /// The whole answer of the first server that gives one, of any status but 5xx and 429.
    pub async fn get(&self, request: &Request) -> Result<Reply, SourceError> {
        let (_, reply) = self.first_answer(request, Reply::read).await?;
        Ok(reply)
    }

    /// Like `get`, for a stream: the caller bounds the body's size and time. It also says which server answered.
    pub async fn open(&self, request: &Request) -> Result<(usize, Response), SourceError> {
        self.first_answer(request, |response, _, _| async { Ok(response) }).await
    }

    /// Moves on to the next server, after an answer that was of no use.
    pub fn try_another(&self, why: &SourceError) {
        self.failover.leave(self.failover.current(), Failure::Other, why);
    }

    async fn first_answer<T, F: Future<Output = Result<T, SourceError>>>(
        &self,
        request: &Request,
        take: impl Fn(Response, String, Option<HeaderValue>) -> F,
    ) -> Result<(usize, T), SourceError> {
        let authorization = self.refresh_credentials().await?;
        let mut misses: Vec<Miss> = Vec::new();
        for index in self.failover.order() {
            let server = &self.servers[index];
            let (waiting, wait) = match &request.long_poll {
                Some((waiting, wait)) if misses.is_empty() => (waiting.as_slice(), *wait),
                _ => (&[][..], Duration::ZERO),
            };
            let attempt = async {
                let response = self.send(server, request, waiting, authorization.clone()).await?;
                take(response, server.to_string(), authorization.clone()).await
            };
            let patience = request.timeout + wait;
            let silence = |what: String| SourceError::new(format!("{server} {what}; check that server's health"));
            let (failure, error) = tokio::select! {
                biased;
                outcome = attempt => match outcome {
                    Ok(answer) => {
                        if let Some(first) = misses.first() {
                            self.failover.switch(first.server, index, first.failure, &first.error);
                        }
                        return Ok((index, answer));
                    }
                    Err(error) => (Failure::Other, error),
                },
                () = tokio::time::sleep(patience) => {
                    (Failure::Silent, silence(format!("gave no whole answer within {patience:.0?}")))
                }
                () = self.failover.until_found_silent(index) => {
                    (Failure::Silent, silence("has stopped answering".into()))
                }
            };
            if failure == Failure::Silent {
                self.distrust_pool(server).await;
            }
            misses.push(Miss { server: index, failure, error });
        }
        // In a fixed order, so that the same fault reads the same each time.
        misses.sort_by_key(|miss| miss.server);
        let errors: Vec<String> = misses.iter().map(|miss| miss.error.to_string()).collect();
        Err(SourceError::new(errors.join(". ")))
    }

    /// The head of one server's answer, unless that is 5xx or 429.
    async fn send(
        &self,
        server: &ServerUrl,
        request: &Request,
        more_query: &[(&'static str, String)],
        authorization: Option<HeaderValue>,
    ) -> Result<Response, SourceError> {
        let pool = self.pool(server).await?;
        let url = self.url(server, request)?;
        let mut call = match &request.json {
            Some(body) => pool.post(url).json(body),
            None => pool.get(url),
        };
        call = call.query(more_query).headers(request.headers.clone());
        call = call.headers(authorization.iter().map(|value| (AUTHORIZATION, value.clone())).collect());
        let response = match call.send().await {
            Ok(response) => response,
            Err(error) => {
                self.distrust_pool(server).await;
                return Err(unreachable(server, error));
            }
        };
        let cure = match response.status() {
            StatusCode::TOO_MANY_REQUESTS => "raise its limit for one client",
            status if status.is_server_error() => "check its health",
            _ => return Ok(response),
        };
        let mut reply = Reply::read(response, server.to_string(), authorization).await?;
        // The server's words may repeat a secret that is in the URL.
        if server.url().query().is_some() || server.url().password().is_some() {
            reply.body = Body::default();
        }
        Err(reply.refusal(cure))
    }

    /// Drops the connections if the certificates have changed, and gives the current `Authorization` header.
    async fn refresh_credentials(&self) -> Result<Option<HeaderValue>, SourceError> {
        let shared = self.shared.clone();
        let token = self.token.clone();
        let has_files = shared.tls.has_files() || matches!(token, Some(Token::File { .. }));
        let read = move || Ok((shared.tls.read()?, token.as_ref().map(Token::header).transpose()?));
        let (pems, authorization) = if has_files { offload(read).await? } else { read()? };
        let mut pools = self.shared.pools.lock().await;
        if *pools.pems != pems {
            *pools = Pools { pems: Arc::new(pems), ..Pools::default() };
        }
        Ok(authorization)
    }

    fn url(&self, server: &ServerUrl, request: &Request) -> Result<Url, SourceError> {
        let mut url = server.url().clone();
        if url.scheme() == "unix" {
            url = Url::parse("http://localhost").map_err(|error| SourceError::new(error.to_string()))?;
        } else if let (Some(name), "https") = (&self.shared.tls.server_name, url.scheme()) {
            url.set_host(Some(name)).map_err(|error| SourceError::new(format!("`tls.server_name`: {error}")))?;
        }
        if let (false, Ok(mut segments)) = (request.path.is_empty(), url.path_segments_mut()) {
            segments.pop_if_empty().extend(&request.path);
        }
        if !request.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&request.query);
        }
        Ok(url)
    }

    async fn pool(&self, server: &ServerUrl) -> Result<reqwest::Client, SourceError> {
        let origin = origin(server);
        let mut pools = self.shared.pools.lock().await;
        if let Some(pool) = pools.by_origin.get(&origin)
            && pool.made_at.elapsed() < POOL_LIFE
        {
            return Ok(pool.connections.clone());
        }
        let url = server.url().clone();
        let pems = pools.pems.clone();
        let addresses = self.shared.addresses.clone();
        let connections = offload(move || build_pool(&url, &pems, addresses)).await?;
        pools.by_origin.insert(origin, Pool { connections: connections.clone(), made_at: Instant::now() });
        Ok(connections)
    }

    /// Its idle connections may hang too, and the system's certificates may have changed since it was made.
    async fn distrust_pool(&self, server: &ServerUrl) {
        let origin = origin(server);
        let mut pools = self.shared.pools.lock().await;
        if pools.by_origin.get(&origin).is_some_and(|pool| pool.made_at.elapsed() >= FAILED_POOL_LIFE) {
            pools.by_origin.remove(&origin);
        }
    }
}

fn origin(server: &ServerUrl) -> String {
    let url = server.url();
    if url.scheme() == "unix" { url.to_string() } else { url.origin().ascii_serialization() }
}

fn build_pool(url: &Url, pems: &Pems, last: LastAddresses) -> Result<reqwest::Client, SourceError> {
    let same_origin = redirect::Policy::custom(|attempt| match attempt.previous() {
        [first, more @ ..] if more.len() < 5 && first.origin() == attempt.url().origin() => attempt.follow(),
        _ => attempt.stop(),
    });
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("drainward/", env!("CARGO_PKG_VERSION")))
        .no_proxy()
        .redirect(same_origin)
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_keepalive(KEEPALIVE)
        .tcp_keepalive_interval(KEEPALIVE / 2);
    #[cfg(target_os = "linux")]
    {
        builder = builder.tcp_user_timeout(KEEPALIVE * 2);
    }
    // Without TLS the system's certificates are not loaded: they cost memory, and a small image has none.
    builder = match url.scheme() {
        "https" => pems.apply(builder)?,
        "unix" => builder.tls_certs_only([]).unix_socket(url.path()),
        _ => builder.tls_certs_only([]),
    };
    if let Some(host) = url.host_str() {
        builder = builder.dns_resolver(HostLookup { host: host.trim_matches(['[', ']']).to_owned(), last });
    }
    builder.build().map_err(|error| SourceError::new(format!("cannot set up TLS: {}; check `tls`", causes(error))))
}
