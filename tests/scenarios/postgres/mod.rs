//! The recipe of docs/databases.md, with haproxy/postgres.cfg on a real primary and two replicas.

mod cluster;

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use cluster::{Node, query};
use drainward_rig::*;

newest_haproxy!(replicas_are_restarted_in_turn_and_a_failover_needs_no_agent);

const WRITE: &str = "insert into log values (1); select pg_sleep(0.1); select inet_server_addr()";
const READ: &str = "select pg_sleep(0.1); select inet_server_addr()";

/// Ends the clients' work even if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Returns who answered. Any failure fails the test.
fn keep_asking(front: SocketAddr, sql: &str, is_over: &AtomicBool) -> BTreeSet<String> {
    let ask = || (!is_over.load(Ordering::Relaxed)).then(|| query(front, sql).expect("no query fails"));
    std::iter::from_fn(ask).collect()
}

fn shipped_config(dir: &std::path::Path, fronts: [SocketAddr; 2], nodes: &[Node], check_port: u16) -> String {
    let mut text = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/haproxy/postgres.cfg")).unwrap();
    for (number, node) in (1..).zip(nodes) {
        text = text.replace(&format!("10.0.0.{number}:5432"), &node.address.to_string());
    }
    for folder in ["/run/haproxy", "/var/lib/drainward"] {
        text = text.replace(folder, dir.to_str().unwrap());
    }
    let text = text
        .replace("bind :5000", &format!("bind {}", fronts[0]))
        .replace("bind :5001", &format!("bind {}", fronts[1]));
    text.replace("port 8008", &format!("port {check_port}")).replace("retries 3", "retries 0")
}

fn replicas_are_restarted_in_turn_and_a_failover_needs_no_agent(version: Version) {
    let Some(programs) = cluster::programs() else { return };
    let check_port = free_address().port();
    let primary = Node::start(&programs, None, check_port);
    query(primary.address, "create table log (n int)").unwrap();
    let [second, third] = [(); 2].map(|()| Node::start(&programs, Some(&primary), check_port));
    let mut nodes = [primary, second, third];
    let ips = nodes.each_ref().map(|node| node.address.ip().to_string());
    let fronts @ [writer, readers] = [free_address(), free_address()];
    let setup = Haproxy::setup(version).state_file();
    let config = shipped_config(setup.dir(), fronts, &nodes, check_port);
    let mut haproxy = setup.whole_config(&config).start();
    let mut agent =
        Agent::setup(&haproxy).start("[defaults]\ncheck_means = 'role'\n[backend.writer]\n[backend.readers]");
    agent.until_status("the roles are known", |status| {
        let up = |backend| status.servers(backend).iter().filter(|server| server["up"] == true).count();
        (up("writer"), up("readers")) == (1, 2) && status.backend("readers")["proven"] == 2
    });
    assert!(!agent.cli(&["check"]).succeeded().stdout.contains("role"));

    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let stop = Stop(&is_over);
        let clients = [(writer, WRITE), (readers, READ), (readers, READ)].map(|(front, sql)| {
            let is_over = &is_over;
            scope.spawn(move || keep_asking(front, sql, is_over))
        });
        agent.cli(&["drain", "db1"]).exited(1).saying("floor");
        for (name, node) in ["db2", "db3"].into_iter().zip(&mut nodes[1..]) {
            agent.cli(&["drain", name, "--wait"]).succeeded();
            node.stop();
            node.run();
            agent.cli(&["undrain", name, "--wait"]).succeeded();
        }
        until("the last one reads again", || query(readers, READ).unwrap() == ips[2]);
        drop(stop);
        let [wrote, read, read_too] = clients.map(|client| client.join().unwrap());
        assert_eq!(Vec::from_iter(wrote), ips[..1]);
        assert_eq!(&read | &read_too, BTreeSet::from_iter(ips[1..].to_vec()));
    });

    agent.terminate();
    haproxy.reload();
    nodes[0].stop();
    query(nodes[2].address, "select pg_promote()").unwrap();
    until("HAProxy's checks have seen it", || {
        let is_up = |node: &Node| haproxy.server("writer", node.address).unwrap().takes_new_clients();
        !is_up(&nodes[0]) && is_up(&nodes[2])
    });
    assert_eq!([(); 4].map(|()| query(writer, WRITE).unwrap()), [ips[2].as_str(); 4]);
}
