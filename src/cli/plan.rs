use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use clap::Args;
use comfy_table::Cell;
use serde_json::json;

use super::output::{Failure, say, say_json};
use super::setup::Setup;
use super::status::{heading, or_dash, phase_cell, plain_table};
use crate::api::status::Backend;
use crate::clock::now;
use crate::daemon::{Preview, inspect};
use crate::model::{Admin, Phase, Server, counted};
use crate::plan::{RecordId, ServerReport, Step};

#[derive(Debug, Args)]
pub(super) struct Plan {
    #[command(flatten)]
    setup: Setup,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Plan {
    pub async fn run(self, config: Option<&Path>) -> Result<(), Failure> {
        let inspection = inspect(Arc::new(self.setup.load(config)?)).await.map_err(Failure::Failed)?;
        let previews = &inspection.backends;
        let sound = || previews.iter().filter(|preview| fault(preview).is_none());
        if self.json {
            say_json(&json!({ "backends": previews.iter().map(as_json).collect::<Vec<_>>() }));
        } else if sound().next().is_some() {
            sound().for_each(|preview| say(&render(preview)));
            say(&match sound().map(|preview| preview.steps.len()).sum::<usize>() {
                0 => "Nothing to do now.".into(),
                count => format!(
                    "{} to take now; the next ones depend on how they turn out. Nothing was changed.",
                    counted(count, "step")
                ),
            });
        }
        let mut faults: Vec<String> = previews.iter().filter_map(fault).collect();
        if previews.is_empty() {
            faults.push("no backend of HAProxy matches the config; correct the glob".into());
        }
        let last = faults.pop();
        faults.iter().for_each(|fault| super::output::note(fault));
        last.map_or(Ok(()), |fault| Err(Failure::Failed(fault)))
    }
}

fn fault(preview: &Preview) -> Option<String> {
    let view = &preview.view;
    let why = if view.missing { view.warnings.first() } else { view.source.as_ref()?.error.as_ref() };
    Some(format!("backend {}: {}", preview.name, why?))
}

/// With no state, the agent can only go by weight 0 to tell its own work from a person's.
fn guesses(preview: &Preview) -> Vec<String> {
    let servers = preview.found.iter().flat_map(|backend| &backend.servers).filter(|_| !preview.remembered);
    let reports = preview.view.report.iter().flat_map(|report| &report.servers).filter(|report| report.managed);
    let phases: BTreeMap<_, Phase> = reports.filter_map(|report| Some((report.name.as_ref()?, report.phase))).collect();
    let guess = |server: &Server| {
        let (name, setting) = (&server.name, server.setting);
        match *phases.get(name)? {
            Phase::Manual if setting.weight == 0 && setting.admin == Admin::Ready && server.configured_weight > 0 => Some(format!(
                "{name} is {setting}; with no saved state, the agent assumes that a person set that; if an agent left it so, run `drainward undrain` for it"
            )),
            Phase::Manual => None,
            _ => setting.is_signature().then(|| format!(
                "{name} is in {setting}; with no saved state, the agent assumes that it set that itself; to keep the server out, give it a weight above 0"
            )),
        }
    };
    servers.filter_map(guess).collect()
}

fn render(preview: &Preview) -> String {
    let steps: BTreeMap<RecordId, &Step> = preview.steps.iter().map(|step| (step.record, step)).collect();
    let row = |server: &ServerReport| {
        let step = steps.get(&server.record);
        vec![
            or_dash(step.map(|step| &step.server).or(server.name.as_ref())),
            or_dash(server.address),
            phase_cell(server.phase),
            or_dash(step.map(|step| &step.action)),
            Cell::new(&server.reason),
        ]
    };
    let rows = preview.view.report.iter().flat_map(|report| &report.servers).map(row).collect();
    let notes: String = guesses(preview).iter().map(|guess| format!("\n  note: {guess}")).collect();
    let table = plain_table(vec!["SERVER", "ADDRESS", "PHASE", "STEP", "WHY"], rows);
    format!("{}{notes}{table}\n", heading(&Backend::of(&preview.name, &preview.view, now())))
}

fn as_json(preview: &Preview) -> serde_json::Value {
    let step = |step: &Step| json!({ "server": step.server, "address": step.address, "action": step.action.to_string(), "reason": step.reason.to_string() });
    let mut backend = json!(Backend::of(&preview.name, &preview.view, now()));
    backend["steps"] = preview.steps.iter().map(step).collect();
    backend["notes"] = guesses(preview).into();
    backend
}
