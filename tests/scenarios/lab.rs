//! What most scenarios start from: an HAProxy with one backend, `web`, an endpoints file, and the agent between them.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use drainward_rig::*;

/// Long enough for the agent to make a mistake: several times [`Plan`]'s `session_idle`, and HAProxy's check interval.
pub const A_WHILE: Duration = Duration::from_millis(700);

/// How long a regular pauses between clicks. It has no connection open in between.
pub const PAUSE: Duration = Duration::from_millis(100);

pub const STICK_TABLE: &str = "stick-table type ip size 1k expire 1h\nstick on src\n";

/// Makes tests from each `fn(Plan)`: with slots on every HAProxy, and with added servers on those that can.
macro_rules! each_way {
    ($($scenario:ident),+ $(,)?) => {
        $(mod $scenario {
            use drainward_rig::{Version, each_haproxy};

            each_haproxy!(slots);
            each_haproxy!(since 2.6: dynamic);

            fn slots(version: Version) {
                super::$scenario($crate::lab::Plan::slots(version));
            }

            fn dynamic(version: Version) {
                super::$scenario($crate::lab::Plan::dynamic(version));
            }
        })+
    };
}
pub(crate) use each_way;

pub fn started<const N: usize>(prefix: &str) -> [App; N] {
    std::array::from_fn(|index| App::start(&format!("{prefix}{}", index + 1)))
}

pub fn not_yet_listening<const N: usize>(prefix: &str) -> [App; N] {
    std::array::from_fn(|index| App::stopped(&format!("{prefix}{}", index + 1)))
}

pub fn names<'a>(apps: impl IntoIterator<Item = &'a App>) -> Vec<&'a str> {
    apps.into_iter().map(App::name).collect()
}

#[track_caller]
pub fn assert_clean(loads: impl IntoIterator<Item = Load>) {
    for load in loads {
        load.stop().assert_clean();
    }
}

/// The list in the middle of a deploy.
pub fn replacing(old: &[App], new: &[App]) -> Vec<Endpoint> {
    old.iter().map(terminating).chain(new.iter().map(ready)).collect()
}

/// Everything about a backend that the agent could change.
pub fn settings(haproxy: &Haproxy, backend: &str) -> Vec<String> {
    let describe = |row: &Row| {
        let admin_state = ["MAINT", "DRAIN"].into_iter().find(|state| row.status().starts_with(state));
        format!("{} {} {} {}", row.name(), row.get("addr"), admin_state.unwrap_or("ready"), row.weight())
    };
    haproxy.servers(backend).iter().map(describe).collect()
}

pub struct Plan {
    haproxy: HaproxySetup,
    adds_servers: bool,
    lines: String,
    servers: String,
    keys: BTreeMap<&'static str, String>,
    arguments: &'static [&'static str],
    haproxy_key: &'static str,
    tapped: bool,
    backend_file: bool,
}

impl Plan {
    pub fn slots(version: Version) -> Self {
        Self::with_servers(version, &slots(8))
    }

    pub fn dynamic(version: Version) -> Self {
        Self { adds_servers: true, ..Self::with_servers(version, "") }.key("server_options", CHECK)
    }

    /// The agent is left to find out for itself how servers get in.
    pub fn with_servers(version: Version, servers: &str) -> Self {
        let plan = Self {
            haproxy: Haproxy::setup(version),
            adds_servers: false,
            lines: String::new(),
            servers: servers.to_owned(),
            keys: BTreeMap::new(),
            arguments: &[],
            haproxy_key: "",
            tapped: false,
            backend_file: false,
        };
        plan.key("session_idle", "200ms").key("remove_after", "200ms").key("shrink_delay", "10m")
    }

    /// With cookies, and sessions that outlast the test unless it sets `session_idle`.
    pub fn sticky(self) -> Self {
        self.lines(STICKY).key("session_idle", "1h")
    }

    /// More lines for HAProxy's backend.
    pub fn lines(mut self, lines: &str) -> Self {
        self.lines += &format!("{lines}\n");
        self
    }

    /// More options for the slots, or for added servers.
    pub fn server_options(mut self, options: &str) -> Self {
        if self.adds_servers {
            return self.key("server_options", &format!("{CHECK} {options}"));
        }
        self.servers = format!("{} {options}\n", self.servers.trim_end());
        self
    }

    /// A line for the agent's `[haproxy]`.
    pub fn haproxy_key(self, haproxy_key: &'static str) -> Self {
        Self { haproxy_key, ..self }
    }

    /// A key of the agent's `[backend.web]` whose value is a string.
    pub fn key(self, key: &'static str, value: &str) -> Self {
        self.toml_key(key, &format!("{value:?}"))
    }

    pub fn toml_key(mut self, key: &'static str, value: &str) -> Self {
        self.keys.insert(key, value.to_owned());
        self
    }

    pub fn haproxy(self, change: impl FnOnce(HaproxySetup) -> HaproxySetup) -> Self {
        Self { haproxy: change(self.haproxy), ..self }
    }

