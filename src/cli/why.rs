//! `drainward why`

use std::path::Path;

use clap::Args;
use comfy_table::Cell;

use super::client::Local;
use super::output::{Failure, say, say_json};
use super::status::{ago, or_dash, plain_table};
use super::wait::{self, TARGET_HELP};
use crate::api::why::{Connection, OnReplica, Server, Why};
use crate::engine::Target;
use crate::model::{counted, printable};

#[derive(Debug, Args)]
#[command(after_help = TARGET_HELP)]
pub(super) struct Ask {
    /// The server to ask about
    target: Target,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Ask the agent at this URL, instead of the one on this machine; the answer then lacks the clients' addresses
    #[arg(long, value_name = "URL")]
    agent: Option<String>,
    #[command(flatten)]
    local: Local,
}

impl Ask {
    pub async fn run(self, config: Option<&Path>) -> Result<(), Failure> {
        let agent = self.local.agent(self.agent.as_deref(), config)?;
        let targets: Vec<String> = wait::expand(&self.target)?.iter().map(ToString::to_string).collect();
        let why: Why = agent.get("/v1/why", &[("target", &targets.join(","))]).await?;
        if self.json {
            say_json(&why);
            return Ok(());
        }
        say(&replica(&why.own));
        for peer in &why.peers {
            match &peer.error {
                Some(error) => say(&format!("\nPeer {} cannot be asked: {error}", peer.address)),
                None => say(&format!("\nOn peer {}:\n{}", peer.address, replica(&peer.answer))),
            }
        }
        Ok(())
    }
}

fn replica(answer: &OnReplica) -> String {
    let mut parts: Vec<String> = answer.servers.iter().map(server).collect();
    parts.extend(answer.waiting_for.iter().map(|what| format!("waiting: {what}")));
    if parts.is_empty() {
        parts.push("nothing holds it: it is neither in HAProxy nor listed as ready".into());
    }
    parts.extend(answer.warnings.iter().map(|warning| format!("warning: {warning}")));
    parts.join("\n")
}

fn server(server: &Server) -> String {
    let Server { backend, status, floor, proven, oldest_connections: oldest, .. } = server;
    let name = status.name.as_ref().map_or("-", |name| name.as_str());
    let address = status.address.map(|address| format!(" ({address})")).unwrap_or_default();
    let rhythm = server.requests.as_ref().and_then(|requests| requests.every_seconds);
    let open = counted(status.connections, "open connection");
    let lines = [
        Some(format!("{backend}/{name}{address} has been {} for {}", status.phase, ago(status.phase_seconds))),
        Some(format!("  {}", printable(&status.reason))),
        rhythm.map(|every| format!("  requests come about every {every:.1}s, as those of a monitor would")),
        Some(format!("  the floor is {floor}, with {proven} proven")),
        Some(match oldest.len() as u64 {
            0 => format!("  {open}"),
            shown if shown < status.connections => format!("  {open}, the oldest of which are:{}", table(oldest)),
            _ => format!("  {open}:{}", table(oldest)),
        }),
        server.sooner.as_ref().map(|command| format!("  to end it now: {command}")),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn table(connections: &[Connection]) -> String {
    let row = |it: &Connection| {
        let process = it.old_worker.map(|pid| format!(" in an old worker (pid {pid})")).unwrap_or_default();
        vec![
            or_dash(it.client.as_ref()),
            Cell::new(ago(it.age_seconds as f64)),
            or_dash(it.idle_seconds.map(|idle| ago(idle as f64))),
            Cell::new(format!("{}{process}", it.server)),
        ]
    };
    plain_table(vec!["CLIENT", "AGE", "IDLE", "TO"], connections.iter().map(row).collect()).replace('\n', "\n  ")
}
