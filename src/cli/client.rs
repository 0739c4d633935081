//! How commands reach a running agent: by its control socket, or by URL.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use url::Url;

use super::output::Failure;
use crate::api::{
    CONTROL_SOCKET, Reply, ReplyError, Token, handshake_cure, plain_client, read_authorities, tls_client,
};
use crate::config::{Config, DEFAULT_PATH, default_state_dir};
use crate::model::{find_cause, root_cause};

/// Longer than a pass can wait on a socket that hangs.
const PATIENCE: Duration = Duration::from_secs(30);
const THROTTLED_PATIENCE: Duration = Duration::from_secs(5);
const THROTTLED_RETRY: Duration = Duration::from_millis(200);
/// This is enough for the status of over 200,000 servers.
const LARGEST_ANSWER: usize = 64 << 20;

#[derive(Debug, Args)]
pub(super) struct Local {
    /// Find the agent by this state_dir, instead of the one in the config
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The certificates to trust for an https:// agent [default: `tls.ca_file` of the config, or the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl Local {
    /// The agent at this URL, or else the one on this machine.
    pub fn agent(&self, url: Option<&str>, config: Option<&Path>) -> Result<Agent, Failure> {
        if let Some(url) = url {
            return self.agent_at(url, config);
        }
        let dir = match (&self.state_dir, config) {
            (Some(dir), _) => dir.clone(),
            (None, None) if !Path::new(DEFAULT_PATH).exists() => default_state_dir(),
            (None, path) => Config::state_dir_in(path.unwrap_or(Path::new(DEFAULT_PATH)))?,
        };
        let socket = dir.join(CONTROL_SOCKET);
        Agent::new(plain_client().unix_socket(socket.clone()), "http://drainward".into(), socket.display().to_string())
    }

    fn agent_at(&self, url: &str, config: Option<&Path>) -> Result<Agent, Failure> {
        let parsed = Url::parse(&if url.contains("://") { url.into() } else { format!("http://{url}") });
        let url = parsed.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Failure::Usage("--agent takes a URL such as http://lb1:9180".into()))?;
        let builder = match url.scheme() {
            "https" => tls_client(self.trusted(config)?.as_deref()).map_err(Failure::Usage)?,
            _ => plain_client(),
        };
        Agent::new(builder, url.as_str().trim_end_matches('/').into(), url.origin().ascii_serialization())
    }

    /// A command with `--agent` needs no config, so one that cannot be read is no error.
    fn trusted(&self, config: Option<&Path>) -> Result<Option<String>, Failure> {
        let in_config = || Config::ca_file_in(config.unwrap_or(Path::new(DEFAULT_PATH))).ok().flatten();
        self.ca_file.clone().or_else(in_config).as_deref().map(read_authorities).transpose().map_err(Failure::Usage)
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
    fn new(builder: reqwest::ClientBuilder, base: String, name: String) -> Result<Self, Failure> {
        // A name may stand for several agents, so each request finds one afresh.
        let builder = builder.timeout(PATIENCE).connect_timeout(Duration::from_secs(3)).pool_max_idle_per_host(0);
        Ok(Self { client: builder.build().map_err(|error| Failure::Failed(root_cause(&error)))?, base, name })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T, Trouble> {
        self.interpret(self.send(self.client.get(format!("{}{path}", self.base)).query(query)).await?)
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl serde::Serialize,
        token: Option<&Token>,
    ) -> Result<T, Trouble> {
        let began = Instant::now();
        loop {
            let request = self.client.post(format!("{}{path}", self.base)).json(body);
            let reply = self.send(token.into_iter().fold(request, |it, token| it.bearer_auth(token.expose()))).await?;
            // Others at this address may have used up the attempts.
            if reply.status != StatusCode::TOO_MANY_REQUESTS || began.elapsed() > THROTTLED_PATIENCE {
                return self.interpret(reply);
            }
            sleep(THROTTLED_RETRY).await;
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Reply, Trouble> {
        let unreachable = |error: reqwest::Error| {
            let cure = handshake_cure(&error).unwrap_or(match find_cause(&error).map(io::Error::kind) {
                Some(io::ErrorKind::PermissionDenied) => "run this command as the agent's user or as root",
                _ => "is `drainward run` running?",
            });
            let cause = root_cause(&error.without_url());
            Trouble::Passing(format!("cannot reach the agent at {}: {cause}; {cure}", self.name))
        };
        let response = request.send().await.map_err(unreachable)?;
        Reply::read(response, LARGEST_ANSWER).await.map_err(|error| match error {
            ReplyError::Transport(error) => unreachable(error),
            ReplyError::TooLarge => Trouble::Passing(format!(
                "the answer of {} is over the limit of {} MiB",
                self.name,
                LARGEST_ANSWER >> 20
            )),
        })
    }

    fn interpret<T: DeserializeOwned>(&self, reply: Reply) -> Result<T, Trouble> {
        if let Some(document) = reply.document() {
            return Ok(document);
        }
        let code = reply.status;
        if matches!(code, StatusCode::NOT_FOUND | StatusCode::UNPROCESSABLE_ENTITY) && reply.error().is_none() {
            let why = format!(
                "{} answers {code}, which is not an agent's answer; if it is an earlier release, upgrade and restart it",
                self.name
            );
            return Err(Trouble::Passing(why));
        }
        let strange = || Trouble::Passing(format!("{} answers {code}, which is not an agent's answer", self.name));
        let why = reply.error().ok_or_else(strange)?;
        Err(match code {
            StatusCode::BAD_REQUEST => Trouble::Final(Failure::Usage(why)),
            StatusCode::UNAUTHORIZED
            | StatusCode::FORBIDDEN
            | StatusCode::NOT_FOUND
            | StatusCode::UNPROCESSABLE_ENTITY => Trouble::Final(Failure::Failed(why)),
            _ => Trouble::Passing(why),
        })
    }
}
