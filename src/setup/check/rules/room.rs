//! Whether new endpoints can get in, and speak to their servers as the present ones do.

use super::subject::{Rule, Subject};
use crate::haproxy::cfg::{Options, ServerLine, Setting};
use crate::model::{EndpointState, Mode, Origin, Server, counted};
use crate::setup::check::{Finding, Level};
use crate::setup::slot_line::{SLOT_OPTIONS, is_common, slot_line};

pub(super) const RULES: &[Rule] = &[
    no_way_in,
    few_slots,
    slot_address,
    slot_port,
    slot_resolvers,
    slot_enabled,
    unmarked_slots,
    refused_options,
    unlike_the_rest,
];

fn no_way_in(it: &Subject<'_>) -> Option<Finding> {
    let version = &it.evidence.live.info.version.text;
    let why = match (it.policy.mode, it.mode) {
        (Mode::Auto, Mode::Declared) if it.has_source() => {
            format!("it has no slots, and HAProxy {version} cannot add servers")
        }
        (_, Mode::Dynamic) if !it.backend.can_add_servers => format!("HAProxy {version} cannot add servers"),
        (_, Mode::Slots) if it.slots().next().is_none() => "it has no slots".into(),
        _ => return None,
    };
    let fix = format!("add `{}`, with `servers = \"auto\"`", slot_line(it.section).text);
    Some(Finding::error("no-slots", format!("no endpoint can be put in: {why}")).fix(fix).at(it.header()))
}

fn few_slots(it: &Subject<'_>) -> Option<Finding> {
    let listing = it.preview.view.listing.as_ref().filter(|_| it.mode == Mode::Slots)?;
    let declared = || it.backend.servers.iter().filter(|server| server.origin == Origin::Declared);
    let ready = || listing.endpoints().iter().filter(|endpoint| endpoint.state == EndpointState::Ready);
    let needed = ready().filter(|endpoint| declared().all(|server| server.address != Some(endpoint.address))).count();
    let (slots, ready) = (it.slots().count(), ready().count());
    let have = format!("it has {} for {}", counted(slots, "slot"), counted(ready, "ready endpoint"));
    let finding = match slots {
        0 => return None,
        _ if slots < needed => Finding::error("few-slots", have),
        _ if slots < needed + ready => {
            Finding::warning("few-slots", format!("{have}, too few to hold their replacements while they drain"))
        }
        _ => return None,
    };
    let fix = format!("raise the number on the `server-template` line to {} or more", 2 * ready);
    Some(finding.fix(fix).at(it.slot_lines().next().map(|slot| slot.line)))
}

fn slot_address(it: &Subject<'_>) -> Option<Finding> {
    let methods = |options: &Options<'_>| options.get("init-addr").and_then(|it| it.value).map(str::to_owned);
    let is_right = |methods: String| methods.starts_with("last,") && methods.ends_with(",127.0.0.1");
    let wrong = it.slot_lines().find(|slot| !methods(&slot.options).is_some_and(is_right));
    let why = match it.slots().any(|slot| !slot.can_take_address()) {
        true => "its slots can never take an address",
        false => wrong.map(|_| "its slots would not come out of a reload as they went in")?,
    };
    let finding = Finding::error("slot-address", why).fix("write `init-addr last,127.0.0.1` on the slots' line");
    Some(finding.at(wrong.map(|slot| slot.line)))
}

fn slot_port(it: &Subject<'_>) -> Option<Finding> {
    let has_fixed_port = |address: &str| {
        let port = address.split_once(':').map_or("", |(_, port)| port);
        !port.starts_with(['+', '-']) && !port.trim_start_matches('0').is_empty()
    };
    let slot = it.slot_lines().find(|slot| !has_fixed_port(slot.address))?;
    let why = "its slots take their port from the client's, and a state file cannot bring such a slot through a reload";
    Some(Finding::error("slot-address", why).fix("write `slot.invalid:80` for the slots' address").at(slot.line))
}

fn slot_resolvers(it: &Subject<'_>) -> Option<Finding> {
    let setting = it.slot_lines().find_map(|slot| slot.options.get("resolvers"))?;
    let why =
        format!("with `{setting}` HAProxy looks up {}, and puts every filled slot in maintenance", Server::SLOT_HOST);
    let fix =
        "take `resolvers` off the slots: put their line above this one, or name it only on the servers that need it";
    Some(Finding::error("slot-resolvers", why).fix(fix).at(setting.line))
}

fn slot_enabled(it: &Subject<'_>) -> Option<Finding> {
    it.slots().find(|slot| !slot.disabled_in_config)?;
    let line = it.slot_lines().find(|slot| !slot.options.has("disabled")).map(|slot| slot.line);
    let finding = Finding::error("slot-enabled", "its free slots are in service, and send clients to 127.0.0.1");
    Some(finding.fix("add `disabled` to the slots' line").at(line))
}

