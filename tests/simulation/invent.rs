//! Makes up a story from a seed.

use fastrand::Rng;

use crate::story::{Event::*, *};

pub fn story(seed: u64) -> Story {
    let mut rng = Rng::with_seed(seed);
    let setup = std::iter::repeat_with(|| setup(&mut rng)).find(Setup::is_possible).unwrap();
    // Each story leaves some kinds of trouble out. With all of them at once, most would excuse each other.
    let mut themes: Vec<Theme> = vec![Author::deploy, Author::churn, Author::clients];
    themes.extend(TROUBLES.into_iter().filter(|_| rng.u8(..5) < 2));
    if setup.replicas > 1 {
        themes.extend([Author::partition as Theme, Author::rival_drains].into_iter().filter(|_| rng.bool()));
    }
    let ready = (0..setup.running).collect();
    let mut author = Author { rng, setup, ready, version: 1, events: Vec::new(), troubles: themes[2..].to_vec() };
    if author.rng.u8(..4) > 0 {
        author.events.push(Wait(600));
    }
    while author.events.len() < 45 {
        author.pick(&themes)(&mut author);
        author.pause();
    }
    if setup.replicas > 1 && author.rng.bool() {
        author.standoff();
    }
    let may_lose_state = |event: &Event| {
        matches!(
            event,
            FillDisk(..) | Crash(_, _, Damage::Lost | Damage::Torn(_)) | After(_, _, Fault::Killed(_, Damage::Lost))
        )
    };
    if author.events.iter().any(may_lose_state) {
        author.events.retain(|event| !matches!(event, PauseFleet(_)));
    }
    Story { setup, events: author.events }
}

fn setup(rng: &mut Rng) -> Setup {
    fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
        choices[rng.usize(..choices.len())]
    }
    let sourceless = pick(rng, &[Way::Sourceless, Way::DnsTemplate]);
    let way = pick(rng, &[Way::Slots(APPS), Way::Slots(4), Way::Dynamic, Way::Dynamic, Way::Declared, sourceless]);
    let running = rng.usize(1..=3);
    Setup {
        way,
        running,
        declared: match way {
            Way::Declared => pick(rng, &[APPS, APPS, running]),
            Way::Sourceless | Way::DnsTemplate => running + 1,
            _ => pick(rng, &[0, 0, 0, running]),
        },
        kept_files: rng.u8(..3) > 0,
        master_socket: rng.bool(),
        release: pick(rng, &[(2, 2), (2, 6), (3, 2)]),
        replicas: pick(rng, &[1, 1, 1, 1, 2, 2, 3]),
        stickiness: pick(rng, &[Stickiness::Cookie, Stickiness::Cookie, Stickiness::Table, Stickiness::None]),
        checks: rng.u8(..8) > 0,
        trackers: rng.u8(..4) == 0,
        bystanders: rng.u8(..6) == 0,
        strategy: pick(
            rng,
            &[Strategy::Rolling, Strategy::Rolling, Strategy::Rolling, Strategy::Cutover, Strategy::Canary],
        ),
        versions: rng.u8(..4) > 0,
        floor: pick(rng, &[Floor::Percent(50), Floor::Percent(50), Floor::Percent(100), Floor::Servers(2)]),
        shrink_delay: pick(rng, &[1500, 1500, 0]),
        drain_timeout: pick(rng, &[USUAL.drain_timeout, USUAL.drain_timeout, 2000, 0]),
        kill_at_timeout: rng.u8(..4) == 0,
        allow_empty: rng.u8(..6) == 0,
        connect_checks: rng.u8(..6) == 0,
        impatient: rng.u8(..3) == 0,
        large: rng.bool(),
        sees_haproxy_cfg: rng.bool(),
        queues: rng.u8(..3) == 0,
        hashed_versions: rng.bool(),
        ramps: rng.u8(..5) == 0,
        roles: rng.u8(..5) == 0,
        agent_checks: rng.u8(..6) == 0,
        skewed_clocks: rng.bool(),
    }
}

type Theme = fn(&mut Author);

const TROUBLES: [Theme; 9] = [
    Author::failing_apps,
    Author::failing_source,
    Author::failing_haproxy,
    Author::failing_agent,
    Author::failing_disk,
    Author::reconfigure,
    Author::strike,
    Author::by_hand,
    Author::orders,
];

