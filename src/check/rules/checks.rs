//! Whether a passed check proves a server, and a drained one is really left in peace.

use std::time::Duration;

use super::room::QUICK_CHECK;
use super::{Rule, Subject, home_of};
use crate::check::Finding;
use crate::check::finding::some_of;
use crate::haproxy_cfg::{Options, duration};
use crate::model::{Check, Origin};

pub(super) const RULES: &[Rule] =
    &[no_check, rise, check_address, check_port, slow_check, agent_check, shutdown_sessions, persist, use_server];

/// A new server waits for up to one `inter` for its first check, and the old ones wait for it.
const SLOW: Duration = Duration::from_secs(10);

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

fn rise(it: &Subject<'_>) -> Option<Finding> {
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
    let setting = it.newcomers().find_map(|options| options.get("addr").or(options.get("track")))?;
    let why = format!("with `{setting}`, every new server is proven by a check of one and the same other server");
    Some(
        Finding::error("check-address", why)
            .fix(format!("remove `{setting}` from {}", home_of(setting)))
            .at(setting.line),
    )
}

fn check_port(it: &Subject<'_>) -> Option<Finding> {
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

fn slow_check(it: &Subject<'_>) -> Option<Finding> {
    let mut intervals = it.uses("inter").filter(|_| !it.is_another_tools());
    let setting = intervals.find(|setting| setting.value.and_then(duration).is_some_and(|inter| inter > SLOW))?;
    let why = format!("with `{setting}`, a server that is ready can wait that long for its first check");
    let fix = format!("write `inter 1s fastinter 100ms downinter 250ms` in {}", home_of(setting));
    Some(Finding::warning("slow-check", why).fix(fix).at(setting.line))
}

fn agent_check(it: &Subject<'_>) -> Option<Finding> {
    let setting = it.uses("agent-check").next();
    (setting.is_some() || it.servers().any(|server| server.agent_check != Check::Absent)).then(|| {
        let why = "`agent-check` replies set weights and states too: drainward takes those for a person's, and \
            switches the check off while a server is out";
        let fix = "remove `agent-check`, or have it answer only `up` and `down`";
        Finding::warning("agent-check", why).fix(fix).at(setting.and_then(|setting| setting.line))
    })
}

fn shutdown_sessions(it: &Subject<'_>) -> Option<Finding> {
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
