//! A receipt on a terminal.

use std::time::Duration;

use crate::journal::{Lane, Outcome, Receipt};
use crate::model::{Counters, Phase, counted, format_duration, printable};

const COLUMNS: usize = 56;
const COLUMNS_A_LABEL: usize = 14;
const MOST_LANES: usize = 24;
const WIDEST_TITLE: usize = 32;

pub fn render(receipt: &Receipt) -> String {
    let mut lines: Vec<String> = vec![heading(receipt)];
    lines.extend(receipt.rollback_reason.iter().map(|why| format!("  reason: {why}")));
    lines.extend(receipt.unverified.then(|| "  unverified: the new version has had fewer than min_requests".into()));
    lines.push(String::new());
    lines.extend(timeline(receipt));
    lines.push(String::new());
    let percent = |rate: f64| format!("{:.2}%", 100.0 * rate);
    let before = receipt.error_rate_before.map(|rate| format!(", and {} before the deploy", percent(rate)));
    let rates = format!("  ({}{})", percent(receipt.traffic().error_rate()), before.unwrap_or_default());
    let figures = [
        ("requests", receipt.requests, ""),
        ("errors", receipt.errors, if receipt.requests > 0 { rates.as_str() } else { "" }),
        ("connections cut", receipt.connections_cut, ""),
        ("drains cut short", receipt.drains_cut_short, ""),
        ("reloads", receipt.reloads, ""),
    ];
    lines.extend(figures.map(|(name, count, remark)| format!("  {name:17}{count:>8}{remark}")));
    let whole = if receipt.complete { "with nothing unseen" } else { "and INCOMPLETE:" };
    lines.push(format!("  Counted by {}, {whole}", counted(receipt.replicas, "replica")));
    lines.extend(receipt.incomplete_because.iter().map(|why| format!("  - {why}")));
    lines.iter().map(|line| printable(line.trim_end())).collect::<Vec<_>>().join("\n")
}

fn heading(receipt: &Receipt) -> String {
    let versions = match (&receipt.old_version, &receipt.new_version) {
        (Some(old), Some(new)) => format!(" from {old} to {new}"),
        (None, Some(new)) => format!(" of {new}"),
        (_, None) => String::new(),
    };
    let outcome = match receipt.outcome {
        Outcome::UnderWay => "is under way, for",
        Outcome::Done => "is done, in",
        Outcome::RolledBack => "is rolled back, after",
    };
    let (backend, started) = (&receipt.backend, receipt.started.strftime("%Y-%m-%d %H:%M:%S UTC"));
    format!("{backend}: the deploy{versions} {outcome} {}; it began at {started}", length(receipt.seconds))
}

fn length(seconds: f64) -> String {
    match Duration::try_from_secs_f64(seconds).unwrap_or_default() {
        span if (1..20).contains(&span.as_secs()) => format!("{seconds:.1}s"),
        span => format_duration(span),
    }
}

fn timeline(receipt: &Receipt) -> Vec<String> {
    let width = receipt.seconds / COLUMNS as f64;
    let columns = || (0..COLUMNS).map(move |column| (column as f64 * width, (column + 1) as f64 * width));
    let lanes = &receipt.servers[..receipt.servers.len().min(MOST_LANES)];
    let title = |lane: &Lane| lane.title().chars().take(WIDEST_TITLE).collect::<String>();
    let margin = lanes.iter().map(|lane| title(lane).chars().count()).max().unwrap_or(0).max("requests".len());

    let mut lines: Vec<String> = Vec::new();
    for lane in lanes {
        let phase_at = |moment: f64| lane.phases.iter().rfind(|it| it.from_seconds <= moment + 1e-6).map(|it| it.phase);
        let marks: String = columns().map(|(_, until)| phase_at(until).map_or(' ', glyph)).collect();
        let version = lane.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
        lines.push(format!(
            "  {:margin$}  {marks}  {}{version}",
            title(lane),
            lane.last_phase().map_or("", Phase::as_str)
        ));
    }
    if lanes.len() < receipt.servers.len() || receipt.servers_left_out {
        lines.push("  (and more servers)".into());
    }
    let marks: String = columns().map(|(from, until)| traffic_glyph(traffic_in(receipt, from, until))).collect();
    lines.push(format!("  {:margin$}  {marks}  {} failed", "requests", receipt.errors));
    let label = |column: usize| if column == 0 { "0s".into() } else { length(column as f64 * width) };
    let axis: String =
        (0..=COLUMNS).step_by(COLUMNS_A_LABEL).map(|it| format!("{:COLUMNS_A_LABEL$}", label(it))).collect();
    lines.push(format!("  {:margin$}  {axis}", ""));
    let is_used = |phase: &Phase| lanes.iter().flat_map(|lane| &lane.phases).any(|spell| spell.phase == *phase);
    let legend: String = Phase::ALL.into_iter().filter(is_used).map(|it| format!("{} {it}   ", glyph(it))).collect();
    lines.push(format!("  {legend}━ answered   x failed"));
    lines
}

/// The sum of the stretches that reach into this time.
fn traffic_in(receipt: &Receipt, from: f64, until: f64) -> Counters {
    let beginnings = std::iter::once(0.0).chain(receipt.timeline.iter().map(|stretch| stretch.until_seconds));
    let within =
        receipt.timeline.iter().zip(beginnings).filter(|(it, began)| *began <= until && it.until_seconds >= from);
    within.map(|(stretch, _)| stretch.traffic).sum()
}

fn traffic_glyph(traffic: Counters) -> char {
    match traffic {
        Counters { errors: 1.., .. } => 'x',
        Counters { requests: 1.., .. } => '━',
        _ => ' ',
    }
}

fn glyph(phase: Phase) -> char {
    match phase {
        Phase::Joining => '┄',
        Phase::Standby => '░',
        Phase::Serving => '▇',
        Phase::Held => '▅',
        Phase::Draining => '▂',
        Phase::Retired => '·',
        Phase::Manual => 'm',
    }
}
