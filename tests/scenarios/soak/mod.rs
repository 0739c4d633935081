//! Random deploys, rollbacks and faults on two replicas, judged by their users alone. An app stops only on a yes.
//!
//! `DRAINWARD_SOAK` gives the seconds for which new deploys begin, and `DRAINWARD_SEED` repeats a run's choices.

mod users;

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use drainward_rig::*;
use fastrand::Rng;
use users::{SESSION_IDLE, Users};

use crate::fleets::{publish, replicas, serve};
use crate::lab::*;
use crate::rollouts::{of_version, with_strategy};

each_haproxy!(@on no_request_fails_and_no_session_is_lost: v3_0 3 0, v3_4 3 4);

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Reload,
    KillAgent,
    FreezeAgent,
    FreezeMaster,
    KillHaproxy,
}

const TROUBLES: [Trouble; 6] = [
    Trouble::Reload,
    Trouble::Reload,
    Trouble::KillAgent,
    Trouble::FreezeAgent,
    Trouble::FreezeMaster,
    Trouble::KillHaproxy,
];

struct Soak {
    labs: [Lab; 2],
    users: Users,
    rng: Rng,
    done: BTreeMap<String, usize>,
}

struct Release {
    version: String,
    apps: Vec<App>,
}

impl Release {
    fn listed(&self, state: fn(&App) -> Endpoint) -> Vec<Endpoint> {
        of_version(&self.apps, &self.version, state)
    }
}

fn no_request_fails_and_no_session_is_lost(version: Version) {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let (seconds, seed) =
        (number("DRAINWARD_SOAK").unwrap_or(30), number("DRAINWARD_SEED").unwrap_or(fastrand::u64(..)));
    println!("DRAINWARD_SEED={seed}");
    let plan = || {
        let plan = Plan::slots(version.clone()).sticky().no_gap().haproxy(HaproxySetup::master_worker);
        // With so little room, requests often wait in a queue. From 3.2 that meets a limit of G2.
        let plan = if version.at_least(3, 2) { plan } else { plan.server_options("maxconn 2") };
        let plan = plan.lines("timeout queue 30s").key("shrink_delay", "1s");
        with_strategy(
            plan.key("session_idle", &format!("{}ms", SESSION_IDLE.as_millis())),
            "cutover",
            "verify_for = \"1s\"",
        )
    };
    let mut labs = replicas::<2>(plan, "");
    let mut live = Release { version: "v1".into(), apps: started::<3>("v1-").into() };
    serve(&mut labs, &live.apps);
    let users = Users::start(labs.iter().map(Lab::front).collect());
    let mut soak = Soak { labs, users, rng: Rng::with_seed(seed), done: BTreeMap::new() };

    let began = Instant::now();
    for number in (2..).take_while(|_| began.elapsed().as_secs() < seconds) {
        let apps = (1..=soak.rng.u8(2..=3)).map(|index| App::stopped(&format!("v{number}-{index}"))).collect();
        live = soak.deploy(live, Release { version: format!("v{number}"), apps });
    }

    let tally = soak.users.stop();
    println!("{:?}: {} requests in {:.0?}", soak.done, tally.total(), began.elapsed());
    tally.assert_clean();
}

impl Soak {
    /// Returns the release that is live afterwards.
    fn deploy(&mut self, old: Release, new: Release) -> Release {
        self.in_trouble(|labs, _| publish(labs, &[old.listed(ready), new.listed(ready)].concat()));
        self.in_trouble(|_, _| new.apps.iter().for_each(App::listen));
        // A session holds only on the replicas that have its server.
        self.wait_for_each("--up", &new.apps, |_| ());

        let kind = self.rng.choice(["replacement", "promotion", "rollback"]).unwrap();
        *self.done.entry(kind.into()).or_default() += 1;
        // These keep the old servers from being retired before the rollback, so that every replica still has them.
        let hold = |app: &App| self.labs.each_ref().map(|lab| lab.regular_of(app).websocket());
        let sockets: Vec<_> = old.apps.iter().filter(|_| kind == "rollback").map(hold).collect();
        if kind != "replacement" {
            self.in_trouble(|_, sound| drop(sound.agent.cli(&["promote", "web"]).succeeded()));
            self.labs.iter().for_each(|lab| lab.until(&old.apps, "draining"));
        }
        let (live, leaving) = if kind == "rollback" { (old, new) } else { (new, old) };
        if kind == "rollback" {
            let lab = &self.labs[self.rng.usize(..2)];
            lab.agent.cli(&["rollback", "web"]).succeeded();
            self.labs.iter().for_each(|lab| lab.until(&live.apps, "serving"));
        }
        drop(sockets);

        let farewell = if self.rng.bool() { leaving.listed(terminating) } else { Vec::new() };
        self.in_trouble(|labs, _| publish(labs, &[live.listed(ready), farewell].concat()));
        self.wait_for_each("--drained", &leaving.apps, App::stop);
        live
    }

    /// Makes trouble until each app has had its yes, upon which `then` is done to it at once.
    fn wait_for_each(&mut self, question: &str, apps: &[App], then: fn(&App)) {
        thread::scope(|scope| {
            let ask = |app| {
                let arguments = ["wait", question, &App::address(app).to_string(), "--timeout", "2m"];
                let mut wait = self.labs[self.rng.usize(..2)].agent.spawn_cli(&arguments);
                scope.spawn(move || {
                    wait.finish_whenever().succeeded();
                    then(app);
                })
            };
            let waits: Vec<_> = apps.iter().map(ask).collect();
            while !waits.iter().all(|wait| wait.is_finished()) {
                self.in_trouble(|_, _| ());
                self.let_time_pass();
            }
        });
    }

    fn let_time_pass(&mut self) {
        thread::sleep(Duration::from_millis(self.rng.u64(..1200)));
    }

    /// Does `act` while one replica is in trouble. It is given both, and the other one.
    fn in_trouble(&mut self, act: impl FnOnce(&[Lab], &Lab)) {
        let (struck, trouble) = (self.rng.usize(..2), self.rng.choice(TROUBLES).unwrap());
        *self.done.entry(format!("{trouble:?}")).or_default() += 1;
        let fronts: Vec<_> = self.labs.iter().map(Lab::front).collect();
        let lab = &mut self.labs[struck];
        match trouble {
            Trouble::Reload => {}
            Trouble::KillAgent => lab.agent.kill(),
            Trouble::FreezeAgent => lab.agent.process().freeze(),
            Trouble::FreezeMaster => lab.haproxy.master().freeze(),
            Trouble::KillHaproxy => {
                // Nothing saves the requests of an HAProxy that is killed, so it gets none.
                self.users.send_to(vec![fronts[1 - struck]]);
                lab.haproxy.stop();
            }
        }
        act(&self.labs, &self.labs[1 - struck]);
        if !matches!(trouble, Trouble::Reload) {
            self.let_time_pass();
        }
        let lab = &mut self.labs[struck];
        match trouble {
            Trouble::Reload => lab.haproxy.reload(),
            Trouble::KillAgent => lab.agent.start(),
            Trouble::FreezeAgent => lab.agent.signal(Signal::CONT),
            Trouble::FreezeMaster => lab.haproxy.master().signal(Signal::CONT),
            Trouble::KillHaproxy => {
                lab.haproxy.start();
                self.users.send_to(fronts);
            }
        }
        lab.agent.until_status("it sees HAProxy", |status| status.0["haproxy"]["pid"] == lab.haproxy.pid());
    }
}