    pub fn arguments(self, arguments: &'static [&'static str]) -> Self {
        Self { arguments, ..self }
    }

    /// The agent reaches HAProxy through [`Lab::tap`].
    pub fn tapped(self) -> Self {
        Self { tapped: true, ..self }
    }

    /// The agent keeps the file that a reload needs: the state file for slots, `backend_file` for added servers.
    pub fn no_gap(self) -> Self {
        if self.adds_servers { Self { backend_file: true, ..self } } else { self.haproxy(HaproxySetup::state_file) }
    }

    /// HAProxy runs; the agent has not been started, and the endpoints file does not exist.
    pub fn before_the_agent(self) -> Lab {
        let file = EndpointsFile::missing();
        self.assemble(file.source(), file)
    }

    /// The agent has brought these apps into service.
    pub fn serving<'a>(self, apps: impl IntoIterator<Item = &'a App> + Copy) -> Lab {
        let mut lab = self.before_the_agent();
        lab.publish(apps.into_iter().map(ready));
        lab.agent.start();
        lab.until(apps, "serving");
        lab
    }

    /// The agent has no source, and has found these declared apps in service.
    pub fn without_a_source<'a>(self, apps: impl IntoIterator<Item = &'a App> + Copy) -> Lab {
        let mut lab = self.assemble(String::new(), EndpointsFile::missing());
        lab.agent.start();
        lab.until(apps, "serving");
        lab.agent.until_status("they are proven", |status| status.backend("web")["proven"] == apps.into_iter().count());
        lab
    }

    fn assemble(mut self, source: String, file: EndpointsFile) -> Lab {
        let backend = self.lines + &self.servers;
        let haproxy = if self.backend_file {
            let [template, path] = ["web.template", "web.cfg"].map(|name| self.haproxy.dir().join(name));
            [&template, &path].iter().for_each(|file| fs::write(file, format!("backend web\n{backend}\n")).unwrap());
            self.keys.insert("backend_file", format!("{{ template = {template:?}, path = {path:?} }}"));
            self.haproxy.frontend_for("web").extra_file(&path).start()
        } else {
            self.haproxy.backend("web", &backend).start()
        };
        let tap = Tap::on(&haproxy.socket());
        let socket = if self.tapped { tap.path() } else { haproxy.socket() };
        let keys: String = self.keys.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
        let table = format!("[backend.web]\n{source}{keys}");
        let agent = Agent::setup(&haproxy)
            .haproxy_key(self.haproxy_key)
            .through(socket)
            .arguments(self.arguments)
            .stopped(&table);
        Lab { first_pid: haproxy.pid(), agent, tap, haproxy, file, table }
    }
}

pub struct Lab {
    pub agent: Agent,
    pub tap: Tap,
    pub haproxy: Haproxy,
    pub file: EndpointsFile,
    /// The agent's `[backend.web]`.
    pub table: String,
    first_pid: u32,
}

impl Lab {
    pub fn publish(&self, endpoints: impl IntoIterator<Item = Endpoint>) {
        self.file.publish(endpoints);
    }

    pub fn front(&self) -> SocketAddr {
        self.haproxy.front("web")
    }

    pub fn newcomers(&self) -> Load {
        Load::newcomers(self.front())
    }

    #[track_caller]
    pub fn regular_of(&self, app: &App) -> Client {
        Client::stuck_to(self.front(), app.name())
    }

    /// A client on each of these apps that keeps clicking.
    pub fn regulars_of<'a>(&self, apps: impl IntoIterator<Item = &'a App>) -> Load {
        Load::regulars(apps.into_iter().map(|app| self.regular_of(app)), PAUSE)
    }

    #[track_caller]
    pub fn until<'a>(&self, apps: impl IntoIterator<Item = &'a App>, phase: &str) {
        self.agent.until_phase("web", apps, phase);
    }

    /// They reach this phase, and are still in it a while later.
    #[track_caller]
    pub fn settle<'a>(&self, apps: impl IntoIterator<Item = &'a App> + Copy, phase: &str) {
        self.until(apps, phase);
        holds_for(A_WHILE, &format!("{:?} are {phase}", names(apps)), || {
            let status = self.agent.status();
            apps.into_iter().all(|app| status.phase("web", app) == phase)
        });
    }

    #[track_caller]
    pub fn row(&self, app: &App) -> Row {
        self.haproxy.server("web", app).unwrap_or_else(|| panic!("HAProxy does not have {}", app.name()))
    }

    /// `web/NAME`, as HAProxy's socket wants it.
    #[track_caller]
    pub fn server_name(&self, app: &App) -> String {
        format!("web/{}", self.row(app).name())
    }

    #[track_caller]
    pub fn until_warned(&self, text: &str) {
        self.agent.until_status(&format!("a warning says {text:?}"), |status| {
            status.backend("web")["warnings"].to_string().contains(text)
        });
    }

    #[track_caller]
    pub fn until_no_warning(&self) {
        self.agent.until_status("no warning is left", |status| status.backend("web")["warnings"][0].is_null());
    }

    pub fn settings(&self) -> Vec<String> {
        settings(&self.haproxy, "web")
    }

    #[track_caller]
    pub fn nothing_changes_from(&self, before: &[String]) {
        holds_for(A_WHILE, &format!("HAProxy has {before:?}"), || self.settings() == before);
    }

    /// New clients reach all of these apps and no other, and none fails.
    #[track_caller]
    pub fn assert_newcomers_reach<'a>(&self, apps: impl IntoIterator<Item = &'a App>) {
        let mut expected = names(apps);
        expected.sort_unstable();
        let load = Load::newcomers_like(&Client::new(self.front()), "/", 400);
        load.next(20);
        until(&format!("{expected:?} have all answered"), || expected.iter().all(|app| load.tally().by(app) > 0));
        assert_eq!(load.stop().assert_clean().apps(), expected);
    }

    #[track_caller]
    pub fn assert_never_reloaded(&self) {
        assert_eq!((self.haproxy.pid(), self.haproxy.workers()), (self.first_pid, 1));
    }
}
