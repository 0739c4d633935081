//! The few facts in haproxy.cfg that the running agent needs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

use super::{HaproxyCfg, Launch, Section, ServerLine};
use crate::haproxy::streams::parse_time;
use crate::model::{
    BackendName, Bypass, Declarations, DeclaredBackend, DeclaredPort, DeclaredServer, Server, ServerTimeouts,
    StartWarnings, Template, Time,
};

impl HaproxyCfg {
    /// A branch that may apply counts, and so does the flag `-dW` where the process is visible.
    pub fn forbids_warnings(&self, launch: Option<&Launch>) -> bool {
        self.global("zero-warning").next().is_some() || launch.is_some_and(|launch| launch.zero_warning)
    }

    pub fn declarations(&self, launch: Option<&Launch>, edited_at: impl Fn(&Path) -> Time) -> Declarations {
        let mut backends: BTreeMap<BackendName, DeclaredBackend> = BTreeMap::new();
        let has_grace = self.global("grace").next().is_some();
        for section in self.backends() {
            if let Some(name) = section.header.word(1).and_then(|name| name.parse().ok()) {
                let backend = backends.entry(name).or_default();
                add_section(backend, section, &edited_at);
                backend.bypasses = bypasses(section, has_grace);
            }
        }
        let warnings = if self.forbids_warnings(launch) { StartWarnings::Fatal } else { StartWarnings::Allowed };
        let keeps_idle = |section: &Section| section.setting("option idle-close-on-response").is_some();
        let closes_idle_connections = !self.sections.iter().any(keeps_idle);
        Declarations { generation: 0, warnings, closes_idle_connections, backends }
    }
}

impl ServerLine<'_> {
    fn forgets_address(&self) -> bool {
        self.options.get("init-addr").and_then(|it| it.value).is_some_and(|methods| !methods.starts_with("last"))
    }

    /// DNS fills it, and after a reload may give each of its servers another address.
    pub fn reorders_addresses(&self) -> bool {
        self.is_template && !self.is_slot() && self.options.has("resolvers") && self.forgets_address()
    }
}

fn add_section(backend: &mut DeclaredBackend, section: &Section, edited_at: impl Fn(&Path) -> Time) {
    backend.has_external_check |= section.setting("option external-check").is_some();
    let timeout = |keywords: &str| parse_time(section.setting(keywords)?.word(2)?);
    let request = timeout("timeout server");
    backend.timeouts = ServerTimeouts { request, tunnel: timeout("timeout tunnel").or(request) };
    // Added servers are the agent's own, and their lines in a `backend_file` change with every deploy.
    for line in section.servers().into_iter().filter(|line| !line.name.starts_with(Server::ADDED_PREFIX)) {
        let init_state = line.options.get("init-state").and_then(|setting| setting.value);
        let server = DeclaredServer {
            port: port_in(line.address),
            has_resolvers: line.options.has("resolvers"),
            forgets_address: line.forgets_address(),
            has_init_state: init_state.is_some_and(|state| state != "none"),
            starts_down: matches!(init_state, Some("down" | "fully-down")),
            edited_at: edited_at(&line.line.file),
        };
        if line.is_template {
            let template = numbers(&line).map(|numbers| Template { prefix: line.name.into(), numbers, server });
            backend.templates.extend(template);
        } else if let Ok(name) = line.name.parse() {
            let known = backend.servers.entry(name).or_insert(server);
            if known.port != server.port {
                known.port = DeclaredPort::Unknown;
            }
        }
    }
}

fn bypasses(section: &Section, has_global_grace: bool) -> Vec<Bypass> {
    let has = |keywords: &str| section.setting(keywords).is_some();
    let dispatch = section.setting("dispatch").and_then(|line| line.word(1)?.parse().ok());
    let found = [
        (has("option persist") || has("force-persist")).then_some(Bypass::Persist),
        section.servers().iter().any(|line| line.options.has("redir")).then_some(Bypass::Redir),
        (has_global_grace || has("grace")).then_some(Bypass::Grace),
        (has("option transparent") || has("transparent")).then_some(Bypass::Transparent),
        dispatch.map(Bypass::Dispatch),
        section.servers().iter().any(ServerLine::reorders_addresses).then_some(Bypass::DnsOrder),
    ];
    found.into_iter().flatten().collect()
}

/// `3` or `2-5`
fn numbers(template: &ServerLine<'_>) -> Option<RangeInclusive<u32>> {
    let word = template.line.word(2)?;
    let (first, last) = word.split_once('-').unwrap_or(("1", word));
    Some(first.parse().ok()?..=last.parse().ok()?)
}

fn port_in(address: &str) -> DeclaredPort {
    let is_path = address.starts_with('/') || ["unix@", "abns", "sockpair@"].iter().any(|it| address.starts_with(it));
    // A name with a leading underscore is that of SRV records, which give the port.
    if is_path || address.starts_with('_') {
        return DeclaredPort::Unknown;
    }
    match address.rsplit_once(':') {
        Some((_, port)) if port.is_empty() || port == "0" || port.ends_with(']') => DeclaredPort::Relative(0),
        Some((_, offset)) if offset.starts_with(['+', '-']) => {
            offset.parse().map_or(DeclaredPort::Unknown, |offset: i32| DeclaredPort::Relative(offset as u16))
        }
        Some((_, port)) => port.parse().map_or(DeclaredPort::Unknown, DeclaredPort::Fixed),
        None if address.contains('$') => DeclaredPort::Unknown,
        None => DeclaredPort::Relative(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_address_has_its_kind_of_port() {
        for address in ["10.0.0.1:80", "web:80", "[fd00::1]:80", "fd00::1:80", "ipv4@web:80", "${HOST}:80"] {
            assert_eq!(port_in(address), DeclaredPort::Fixed(80), "{address}");
        }
        for address in ["10.0.0.1", "10.0.0.1:", "10.0.0.1:0", "[fd00::1]", "ipv4@", "*"] {
            assert_eq!(port_in(address), DeclaredPort::Relative(0), "{address}");
        }
        assert_eq!(port_in("web:+1000"), DeclaredPort::Relative(1000));
        assert_eq!(port_in("web:-1"), DeclaredPort::Relative(65535));
        for address in ["/run/a:1", "unix@a", "abns@a", "${ADDRESS}", "web:${PORT}", "_http._tcp.web"] {
            assert_eq!(port_in(address), DeclaredPort::Unknown, "{address}");
        }
    }
}
