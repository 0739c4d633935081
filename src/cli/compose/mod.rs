//! `compose up`: replaces the containers of a Compose service, and stops none without the agent's yes.
//!
//! It keeps no state of its own. Each decision follows from what Docker and the agent show, so a run that was
//! interrupted is finished by the next.

mod decide;
mod deploy;
mod docker;
mod lock;
mod service;
#[cfg(test)]
mod tests;

use std::path::Path;

use clap::{Args, ValueEnum};
use tokio::time::{Instant, sleep};

use self::deploy::Deploy;
use self::docker::{ComposeFiles, Docker};
use self::lock::Lock;
use self::service::Service;
use super::client::Local;
use super::output::Failure;
use super::wait::{Progress, RETRY};
use crate::syntax::Span;

#[derive(Debug, Args)]
pub(super) struct Compose {
    /// What to do
    action: Action,
    /// The Compose service
    service: String,
    #[command(flatten)]
    files: ComposeFiles,
    /// Take the deploy back if the new containers are not proven within this time
    #[arg(long, value_name = "TIME", default_value = "5m")]
    start_timeout: Span,
    /// Stop waiting after this long, with exit status 3, and leave the rest to the next run [default: never]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// Ask the agent at this URL, instead of the one on this machine
    #[arg(long, value_name = "URL")]
    agent: Option<String>,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    local: Local,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Action {
    /// Start the new containers beside the old ones, and remove those once they are drained
    Up,
}

impl Compose {
    pub async fn run(self, config: Option<&Path>) -> Result<(), Failure> {
        let Action::Up = self.action;
        let mut progress = Progress::new(self.timeout);
        let deploying = async {
            let agent = self.local.agent(self.agent.as_deref(), config)?;
            let service = self.files.read_service(&self.service)?;
            let lock = take_turn(&service, &mut progress).await?;
            let docker = Docker { files: &self.files, service: &service, lock };
            let start_timeout = self.start_timeout.0;
            Deploy { docker, agent, progress: &mut progress, start_timeout, began: Instant::now() }.run().await
        };
        let outcome = deploying.await;
        let changed = outcome.as_ref().ok().map(|done| done.changed);
        let state = if changed == Some(true) { "deployed" } else { "up to date" };
        progress.finish(outcome.map(|done| done.answer), &format!("{} is {state}", self.service), changed, self.json)
    }
}

async fn take_turn(service: &Service, progress: &mut Progress) -> Result<Lock, Failure> {
    loop {
        match Lock::try_take(service) {
            Ok(Some(lock)) => return Ok(lock),
            Ok(None) => progress.waiting_for(vec![format!("another deploy of {} is under way", service.name)])?,
            Err(error) => return Err(Failure::Failed(format!("cannot take the lock of {}: {error}", service.name))),
        }
        sleep(RETRY).await;
    }
}
