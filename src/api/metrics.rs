//! `/metrics`. Events are counted as they happen; all else is read off the snapshot at each scrape, so that the series
//! of a backend go when it does. Labels hold only backend names and fixed words, which need no escaping.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::clock::now;
use crate::engine::{BackendEvent, BackendView, Event, PeerView, Snapshot};
use crate::log_queue::LogQueue;
use crate::model::{BackendName, Phase, Time};
use crate::plan::{Report, Warning};

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

#[derive(Debug)]
pub struct Metrics {
    socket_errors: Counter,
    refusals: Counter,
    reloads: Counter,
    refused_orders: Counter,
    drains: Histograms,
    reactions: Histograms,
    started_at: Time,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            socket_errors: Counter::default(),
            refusals: Counter::default(),
            reloads: Counter::default(),
            refused_orders: Counter::default(),
            drains: Family::new_with_constructor(|| {
                Histogram::new([1.0, 5.0, 15.0, 60.0, 300.0, 1800.0, 3600.0, 7200.0, 28800.0])
            }),
            reactions: Family::new_with_constructor(|| {
                Histogram::new([0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1.0, 10.0])
            }),
            started_at: now(),
        }
    }
}

fn of(backend: &BackendName) -> Labels {
    vec![("backend", backend.to_string())]
}

fn flag(on: bool) -> f64 {
    f64::from(u8::from(on))
}

impl Metrics {
    pub fn count(&self, event: &Event) {
        match event {
            Event::PassFailed => _ = self.socket_errors.inc(),
            Event::Reloaded { .. } => _ = self.reloads.inc(),
            Event::Backend(_, BackendEvent::StepRefused { .. }) => _ = self.refusals.inc(),
            Event::Backend(backend, BackendEvent::Reacted(took)) => {
                self.reactions.get_or_create(&of(backend)).observe(took.as_secs_f64());
            }
            Event::Backend(backend, BackendEvent::PhaseChanged { from: Some(from), to: Phase::Retired, .. })
                if from.phase == Phase::Draining =>
            {
                self.drains.get_or_create(&of(backend)).observe(from.lasted.as_secs_f64());
            }
            Event::Backend(backend, BackendEvent::Dropped) => {
                self.drains.remove(&of(backend));
                self.reactions.remove(&of(backend));
            }
            _ => {}
        }
    }

    pub fn count_refused_order(&self) {
        self.refused_orders.inc();
    }

