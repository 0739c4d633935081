//! The planner as a whole, on what HAProxy shows from one look to the next.

use std::collections::BTreeMap;
use std::time::Duration;

use super::*;
use crate::model::{
    Address, Admin, AdminSetting, Backend, Check, Endpoint, EndpointState, Health, Listing, Load, MinCapacity, Origin,
    Peers, Policy, Server, Strategy, Time,
};

const SERVING: AdminSetting = AdminSetting { admin: Admin::Ready, weight: 10 };

/// The declared servers `old` and `new`, both serving and proven.
struct Bench {
    policy: Policy,
    backend: Backend,
    memory: Memory,
    generation: u64,
    now: Time,
    /// What the source says of `old`.
    old: Endpoint,
}

fn address(id: u32) -> Address {
    format!("10.0.0.{id}:80").parse().unwrap()
}

fn server(name: &str, id: u32) -> Server {
    Server {
        name: name.parse().unwrap(),
        id,
        origin: Origin::Declared,
        address: Some(address(id)),
        ip: Some(address(id).ip()),
        port: 80,
        host: None,
        srv_record: None,
        filled_by_dns: false,
        shares_name: false,
        setting: SERVING,
        imposed: Admin::Ready,
        configured_weight: 10,
        disabled_in_config: false,
        health: Health::Up,
        is_ramping: false,
        seconds_in_state: 60,
        check: Check::On,
        last_check_passed: Some(true),
        has_external_check: false,
        agent_check: Check::Absent,
        drain_moves_queue: false,
        backup: false,
        tracks: None,
        tls: false,
        cookie: None,
        load: Some(Box::new(Load { verified: true, ..Load::default() })),
    }
}

impl Bench {
    fn new() -> Self {
        let mut bench = Self {
            policy: Policy { min_capacity: MinCapacity::Servers(1), ..Policy::default() },
            backend: Backend { servers: vec![server("old", 1), server("new", 2)], ..Backend::default() },
            memory: Memory::default(),
            generation: 1,
            now: Time(1_000_000),
            old: Endpoint::new(address(1), EndpointState::Ready),
        };
        assert_eq!(bench.look(), "serving serving");
        bench.old.state = EndpointState::Terminating;
        bench
    }

    /// A minute later: each server's phase, and then the steps.
    fn look(&mut self) -> String {
        self.now = Time(self.now.0 + 60_000);
        let endpoints = [self.old.clone(), Endpoint::new(address(2), EndpointState::Ready)];
        let facts = Facts {
            orders: &[],
            arrival: Arrival::Over,
            now: self.now,
            generation: self.generation,
            policy: &self.policy,
            backend: &self.backend,
            wanted: Wanted::Listed(&Listing::new(endpoints)),
            probed: &BTreeMap::new(),
            peers: Peers::Known(&[]),
        };
        let Plan { steps, report } = plan(&facts, &mut self.memory);
        let phases: Vec<&str> = report.servers.iter().map(|server| server.phase.as_str()).collect();
        steps.iter().fold(phases.join(" "), |text, step| format!("{text}; {}: {}", step.server, step.action))
    }

    fn look_with_old_at(&mut self, setting: AdminSetting) -> String {
        self.backend.servers[0].setting = setting;
        self.look()
    }

    /// The retirement of `old` has been sent.
    fn about_to_retire() -> Self {
        let mut bench = Self::new();
        bench.look();
        bench.look_with_old_at(AdminSetting::DRAIN);
        assert_eq!(bench.look(), "draining serving; old: set state maint");
        bench
    }
}

#[test]
fn a_phase_changes_when_haproxy_shows_it() {
    let mut bench = Bench::new();
    assert_eq!(bench.look(), "serving serving; old: set weight 0, state drain");
    assert_eq!(bench.look(), "serving serving; old: set weight 0, state drain");
    assert_eq!(bench.look_with_old_at(AdminSetting::WEIGHTLESS), "draining serving; old: set state drain");
    assert_eq!(bench.look_with_old_at(AdminSetting::DRAIN), "draining serving; old: set state maint");
    assert_eq!(bench.look_with_old_at(AdminSetting::MAINT), "retired serving");
}

