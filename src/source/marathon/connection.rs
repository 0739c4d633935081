//! The two requests that go to Marathon, and the credentials that go with them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderValue, LOCATION};
use reqwest::{Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;

use super::api::{App, Apps};
use super::config::MarathonConfig;
use super::login;
use crate::source::shared::client::{Client, Request, ServerUrl, Tls, Token, read_secret};
use crate::source::shared::failover::Failover;
use crate::source::{Feed, SourceError, offload};

/// Scaling by killing a task, and deleting an app, show only as deployments.
const EVENTS: [&str; 6] = [
    "api_post_event",
    "app_terminated_event",
    "deployment_info",
    "health_status_changed_event",
    "instance_health_changed_event",
    "status_update_event",
];

/// The list of a large cluster's apps is slow to come.
const LISTING_TIMEOUT: Duration = Duration::from_secs(20);

/// Each app costs far more memory than the shortest text that describes one.
const MOST_APPS: usize = 100_000;

/// Credentials that have to be turned into a token first.
enum Account {
    Basic(PathBuf),
    Service(PathBuf),
}

pub struct Connection {
    urls: Vec<ServerUrl>,
    tls: Tls,
    /// With the `token_file`, if there is one.
    plain: Client,
    account: Option<Account>,
    signed_in: Mutex<Option<(SecretString, Client)>>,
}

impl Connection {
    pub fn new(config: &MarathonConfig, feed: &Feed) -> Self {
        let locate = |path: &Option<PathBuf>| path.as_ref().map(|path| feed.path(path));
        let (urls, tls) = (config.urls.clone(), config.tls.located(feed));
        let token = locate(&config.token_file).map(|path| Token::File { prefix: "token=", path });
        let basic = locate(&config.credentials_file).map(Account::Basic);
        let account = basic.or_else(|| locate(&config.service_account_file).map(Account::Service));
        Self { plain: Client::new(urls.clone(), tls.clone(), token), urls, tls, account, signed_in: Mutex::default() }
    }

    pub async fn apps(&self) -> Result<Vec<App>, SourceError> {
        let mut request = Request::new(&["v2", "apps"]).query("embed", "apps.tasks");
        request.headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        request.timeout = LISTING_TIMEOUT;
        let client = self.client().await?;
        let reply = client.get(&request).await?;
        let apps = match reply.status {
            StatusCode::OK => reply.json().await.and_then(within_limit),
            StatusCode::UNAUTHORIZED => {
                *self.signed_in.lock().await = None;
                Err(reply
                    .refusal("give valid credentials in `credentials_file`, `token_file` or `service_account_file`"))
            }
            StatusCode::FORBIDDEN => Err(reply.refusal("let these credentials read Marathon's apps")),
            _ => Err(reply.refusal("give the URL under which Marathon serves /v2/apps")),
        };
        apps.inspect_err(|error| client.try_another(error))
    }

    /// The choice of server, which the list and the event stream share.
    pub fn failover(&self) -> &Failover {
        self.plain.failover()
    }

    /// Opens the event stream. Only the leader serves it, and the others redirect there. It also says which
    /// server was asked.
    pub async fn events(&self) -> Result<(usize, Response), SourceError> {
        let accept = |mut request: Request| {
            request.headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
            request
        };
        let request = Request::new(&["v2", "events"]).query("plan-format", "light");
        let request = EVENTS.into_iter().fold(request, |request, event| request.query("event_type", event));
        let client = self.client().await?;
        let (server, mut response) = client.open(&accept(request)).await?;
        if let Some(leader) = self.leader(&response) {
            (_, response) = client.with_servers(vec![leader]).open(&accept(Request::new(&[]))).await?;
        }
        let kind = response.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        if response.status() == StatusCode::OK && kind.starts_with(b"text/event-stream") {
            return Ok((server, response));
        }
        let status = response.status();
        Err(SourceError::new(format!("/v2/events answered {status} and no stream; list Marathon's leader in `urls`")))
    }

    /// Where a redirect leads, unless that would send the credentials without TLS or to something other than HTTP.
    fn leader(&self, response: &Response) -> Option<ServerUrl> {
        let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
        let mut leader = response.url().join(location.to_str().ok()?).ok()?;
        if ![response.url().scheme(), "https"].contains(&leader.scheme()) {
            return None;
        }
        if let Some(asked) = self.urls.iter().map(ServerUrl::url).find(|url| url.origin() == response.url().origin()) {
            leader.set_username(asked.username()).and(leader.set_password(asked.password())).ok()?;
        }
        leader.as_str().parse().ok()
    }

    async fn client(&self) -> Result<Client, SourceError> {
        let mut signed_in = self.signed_in.lock().await;
        let (prefix, secret) = match (&self.account, &*signed_in) {
            (None, _) => return Ok(self.plain.clone()),
            (Some(Account::Service(_)), Some((_, client))) => return Ok(client.clone()),
            (Some(Account::Service(path)), None) => {
                let account = read("service_account_file", path).await?;
                ("token=", login::token(account.expose_secret(), &self.tls).await?)
            }
            (Some(Account::Basic(path)), _) => ("Basic ", basic(&read("credentials_file", path).await?)?),
        };
        if let Some((_, client)) = signed_in.as_ref().filter(|(old, _)| old.expose_secret() == secret.expose_secret()) {
            return Ok(client.clone());
        }
        let token = Token::Given { prefix, secret: secret.clone() };
        let client = self.plain.with_token(token);
        *signed_in = Some((secret, client.clone()));
        Ok(client)
    }
}

fn within_limit(Apps { apps }: Apps) -> Result<Vec<App>, SourceError> {
    if apps.len() > MOST_APPS {
        let cure = "give the agent credentials that see fewer";
        return Err(SourceError::new(format!("Marathon lists more than {MOST_APPS} apps, which is the limit; {cure}")));
    }
    Ok(apps)
}

async fn read(key: &'static str, path: &Path) -> Result<SecretString, SourceError> {
    let path = path.to_owned();
    offload(move || read_secret(key, &path)).await
}

fn basic(file: &SecretString) -> Result<SecretString, SourceError> {
    let line = file.expose_secret().lines().next().filter(|line| line.contains(':'));
    let line = line.ok_or_else(|| SourceError::new("`credentials_file` does not start with a line USER:PASSWORD"))?;
    Ok(BASE64_STANDARD.encode(line).into())
}
