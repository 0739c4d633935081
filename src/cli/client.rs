//! How commands reach a running agent: by its control socket, or by URL.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use url::Url;

use super::output::Failure;
use crate::api::{CONTROL_SOCKET, Reply, ReplyError, plain_client};
use crate::config::{Config, DEFAULT_PATH, default_state_dir};
use crate::model::{find_cause, root_cause};

/// Longer than a pass can wait on a socket that hangs.
const PATIENCE: Duration = Duration::from_secs(30);
/// This is enough for the status of over 200,000 servers.
const LARGEST_ANSWER: usize = 64 << 20;

#[derive(Debug, Args)]
pub(super) struct Local {
    /// The agent's state_dir, in place of a config
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl Local {
    pub fn agent(&self, config: Option<&Path>) -> Result<Agent, Failure> {
        let dir = match (&self.state_dir, config) {
            (Some(dir), _) => dir.clone(),
            (None, None) if !Path::new(DEFAULT_PATH).exists() => default_state_dir(),
            (None, path) => Config::state_dir_in(path.unwrap_or(Path::new(DEFAULT_PATH)))?,
        };
        let socket = dir.join(CONTROL_SOCKET);
        Agent::new(plain_client().unix_socket(socket.clone()), "http://drainward".into(), socket.display().to_string())
    }
}

#[derive(Debug)]
pub(super) struct Agent {
    client: Client,
    base: String,
    /// Its socket or URL, without any password.
    pub name: String,
}

#[derive(Debug)]
pub(super) enum Trouble {
    /// The same request may succeed later.
    Passing(String),
    Final(Failure),
}

impl From<Trouble> for Failure {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Passing(why) => Self::Failed(why),
            Trouble::Final(failure) => failure,
        }
    }
}

impl Agent {
    pub fn at(url: &str) -> Result<Self, Failure> {
        let parsed = Url::parse(&if url.contains("://") { url.into() } else { format!("http://{url}") });
        let url = parsed.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Failure::Usage("--agent takes a URL such as http://lb1:9180".into()))?;
        let builder = if url.scheme() == "https" { Client::builder().no_proxy() } else { plain_client() };
        Self::new(builder, url.as_str().trim_end_matches('/').into(), url.origin().ascii_serialization())
    }

    fn new(builder: reqwest::ClientBuilder, base: String, name: String) -> Result<Self, Failure> {
        // A name may stand for several agents, so each request finds one afresh.
        let builder = builder.timeout(PATIENCE).connect_timeout(Duration::from_secs(3)).pool_max_idle_per_host(0);
        Ok(Self { client: builder.build().map_err(|error| Failure::Failed(root_cause(&error)))?, base, name })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T, Trouble> {
        self.send(self.client.get(format!("{}{path}", self.base)).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl serde::Serialize) -> Result<T, Trouble> {
        self.send(self.client.post(format!("{}{path}", self.base)).json(body)).await
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Trouble> {
        let unreachable = |error: reqwest::Error| {
            let kind = find_cause(&error).map(io::Error::kind);
            let cause = root_cause(&error.without_url());
            let cure = if kind == Some(io::ErrorKind::PermissionDenied) {
                "run this as its user or as root"
            } else {
                "is `drainward run` running?"
            };
            Trouble::Passing(format!("cannot reach the agent at {}: {cause}; {cure}", self.name))
        };
        let response = request.send().await.map_err(unreachable)?;
        let reply = Reply::read(response, LARGEST_ANSWER).await.map_err(|error| match error {
            ReplyError::Transport(error) => unreachable(error),
            ReplyError::TooLarge => Trouble::Passing(format!(
                "the answer of {} is over the limit of {} MiB",
                self.name,
                LARGEST_ANSWER >> 20
            )),
        })?;
        if let Some(document) = reply.document() {
            return Ok(document);
        }
        let code = reply.status;
        if matches!(code, StatusCode::NOT_FOUND | StatusCode::UNPROCESSABLE_ENTITY) && reply.error().is_none() {
            let why = format!(
                "{} answers {code}, and not as an agent does; if it is an earlier release, upgrade and restart it",
                self.name
            );
            return Err(Trouble::Passing(why));
        }
        let strange = || Trouble::Passing(format!("{} answers {code}, and not as an agent does", self.name));
        let why = reply.error().ok_or_else(strange)?;
        Err(match code {
            StatusCode::BAD_REQUEST => Trouble::Final(Failure::Usage(why)),
            StatusCode::NOT_FOUND | StatusCode::UNPROCESSABLE_ENTITY => Trouble::Final(Failure::Failed(why)),
            _ => Trouble::Passing(why),
        })
    }
}
