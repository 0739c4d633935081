//! A document of endpoints at a URL.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use reqwest::header::{ACCEPT, ETAG, HeaderValue, IF_NONE_MATCH};
use schemars::JsonSchema;
use serde::Deserialize;

use super::shared::client::{Client, Request, ServerUrl, Tls, Token};
use super::shared::placeholders;
use super::{Entry, Feed, Follower, Hosts, Interval, SourceError, document, each_backend};
use crate::model::Listing;

/// An ETag made of a file's size and its time in seconds, as nginx's is, can miss a change for good.
const TRUST_IN_ETAG: Duration = Duration::from_secs(30);

/// A URL that answers with a list of endpoints, in any format of the file source.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Keys")]
pub struct HttpConfig(Keys);

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct Keys {
    /// The document's URL. `{backend}` stands for the backend's name; `user:password@` gives basic authentication.
    url: Option<Template>,
    /// In place of `url`: several URLs with the same document. The next is asked when one fails.
    #[serde(default)]
    urls: Vec<Template>,
    /// The time between two requests. Default: 2s.
    #[serde(default = "Interval::seconds::<2>")]
    interval: Interval,
    /// The longest time that one request may take. Default: 10s.
    #[serde(default = "Interval::seconds::<10>")]
    timeout: Interval,
    /// A file with a bearer token, read again for each request.
    token_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "Tls::checked")]
    tls: Tls,
}

impl TryFrom<Keys> for HttpConfig {
    type Error = &'static str;

    fn try_from(keys: Keys) -> Result<Self, Self::Error> {
        if keys.url.is_some() == keys.urls.is_empty() { Ok(Self(keys)) } else { Err("give either `url` or `urls`") }
    }
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
struct Template(String);

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let example = placeholders::example(&text);
        if example.contains(['{', '}']) {
            return Err(format!("the URL has an unknown placeholder; {}, and a brace is %7B", placeholders::KNOWN));
        }
        match example.parse::<ServerUrl>()?.url().scheme() {
            "unix" => Err("the URL is neither HTTP nor HTTPS".into()),
            _ => Ok(Self(text)),
        }
    }
}

/// The URL may hold a secret.
impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.parse::<ServerUrl>().ok().fmt(f)
    }
}

impl HttpConfig {
    pub fn from_flag(url: &str) -> Result<Self, String> {
        Self::deserialize(serde_json::json!({ "url": url })).map_err(|error| error.to_string())
    }

    pub async fn run(self, feed: Feed) {
        let Self(keys) = self;
        let token = keys.token_file.as_ref().map(|path| Token::bearer_file(feed.path(path)));
        let client = Client::new(Vec::new(), keys.tls.located(&feed), token);
        each_backend(feed, |outlet| {
            let urls = keys.url.iter().chain(&keys.urls).map(|Template(url)| outlet.fill(url).parse());
            let poller = urls.collect::<Result<_, String>>().map_err(SourceError::new).map(|urls| Poller {
                client: client.with_servers(urls),
                interval: keys.interval,
                timeout: keys.timeout,
                hosts: Hosts::default(),
                last: None,
            });
            outlet.follow(poller)
        })
        .await;
    }
}

struct Poller {
    client: Client,
    interval: Interval,
    timeout: Interval,
    hosts: Hosts,
    /// Empty at the start and after an error.
    last: Option<Fetched>,
}

struct Fetched {
    entries: Vec<Entry>,
    etag: Option<HeaderValue>,
    server: String,
    at: Instant,
}

impl Follower for Poller {
    async fn next(&mut self) -> Result<Listing, SourceError> {
        if self.last.is_some() {
            tokio::time::sleep(self.interval.jittered()).await;
        }
        let last = self.last.take().filter(|last| last.at.elapsed() < TRUST_IN_ETAG);
        let fetched = self.fetch(last).await?;
        let listing = self.hosts.resolve(&fetched.entries).await?;
        self.last = Some(fetched);
        Ok(listing)
    }
}

impl Poller {
    async fn fetch(&self, last: Option<Fetched>) -> Result<Fetched, SourceError> {
        let mut request = Request { timeout: self.timeout.get(), ..Request::new(&[]) };
        request.headers.insert(ACCEPT, HeaderValue::from_static("application/json, */*;q=0.9"));
        let mut conditional = request.clone();
        conditional.headers.extend(last.iter().filter_map(|last| Some((IF_NONE_MATCH, last.etag.clone()?))));
        let mut reply = self.client.get(&conditional).await?;
        match last.filter(|_| reply.status == StatusCode::NOT_MODIFIED) {
            Some(last) if last.server == reply.server => return Ok(last),
            // One server's ETag means nothing on another.
            Some(_) => reply = self.client.get(&request).await?,
            None => {}
        }
        let (etag, server) = (reply.headers.get(ETAG).cloned(), reply.server.clone());
        let entries = match reply.status {
            StatusCode::OK => reply.parse(document::parse).await,
            // Without the server's own words, which may repeat a secret from the URL.
            status => Err(SourceError::new(format!("{server} answered {status}; {}", cure(status)))),
        };
        let entries = entries.inspect_err(|error| self.client.try_another(error))?;
        Ok(Fetched { entries, etag, server, at: Instant::now() })
    }
}

fn cure(status: StatusCode) -> &'static str {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "check the token in `token_file`, and its permissions",
        StatusCode::NOT_FOUND | StatusCode::GONE => "check the spelling of `url`",
        _ if status.is_redirection() => "a redirect to another server is not followed, so give the final URL",
        _ => "it has to answer 200 with the list, or with `[]` for an empty one",
    }
}
