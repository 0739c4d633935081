//! The same deploys with every method, judged by what the users saw. No old server asks the agent when it may stop:
//! each gets the same grace, which is longer than any session.

use std::any::Any;
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use drainward_rig::{App, Haproxy, Load, STICKY, Tally, until};

use super::Effort;
use crate::baselines::{Role, Template};
use crate::figures::print_table;
use crate::journal::Journal;
use crate::list::Entry;
use crate::publishers::Publisher;
use crate::publishers::dns::Nameserver;
use crate::publishers::file::ListFile;
use crate::site;

const CHECKS: &str = "check inter 1s fastinter 100ms downinter 250ms";
const SLOTS: usize = 8;
const USERS: usize = 30;
const BETWEEN_CLICKS: Duration = Duration::from_millis(150);
const START_UP: Duration = Duration::from_millis(1500);
const GRACE: Duration = Duration::from_secs(7);

#[derive(Clone, Copy)]
enum Method {
    Drainward,
    Script,
    Reload { keeps_terminating: bool },
    Dns { keeps_terminating: bool },
}

const METHODS: [(&str, Method); 6] = [
    ("drainward", Method::Drainward),
    ("a script on the socket", Method::Script),
    ("render and reload", Method::Reload { keeps_terminating: false }),
    ("render and reload, terminating at weight 0", Method::Reload { keeps_terminating: true }),
    ("DNS", Method::Dns { keeps_terminating: false }),
    ("DNS, terminating at weight 0", Method::Dns { keeps_terminating: true }),
];

#[derive(Clone, Copy)]
struct Deploy {
    name: &'static str,
    /// The whole change is listed at once, while the new servers are starting. Otherwise they are listed once they
    /// listen, and the old ones leave after that.
    early: bool,
    /// The old servers drop out of the list, with no word that they are terminating.
    vanishing: bool,
    redispatch: bool,
}

const DEPLOYS: [Deploy; 4] = [
    Deploy { name: "listed early", early: true, vanishing: false, redispatch: false },
    Deploy { name: "listed early, with redispatch", early: true, vanishing: false, redispatch: true },
    Deploy { name: "listed once listening", early: false, vanishing: false, redispatch: false },
    Deploy { name: "the same, old ones unlisted", early: false, vanishing: true, redispatch: false },
];

pub fn run(effort: Effort) {
    let mut rows: Vec<Vec<String>> = METHODS.iter().map(|(name, _)| vec![(*name).to_owned()]).collect();
    for deploy in &DEPLOYS[..effort.pick(DEPLOYS.len(), 1)] {
        let tallies = thread::scope(|scope| {
            METHODS.map(|(_, method)| scope.spawn(move || deploy.with(method))).map(|run| run.join().unwrap())
        });
        for (row, tally) in rows.iter_mut().zip(tallies) {
            row.push(format!("{} of {}; {}", tally.failures(), tally.total(), tally.lost_sessions));
        }
    }
    let names = DEPLOYS.iter().map(|deploy| deploy.name).take(rows[0].len() - 1);
    print_table(&["failed requests; lost sessions"].into_iter().chain(names).collect::<Vec<_>>(), rows);
}

impl Deploy {
    fn with(self, method: Method) -> Tally {
        let (old, new) = (["a", "b", "c"].map(App::start), ["x", "y", "z"].map(App::stopped));
        let retries = if self.redispatch { "retries 3\noption redispatch 1\n" } else { "" };
        let (haproxy, mut publisher, _contestant) = method.start(&format!("{STICKY}{retries}"), &listed(&old, false));
        site::until_checked(&haproxy, old.len());
        until("the old servers serve", || site::in_service(&haproxy, "web") == old.len());
        let users = Load::visitors(haproxy.front("web"), USERS, BETWEEN_CLICKS, 8..=20);
        // The users' clicks are the clock, so that on a slow machine the grace still outlasts the sessions.
        let pass = |time: Duration| drop(users.next(USERS * time.div_duration_f64(BETWEEN_CLICKS) as usize));
        pass(Duration::from_secs(1));

        let leaving = if self.vanishing { Vec::new() } else { listed(&old, true) };
        if !self.early {
            new.iter().for_each(App::listen);
            publisher.publish(&[listed(&old, false), listed(&new, false)].concat());
            pass(START_UP);
        }
        publisher.publish(&[leaving, listed(&new, false)].concat());
        pass(START_UP);
        new.iter().filter(|app| !app.is_listening()).for_each(App::listen);
        pass(GRACE - START_UP);
        old.iter().for_each(App::stop);
        publisher.publish(&listed(&new, false));
        pass(Duration::from_millis(500));
        let tally = users.stop();
        assert!(new.iter().all(|app| tally.by(app.name()) > 0), "the deploy did not take place: {tally:?}");
        tally
    }
}

impl Method {
    fn start(self, lines: &str, list: &[Entry]) -> (Haproxy, Box<dyn Publisher>, Box<dyn Any>) {
        let (setup, file) = (site::setup(&Journal::open()), ListFile::text(list));
        let with_slots = format!("{lines}{}", site::slots(SLOTS, CHECKS));
        match self {
            Self::Drainward => {
                let haproxy = site::start_filled(
                    setup.state_file().master_worker().backend("web", &with_slots),
                    &[("web", list)],
                );
                let agent = site::agent(&haproxy, &file.table(""), list.len());
                (haproxy, Box::new(file), Box::new(agent))
            }
            Self::Script => {
                let haproxy = site::start_filled(setup.state_file().backend("web", &with_slots), &[("web", list)]);
                let script = Role::Floor { watch: file.watch(), socket: haproxy.socket(), backend: "web".into() };
                (haproxy, Box::new(file), Box::new(script.start()))
            }
            Self::Reload { keeps_terminating } => {
                let (path, lines, server_options) = (setup.dir().join("web.cfg"), lines.into(), CHECKS.into());
                let template = Template { path, lines, server_options, keeps_terminating };
                let (haproxy, reloader) = template.start(setup, list, file.watch());
                (haproxy, Box::new(file), Box::new(reloader))
            }
            Self::Dns { keeps_terminating } => {
                let nameserver = Nameserver::start(list, keeps_terminating);
                let lines = format!("{lines}{}", Nameserver::backend_lines(SLOTS, CHECKS));
                let resolvers = nameserver.section(Some(Duration::from_millis(10)));
                (setup.sections(&resolvers).backend("web", &lines).start(), Box::new(nameserver), Box::new(()))
            }
        }
    }
}

fn listed(apps: &[App], terminating: bool) -> Vec<Entry> {
    let entry = |app: &App| match app.address() {
        SocketAddr::V4(address) => Entry { address, terminating },
        SocketAddr::V6(_) => unreachable!("the apps listen on IPv4"),
    };
    apps.iter().map(entry).collect()
}
