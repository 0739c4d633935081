//! The text of haproxy.cfg's backends, and of drainward.toml, for a set-up.

use std::path::Path;

use drainward::internals::config::Config;

use crate::story::*;

pub const SERVER_STATE_FILE: &str = "/lb/servers.state";
pub const TEMPLATE: &str = "/lb/web.template";
pub const BACKEND_FILE: &str = "/lb/web.cfg";

/// How often each part of drainward.toml has been edited.
#[derive(Clone, Copy, Default)]
pub struct Edits {
    pub peers: usize,
    pub source: usize,
}

impl Setup {
    fn server_options(&self) -> String {
        let check = if self.checks { "check " } else { "" };
        let maxconn = if self.queues { "maxconn 1 " } else { "" };
        let ramp = if self.ramps { "slowstart 1s " } else { "" };
        let agent_check = if self.agent_checks { "agent-check " } else { "" };
        format!("{check}{maxconn}{ramp}{agent_check}weight {WEIGHT}")
    }

    pub fn has_backend_file(&self) -> bool {
        self.kept_files && self.way == Way::Dynamic
    }

    pub fn backend_section(&self, declared: &[bool; APPS]) -> String {
        let options = self.server_options();
        let mut section = String::from("backend web\n");
        section += match self.stickiness {
            Stickiness::None => "",
            Stickiness::Cookie => "cookie SRV insert dynamic\n",
            Stickiness::Table => "stick-table type ip size 1k\n",
        };
        if let Way::Slots(count) = self.way {
            section += &format!("server-template s {count} slot.invalid:80 {options} disabled\n");
        }
        if self.bystanders {
            section += &format!("server spare 10.0.0.100:80 {options} backup\nserver theirs 10.0.0.101:80 {options}\n");
        }
        if self.way == Way::DnsTemplate {
            return section + &format!("server-template d {APPS} app.test:80 {options}\n");
        }
        let lines =
            (0..APPS).filter(|app| declared[*app]).map(|app| format!("server a{app} {} {options}\n", address(app)));
        section + &lines.collect::<String>()
    }

    pub fn tracker_section(&self) -> String {
        let tracked = (0..APPS).filter(|_| self.trackers && self.checks);
        tracked.map(|app| format!("server a{app} {} track web/a{app}\n", address(app))).collect()
    }

    pub fn agent_config(&self, edits: Edits) -> Config {
        let Self { shrink_delay, drain_timeout, kill_at_timeout, allow_empty, .. } = self;
        let only_if = |wanted: bool, line: &str| if wanted { format!("{line}\n") } else { String::new() };
        let floor = match self.floor {
            Floor::Percent(percent) => format!("'{percent}%'"),
            Floor::Servers(count) => count.to_string(),
        };
        let text = [
            "[haproxy]\n".into(),
            only_if(self.master_socket, "master_socket = 'master.sock'"),
            only_if(self.kept_files, &format!("server_state_file = '{SERVER_STATE_FILE}'")),
            "[agent]\nstate_dir = 'state'\nstartup_timeout = '1h'\n".into(),
            only_if(self.replicas > 1, &format!("peers = ['dns:peers{}:9180']", edits.peers)),
            format!("[backend.web]\nignore = ['theirs']\nremove_after = '{REMOVE_AFTER}ms'\n"),
            only_if(self.has_source(), &format!("source.file.path = 'web{}.yaml'", edits.source)),
            only_if(self.way == Way::Declared, "servers = 'declared'"),
            only_if(
                self.has_backend_file(),
                &format!("backend_file = {{ template = '{TEMPLATE}', path = '{BACKEND_FILE}' }}"),
            ),
            only_if(self.roles, "check_means = 'role'"),
            only_if(self.connect_checks, "drain_checks = 'connect'"),
            format!("server_options = '{}'\nmin_capacity = {floor}\n", self.server_options()),
            format!(
                "session_idle = '{SESSION_IDLE}ms'\njoin_timeout = '{JOIN_TIMEOUT}ms'\ndead_after = '{DEAD_AFTER}ms'\n"
            ),
            format!("shrink_delay = '{shrink_delay}ms'\ndrain_timeout = '{drain_timeout}ms'\n"),
            format!("kill_at_timeout = {kill_at_timeout}\nallow_empty = {allow_empty}\n"),
            format!("strategy = '{}'\n", format!("{:?}", self.strategy).to_lowercase()),
            "rollout = { steps = [10, 50], step_time = '500ms', verify_for = '1200ms', min_requests = 20 }\n".into(),
        ];
        let config = Config::parse(text.concat().as_bytes(), Path::new("/lb")).unwrap();
        if self.large { Config { servers_per_spot_check: 0, ..config } } else { config }
    }
}
