//! Whether a passed check proves a server, and a drained one is really left in peace.

use std::collections::HashSet;
use std::time::Duration;

use super::subject::{LEAVE_ALONE, Rule, Subject, home_of};
use crate::haproxy::cfg::{Line, Options, ServerLine, duration};
use crate::model::{Destination, DrainChecks, Origin, Server};
use crate::setup::check::finding::some_of;
use crate::setup::check::{Finding, Level};
use crate::setup::roles;
use crate::setup::slot_line::QUICK_CHECK;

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
    fn check_rules(&self) -> Vec<&'a Line> {
        let Some((cfg, section)) = self.cfg.zip(self.section) else { return Vec::new() };
        roles::check_rules(cfg, section, self.all_options())
    }

    /// Where a person restarts the servers, a second port is usual, and only that person knows what it proves.
    fn level_of_check_port(&self) -> Level {
        if self.brings_servers_in() { Level::Warning } else { Level::Unseen }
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
    // A check of `0.0.0.0` fails, and one of a lone server could only take the whole backend down.
    // Nor can HAProxy check a server that connects to it.
    let reversed: Vec<_> = it.lines.iter().filter(|line| line.address.starts_with("rhttp@")).collect();
    let is_reversed = |server: &Server| reversed.iter().any(|line| line.declares(server.name.as_str()));
    let can_gain = |server: &&Server| {
        server.origin != Origin::Added && server.destination() != Destination::Anywhere && !is_reversed(server)
    };
    let unchecked: Vec<&Server> = it.servers().filter(can_gain).filter(|server| server.is_unchecked()).collect();
    if unchecked.is_empty() || it.is_lone() {
        return None;
    }
    let lacks_port = |server: &&Server| {
        let is_bare_host = server.host.is_some() && server.port == 0 && server.srv_record.is_none();
        let has_no_port = is_bare_host || matches!(server.destination(), Destination::AnyPort(_));
        has_no_port && !it.line_of(server).is_some_and(|line| line.options.has("port"))
    };
    let fix = if it.is_another_tools() {
        "give the app a health check".to_owned()
    } else if unchecked.iter().all(|server| server.origin == Origin::Slot) {
        format!("add `{QUICK_CHECK}` to the slots' line")
    } else if unchecked.iter().any(lacks_port) {
        "add `check port PORT` to their lines, with a port on which each of them listens".to_owned()
    } else {
        "add `check` to their lines".to_owned()
    };
    let caution = match it.check_rules().first() {
        Some(_) => ". Make sure first that they pass the backend's check rules, which have never run on them",
        None => "",
    };
    let who = match it.section {
        Some(_) => "these servers".to_owned(),
        None => some_of(unchecked.iter().map(|server| &server.name))?,
    };
    let names: HashSet<&str> = unchecked.iter().map(|server| server.name.as_str()).collect();
    let is_meant =
        |line: &&ServerLine<'_>| is_unchecked(&line.options) && (line.is_template || names.contains(line.name));
    let lines = it.lines.iter().filter(is_meant).map(|line| line.line);
    Some(Finding::warning("no-check", why(&who)).fix(fix + caution).at_each(lines))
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
    if it.has_roles() || it.is_lone() {
        return None;
    }
    // A rule's own `port` overrules the server's.
    if it.connect_rule_with("port").is_some() { port_of_rules(it) } else { port_of_servers(it) }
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
    Some(Finding::new(it.level_of_check_port(), "check-port", why).fix(fix).at(line))
}

fn port_of_servers(it: &Subject<'_>) -> Option<Finding> {
    // A server without a port of its own cannot be checked in any other way.
    let apart = it
        .lines
        .iter()
        .filter(|line| line.is_slot() || line.port().is_some())
        .filter_map(ServerLine::separate_check_port);
    let setting = apart.chain(it.added.as_ref().and_then(|options| options.get("port"))).next()?;
    let why = "a check on another port does not prove that the port for traffic is open";
    let fix = "keep the check, and have it pass only once the app takes traffic. If it tells a primary from its \
        replicas, set `check_means = \"role\"`";
    Some(Finding::new(it.level_of_check_port(), "check-port", why).fix(fix).at(setting.line))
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
    let mut intervals = it.uses("inter").filter(|_| !it.is_another_tools() && !it.is_lone());
    let setting = intervals.find(|setting| setting.value.and_then(duration).is_some_and(|inter| inter > SLOW))?;
    let why = format!("with `{setting}`, a server that is ready can wait that long for its first check");
    let mut fix = format!("write `inter 2s` in {}", home_of(setting));
    // Without `timeout check`, `inter` is also the time that a check may take.
    if it.setting("timeout check").is_none() {
        fix += &format!(", and add `timeout check {}` so that a slow check still passes", setting.value?);
    }
    Some(Finding::warning("slow-check", why).fix(fix).at(setting.line))
}

fn shutdown_sessions(it: &Subject<'_>) -> Option<Finding> {
    // It is what takes clients off a primary that has been demoted, and not every check of a role can be recognised.
    let is_checked_apart = it.all_options().any(|options| options.has("port") || options.has("track"));
    if it.has_roles() || it.has_backups() || is_checked_apart || !it.is_http() || it.is_lone() {
        return None;
    }
    let setting = it.uses("on-marked-down").find(|setting| setting.value == Some("shutdown-sessions"))?;
    let why =
        format!("`{setting}` cuts the requests of a draining server that fails its check or reaches drain_timeout");
    let fix = format!(
        "if the check tells a primary from its replicas, keep it and set `check_means = \"role\"`. \
         Otherwise remove it from {}",
        home_of(setting)
    );
    Some(Finding::warning("on-marked-down", why).fix(fix).at(setting.line))
}

fn persist(it: &Subject<'_>) -> Option<Finding> {
    let line = it.setting("option persist").or(it.setting("force-persist"))?;
    let why = "this sends sticky clients to a server that is retired, after `wait --drained` has said yes";
    let fix = format!("{LEAVE_ALONE}. To have it managed, you would have to do without this line");
    Some(Finding::error("persist", why).fix(fix).caused_by(line))
}

fn use_server(it: &Subject<'_>) -> Option<Finding> {
    let is_managed = |name: &str| name.contains('%') || it.servers().any(|server| server.name.as_str() == name);
    let line = it.section?.all("use-server").find(|line| line.word(1).is_some_and(is_managed))?;
    let why =
        "`use-server` sends new clients to a server whatever its weight, so its drain may last until drain_timeout";
    let fix = "give such a drain a `--deadline`, or name the server in `ignore`";
    Some(Finding::warning("use-server", why).fix(fix).at(line))
}