struct Author {
    rng: Rng,
    setup: Setup,
    /// The apps that the last deploy brought in.
    ready: Vec<App>,
    version: u8,
    troubles: Vec<Theme>,
    events: Vec<Event>,
}

impl Author {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn one_of(&mut self, choices: &[Event]) {
        let event = self.pick(choices);
        self.events.push(event);
    }

    /// Half of the time, one that is likely to be in HAProxy.
    fn app(&mut self) -> App {
        let ready = self.ready.clone();
        if self.rng.bool() { self.pick(&ready) } else { self.rng.usize(..APPS) }
    }

    fn lb(&mut self) -> Lb {
        self.rng.usize(..self.setup.replicas)
    }

    fn span(&mut self) -> u64 {
        self.pick(&[0, 0, 300, 1200, 2500])
    }

    fn pause(&mut self) {
        let span = self.pick(&[0, 1, 1, 100, 100, 300, 300, 600, 1100]);
        self.events.extend((span > 0).then_some(Wait(span)));
    }

    /// A pause within a deploy, in which anything may happen.
    fn interlude(&mut self) {
        self.pause();
        if self.rng.bool() {
            let troubles = self.troubles.clone();
            self.pick(&troubles)(self);
            self.pause();
        }
    }

    fn deploy(&mut self) {
        let mut new: Vec<App> = (0..APPS).filter(|app| !self.ready.contains(app)).collect();
        self.rng.shuffle(&mut new);
        new.truncate(self.rng.usize(1..=3));
        let old = std::mem::replace(&mut self.ready, new.clone());
        self.version += 1;
        for app in &old {
            let span = self.pick(&[0, 2000, 4000]);
            self.events.extend((span > 0).then_some(Regular(*app, span)));
        }
        if self.setup.queues && self.rng.bool() {
            let lb = self.lb();
            self.events.push(Rush(lb));
        }
        self.events.extend(new.iter().map(|app| Upgrade(*app, self.version)));
        let leave = self.pick(&[|app| List(app, Terminating), |app| List(app, Terminating), Unlist]);
        let mut acts: [Vec<Event>; 3] = [
            new.iter().map(|app| Start(*app)).collect(),
            new.iter().map(|app| List(*app, Ready)).collect(),
            old.iter().map(|app| leave(*app)).collect(),
        ];
        self.rng.shuffle(&mut acts);
        let one_by_one = self.rng.bool();
        for act in acts {
            for event in act {
                self.events.push(event);
                if one_by_one {
                    self.pause();
                }
            }
            self.interlude();
        }
        for app in old {
            let lb = self.lb();
            self.one_of(&[Click(lb, app), Open(lb, app), Crowd(lb)]);
            self.interlude();
            self.one_of(&[Click(lb, app), Unlist(app), Kill(app), Ask]);
        }
    }

    fn churn(&mut self) {
        let app = self.app();
        if self.setup.way == Way::DnsTemplate {
            return self.one_of(&[Declare(app, true), Declare(app, false), Start(app), Drain(0, app), Undrain(0, app)]);
        }
        if self.setup.agent_checks && self.rng.u8(..3) == 0 {
            return self.one_of(&[Withdraw(app, Hand::SetDrain), Withdraw(app, Hand::SetMaint)]);
        }
        self.one_of(&[
            List(app, Ready),
            List(app, Ready),
            List(app, Unready),
            List(app, Terminating),
            Unlist(app),
            Start(app),
            Weigh(app, 30),
        ]);
    }

    fn clients(&mut self) {
        let (lb, app) = (self.lb(), self.app());
        if self.setup.queues && self.rng.u8(..4) == 0 {
            return self.events.push(Rush(lb));
        }
        self.one_of(&[Click(lb, app), Open(lb, app), OpenByTracker(lb, app), Close(app), Crowd(lb), Ask]);
    }

    fn failing_apps(&mut self) {
        let app = self.app();
        self.one_of(&[Kill(app), Sicken(app), Start(app)]);
    }

