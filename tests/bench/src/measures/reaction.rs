//! From a source saying "terminating" until HAProxy gives that server no new client.

use std::time::Duration;

use drainward_rig::HaproxySetup;

use super::Effort;
use super::lane::{Lane, Way, race};
use crate::baselines::{Role, Template, Watch};
use crate::crowd::Crowd;
use crate::journal::Journal;
use crate::list::{self, Entry};
use crate::publishers::dns::Nameserver;
use crate::publishers::file::ListFile;
use crate::publishers::{Lab, Publisher, consul, kubernetes};
use crate::site::{self, PATIENT};

const SIZES: [usize; 2] = [10, 1000];
/// These baselines start their servers as UP, and are spared even the first check.
const NO_CHECKS_SOON: &str = "check inter 1h";

pub fn file(effort: Effort) {
    for size in SIZES {
        let list = list::ready(0..size);
        let from_file = |name, format, keys: &str| {
            let file = ListFile::new(&list, format);
            agent(name, &list, &file.table(&format!("{PATIENT}\n{keys}")), file)
        };
        let file = ListFile::text(&list);
        let mut lanes = [
            from_file("drainward", list::to_text, ""),
            from_file("drainward, list in YAML", list::to_yaml, ""),
            from_file("drainward, under `cutover`", list::to_text, "strategy = \"cutover\""),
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
    let each = 20;
    let ways: [(&str, fn(_) -> _); 2] = [
        ("a state file for each backend", HaproxySetup::state_file_for_each_backend),
        ("one state file", HaproxySetup::state_file),
    ];
    for (heading, state_files) in ways {
        let mut lanes = [("20 servers", 1), ("10,000 servers in 500 backends", 500)].map(|(name, backends)| {
            let Crowd { haproxy, journal, file, agent, .. } = Crowd::start(backends, each, state_files);
            let pid = agent.process().pid();
            Lane::new(name, Way::Socket, (haproxy, journal), file, agent).charging(pid)
        });
        race(heading, &mut lanes, &list::ready(0..each), effort.pick(150, 25));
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
    Lane::new("the read-first baseline", Way::Socket, (haproxy, journal), publisher, floor)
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
