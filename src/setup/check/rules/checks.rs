//! Whether a passed check proves a server, and a drained one is really left in peace.

use std::time::Duration;

use super::room::QUICK_CHECK;
use super::subject::{Rule, Subject, home_of};
use crate::haproxy::cfg::{Line, Options, duration};
use crate::model::{DrainChecks, Origin};
use crate::setup::check::finding::some_of;
use crate::setup::check::{Finding, Level};

pub(super) const RULES: &[Rule] = &[
    no_check,
    external_check,
    rise,
    check_address,
    check_port,
    tracked_slot,
    probe_route,
    slow_check,
    shutdown_sessions,
    persist,
    use_server,
];

/// A new server waits for up to one `inter` for its first check, and the old ones wait for it.
const SLOW: Duration = Duration::from_secs(10);

impl<'a> Subject<'a> {
    /// The lines that say what a check does, in the backend and in the `healthcheck` sections of its servers.
    pub(super) fn check_rules(&self) -> Vec<&'a Line> {
        let mut rules: Vec<&Line> = self.setting("option httpchk").into_iter().collect();
        let named = self.uses("healthcheck").filter_map(|setting| self.cfg?.section("healthcheck", setting.value?));
        for section in self.section.into_iter().chain(named) {
            rules.extend(section.all("type").chain(section.all("http-check")).chain(section.all("tcp-check")));
        }
        rules
    }

    /// The first `connect` rule, if every one of them names an `addr`, or every one a `port`.
    fn connect_rule_with(&self, keyword: &str) -> Option<&'a Line> {
        let mut connects = self.check_rules();
        connects.retain(|line| line.word(1) == Some("connect"));
        let all_name_it = connects.iter().all(|line| line.value(keyword).is_some());
        if all_name_it { connects.first().copied() } else { None }
    }
}

fn no_check(it: &Subject<'_>) -> Option<Finding> {
    let is_unchecked = |options: &Options<'_>| !options.has("check") && !options.has("track");
    let why = |who: &str| format!("no health check on {who}: a TCP connect is the only proof, and a crash goes unseen");
    if it.added.as_ref().is_some_and(is_unchecked) {
        return Some(
            Finding::warning("no-check", why("added servers")).fix(format!("add `{QUICK_CHECK}` to `server_options`")),
        );
    }
    let unchecked = it.servers().filter(|server| server.is_unchecked() && server.origin != Origin::Added);
    let finding = Finding::warning("no-check", why(&some_of(unchecked.map(|server| &server.name))?));
    let fix = match it.is_another_tools() {
        true => "give the app a health check".into(),
        false => format!("add `{QUICK_CHECK}` to their lines"),
    };
    Some(finding.fix(fix).at(it.lines.iter().find(|line| is_unchecked(&line.options)).map(|line| line.line)))
}

fn external_check(it: &Subject<'_>) -> Option<Finding> {
    it.added.as_ref()?.get("check")?;
    let why = "HAProxy crashes when a server with a check is added to a backend with `option external-check`";
    let fix = "give the backend slots, or set `servers = \"declared\"`";
    if it.section.is_none() {
        let message = format!("{why}, and the socket does not show whether this is one");
        return Some(Finding::new(Level::Unseen, "external-check", message).fix("add --haproxy-config FILE"));
    }
    Some(Finding::error("external-check", why).fix(fix).at(it.setting("option external-check")?))
}

fn rise(it: &Subject<'_>) -> Option<Finding> {
    rise_with_init_state(it).or_else(|| rise_alone(it))
}

fn rise_with_init_state(it: &Subject<'_>) -> Option<Finding> {
    let has_init_state = |options: &&Options<'_>| options.get("init-state").is_some_and(|it| it.value != Some("none"));
    let slots = it.slot_lines().map(|slot| &slot.options).filter(has_init_state);
    let setting = slots.filter_map(|options| options.get("rise")).find(|rise| rise.value == Some("1"))?;
    let why = "with `init-state` and `rise 1`, a reload does not bring the filled slots back as they were";
    Some(Finding::error("rise", why).fix(format!("write `rise 2` in {}", home_of(setting))).at(setting.line))
}

fn rise_alone(it: &Subject<'_>) -> Option<Finding> {
    let setting = it.slot_lines().filter_map(|slot| slot.options.get("rise")).find(|rise| rise.value == Some("1"));
    let mut rows = it.evidence.rows.iter().filter(|row| row.backend == it.preview.name && row.rise == Some(1));
    (setting.is_some() || rows.any(|row| it.slots().any(|server| row.server.as_ref() == Some(&server.name)))).then(
        || {
            let why = "with `rise 1`, a check that is still under way at a slot's old address can prove the new one";
            let fix = format!("write `rise 2` in {}", setting.map_or("the slots' line", home_of));
            Finding::warning("rise", why).fix(fix).at(setting.and_then(|setting| setting.line))
        },
    )
}

fn check_address(it: &Subject<'_>) -> Option<Finding> {
    if it.brings_servers_in()
        && let Some(line) = it.connect_rule_with("addr")
    {
        let why = "with `addr` in this rule, every new server is proven by a check of one and the same other server";
        let fix = "add a `connect` rule without `addr`, which checks the server itself";
        return Some(Finding::error("check-address", why).fix(fix).at(line));
    }
    let setting = it.newcomers().find_map(|options| options.get("addr").or(options.get("track")))?;
    let why = format!("with `{setting}`, every new server is proven by a check of one and the same other server");
    Some(
        Finding::error("check-address", why)
            .fix(format!("remove `{setting}` from {}", home_of(setting)))
            .at(setting.line),
    )
}

