//! `drainward history`

use std::path::Path;

use clap::Args;

use super::client::Local;
use super::output::{Failure, note, say, say_json};
use crate::api::Since;
use crate::journal::{Entry, History};
use crate::model::BackendName;

#[derive(Debug, Args)]
pub(super) struct Recall {
    /// The backend [default: all]
    backend: Option<BackendName>,
    /// Show only recent events: give a length of time such as 90m, or a moment such as 2026-05-01T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = |text: &str| text.parse::<Since>().map(|_| text.to_owned()))]
    since: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Ask the agent at this URL, instead of the one on this machine
    #[arg(long, value_name = "URL")]
    agent: Option<String>,
    #[command(flatten)]
    local: Local,
}

impl Recall {
    pub async fn run(self, config: Option<&Path>) -> Result<(), Failure> {
        let agent = self.local.agent(self.agent.as_deref(), config)?;
        let query = [("backend", self.backend.as_ref().map(BackendName::as_str)), ("since", self.since.as_deref())];
        let query: Vec<(&str, &str)> = query.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        let history: History = agent.get("/v1/history", &query).await?;
        if self.json {
            say_json(&history);
            return Ok(());
        }
        history.warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
        match history.events.as_slice() {
            [] => note("there is no event in that time"),
            events => say(&events.iter().map(line).collect::<Vec<_>>().join("\n")),
        }
        Ok(())
    }
}

fn line(entry: &Entry) -> String {
    let (at, backend) =
        (entry.at.strftime("%Y-%m-%dT%H:%M:%SZ"), entry.backend.as_ref().map_or("*", BackendName::as_str));
    let by = entry.by.as_ref().map(|by| format!(", by {by}")).unwrap_or_default();
    let reason = entry.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("{at}  {backend}  {}{by}{reason}", entry.what)
}