    pub fn render(&self, snapshot: &Snapshot, now: Time) -> String {
        let mut registry = Registry::with_prefix("drainward");
        for backend in snapshot.backends.keys() {
            // A series that starts at zero shows its first event as an increase.
            drop((self.drains.get_or_create(&of(backend)), self.reactions.get_or_create(&of(backend))));
        }
        registry.register(
            "socket_errors",
            "Passes that an error on the stats socket ended",
            self.socket_errors.clone(),
        );
        registry.register("commands_refused", "Steps that HAProxy refused", self.refusals.clone());
        registry.register("reloads", "Reloads and restarts of HAProxy that the agent has seen", self.reloads.clone());
        let help = "Orders on the listener that lacked the right token, or TLS";
        registry.register("orders_refused", help, self.refused_orders.clone());
        registry.register("drain_duration_seconds", "Time from draining to retired", self.drains.clone());
        registry.register("reaction_seconds", "Time from a source's change to HAProxy's", self.reactions.clone());
        let dropped = ConstCounter::new(LogQueue::dropped());
        registry.register("log_lines_dropped", "Lines of the log that could not be written", dropped);
        overall(&mut registry, snapshot);
        self.by_backend(&mut registry, snapshot, now);
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &registry);
        text
    }

    fn by_backend(&self, registry: &mut Registry, snapshot: &Snapshot, now: Time) {
        let mut of_view = |name: &str, help: &str, value: &dyn Fn(&BackendView) -> Option<f64>| {
            gauges(
                registry,
                name,
                help,
                snapshot.backends.iter().filter_map(|(backend, view)| Some((of(backend), value(view)?))),
            );
        };
        of_view("source_up", "Whether the source's latest attempt succeeded", &|view| {
            Some(flag(view.source.as_ref()?.is_ok()))
        });
        of_view("source_age_seconds", "Time since the source last answered, or since the agent started", &|view| {
            Some(now.since(view.source.as_ref()?.answered_at.unwrap_or(self.started_at)).as_secs_f64())
        });
        of_view("warnings", "Warnings that the status shows for the backend", &|view| Some(view.warnings.len() as f64));
        of_view("blocked", "Whether a deploy waits for something that only a person can do", &|view| {
            Some(flag(view.blocked))
        });
        let mut of_report = |name: &str, help: &str, value: &dyn Fn(&Report) -> Option<f64>| {
            of_view(name, help, &|view| value(view.report.as_ref()?));
        };
        of_report("demand", "Servers that the backend should have", &|report| Some(report.capacity.demand as f64));
        of_report("floor", "Proven servers that are needed before all leaving servers drain", &|report| {
            Some(report.capacity.floor as f64)
        });
        of_report("proven", "Serving servers whose check passes", &|report| Some(report.capacity.proven as f64));
        of_report("paused", "Whether the backend is paused", &|report| Some(flag(report.paused)));
        of_report("free_slots", "Slots that are free", &|report| Some(report.free_slots.len() as f64));
        of_report("slot_shortage", "Ready endpoints for which there is no slot", &|report| {
            let short = |warning: &Warning| if let Warning::OutOfSlots(count) = warning { *count } else { 0 };
            Some(report.warnings.iter().map(short).sum::<usize>() as f64)
        });
        of_report("oldest_drain_seconds", "Age of the longest drain under way", &|report| {
            Some(report.oldest_drain.map_or(0.0, |since| now.since(since).as_secs_f64()))
        });
        of_report("empty", "Whether the backend has had a server in service, and none takes new clients", &|report| {
            Some(flag(report.warnings.contains(&Warning::Empty)))
        });
        of_report("takeover", "Whether another version takes the clients, since the live one cannot", &|report| {
            Some(flag(report.warnings.iter().any(|warning| matches!(warning, Warning::Takeover { .. }))))
        });
        of_report(
            "rollout_share_ratio",
            "The share of new clients that the version on trial is set to take",
            &|report| Some(report.rollout.as_ref()?.share.map_or(0.0, |(share, _)| f64::from(share) / 100.0)),
        );
        of_report("rolled_back", "Whether a version is being kept out after a rollback", &|report| {
            Some(flag(report.rollout.as_ref()?.state.rolled_back.is_some()))
        });

        let reports = snapshot.backends.iter().filter_map(|(backend, view)| Some((backend, view.report.as_ref()?)));
        let by_phase = reports.flat_map(|(backend, report)| {
            Phase::ALL.map(|phase| {
                let count = report.servers.iter().filter(|server| server.managed && server.phase == phase).count();
                (vec![("backend", backend.to_string()), ("phase", phase.to_string())], count as f64)
            })
        });
        gauges(registry, "servers", "Managed servers in each phase", by_phase);
    }
}

fn overall(registry: &mut Registry, snapshot: &Snapshot) {
    let peers = &snapshot.fleet.peers;
    for (name, help, value) in [
        ("haproxy_up", "Whether the stats socket answers", flag(snapshot.is_connected())),
        ("ready", "Whether the agent has filled its backends since it started", flag(snapshot.ready)),
        ("state_saved", "Whether the state can be saved", flag(snapshot.state_error.is_none())),
        (
            "reload_files_current",
            "Whether the files that a reload reads are current",
            flag(snapshot.files_error.is_none()),
        ),
        ("peers", "Other agents that this one asks", peers.len() as f64),
        (
            "peers_unreachable",
            "Peers that cannot be asked",
            peers.iter().filter(|peer| peer.answer.is_err()).count() as f64,
        ),
        (
            "peers_unproven",
            "Peers whose orders are not taken, since they lack the peers' token",
            peers.iter().filter_map(PeerView::lack_of_proof).count() as f64,
        ),
    ] {
        let gauge: Gauge<f64, AtomicU64> = Gauge::default();
        gauge.set(value);
        registry.register(name, help, gauge);
    }
    gauges(registry, "build_info", "The agent's version", [(vec![("version", env!("CARGO_PKG_VERSION").into())], 1.0)]);
}

fn gauges(registry: &mut Registry, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
    let family = Gauges::default();
    for (labels, value) in series {
        family.get_or_create(&labels).set(value);
    }
    registry.register(name, help, family);
}
