//! One look at HAProxy and at the sources, for `plan` and `check`. It changes nothing and writes nothing.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::disk::state_dir;
use super::system_io::SystemIo;
use super::tasks::sources::Sources;
use super::tasks::{old_workers, probes};
use crate::api;
use crate::clock::{self, now};
use crate::config::{BackendConfig, Config};
use crate::engine::{BackendView, Engine, Fleet, Io, Loaded};
use crate::haproxy::{Catalog, Info};
use crate::model::{Backend, BackendName, Policy};
use crate::plan::Step;

const SOURCE_PATIENCE: Duration = Duration::from_secs(15);
/// Without their answer, a preview only lacks the steps that end a drain.
const OLD_WORKER_PATIENCE: Duration = Duration::from_secs(1);

pub struct Inspection {
    pub info: Info,
    /// `socket` is the master socket.
    pub through_master: bool,
    pub catalog: Catalog,
    pub backends: Vec<Preview>,
    pub fleet: Arc<Fleet>,
    /// Why the saved state is of no use, if there is one.
    pub state_problem: Option<String>,
}

pub struct Preview {
    pub name: BackendName,
    pub config: Arc<BackendConfig>,
    /// That of `config`, as the source's answer changes it.
    pub policy: Policy,
    /// Absent where HAProxy has no such backend.
    pub found: Option<Backend>,
    pub view: BackendView,
    pub steps: Vec<Step>,
    /// The agent has a saved state for it.
    pub remembered: bool,
}

/// Fails, with the line that says why, only if HAProxy cannot be read.
pub async fn inspect(config: Arc<Config>) -> Result<Inspection, String> {
    let unreadable = |error| Loaded { problem: Some(format!("cannot be read: {error}")), ..Loaded::default() };
    let mut saved = state_dir::peek(&config.state_dir).unwrap_or_else(unreadable);
    clock::start_at(saved.resume_clock(&clock::read_system()));
    let state_problem = saved.problem.clone();
    let mut io = SystemIo::read_only(config.clone());
    let mut engine = Engine::new(config.clone(), saved, 0, now());
    read(&mut engine, &mut io).await?;
    ask_about_old_workers(&mut engine, &io).await;

    let mut sources = Sources::new().map_err(|error| format!("cannot start the sources: {error}"))?;
    sources.follow(&engine);
    let answers = async {
        while engine.backends.values().any(|backend| backend.is_active() && !backend.has_heard()) {
            sources.bell.notified().await;
            sources.deliver(&mut engine, now());
        }
    };
    let (_, fleet) = tokio::join!(tokio::time::timeout(SOURCE_PATIENCE, answers), api::ask_peers_once(&config));
    let fleet = Arc::new(fleet);
    engine.hear_peers(fleet.clone(), now());

    let (names, found) = read(&mut engine, &mut io).await?;
    let mut found: std::collections::BTreeMap<BackendName, Option<Backend>> = names.into_iter().zip(found).collect();
    let overall = engine.store.overall().clone();
    let mut backends: Vec<Preview> = Vec::new();
    let shown: Vec<BackendName> =
        engine.backends.values().filter(|it| !it.is_hidden()).map(|it| it.name.clone()).collect();
    for name in &shown {
        let Some(mut managed) = engine.backends.remove(name) else { continue };
        let found = found.remove(name).flatten();
        let remembered = managed.memory.records().len() > 0;
        let mut steps: Vec<Step> = Vec::new();
        if let Some(backend) = &found {
            let memory = managed.memory.clone();
            let asked = managed.plan(backend, &overall, &fleet, now()).report.probes;
            let outcomes = asked.iter().map(async |(address, probe)| (*address, probes::passes(*address, probe).await));
            (managed.probed, managed.memory) = (join_all(outcomes).await.into_iter().collect(), memory);
            let plan = managed.plan(backend, &overall, &fleet, now());
            (steps, managed.report) = (plan.steps, Some(Arc::new(plan.report)));
        }
        managed.warnings = managed.current_warnings();
        managed.warnings.retain(|warning| !warning.follows_from_source_error());
        let mut view = managed.view();
        if let Some(source) = view.source.as_mut().filter(|_| managed.is_active() && !managed.has_heard()) {
            source.error = Some(format!("no answer within {} seconds", SOURCE_PATIENCE.as_secs()));
        }
        let (config, policy) = (managed.config, managed.policy);
        backends.push(Preview { name: name.clone(), config, policy, found, view, steps, remembered });
    }
    let info = engine.process().cloned().ok_or("HAProxy has not answered")?;
    let through_master = io.is_through_master();
    Ok(Inspection { info, through_master, catalog: engine.catalog, backends, fleet, state_problem })
}

async fn ask_about_old_workers(engine: &mut Engine, io: &SystemIo) {
    let Some(question) = engine.ask_about_old_workers(now()) else { return };
    let asking = old_workers::find(io.master_socket().cloned(), question.clone());
    if let Ok(answer) = tokio::time::timeout(OLD_WORKER_PATIENCE, asking).await {
        engine.hear_old_workers(&question, answer, now());
    }
}

async fn read(engine: &mut Engine, io: &mut SystemIo) -> Result<(Vec<BackendName>, Vec<Option<Backend>>), String> {
    let mut names: Vec<BackendName> =
        engine.backends.values().filter(|it| it.is_active()).map(|it| it.name.clone()).collect();
    let found = engine.survey(io, &mut names).await;
    io.hang_up();
    Ok((names, found.map_err(|error| engine.config.explain(&error))?))
}
