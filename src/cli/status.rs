use std::fmt::Write;
use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use clap::Args;
use comfy_table::{Cell, Color, ContentArrangement, Table};

use super::client::{Agent, Local};
use super::output::{Failure, say, say_json};
use crate::api::status::{Backend, Rollout, Server, Status, Version};
use crate::config::Pattern;
use crate::model::{Mode, Phase, format_duration, printable};

const REFRESH: Duration = Duration::from_millis(500);

#[derive(Debug, Args)]
pub(super) struct Show {
    /// A backend, or a glob such as 'shop-*' [default: all]
    backend: Option<Pattern>,
    /// Print JSON; with --watch, one line for each change
    #[arg(long)]
    json: bool,
    /// Keep showing the status as it changes
    #[arg(long)]
    watch: bool,
    /// Ask the agent at this URL, instead of the one on this machine
    #[arg(long, value_name = "URL")]
    agent: Option<String>,
    #[command(flatten)]
    local: Local,
}

impl Show {
    pub async fn run(self, config: Option<&Path>) -> Result<(), Failure> {
        let agent = self.local.agent(self.agent.as_deref(), config)?;
        if !self.watch {
            let status = self.fetch(&agent).await?;
            if self.json {
                say_json(&status)
            } else {
                say(&render(&status))
            }
            return Ok(());
        }
        let redraw = std::io::stdout().is_terminal() && !self.json;
        let mut shown: Option<String> = None;
        loop {
            let status = self.fetch(&agent).await.map_err(|why| why.to_string());
            let text = match &status {
                Ok(status) if self.json => serde_json::json!(status).to_string(),
                Err(why) if self.json => serde_json::json!({ "error": why }).to_string(),
                Ok(status) => render(status),
                Err(why) => printable(why),
            };
            let gist = status.map_or_else(|why| why, timeless);
            if redraw || shown.as_ref() != Some(&gist) {
                let (before, after) =
                    if redraw { ("\x1b[H\x1b[2J", "") } else { ("", if self.json { "" } else { "\n" }) };
                if std::io::Write::write_all(&mut std::io::stdout(), format!("{before}{text}{after}\n").as_bytes())
                    .is_err()
                {
                    return Ok(());
                }
            }
            shown = Some(gist);
            tokio::time::sleep(REFRESH).await;
        }
    }

    async fn fetch(&self, agent: &Agent) -> Result<Status, Failure> {
        let mut status: Status = agent.get("/v1/status", &[]).await?;
        let Some(pattern) = &self.backend else { return Ok(status) };
        if !status.backends.iter().any(|backend| pattern.matches(&backend.name)) {
            let names: Vec<&str> = status.backends.iter().take(20).map(|backend| backend.name.as_str()).collect();
            return Err(Failure::Failed(format!("no backend matches; the agent manages: {}", names.join(", "))));
        }
        status.backends.retain(|backend| pattern.matches(&backend.name));
        Ok(status)
    }
}

/// The status without what changes by the mere passing of time.
fn timeless(mut status: Status) -> String {
    for backend in &mut status.backends {
        backend.source.age_seconds = None;
        backend.last_order.iter_mut().for_each(|last| last.age_seconds = 0.0);
        backend.servers.iter_mut().for_each(|server| server.phase_seconds = 0.0);
    }
    serde_json::json!(status).to_string()
}

pub(super) fn ago(seconds: f64) -> String {
    format_duration(Duration::from_secs(seconds as u64))
}