fn unmarked_slots(it: &Subject<'_>) -> Option<Finding> {
    let mut templates = it.lines.iter().filter(|line| it.has_source() && line.is_template && !line.is_slot());
    let line = templates.find(|line| line.options.has("disabled"))?;
    let why =
        format!("the servers at {} are not used as slots, since a reload would reset their addresses", line.address);
    let fix = format!("write `slot.invalid:80` for the address, and end the line with `{SLOT_OPTIONS}`");
    Some(Finding::warning("unmarked-slots", why).fix(fix).at(line.line))
}

/// HAProxy takes it on a `server` line, but not in `add server`.
fn is_only_for_the_config(setting: &Setting<'_>) -> bool {
    const REFUSED: &str = "cc check-sni-auto init-addr log-bufsize log-proto max-reuse namespace no-agent-check \
        no-check no-check-reuse-pool no-check-send-proxy no-check-ssl no-send-proxy-v2-ssl no-send-proxy-v2-ssl-cn \
        no-ssl non-stick quic-cc-algo redir resolve-net resolve-opts resolve-prefer resolvers sni-auto socks4 \
        ssl-reuse stick tcp-md5sig tcp-ut";
    REFUSED.split(' ').any(|refused| refused == setting.keyword)
}

fn refused_options(it: &Subject<'_>) -> Option<Finding> {
    let options = it.added.as_ref()?;
    let (setting, why) = match options.get("guid") {
        Some(setting) => (setting, "HAProxy adds only one server with"),
        None => (options.iter().find(is_only_for_the_config)?, "HAProxy adds no server with"),
    };
    let fix = format!("remove `{}` from `server_options`, or give the backend slots", setting.keyword);
    Some(Finding::error("server-options", format!("{why} `{setting}`")).fix(fix))
}

/// Without it, a server may well pass its check and then fail every request.
fn changes_the_protocol(setting: &Setting<'_>) -> bool {
    matches!(setting.keyword, "ssl" | "proto" | "namespace" | "socks4") || setting.keyword.starts_with("send-proxy")
}

/// The port on which all declared servers are checked. New ones without it might pass whatever their role.
fn common_check_port<'a>(it: &Subject<'a>) -> Option<Setting<'a>> {
    let mut ports = it.lines.iter().filter(|line| !line.is_slot()).map(ServerLine::separate_check_port);
    let first = ports.next()??;
    ports.all(|port| port.is_some_and(|port| port.value == first.value)).then_some(first)
}

fn unlike_the_rest(it: &Subject<'_>) -> Option<Finding> {
    let declared = it.lines.iter().filter(|line| !line.is_slot()).map(|line| &line.options);
    let defaults =
        it.section.filter(|_| it.added.is_some()).map(|section| section.default_server()).unwrap_or_default();
    // `ssl` does not load without `verify` or `ca-file`, so a protocol comes with the other options of its server.
    let lacks = |setting: &Setting<'_>| it.newcomers().any(|options| !options.has(setting.keyword));
    let unlike = declared.filter(|options| options.iter().filter(changes_the_protocol).any(|setting| lacks(&setting)));
    let protocol = unlike.flat_map(Options::iter).filter(is_common);
    let mut lacking: Vec<Setting<'_>> = Vec::new();
    for setting in defaults.iter().filter(is_common).chain(protocol).chain(common_check_port(it)) {
        let is_new = !lacking.iter().any(|known| known.keyword == setting.keyword);
        if is_new && lacks(&setting) {
            lacking.push(setting);
        }
    }
    let (code, home) = ("server-options", if it.added.is_some() { "`server_options`" } else { "the slots' line" });
    let Some(first) = lacking.first() else {
        let plain = it.added.is_some() && !it.policy.adds_tls && it.backend.servers.iter().any(|server| server.tls);
        let finding = Finding::error(code, "its servers use TLS, so the agent adds no plain one");
        return plain.then(|| finding.fix("put their `ssl` options in `server_options`"));
    };
    let misleads = |setting: &Setting<'_>| changes_the_protocol(setting) || setting.keyword == "port";
    let level = if lacking.iter().any(misleads) { Level::Error } else { Level::Warning };
    let words = lacking.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
    let why = format!("new servers will lack `{words}`, which they do not inherit from this line");
    let fix = match lacking.iter().find(|setting| is_only_for_the_config(setting)) {
        Some(setting) if it.added.is_some() => {
            format!("give the backend slots, since `add server` refuses `{setting}`")
        }
        _ => format!("add `{words}` to {home}"),
    };
    Some(Finding::new(level, code, why).fix(fix).at(first.line))
}
