//! One `[backend.…]` table, with the defaults filled in.

use std::path::Path;
use std::time::Duration;

use wildmatch::WildMatch;

use super::file::{BackendFile, BackendKeys};
use crate::haproxy::ServerOptions;
use crate::model::{BackendName, DrainChecks, Mode, Policy, RolloutPolicy, Strategy};
use crate::source::SourceConfig;
use crate::syntax::Span;
use crate::syntax::excerpt;

#[derive(Clone, Debug)]
pub struct BackendConfig {
    pub pattern: Pattern,
    pub source: Option<SourceConfig>,
    /// A digest of the source's settings. A saved answer is good only for the source that gave it.
    pub source_key: u64,
    pub options: ServerOptions,
    pub backend_file: Option<BackendFile>,
    pub policy: Policy,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    Name(BackendName),
    Glob(WildMatch),
}

impl Pattern {
    pub fn matches(&self, backend: &BackendName) -> bool {
        match self {
            Self::Name(name) => name == backend,
            Self::Glob(glob) => glob.matches(backend.as_str()),
        }
    }
}

impl std::str::FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.replace(['*', '?'], "x").parse::<BackendName>();
        match name {
            Ok(name) if name.as_str() == text => Ok(Self::Name(name)),
            Ok(_) => Ok(Self::Glob(WildMatch::new(text))),
            Err(_) => Err(format!(
                "`{}` is not a backend's name or a glob; use up to 512 letters, digits, - _ . : and * ?",
                excerpt(text)
            )),
        }
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Glob(glob) => glob.fmt(f),
        }
    }
}

impl BackendConfig {
    pub(super) fn new(
        pattern: &str,
        own: &BackendKeys,
        defaults: &BackendKeys,
        source_key: u64,
        dir: &Path,
    ) -> Result<Self, String> {
        macro_rules! key {
            ($($name:ident).+) => {
                own.$($name).+.clone().or_else(|| defaults.$($name).+.clone())
            };
        }
        let span = |value: Option<Span>, default: Duration| value.map_or(default, |span| span.0);
        let pattern: Pattern = pattern.parse()?;
        let source = key!(source);
        let options: ServerOptions = key!(server_options).map(|options| options.0).unwrap_or_default();
        let backend_file =
            key!(backend_file).map(|file| BackendFile { template: dir.join(file.template), path: dir.join(file.path) });
        let mode = match key!(servers).unwrap_or(Mode::Auto) {
            Mode::Auto if source.as_ref().is_some_and(SourceConfig::implies_declared) => Mode::Declared,
            Mode::Auto if backend_file.is_some() => Mode::Dynamic,
            mode => mode,
        };
        let usual = Policy::default();
        let policy = Policy {
            mode,
            adds_tls: options.has("ssl"),
            added_weight: options.weight,
            min_capacity: key!(min_capacity).map_or(usual.min_capacity, |value| value.0),
            count_backups: key!(count_backups).unwrap_or(usual.count_backups),
            shrink_delay: span(key!(shrink_delay), usual.shrink_delay),
            join_timeout: span(key!(join_timeout), usual.join_timeout),
            session_idle: key!(session_idle).map(|span| span.0),
            drain_timeout: span(key!(drain_timeout), usual.drain_timeout),
            close_over: span(key!(close_over), usual.close_over),
            kill_at_timeout: key!(kill_at_timeout).unwrap_or(usual.kill_at_timeout),
            dead_after: span(key!(dead_after), usual.dead_after),
            remove_after: span(key!(remove_after), usual.remove_after),
            drain_checks: key!(drain_checks).unwrap_or(usual.drain_checks),
            check_means: key!(check_means).unwrap_or(usual.check_means),
            allow_empty: key!(allow_empty).unwrap_or(usual.allow_empty),
            ignore: key!(ignore).unwrap_or_default().iter().map(|glob| WildMatch::new(glob)).collect(),
            strategy: key!(strategy).unwrap_or(usual.strategy),
            rollout: RolloutPolicy {
                steps: key!(rollout.steps).map_or(usual.rollout.steps, |steps| steps.0),
                step_time: span(key!(rollout.step_time), usual.rollout.step_time),
                verify_for: span(key!(rollout.verify_for), usual.rollout.verify_for),
                max_error_rate: key!(rollout.max_error_rate).map_or(usual.rollout.max_error_rate, |rate| rate.0),
                min_requests: key!(rollout.min_requests).unwrap_or(usual.rollout.min_requests),
                require_requests: key!(rollout.require_requests).unwrap_or(usual.rollout.require_requests),
                max_latency_ratio: key!(rollout.max_latency_ratio).map(|ratio| ratio.0),
                keep_sessions: key!(rollout.keep_sessions).unwrap_or(usual.rollout.keep_sessions),
            },
        };
        let table = Self { pattern, source, source_key, options, backend_file, policy };
        table.contradiction().map_or(Ok(table), |why| Err(why.into()))
    }

    fn contradiction(&self) -> Option<&'static str> {
        let adds = matches!(self.policy.mode, Mode::Slots | Mode::Dynamic);
        match &self.backend_file {
            _ if self.source.is_none() && adds => {
                Some("without a `source` there are no endpoints to put in; add one, or set `servers = \"declared\"`")
            }
            _ if self.source.is_none() && self.policy.strategy != Strategy::Rolling => {
                Some("this `strategy` needs a `source` to tell versions apart")
            }
            _ if self.policy.checks_roles() && self.policy.strategy != Strategy::Rolling => {
                Some("with `check_means = \"role\"` no check shows that a version works; set `strategy = \"rolling\"`")
            }
            _ if self.policy.checks_roles() && self.policy.drain_checks == DrainChecks::Connect => {
                Some("a connection says nothing of a server's role; set `drain_checks = \"haproxy\"`")
            }
            Some(_) if self.policy.mode != Mode::Dynamic => {
                Some("`backend_file` is for added servers; set `servers = \"dynamic\"`")
            }
            Some(_) if matches!(self.pattern, Pattern::Glob(_)) => {
                Some("`backend_file` holds one backend, so it cannot go with a glob")
            }
            Some(file) if file.template == file.path => {
                Some("`backend_file` would overwrite its own template; give it another `path`")
            }
            _ => None,
        }
    }
}
