//! One `[backend.…]` table, with the defaults filled in.

use std::path::Path;
use std::time::Duration;

use wildmatch::WildMatch;

use super::annotation_limits::Limits;
use super::file::{BackendFile, BackendKeys};
use crate::haproxy::ServerOptions;
use crate::model::{BackendName, DrainChecks, Mode, Policy, RolloutPolicy, Strategy};
use crate::source::{Placeholders, SourceConfig};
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
    pub(super) annotation_limits: Limits,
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
        source_text: &str,
        dir: &Path,
    ) -> Result<Self, String> {
        macro_rules! key {
            ($name:ident) => {
                own.$name.clone().or_else(|| defaults.$name.clone())
            };
        }
        let (pattern, source_key) = (pattern.parse::<Pattern>()?, source_key(source_text, pattern)?);
        let source = key!(source);
        let options: ServerOptions = key!(server_options).map(|options| options.0).unwrap_or_default();
        let backend_file =
            key!(backend_file).map(|file| BackendFile { template: dir.join(file.template), path: dir.join(file.path) });
        let mode = match key!(servers).unwrap_or(Mode::Auto) {
            Mode::Auto if source.as_ref().is_some_and(SourceConfig::implies_declared) => Mode::Declared,
            Mode::Auto if backend_file.is_some() => Mode::Dynamic,
            mode => mode,
        };
        let usual = Policy { mode, adds_tls: options.has("ssl"), added_weight: options.weight, ..Policy::default() };
        let policy = own.over(defaults.over(usual));
        let annotation_limits = key!(annotation_limits).unwrap_or_default();
        let table = Self { pattern, source, source_key, options, backend_file, policy, annotation_limits };
        table.contradiction(&table.policy).map_or(Ok(table), |why| Err(why.into()))
    }

    pub(super) fn contradiction(&self, policy: &Policy) -> Option<&'static str> {
        let adds = matches!(policy.mode, Mode::Slots | Mode::Dynamic);
        match &self.backend_file {
            _ if self.source.is_none() && adds => {
                Some("without a `source` there are no endpoints to put in; add one, or set `servers = \"declared\"`")
            }
            _ if self.source.is_none() && policy.strategy != Strategy::Rolling => {
                Some("this `strategy` needs a `source` to tell versions apart")
            }
            _ if policy.checks_roles() && policy.strategy != Strategy::Rolling => {
                Some("with `check_means = \"role\"` no check shows that a version works; set `strategy = \"rolling\"`")
            }
            _ if policy.checks_roles() && policy.drain_checks == DrainChecks::Connect => {
                Some("a connection says nothing of a server's role; set `drain_checks = \"haproxy\"`")
            }
            Some(_) if policy.mode != Mode::Dynamic => {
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

impl BackendKeys {
    /// `base`, with each setting that these keys give.
    pub(super) fn over(&self, base: Policy) -> Policy {
        let span = |value: Option<Span>, base: Duration| value.map_or(base, |span| span.0);
        let globs = |names: &Vec<String>| names.iter().map(|glob| WildMatch::new(glob)).collect();
        let rollout = &self.rollout;
        Policy {
            min_capacity: self.min_capacity.map_or(base.min_capacity, |value| value.0),
            count_backups: self.count_backups.unwrap_or(base.count_backups),
            shrink_delay: span(self.shrink_delay, base.shrink_delay),
            join_timeout: span(self.join_timeout, base.join_timeout),
            session_idle: self.session_idle.map(|span| span.0).or(base.session_idle),
            drain_timeout: span(self.drain_timeout, base.drain_timeout),
            close_over: span(self.close_over, base.close_over),
            kill_at_timeout: self.kill_at_timeout.unwrap_or(base.kill_at_timeout),
            dead_after: span(self.dead_after, base.dead_after),
            remove_after: span(self.remove_after, base.remove_after),
            drain_checks: self.drain_checks.unwrap_or(base.drain_checks),
            check_means: self.check_means.unwrap_or(base.check_means),
            allow_empty: self.allow_empty.unwrap_or(base.allow_empty),
            ignore: self.ignore.as_ref().map_or(base.ignore, globs),
            strategy: self.strategy.unwrap_or(base.strategy),
            rollout: RolloutPolicy {
                steps: rollout.steps.clone().map_or(base.rollout.steps, |steps| steps.0),
                step_time: span(rollout.step_time, base.rollout.step_time),
                verify_for: span(rollout.verify_for, base.rollout.verify_for),
                max_error_rate: rollout.max_error_rate.map_or(base.rollout.max_error_rate, |rate| rate.0),
                min_requests: rollout.min_requests.unwrap_or(base.rollout.min_requests),
                require_requests: rollout.require_requests.unwrap_or(base.rollout.require_requests),
                max_latency_ratio: rollout.max_latency_ratio.map(|ratio| ratio.0).or(base.rollout.max_latency_ratio),
                keep_sessions: rollout.keep_sessions.unwrap_or(base.rollout.keep_sessions),
            },
            ..base
        }
    }
}

/// The glob is part of the source's settings if they use what it matches.
fn source_key(source_text: &str, pattern: &str) -> Result<u64, String> {
    match Placeholders::stars_needed(source_text) {
        0 => Ok(digest(source_text)),
        needed if needed <= pattern.matches('*').count() => Ok(digest(&format!("{source_text}{pattern}"))),
        needed => Err(format!(
            "its source has {{{needed}}}, but its name has no `*` for that; name it like [backend.\"*_*\"], or use \
             {{backend}}"
        )),
    }
}

/// FNV-1a. It is stored, so it cannot be the standard library's hash, which may change.
pub(super) fn digest(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}
