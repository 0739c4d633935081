//! `drainward report`

use std::path::Path;

use clap::{Args, value_parser};

use super::client::Local;
use super::output::{Failure, say, say_json};
use super::receipt;
use crate::api::MOST_RECEIPTS;
use crate::journal::Receipt;
use crate::model::BackendName;

#[derive(Debug, Args)]
pub(super) struct Report {
    /// The backend
    backend: BackendName,
    /// Show the latest N deploys, newest first; the JSON is then a list
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=MOST_RECEIPTS.into()))]
    last: Option<u8>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Ask the agent at this URL, instead of the one on this machine
    #[arg(long, value_name = "URL")]
    agent: Option<String>,
    #[command(flatten)]
    local: Local,
}

impl Report {
    pub async fn run(self, config: Option<&Path>) -> Result<(), Failure> {
        let agent = self.local.agent(self.agent.as_deref(), config)?;
        let (backend, last) = (self.backend.as_str(), self.last.unwrap_or(1).to_string());
        let receipts: Vec<Receipt> = agent.get("/v1/report", &[("backend", backend), ("last", &last)]).await?;
        match (receipts.first(), self.json, self.last) {
            (_, true, Some(_)) => say_json(&receipts),
            (None, ..) => {
                return Err(Failure::Failed(format!(
                    "{backend} has no receipt yet; one is made when a server joins or leaves"
                )));
            }
            (Some(latest), true, None) => say_json(latest),
            (Some(_), false, _) => say(&receipts.iter().map(receipt::render).collect::<Vec<_>>().join("\n\n")),
        }
        Ok(())
    }
}