fn check_port(it: &Subject<'_>) -> Option<Finding> {
    // A role is told by another program than the one that takes the traffic.
    if it.policy.checks_roles() {
        return None;
    }
    port_of_servers(it).or_else(|| port_of_rules(it))
}

fn port_of_rules(it: &Subject<'_>) -> Option<Finding> {
    let line = it.connect_rule_with("port")?;
    let rules = it.check_rules();
    let ports: Vec<u16> = rules.iter().filter_map(|rule| rule.value("port")?.parse().ok()).collect();
    let listed = it.preview.view.listing.iter().flat_map(|listing| listing.endpoints());
    let present = it.servers().filter(|server| !server.is_empty_slot()).filter_map(|server| server.address);
    let mut addresses = listed.map(|endpoint| endpoint.address).chain(present);
    let unproven = addresses.find(|address| !ports.contains(&address.port()))?;
    let why = format!("no `connect` rule proves that port {}, which takes the traffic, is open", unproven.port());
    let fix = "have the app pass only once it takes traffic, or end the rules with a `connect` that has no `port`";
    Some(Finding::warning("check-port", why).fix(fix).at(line))
}

fn port_of_servers(it: &Subject<'_>) -> Option<Finding> {
    let is_its_own = |address: &str, port: &str| address.rsplit_once(':').is_some_and(|(_, own)| own == port);
    let apart = it.lines.iter().filter_map(|line| {
        line.options
            .get("port")
            .filter(|port| line.is_slot() || !is_its_own(line.address, port.value.unwrap_or_default()))
    });
    let setting = apart.chain(it.added.as_ref().and_then(|options| options.get("port"))).next()?;
    let why = format!("a check on `{setting}` does not prove that the port for traffic is open");
    let fix = format!("remove `{setting}` from {}, or have the app pass only once it takes traffic", home_of(setting));
    Some(Finding::warning("check-port", why).fix(fix).at(setting.line))
}

fn tracked_slot(it: &Subject<'_>) -> Option<Finding> {
    let trackers = it.evidence.live.catalog.trackers_in(&it.preview.name);
    let (tracker, slot) = trackers.iter().find(|(_, tracked)| it.slots().any(|slot| slot.name == tracked.server))?;
    let why = format!("{tracker} tracks the slot {slot}, and so follows the health and the drain of whatever is in it");
    let section = it.cfg.and_then(|cfg| cfg.backend(tracker.backend.as_str()));
    let lines = section.map(|section| section.servers()).unwrap_or_default();
    let line = lines.iter().find(|line| line.name == tracker.server.as_str()).map(|line| line.line);
    Some(Finding::error("tracked-slot", why).fix("replace its `track` with `check`").at(line))
}

fn probe_route(it: &Subject<'_>) -> Option<Finding> {
    if it.policy.drain_checks != DrainChecks::Connect {
        return None;
    }
    let setting = it.uses("namespace").chain(it.uses("socks4")).next()?;
    let why = format!(
        "the agent's own connections do not go through `{setting}`, so it may mark a draining server DOWN that works"
    );
    Some(Finding::warning("probe-route", why).fix("set `drain_checks = \"haproxy\"`").at(setting.line))
}

fn slow_check(it: &Subject<'_>) -> Option<Finding> {
    let mut intervals = it.uses("inter").filter(|_| !it.is_another_tools());
    let setting = intervals.find(|setting| setting.value.and_then(duration).is_some_and(|inter| inter > SLOW))?;
    let why = format!("with `{setting}`, a server that is ready can wait that long for its first check");
    let fix = format!("write `inter 1s fastinter 100ms downinter 250ms` in {}", home_of(setting));
    Some(Finding::warning("slow-check", why).fix(fix).at(setting.line))
}

fn shutdown_sessions(it: &Subject<'_>) -> Option<Finding> {
    // It is what takes clients off a primary that has been demoted.
    if it.policy.checks_roles() {
        return None;
    }
    let setting = it.uses("on-marked-down").find(|setting| setting.value == Some("shutdown-sessions"))?;
    let why =
        format!("`{setting}` cuts the requests of a draining server that fails its check or reaches drain_timeout");
    let fix =
        format!("remove it from {}; `kill_at_timeout = true` closes what is left at the timeout", home_of(setting));
    Some(Finding::warning("on-marked-down", why).fix(fix).at(setting.line))
}

fn persist(it: &Subject<'_>) -> Option<Finding> {
    let line = it.setting("option persist").or(it.setting("force-persist"))?;
    let why = "this sends sticky clients to a server that is retired, after `wait --drained` has said yes";
    Some(Finding::error("persist", why).fix("remove it, or write `no option persist` in the backend").at(line))
}

fn use_server(it: &Subject<'_>) -> Option<Finding> {
    let is_managed = |name: &str| name.contains('%') || it.servers().any(|server| server.name.as_str() == name);
    let line = it.section?.all("use-server").find(|line| line.word(1).is_some_and(is_managed))?;
    let why =
        "`use-server` sends new clients to a server whatever its weight, so its drain may last until drain_timeout";
    Some(Finding::warning("use-server", why).fix("remove the rule, or name the server in `ignore`").at(line))
}
