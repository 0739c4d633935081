//! What kind of backend this is, and the keys that suit it.

use std::time::Duration;

use crate::haproxy::cfg::{HaproxyCfg, Section};
use crate::model::{Backend, Destination, Health, Origin, Policy, Server, format_duration};
use crate::setup::parked::is_parked;
use crate::setup::{roles, sessions};

/// The longest time that the config takes.
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The agent cannot answer for its servers, for this reason.
    LeftAlone(&'static str),
    Slots,
    FilledByDns,
    ByRole,
    PrimaryWithBackups,
    LoneServer,
    Sticky,
    ByHash,
    Stateless,
    /// Without haproxy.cfg, nothing shows whether it uses one of HAProxy's stick tables.
    MaybeSticky,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sessions {
    None,
    Unseen,
    /// With how long HAProxy keeps an unused one, if it says so.
    Kept(Option<Duration>),
}

/// One backend, as the socket and haproxy.cfg show it.
pub struct Profile<'a> {
    pub backend: &'a Backend,
    pub algorithm: &'a str,
    pub declared: Option<(&'a HaproxyCfg, &'a Section)>,
}

impl Kind {
    pub fn description(self) -> &'static str {
        match self {
            Self::LeftAlone(_) => "left alone.",
            Self::Slots => "slots, which a source fills.",
            Self::FilledByDns => "filled by DNS. HAProxy finds the servers itself, so give it no source.",
            Self::ByRole => "by role. Its check tells a primary from its replicas, so a server that is DOWN is normal.",
            Self::PrimaryWithBackups => "a primary with backups. While the primary is drained, a backup serves.",
            Self::LoneServer => "a lone server. No other can take its clients, so a drain needs `--force`.",
            Self::Sticky => "sticky. A drain waits until the sessions on the server have ended.",
            Self::ByHash => "balanced by a hash. A drain moves the server's clients to other servers at once.",
            Self::Stateless => "stateless. A drain ends as soon as the server has no more requests.",
            Self::MaybeSticky => "perhaps sticky. HAProxy has a stick table, and haproxy.cfg was not read.",
        }
    }
}

