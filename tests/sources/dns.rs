use std::cell::Cell;
use std::io;
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::process::Command;
use std::thread;
use std::time::Duration;

use drainward_rig::*;
use tempfile::TempDir;

use crate::support::consul::Consul;
use crate::support::*;

newest_haproxy!(
    a_switch_of_srv_records_to_a_server_that_starts_late,
    address_records_are_followed_through_an_outage_of_each_nameserver,
    a_missing_name_is_told_from_a_refusal,
    a_long_answer_from_consul_is_whole,
    udp_is_used_only_until_tcp_has_worked,
);

/// The zone `lab.test`, for any number of CoreDNS servers.
struct Zone {
    dir: TempDir,
    serial: Cell<u32>,
}

impl Zone {
    fn new(records: &str) -> Self {
        let zone = Self { dir: tempfile::tempdir().unwrap(), serial: Cell::new(0) };
        zone.publish(records);
        zone
    }

    fn publish(&self, records: &str) {
        self.serial.set(self.serial.get() + 1);
        let head = format!("$ORIGIN lab.test.\n$TTL 3600\n@ SOA ns admin {} 3600 3600 3600 3600", self.serial.get());
        replace_file(&self.dir.path().join("zone"), format!("{head}\n{records}"));
    }

    fn serve(&self, port: u16) -> Process {
        let config = self.dir.path().join(format!("Corefile{port}"));
        replace_file(&config, format!("lab.test:{port} {{\nbind 127.0.0.1\nfile zone {{\nreload 100ms\n}}\n}}\n"));
        let mut command = Command::new(find_tool("coredns").unwrap());
        let server = Process::spawn("coredns", command.current_dir(&self.dir).arg("-conf").arg(config));
        until("CoreDNS listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        server
    }
}

fn srv(priority: u16, app: &App) -> String {
    let (name, address) = (app.name(), app.address());
    format!("_http._tcp.web SRV {priority} 1 {} {name}\n{name} A {}\n", address.port(), address.ip())
}

fn a_switch_of_srv_records_to_a_server_that_starts_late(version: Version) {
    if !in_lab(&["coredns"]) {
        return;
    }
    let (old, spare, new) = (App::start("old"), App::start("spare"), App::stopped("new"));
    let zone = Zone::new(&(srv(10, &old) + &srv(20, &spare)));
    let _server = zone.serve(53);
    let haproxy = balancer(version, &["web", "bare"]);
    let source = "source.dns = { srv = '_http._tcp.web.lab.test', nameservers = ['127.0.0.1'], interval = '50ms' }";
    let agent =
        Agent::setup(&haproxy).start(&format!("[backend.web]\n{source}\n[backend.bare]\n{source}\n{NO_GUARANTEES}"));
    let [safe, bare] = ["web", "bare"].map(|backend| {
        agent.until_phase(backend, [&old], "serving");
        Load::newcomers(haproxy.front(backend))
    });
    let mut regular = Client::stuck_to(haproxy.front("web"), "old");

    zone.publish(&(srv(10, &new) + &srv(20, &spare)));
    agent.until_phase("web", [&old], "held");
    until("requests fail without the floor", || bare.tally().failures() > 0);
    new.listen();
    agent.until_phase("web", [&old], "draining");

    assert_eq!(regular.get().served_by(), "old");
    assert_eq!(safe.next(20).apps(), ["new"]);
    assert_eq!(safe.stop().assert_clean().apps(), ["new", "old"]);
}

fn address_records_are_followed_through_an_outage_of_each_nameserver(version: Version) {
    if !in_lab(&["coredns"]) {
        return;
    }
    let at = |name, ip: &str| App::start_at(name, SocketAddr::new(ip.parse().unwrap(), 8080));
    let (a, b, six) = (at("a", "127.0.9.1"), at("b", "127.0.9.2"), at("six", "::1"));
    let zone = Zone::new("web A 127.0.9.1\nweb AAAA ::1\n");
    let (first, second) = (zone.serve(5301), zone.serve(5302));
    let haproxy = balancer(version, &["web"]);
    let agent = Agent::setup(&haproxy).start(
        "[backend.web.source.dns]
        host = '{backend}.lab.test'
        port = 8080
        nameservers = ['127.0.0.1:5301', '127.0.0.1:5302']
        interval = '50ms'",
    );
    agent.until_phase("web", [&a], "serving");
    let load = Load::newcomers(haproxy.front("web"));

    drop(first);
    zone.publish("web A 127.0.9.1\nweb A 127.0.9.2\n");
    agent.until_phase("web", [&b], "serving");
    drop(second);
    agent.until_error("web", "no answer for the A records of `web.lab.test`");
    assert_eq!(load.next(20).apps(), ["a", "b"]);
    zone.publish("web AAAA ::1\n");
    let _first = zone.serve(5301);

    agent.until_phase("web", [&a, &b], "draining");
    assert_eq!(load.next(20).apps(), [six.name()]);
    load.stop().assert_clean();
}

fn a_missing_name_is_told_from_a_refusal(version: Version) {
    if !in_lab(&["coredns"]) {
        return;
    }
    let app = App::start("a");
    let zone = Zone::new(&(srv(1, &app) + "_http._tcp.web SRV 1 1 80 dangling\n"));
    let _server = zone.serve(53);
    let haproxy = balancer(version, &["web", "misspelt", "foreign"]);
    let agent = Agent::setup(&haproxy).start(
        "[backend]
        web.source.dns = { srv = '_http._tcp.web.lab.test', nameservers = ['127.0.0.1'] }
        misspelt.source.dns = { srv = 'wbe.lab.test', nameservers = ['127.0.0.1'] }
        foreign.source.dns = { srv = 'web.other.test', nameservers = ['127.0.0.1'] }",
    );

    agent.until_phase("web", [&app], "serving");
    agent.until_warning("web", "`dangling.lab.test.` has no A or AAAA record");
    agent.until_warning("misspelt", "`wbe.lab.test` has no SRV record");
    agent.until_error("foreign", "Refused");
}

/// Consul gives 3 of these over UDP, or 19 with EDNS, and does not say so. It also closes a TCP connection after 128
/// questions, which the fast poll soon reaches.
fn a_long_answer_from_consul_is_whole(version: Version) {
    if !in_lab(&["consul"]) {
        return;
    }
    let consul = Consul::start();
    let apps: Vec<App> = (0..24).map(|number| App::start(&format!("app{number}"))).collect();
    apps.iter().for_each(|app| consul.register("web", app));
    let haproxy = balancer(version, &["web"]);
    let source = "{ srv = 'web.service.consul', nameservers = ['127.0.0.1:8600'], interval = '10ms' }";
    let agent = Agent::setup(&haproxy).start(&format!("[backend.web]\nsource.dns = {source}"));

    agent.until_phase("web", &apps, "serving");

    holds_for(Duration::from_secs(3), "all of them serve", || agent.status().count("web", "serving") == apps.len());
    assert!(!agent.log().contains("no answer"), "{}", agent.log());
}

fn udp_is_used_only_until_tcp_has_worked(version: Version) {
    if !in_lab(&["coredns"]) {
        return;
    }
    let app = App::start("a");
    let zone = Zone::new(&srv(1, &app));
    let _server = zone.serve(5301);
    let (front, back) = (UdpSocket::bind("127.0.0.1:53").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    thread::spawn(move || -> io::Result<()> {
        let mut packet = [0; 4096];
        loop {
            let (length, client) = front.recv_from(&mut packet)?;
            back.send_to(&packet[..length], "127.0.0.1:5301")?;
            let length = back.recv(&mut packet)?;
            front.send_to(&packet[..length], client)?;
        }
    });
    let haproxy = balancer(version.clone(), &["web"]);
    let source = "{ srv = '_http._tcp.web.lab.test', nameservers = ['127.0.0.1'], interval = '50ms' }";
    let agent = Agent::setup(&haproxy).start(&format!("[backend.web]\nsource.dns = {source}"));
    agent.until_phase("web", [&app], "serving");
    agent.until_warning("web", "only over UDP");

    let tcp =
        Haproxy::setup(version).sections("listen dns\nmode tcp\nbind 127.0.0.1:53\nserver dns 127.0.0.1:5301").start();
    agent.until_status("the warning is gone", |status| status.backend("web")["warnings"][0].is_null());
    drop(tcp);

    agent.until_error("web", "can be reached over TCP");
    assert_eq!(Client::new(haproxy.front("web")).get().served_by(), "a");
}
