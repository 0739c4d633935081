//! What marathon-lb writes into a backend, as far as the app's labels and marathon-lb's templates tell.

use std::collections::HashMap;
use std::path::Path;

use super::api::{App, HealthCheck};
use crate::model::Probe;

const SERVER: &str = "BACKEND_SERVER_OPTIONS";
const HTTP_CHECK: &str = "BACKEND_HTTP_HEALTHCHECK_OPTIONS";
const TCP_CHECK: &str = "BACKEND_TCP_HEALTHCHECK_OPTIONS";
const SERVER_HTTP_CHECK: &str = "BACKEND_SERVER_HTTP_HEALTHCHECK_OPTIONS";
const SERVER_TCP_CHECK: &str = "BACKEND_SERVER_TCP_HEALTHCHECK_OPTIONS";

/// marathon-lb's server line without `{otherOptions}`, its only means of disabling a server; as JSON.
const SERVER_LINE: &str =
    r#""  server {serverName} {host_ipv4}:{port} id {serverId}{cookieOptions}{healthCheckOptions}\n""#;

pub const ADMIN_LEVEL_CURE: &str = "under marathon-lb that line is in the HAPROXY_HEAD template, so copy its default \
    from `marathon_lb.py --longhelp` to /marathon-lb/templates/HAPROXY_HEAD, write `stats socket \
    /var/run/haproxy/socket level admin expose-fd listeners` there, and restart marathon-lb";

/// For a backend in which marathon-lb has been seen to disable a server.
pub fn template_cure() -> String {
    format!(
        "marathon-lb has disabled a server in haproxy.cfg, which the agent will not undo; set HAPROXY_{SERVER} on \
         marathon-lb, or the label HAPROXY_0_{SERVER} on both colours and likewise for each further port, to \
         {SERVER_LINE}"
    )
}

/// The templates that marathon-lb has been given in place of its defaults, for all apps.
#[derive(Debug, Default)]
pub struct Templates(HashMap<&'static str, String>);

impl Templates {
    /// Looks where marathon-lb does: in the environment, which the agent shares in its container, then in `dir`.
    pub async fn read(dir: &Path) -> Self {
        let mut templates = HashMap::new();
        for name in [SERVER, HTTP_CHECK, TCP_CHECK, SERVER_HTTP_CHECK, SERVER_TCP_CHECK] {
            let full_name = format!("HAPROXY_{name}");
            let text = match std::env::var(&full_name) {
                Ok(text) if !text.is_empty() => Some(text.replace("\\n", "\n")),
                _ => tokio::fs::read_to_string(dir.join(full_name)).await.ok(),
            };
            templates.extend(text.map(|text| (name, text)));
        }
        Self(templates)
    }
}

/// The backend for one port of one app.
pub struct Section<'a> {
    pub app: &'a App,
    pub index: usize,
    pub templates: &'a Templates,
}

impl Section<'_> {
    fn label(&self, name: &str) -> Option<&str> {
        self.app.label(&format!("HAPROXY_{}_{name}", self.index))
    }

    /// `None` where marathon-lb's default is in force.
    fn template(&self, name: &str) -> Option<&str> {
        self.label(name).or_else(|| self.templates.0.get(name).map(String::as_str))
    }

    /// Says so if marathon-lb would still disable this app's servers in a blue/green deploy.
    pub fn warning(&self) -> Option<String> {
        self.app.group()?;
        if self.template(SERVER).is_some_and(|line| !line.contains("{otherOptions}")) {
            return None;
        }
        let (app, label) = (&self.app.id, format!("HAPROXY_{}_{SERVER}", self.index));
        let cure = match self.label(SERVER) {
            Some(_) => format!("take {{otherOptions}} out of its label {label}"),
            None => format!(
                "set HAPROXY_{SERVER} on marathon-lb (and on the agent, if it runs outside that container), or the \
                 label {label} on both colours, to {SERVER_LINE}"
            ),
        };
        Some(format!("marathon-lb will disable the servers of {app} in a deploy, before the new ones are UP; {cure}"))
    }

    /// The check that HAProxy runs on these servers. `None` if there is none, or if the agent cannot be sure of
    /// running the same one: a server must not be called UP on the strength of an easier check.
    pub fn probe(&self) -> Option<Probe> {
        let check_index: Option<usize> = self.label("BACKEND_HEALTHCHECK_PORT_INDEX").and_then(|i| i.parse().ok());
        let own = self.check_of(self.index);
        let check = own.or_else(|| self.check_of(check_index?))?;
        if check_index.is_some_and(|index| index != self.index) {
            return None;
        }

        let protocol = check.protocol.as_deref().unwrap_or("HTTP");
        let http_mode = match self.label("MODE") {
            Some(mode) => mode.eq_ignore_ascii_case("http"),
            None => protocol == "HTTP" || self.label("VHOST").is_some(),
        };
        let http = http_mode && !matches!(protocol, "TCP" | "MESOS_TCP");
        let (backend_lines, server_words) =
            if http { (HTTP_CHECK, SERVER_HTTP_CHECK) } else { (TCP_CHECK, SERVER_TCP_CHECK) };
        let words = || [SERVER, server_words].into_iter().filter_map(|name| self.template(name)).flat_map(keywords);
        if self.template(backend_lines).is_some() || words().any(changes_the_check) {
            return None;
        }

        let (tls, port) = (words().any(|word| word == "ssl"), check.port.filter(|port| *port != 0));
        if http {
            // HAProxy checks in the clear once a check has a port of its own.
            Some(Probe::Http { path: check.path.as_deref().unwrap_or("/").into(), tls: tls && port.is_none(), port })
        } else {
            (!tls && port.is_none()).then_some(Probe::Connect)
        }
    }

    fn check_of(&self, index: usize) -> Option<&HealthCheck> {
        let applies =
            |check: &&HealthCheck| check.port.is_some_and(|port| port != 0) || check.port_index == Some(index);
        self.app.health_checks.iter().find(applies)
    }
}

/// The words of a template, without its `{placeholders}`.
fn keywords(template: &str) -> impl Iterator<Item = &str> {
    template
        .split('{')
        .map(|piece| piece.split_once('}').map_or(piece, |(_, text)| text))
        .flat_map(str::split_whitespace)
}

fn changes_the_check(word: &str) -> bool {
    matches!(word, "addr" | "port" | "track" | "crt" | "required" | "ca-file" | "httpchk" | "http-check" | "tcp-check")
        || ["check-", "no-check", "send-proxy", "agent-"].iter().any(|prefix| word.starts_with(prefix))
}
