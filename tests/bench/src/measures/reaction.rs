//! From a source saying "terminating" until HAProxy gives that server no new client.

use std::time::Duration;

use drainward_rig::replace_file;

use super::Effort;
use super::lane::{Lane, Way, race};
use crate::baselines::{Role, Template, Watch};
use crate::journal::Journal;
use crate::list::{self, Entry};
use crate::publishers::dns::Nameserver;
use crate::publishers::file::ListFile;
use crate::publishers::{Lab, Publisher, consul, kubernetes};
use crate::site::{self, RARE_CHECKS};

const SIZES: [usize; 2] = [10, 1000];
/// Keeps a drained server from being retired before it is listed again.
const PATIENT: &str = "session_idle = \"1h\"";
/// These baselines start their servers as UP, and are spared even the first check.
const NO_CHECKS_SOON: &str = "check inter 1h";

pub fn file(effort: Effort) {
    for size in SIZES {
        let list = list::ready(0..size);
        let from_file = |name, format| {
            let file = ListFile::new(&list, format);
            agent(name, &list, &file.table(PATIENT), file)
        };
        let file = ListFile::text(&list);
        let mut lanes = [
            from_file("drainward", list::to_text),
            from_file("drainward, list in YAML", list::to_yaml),
            floor(&list, file.watch(), file),
            reloader(&list),
            dns("DNS, 10 ms poll", &list, Some(Duration::from_millis(10))),
            dns("DNS, defaults", &list, None),
        ];
        race(&format!("{size} servers"), &mut lanes, &list, effort.pick(200, 25));
    }
}

pub fn kubernetes(effort: Effort) {
    let Some(lab) = Lab::start("run-kubernetes", "kube-apiserver") else { return };
    for size in SIZES {
        let list = list::ready(0..size);
        let [ours, theirs] = ["agent", "floor"].map(|lane| format!("{lane}-{size}"));
        let service = |name| kubernetes::Service::create(lab.dir(), name, &list);
        let source = format!("service = {ours:?}, kubeconfig = {:?}", lab.dir().join("kubeconfig"));
        let table = format!("[backend.web]\nsource.kubernetes = {{ {source} }}\n{PATIENT}");
        let watch = Watch::Kubernetes { lab: lab.dir().into(), service: theirs.clone() };
        let mut lanes = [agent("drainward", &list, &table, service(&ours)), floor(&list, watch, service(&theirs))];
        race(&format!("{size} servers"), &mut lanes, &list, effort.pick(100, 20));
    }
}

pub fn consul(effort: Effort) {
    let Some(_lab) = Lab::start("run-consul", "consul") else { return };
    for size in SIZES {
        let list = list::ready(0..size);
        let [ours, theirs] = ["agent", "floor"].map(|lane| format!("{lane}-{size}"));
        let service = |name| consul::Service::register(name, &list);
        let source = format!("service = {ours:?}, urls = [\"http://127.0.0.1:8500\"]");
        let table = format!("[backend.web]\nsource.consul = {{ {source} }}\n{PATIENT}");
        let watch = Watch::Consul { service: theirs.clone() };
        let mut lanes = [agent("drainward", &list, &table, service(&ours)), floor(&list, watch, service(&theirs))];
        race(&format!("{size} servers"), &mut lanes, &list, effort.pick(60, 15));
    }
}

pub fn crowd(effort: Effort) {
    let mut lanes = [("20 servers", 1), ("10,000 servers in 500 backends", 500)].map(|(name, backends)| {
        let Crowd { site, file, agent } = Crowd::start(backends);
        let pid = agent.process().pid();
        Lane::new(name, Way::Socket, site, file, agent).charging(pid)
    });
    race("drainward", &mut lanes, &list::ready(0..Crowd::EACH), effort.pick(150, 25));
}

/// Backends that each follow a file of their own. `file` is that of `web`.
pub struct Crowd {
    pub agent: drainward_rig::Agent,
    site: (drainward_rig::Haproxy, Journal),
    file: ListFile,
}

impl Crowd {
    const EACH: usize = 20;

    pub fn start(count: usize) -> Self {
        let name = |number| if number == count / 2 { "web".to_owned() } else { format!("web-{number}") };
        let (list, names) = (list::ready(0..Self::EACH), (0..count).map(name).collect::<Vec<_>>());
        let (journal, file) = (Journal::open(), ListFile::text(&list));
        let mut setup = site::setup(&journal).master_worker();
        for name in &names {
            replace_file(&file.path().with_file_name(name), list::to_text(&list));
            setup = setup.sections(&format!("backend {name}\n{}", site::slots(Self::EACH, RARE_CHECKS)));
        }
        let backends: Vec<(&str, &[Entry])> = names.iter().map(|name| (name.as_str(), list.as_slice())).collect();
        let haproxy = site::start_filled(setup, &backends);
        let path = file.path().with_file_name("{backend}");
        let table = format!("[backend.\"web*\"]\nsource.file.path = {path:?}\n{PATIENT}");
        Self { agent: site::agent(&haproxy, &table, count * Self::EACH), site: (haproxy, journal), file }
    }
}

fn agent(name: &'static str, list: &[Entry], table: &str, publisher: impl Publisher + 'static) -> Lane {
    let journal = Journal::open();
    let haproxy = site::serving(&journal, list);
    let agent = site::agent(&haproxy, table, list.len());
    Lane::new(name, Way::Socket, (haproxy, journal), publisher, agent)
}

fn floor(list: &[Entry], watch: Watch, publisher: impl Publisher + 'static) -> Lane {
    let journal = Journal::open();
    let haproxy = site::serving(&journal, list);
    let floor = Role::Floor { watch, socket: haproxy.socket(), backend: "web".into() }.start();
    site::until_checked(&haproxy, list.len());
    Lane::new("the floor", Way::Socket, (haproxy, journal), publisher, floor)
}

fn reloader(list: &[Entry]) -> Lane {
    let (journal, file) = (Journal::open(), ListFile::text(list));
    let setup = site::setup(&journal);
    let template = Template {
        path: setup.dir().join("web.cfg"),
        lines: "log global".into(),
        server_options: NO_CHECKS_SOON.into(),
        keeps_terminating: true,
    };
    let (haproxy, reloader) = template.start(setup, list, file.watch());
    Lane::new("render and reload", Way::Reload, (haproxy, journal), file, reloader)
}

fn dns(name: &'static str, list: &[Entry], poll: Option<Duration>) -> Lane {
    let (journal, nameserver) = (Journal::open(), Nameserver::start(list, false));
    let lines = Nameserver::backend_lines(list.len(), NO_CHECKS_SOON);
    let haproxy = site::setup(&journal).sections(&nameserver.section(poll)).backend("web", &lines).start();
    Lane::new(name, Way::Dns { poll: poll.unwrap_or(Duration::from_secs(1)) }, (haproxy, journal), nameserver, ())
}