fn render(status: &Status) -> String {
    let haproxy = &status.haproxy;
    let mut lines: Vec<String> = vec![match (&haproxy.error, &haproxy.version, haproxy.pid) {
        (Some(error), ..) => format!("error: {error}"),
        (None, Some(version), Some(pid)) => format!("HAProxy {version}, pid {pid}"),
        _ => "HAProxy has not answered yet".into(),
    }];
    lines.extend(status.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(status.peers.iter().map(|peer| match &peer.error {
        None if peer.first_release => {
            format!("peer {}: ok, but of the first release; give it each order too", peer.address)
        }
        None => format!("peer {}: ok", peer.address),
        Some(error) if peer.timed_out => format!("peer {}: left out after peer_timeout: {error}", peer.address),
        Some(error) => format!("peer {}: cannot be asked: {error}", peer.address),
    }));
    let head = lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n");
    status
        .backends
        .iter()
        .fold(head, |text, backend| format!("{text}\n\n{}{}", heading(backend), table(&backend.servers)))
}

/// A backend's name, capacity, source, rollout and warnings.
pub(super) fn heading<S>(backend: &Backend<S>) -> String {
    let Backend { name, proven, floor, demand, source, .. } = backend;
    let mut first = format!("{name}: {proven} proven, floor {floor}, demand {demand}");
    let _ = match backend.mode {
        Some(Mode::Slots) => write!(first, "; slots ({} free)", backend.free_slots),
        Some(Mode::Dynamic) => write!(first, "; dynamic"),
        Some(_) => write!(first, "; declared"),
        None => Ok(()),
    };
    let _ = match (&source.kind, source.age_seconds) {
        (None, _) => write!(first, "; no source"),
        (Some(kind), Some(age)) => write!(first, "; {kind} answered {} ago", ago(age)),
        (Some(kind), None) => write!(first, "; {kind} has not answered"),
    };
    first.push_str(if backend.paused { "; PAUSED" } else { "" });
    let mut lines: Vec<String> = vec![first];
    lines.extend(source.error.iter().map(|error| format!("  error: {error}")));
    lines.extend(backend.warnings.iter().map(|warning| format!("  warning: {warning}")));
    let last_order = backend.last_order.iter().filter(|last| last.given.reason.is_some() || backend.paused);
    lines.extend(last_order.map(|last| format!("  {}, {} ago, {}", last.outcome, ago(last.age_seconds), last.given)));
    lines.extend(backend.rollout.iter().flat_map(rollout).map(|line| format!("  {line}")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn rollout(rollout: &Rollout) -> Vec<String> {
    let mut first = format!("rollout: {} is live", rollout.live);
    first.push_str(if rollout.unverified { " (unverified: it has had too few requests)" } else { "" });
    let _ = match (&rollout.rolled_back, &rollout.new, rollout.step, rollout.share.zip(rollout.actual_share)) {
        (Some(version), ..) => write!(
            first,
            "; {version} is rolled back: {}",
            rollout.rollback_reason.as_ref().map_or("", |why| why.as_str())
        ),
        (_, Some(new), Some(step), Some((share, actual))) => {
            write!(first, "; {} is at step {step}, {share}% of new clients ({actual:.1}% by weight)", new.version)
        }
        (_, Some(new), ..) if new.version != rollout.live => write!(first, "; {} is on standby", new.version),
        _ => Ok(()),
    };
    let errors =
        |side: &Version| format!("{} {:.1}% of {} requests", side.version, side.error_rate * 100.0, side.requests);
    let rates = rollout
        .old
        .as_ref()
        .zip(rollout.new.as_ref())
        .map(|(old, new)| format!("errors: {}, {}", errors(old), errors(new)));
    [Some(first), rates, rollout.waiting_for.as_ref().map(|what| format!("waiting for {what}"))]
        .into_iter()
        .flatten()
        .collect()
}

/// A table without borders, as wide as the terminal at the most.
pub(super) fn plain_table(header: Vec<&str>, rows: Vec<Vec<Cell>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut table = Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_header(header)
        .add_rows(rows);
    if std::env::var_os("NO_COLOR").is_some() {
        table.force_no_tty();
    }
    // Only the last column, which is prose, may wrap.
    let fixed = table.column_count().saturating_sub(1);
    for column in table.column_iter_mut().take(fixed) {
        column.set_constraint(comfy_table::ColumnConstraint::ContentWidth).set_padding((2, 0));
    }
    table.column_mut(fixed).map(|column| column.set_padding((2, 0)));
    format!("\n{}", table.trim_fmt())
}

pub(super) fn phase_cell(phase: Phase) -> Cell {
    Cell::new(phase).fg(match phase {
        Phase::Joining | Phase::Standby => Color::Cyan,
        Phase::Serving => Color::Green,
        Phase::Held | Phase::Draining => Color::Yellow,
        Phase::Retired => Color::DarkGrey,
        Phase::Manual => Color::Magenta,
    })
}

pub(super) fn or_dash(value: Option<impl ToString>) -> Cell {
    Cell::new(value.map_or("-".into(), |value| value.to_string()))
}

fn table(servers: &[Server]) -> String {
    let (named, versioned) =
        (servers.iter().any(|it| it.endpoint.is_some()), servers.iter().any(|it| it.version.is_some()));
    let columns = [
        ("SERVER", true),
        ("ADDRESS", true),
        ("ENDPOINT", named),
        ("VERSION", versioned),
        ("PHASE", true),
        ("FOR", true),
        ("WEIGHT", true),
        ("CONNS", true),
        ("WHY", true),
    ];
    let row = |server: &Server| {
        let cells = [
            or_dash(server.name.as_ref()),
            or_dash(server.address),
            or_dash(server.endpoint.as_ref()),
            or_dash(server.version.as_ref()),
            phase_cell(server.phase),
            Cell::new(ago(server.phase_seconds)),
            Cell::new(server.weight),
            Cell::new(server.connections),
            Cell::new(printable(&server.reason)),
        ];
        cells.into_iter().zip(columns).filter(|(_, (_, shown))| *shown).map(|(cell, _)| cell).collect()
    };
    plain_table(
        columns.iter().filter(|(_, shown)| *shown).map(|(title, _)| *title).collect(),
        servers.iter().map(row).collect(),
    )
}