    fn failing_source(&mut self) {
        let lb = self.lb();
        self.one_of(&[SourceDown(lb), SourceEmpty(lb), SourceUp(lb), SourceUp(lb)]);
    }

    fn failing_haproxy(&mut self) {
        let (lb, span) = (self.lb(), self.span());
        if !self.setup.places_servers() && self.rng.u8(..3) == 0 {
            let app = self.app();
            self.one_of(&[Declare(app, true), Declare(app, false)]);
        }
        if self.rng.u8(..5) == 0 {
            let app = self.app();
            self.events.extend([Connect(lb), Reload(lb)]);
            self.pause();
            self.churn();
            self.pause();
            return self.events.push(OpenLate(lb, app));
        }
        self.one_of(&[Reload(lb), Reload(lb), Reload(lb), BeginReload(lb), Restart(lb, span), Hang(lb, span)]);
    }

    fn failing_agent(&mut self) {
        let (lb, span) = (self.lb(), self.span());
        if self.rng.u8(..3) == 0 {
            self.one_of(&[SetClock(lb, 9), SetClock(lb, -1)]);
        }
        self.events.push(Crash(lb, span, Damage::Intact));
    }

    fn reconfigure(&mut self) {
        let lb = self.lb();
        if self.setup.replicas > 1 && self.rng.bool() {
            let span = self.pick(&[300, 1200, 2500, 6000]);
            self.events.push(DelayPeers(lb, span));
        }
        let edit = self.pick(&[Edit::Nothing, Edit::Peers, Edit::Peers, Edit::Source]);
        self.events.push(Reconfigure(lb, edit));
    }

    fn partition(&mut self) {
        let (lb, span) = (self.lb(), self.pick(&[300, 1200, 2500, 6000]));
        self.events.push(CutOff(lb, span));
    }

    /// Two orders at once, each on a replica that has not heard of the other.
    fn rival_drains(&mut self) {
        for _ in 0..2 {
            let (lb, ready) = (self.lb(), self.ready.clone());
            let app = self.pick(&ready);
            self.one_of(&[Drain(lb, app), Drain(lb, app), Drain(lb, app), Undrain(lb, app)]);
        }
    }

    /// The story ends with every app drained, each on another replica.
    fn standoff(&mut self) {
        let ready = self.ready.clone();
        self.events.extend(ready.iter().flat_map(|app| [Start(*app), List(*app, Ready)]));
        self.events.push(Wait(1200));
        self.events.extend(ready.iter().enumerate().map(|(lb, app)| Drain(lb % self.setup.replicas, *app)));
    }

    fn failing_disk(&mut self) {
        let (lb, span, share, count) = (self.lb(), self.span(), self.rng.usize(..100), self.rng.usize(..6));
        self.one_of(&[
            Crash(lb, span, Damage::Lost),
            Crash(lb, span, Damage::Torn(share)),
            After(lb, count, Fault::Killed(span, Damage::Lost)),
            FillDisk(lb, span + 500),
        ]);
    }

    fn strike(&mut self) {
        let (lb, span, count) = (self.lb(), self.span(), self.rng.usize(..8));
        let fault = self.pick(&[Fault::Killed(span, Damage::Intact), Fault::Cut, Fault::ReplyLost, Fault::Reloaded]);
        self.events.push(After(lb, count, fault));
    }

    fn by_hand(&mut self) {
        let (lb, app) = (self.lb(), self.app());
        let hand = self.pick(&[Hand::SetDrain, Hand::SetMaint, Hand::SetWeight(0), Hand::SetWeight(7), Hand::PutBack]);
        self.events.push(ByHand(lb, app, hand));
    }

    fn orders(&mut self) {
        let (lb, app) = (self.lb(), self.app());
        if self.setup.strategy != Strategy::Rolling && self.rng.bool() {
            return self.one_of(&[Promote(lb), RollBack(lb)]);
        }
        if self.setup.replicas > 1 && self.rng.u8(..5) == 0 {
            return self.one_of(&[PauseFleet(lb), ResumeFleet(lb)]);
        }
        self.one_of(&[
            Drain(lb, app),
            Drain(lb, app),
            Force(lb, app),
            Undrain(lb, app),
            Pause(lb),
            Resume(lb),
            Resume(lb),
        ]);
    }
}