impl Profile<'_> {
    pub fn section(&self) -> Option<&Section> {
        self.declared.map(|(_, section)| section)
    }

    fn has(&self, keywords: &str) -> bool {
        self.section().and_then(|section| section.setting(keywords)).is_some()
    }

    pub fn primaries(&self) -> impl Iterator<Item = &Server> {
        self.backend.servers.iter().filter(|server| !server.backup)
    }

    fn has_backups(&self) -> bool {
        self.backend.servers.iter().any(|server| server.backup)
    }

    fn active(&self) -> usize {
        self.primaries().filter(|server| !is_parked(server)).count()
    }

    pub fn kind(&self) -> Kind {
        if let Some(why) = self.reason_to_leave_alone() {
            Kind::LeftAlone(why)
        } else if self.primaries().any(|server| server.origin != Origin::Declared) || self.backend.servers.is_empty() {
            Kind::Slots
        } else if self.is_filled_by_dns() {
            Kind::FilledByDns
        } else if self.checks_roles() {
            Kind::ByRole
        } else if self.active() <= 1 {
            if self.has_backups() { Kind::PrimaryWithBackups } else { Kind::LoneServer }
        } else {
            match self.sessions() {
                Sessions::Kept(_) => Kind::Sticky,
                Sessions::Unseen => Kind::MaybeSticky,
                Sessions::None if sessions::is_hash(self.algorithm) => Kind::ByHash,
                Sessions::None => Kind::Stateless,
            }
        }
    }

    fn reason_to_leave_alone(&self) -> Option<&'static str> {
        let servers = &self.backend.servers;
        let mode = self.section().and_then(|section| section.setting("mode")?.word(1));
        if self.algorithm == "none" {
            Some("It has no balance algorithm, so its clients go to an address that is no server.")
        } else if mode == Some("log") {
            Some("HAProxy keeps its connections to log servers open, so a drain would not end.")
        } else if self.has("option persist") || self.has("force-persist") {
            Some("With `option persist` or `force-persist`, clients still reach a server that is drained.")
        } else if servers.iter().any(|server| server.shares_name) {
            Some("Several of its servers have one name, and a command reaches only the first of them.")
        } else if !servers.is_empty() && servers.iter().all(|server| server.destination() == Destination::Anywhere) {
            Some("Its servers have no address of their own: the client or a rule chooses it.")
        } else {
            None
        }
    }

    fn is_filled_by_dns(&self) -> bool {
        let lines = self.section().map(Section::servers).unwrap_or_default();
        self.primaries().any(|server| server.filled_by_dns)
            || lines.iter().any(|line| line.is_template && line.options.has("resolvers"))
    }

    fn checks_roles(&self) -> bool {
        self.declared.and_then(|(cfg, section)| roles::role_check(cfg, section)).is_some()
    }

    fn sessions(&self) -> Sessions {
        let is_kept = self.backend.cookie.is_some() || self.has("stick") || self.has("persist");
        match self.declared {
            Some((cfg, section)) if is_kept => Sessions::Kept(sessions::lifetime(cfg, section).map(|(_, time)| time)),
            None if is_kept => Sessions::Kept(None),
            None if self.backend.sticky => Sessions::Unseen,
            _ => Sessions::None,
        }
    }

    /// The lines of its table, without a source.
    pub fn keys(&self) -> Vec<String> {
        let kind = self.kind();
        if let Kind::LeftAlone(why) = kind {
            return vec![format!("# {why}"), "ignore = [\"*\"]".into()];
        }
        let mut keys: Vec<String> = Vec::new();
        if self.checks_roles() {
            keys.push("check_means = \"role\"".into());
        } else if self.may_check_roles() {
            keys.push(
                "# Only some of its servers pass the check. If the check tells a primary from replicas, set:".into(),
            );
            keys.push("# check_means = \"role\"".into());
        }
        if self.has_backups() && self.active() <= 1 && kind != Kind::Slots {
            keys.push("count_backups = true".into());
        }
        keys.extend(self.ignored());
        keys.extend(self.session_idle());
        if self.section().is_some_and(sessions::pins_all_clients) {
            keys.push("# Its stick rule keeps all clients on one server, so drain that one with `--deadline`.".into());
        }
        keys
    }

    /// A role check in other words than the usual ones shows only in its results.
    fn may_check_roles(&self) -> bool {
        let checked = || self.primaries().filter(|server| !server.in_maint() && !server.is_unchecked());
        checked().any(|server| server.health == Health::Down) && checked().any(|server| server.health == Health::Up)
    }

    /// Servers that haproxy.cfg keeps out raise the floor, and may raise it so far that no drain is admitted.
    fn ignored(&self) -> Option<String> {
        let parked: Vec<&str> = self.primaries().filter(|it| is_parked(it)).map(|it| it.name.as_str()).collect();
        let active = self.active();
        let can_spare = active > 1 || (active == 1 && self.has_backups());
        let blocks = !parked.is_empty() && can_spare && Policy::default().floor(active + parked.len()) >= active;
        blocks.then(|| format!("ignore = {}    # haproxy.cfg keeps these out of service", toml::Value::from(parked)))
    }

    fn session_idle(&self) -> Option<String> {
        let (time, why) = match self.sessions() {
            Sessions::Kept(Some(time)) => (rounded_up(time), "as long as HAProxy keeps an unused session"),
            Sessions::Kept(None) | Sessions::Unseen => {
                (Policy::default().session_idle(true), "how long the app keeps an unused session")
            }
            // The agent itself takes any stick table for this backend's.
            Sessions::None if self.backend.sticky => {
                (Policy::default().session_idle(false), "it uses none of HAProxy's stick tables")
            }
            Sessions::None => return None,
        };
        Some(format!("session_idle = \"{}\"    # {why}", format_duration(time)))
    }
}

/// To a time that `format_duration` writes in full.
fn rounded_up(time: Duration) -> Duration {
    let unit: u64 = if time > Duration::from_secs(3600) { 60 } else { 1 };
    let seconds = time.as_secs() + u64::from(time.subsec_nanos() > 0);
    Duration::from_secs(seconds.max(1).div_ceil(unit) * unit).min(YEAR)
}