#[test]
fn a_retirement_that_was_never_made_is_judged_again() {
    let mut bench = Bench::about_to_retire();
    bench.backend.servers[0].load = Some(Box::new(Load { connections: 1, ..Load::default() }));
    assert_eq!(bench.look(), "draining serving");

    let mut bench = Bench::about_to_retire();
    bench.backend.servers[1].health = Health::Down;
    assert_eq!(bench.look(), "draining serving; old: set weight 10, state ready");
    assert_eq!(bench.look_with_old_at(SERVING), "held serving");
}

#[test]
fn a_pause_keeps_a_step_that_was_never_made_out_of_the_files_for_a_reload() {
    let mut bench = Bench::about_to_retire();
    bench.memory.state.paused = true;
    assert_eq!(bench.look(), "draining serving");
    assert_eq!(bench.memory.records().next().unwrap().setting, AdminSetting::DRAIN);
}

#[test]
fn a_server_that_a_reload_puts_back_is_taken_out_only_if_another_works() {
    for (new_is, expected) in
        [(Health::Up, "serving serving; old: set weight 0, state drain"), (Health::Down, "held serving")]
    {
        let mut bench = Bench::about_to_retire();
        assert_eq!(bench.look_with_old_at(AdminSetting::MAINT), "retired serving");
        bench.generation += 1;
        bench.backend.servers[0].load = None;
        bench.backend.servers[1].health = new_is;
        assert_eq!(bench.look_with_old_at(SERVING), expected);
    }
}

#[test]
fn a_dead_server_that_has_got_only_as_far_as_weight_zero_is_not_shown_as_serving() {
    let mut bench = Bench::new();
    bench.old.address = address(3);
    bench.backend.servers[0].health = Health::Down;
    bench.backend.servers[0].last_check_passed = Some(false);
    assert_eq!(bench.look(), "serving serving; old: set weight 0, state maint");
    assert_eq!(bench.look_with_old_at(AdminSetting::WEIGHTLESS), "draining serving; old: set state maint");
}

#[test]
fn a_drain_starts_again_if_a_reload_may_have_hidden_a_return_to_service() {
    let mut bench = Bench::new();
    bench.policy.drain_timeout = Duration::from_secs(150);
    bench.backend.servers[0].load = Some(Box::new(Load { connections: 1, ..Load::default() }));
    bench.look();
    assert_eq!(bench.look_with_old_at(AdminSetting::DRAIN), "draining serving");
    let new = bench.backend.servers[1].clone();
    bench.backend.servers[1].health = Health::Down;
    assert_eq!(bench.look(), "draining serving; old: set weight 10, state ready");

    bench.generation += 1;
    bench.backend.servers[1] = new;
    assert_eq!(bench.look(), "draining serving");
}

#[test]
fn a_standby_that_a_reload_puts_in_stays_until_the_server_that_the_reload_lost_is_back() {
    let mut bench = Bench::new();
    bench.policy.strategy = Strategy::Cutover;
    bench.backend.can_add_servers = true;
    bench.backend.servers[1].origin = Origin::Added;
    bench.old.state = EndpointState::Ready;
    bench.old.version = Some("v2".into());
    bench.generation += 1;
    bench.look();
    assert_eq!(bench.look_with_old_at(AdminSetting::DRAIN), "standby serving");

    bench.generation += 1;
    let new = bench.backend.servers.remove(1);
    assert_eq!(bench.look_with_old_at(SERVING), "serving serving; dw-10.0.0.2:80: add a server at 10.0.0.2:80");
    bench.backend.servers.push(new);
    assert_eq!(bench.look(), "serving serving; old: set weight 0, state drain");
}
