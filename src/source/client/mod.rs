//! The HTTP client of the sources. It ignores proxy variables, and follows a redirect only within one origin.

mod credentials;
mod reply;
mod server;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Response, StatusCode, redirect};
use tokio::sync::Mutex;
use url::Url;

use self::credentials::Pems;
pub use self::credentials::{Tls, Token, read_secret};
pub use self::reply::Reply;
pub use self::server::ServerUrl;
use super::{SourceError, offload};
use crate::model::root_cause;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A long poll is silent, so only these probes notice a server that went away without a word.
const KEEPALIVE: Duration = Duration::from_secs(5);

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
    current: Arc<AtomicUsize>,
    shared: Arc<Shared>,
}

struct Shared {
    tls: Tls,
    token: Option<Token>,
    pools: Mutex<Pools>,
}

/// The connections to each origin, and the certificates that they were made with.
#[derive(Default)]
struct Pools {
    pems: Arc<Pems>,
    by_origin: HashMap<String, reqwest::Client>,
}

impl Client {
    pub fn new(servers: Vec<ServerUrl>, tls: Tls, token: Option<Token>) -> Self {
        let shared = Shared { tls, token, pools: Mutex::default() };
        Self { servers: servers.into(), current: Arc::default(), shared: Arc::new(shared) }
    }

    /// The same connections and credentials for other URLs.
    pub fn with_servers(&self, servers: Vec<ServerUrl>) -> Self {
        Self { servers: servers.into(), current: Arc::default(), shared: self.shared.clone() }
    }

    /// The whole answer of the first server that gives one, of any status but 5xx and 429.
    pub async fn get(&self, request: &Request) -> Result<Reply, SourceError> {
        self.first_answer(request, Reply::read).await
    }

    /// Like `get`, for a stream: the caller bounds the body's size and time.
    pub async fn open(&self, request: &Request) -> Result<Response, SourceError> {
        self.first_answer(request, |response, _, _| async { Ok(response) }).await
    }

    /// Moves on to the next server, after an answer that was of no use.
    pub fn try_another(&self) {
        self.current.fetch_add(1, Ordering::Relaxed);
    }

    async fn first_answer<T, F: Future<Output = Result<T, SourceError>>>(
        &self,
        request: &Request,
        take: impl Fn(Response, String, Option<HeaderValue>) -> F,
    ) -> Result<T, SourceError> {
        let authorization = self.refresh_credentials().await?;
        let first = self.current.load(Ordering::Relaxed);
        let mut failures = Vec::new();
        for index in (0..self.servers.len()).map(|step| first.wrapping_add(step) % self.servers.len()) {
            let server = &self.servers[index];
            let (waiting, wait) = request.long_poll.clone().filter(|_| failures.is_empty()).unwrap_or_default();
            let attempt = async {
                let (pool, url) = (self.pool(server).await?, self.url(server, request)?);
                let mut call = match &request.json {
                    Some(body) => pool.post(url).json(body),
                    None => pool.get(url),
                };
                call = call.query(&waiting).headers(request.headers.clone());
                call = call.headers(authorization.iter().map(|value| (AUTHORIZATION, value.clone())).collect());
                let response = call.send().await.map_err(|error| unreachable(server, error))?;
                if response.status().is_server_error() || response.status() == StatusCode::TOO_MANY_REQUESTS {
                    let mut reply = Reply::read(response, server.to_string(), authorization.clone()).await?;
                    // The server's words may repeat a secret that is in the URL.
                    if server.url().query().is_some() || server.url().password().is_some() {
                        reply.body.clear();
                    }
                    let busy = reply.status == StatusCode::TOO_MANY_REQUESTS;
                    return Err(reply.refusal(if busy {
                        "raise its limit for one client"
                    } else {
                        "check its health"
                    }));
                }
                take(response, server.to_string(), authorization.clone()).await
            };
            let patience = request.timeout + wait;
            let failure = match tokio::time::timeout(patience, attempt).await {
                Ok(Ok(answer)) => {
                    if !failures.is_empty() {
                        self.current.store(index, Ordering::Relaxed);
                    }
                    return Ok(answer);
                }
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("{server} gave no whole answer within {patience:.0?}; check that server's health"),
            };
            failures.push((index, failure));
        }
        // In a fixed order, so that the same fault reads the same each time.
        failures.sort();
        Err(SourceError::new(failures.into_iter().map(|(_, failure)| failure).collect::<Vec<_>>().join(". ")))
    }

    /// Drops the connections if the certificates have changed, and gives the current `Authorization` header.
    async fn refresh_credentials(&self) -> Result<Option<HeaderValue>, SourceError> {
        let shared = self.shared.clone();
        let has_files = shared.tls.has_files() || matches!(shared.token, Some(Token::File { .. }));
        let read = move || Ok((shared.tls.read()?, shared.token.as_ref().map(Token::header).transpose()?));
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
        let url = server.url();
        let origin = if url.scheme() == "unix" { url.to_string() } else { url.origin().ascii_serialization() };
        let mut pools = self.shared.pools.lock().await;
        if let Some(pool) = pools.by_origin.get(&origin) {
            return Ok(pool.clone());
        }
        let (url, pems, renamed) = (url.clone(), pools.pems.clone(), self.shared.tls.server_name.is_some());
        let pool = offload(move || build_pool(&url, &pems, renamed)).await?;
        pools.by_origin.insert(origin, pool.clone());
        Ok(pool)
    }
}

fn build_pool(url: &Url, pems: &Pems, renamed: bool) -> Result<reqwest::Client, SourceError> {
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
    if let (true, Some(host)) = (renamed, url.host_str()) {
        builder = builder.dns_resolver(RealHost(host.trim_matches(['[', ']']).to_owned()));
    }
    builder.build().map_err(|error| SourceError::new(format!("cannot set up TLS: {}; check `tls`", causes(error))))
}

/// Leads `tls.server_name`, which stands in the URL, to the host that was there before.
struct RealHost(String);

impl Resolve for RealHost {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}

fn unreachable(server: &ServerUrl, error: reqwest::Error) -> SourceError {
    let cause = if error.is_timeout() { "it does not respond".into() } else { causes(error) };
    let cure = match () {
        () if cause.contains("not valid for name") => "use a host that its certificate names, or set `tls.server_name`",
        () if cause.contains("invalid peer certificate") => "set `tls.ca_file` to the CA that signed its certificate",
        () if cause.contains("alert") => "it may want a client certificate: check `tls.cert_file` and `tls.key_file`",
        () if cause.contains("corrupt message") => "it may not speak TLS: try http://",
        () => "check the address, and that the server runs",
    };
    SourceError::new(format!("cannot reach {server}: {cause}; {cure}"))
}

/// The root cause of `error`, without the URL, which may hold a secret.
pub fn causes(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}
