//! Fails Nomad's deployment of a version that the agent has rolled back, so that Nomad stops its canaries.

use std::convert::Infallible;
use std::future::pending;

use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use super::api::Api;
use super::join::job_and_version;
use crate::model::{BackendName, Label};
use crate::source::shared::client::{Reply, Request};
use crate::source::{Backoff, SourceError, Standings};

const PERMISSION_CURE: &str = "give the token `submit-job` in the job's namespace, or run `nomad deployment fail`";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Deployment {
    #[serde(rename = "ID")]
    id: String,
    job_version: u64,
    status: String,
}

impl Deployment {
    fn is_over(&self) -> bool {
        ["successful", "failed", "cancelled"].contains(&self.status.as_str())
    }
}

pub struct Rollbacks {
    pub api: Api,
    pub namespace: String,
    pub backend: BackendName,
    pub standings: watch::Receiver<Standings>,
    /// Why a deployment has not been failed.
    pub trouble: watch::Sender<Option<Label>>,
}

impl Rollbacks {
    /// It follows the agent's state and not its events, so a rollback just before a restart is passed on too.
    pub async fn run(mut self) -> Infallible {
        let mut backoff = Backoff::default();
        let mut passed_on = None;
        loop {
            let version = self.standings.borrow_and_update().get(&self.backend).and_then(|it| it.rolled_back.clone());
            let mut trouble = None;
            if let Some(version) = version.as_ref().filter(|version| passed_on.as_ref() != Some(*version))
                && let Err(error) = self.fail(version).await
            {
                trouble = Some(format!("cannot fail Nomad's deployment of {version}: {error}").into());
            }
            let failed = trouble.is_some();
            self.trouble.send_if_modified(|known| std::mem::replace(known, trouble) != *known);
            if failed {
                backoff.wait().await;
                continue;
            }
            passed_on = version;
            backoff.reset();
            if self.standings.changed().await.is_err() {
                return pending().await;
            }
        }
    }

    async fn fail(&self, version: &Label) -> Result<(), SourceError> {
        let Some((job, job_version)) = job_and_version(version) else { return Ok(()) };
        let latest = self.ask(&self.api.request(&self.namespace, &["v1", "job", job, "deployment"])).await?;
        let latest: Option<Deployment> = latest.json().await?;
        let Some(Deployment { id, .. }) = latest.filter(|it| it.job_version == job_version && !it.is_over()) else {
            return Ok(());
        };
        let request = self.api.request(&self.namespace, &["v1", "deployment", "fail", &id]);
        self.ask(&Request { json: Some(json!({ "DeploymentID": id })), ..request }).await?;
        tracing::info!(backend = %self.backend, %version, "failed Nomad's deployment of a version that is rolled back");
        Ok(())
    }

    async fn ask(&self, request: &Request) -> Result<Reply, SourceError> {
        let reply = self.api.client.get(request).await?;
        match reply.status {
            StatusCode::OK => Ok(reply),
            StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED => Err(reply.refusal(PERMISSION_CURE)),
            _ => Err(reply.refusal("run `nomad deployment fail`")),
        }
    }
}
