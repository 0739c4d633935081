//! The parsers and the planner at 100, 1,000 and 10,000 servers. Equal throughput at each size is linear growth.

use std::collections::BTreeMap;
use std::time::Duration;

use criterion::{BatchSize, Bencher, BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use drainward::internals::haproxy::{parse_servers, parse_stat};
use drainward::internals::model::{Backend, Endpoint, EndpointState, Listing, Load, Peers, Policy, Time};
use drainward::internals::plan::{Arrival, Facts, Memory, Plan, Wanted, plan};
use drainward::internals::source::document;

fn at_each_size(criterion: &mut Criterion, name: &str, measure: impl Fn(&mut Bencher<'_>, usize)) {
    let mut group = criterion.benchmark_group(name);
    group.sample_size(20).warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(3));
    for size in [100, 1000, 10_000] {
        group.throughput(Throughput::Elements(size as u64));
        group.bench_function(BenchmarkId::from_parameter(size), |bencher| measure(bencher, size));
    }
}

fn ip(number: usize) -> String {
    format!("10.0.{}.{}", number / 250, 1 + number % 250)
}

/// `line` for each server, with its `{id}` and `{ip}`.
fn lines(size: usize, line: &str) -> String {
    (0..size).map(|number| line.replace("{id}", &(number + 1).to_string()).replace("{ip}", &ip(number))).collect()
}

fn state(size: usize) -> String {
    let header = "1\n# be_id be_name srv_id srv_name srv_addr srv_op_state srv_admin_state srv_uweight srv_iweight \
        srv_time_since_last_change srv_check_status srv_check_result srv_check_health srv_check_state srv_agent_state \
        bk_f_forced_id srv_f_forced_id srv_fqdn srv_port srvrecord srv_use_ssl srv_check_port\n";
    header.to_owned() + &lines(size, "3 web {id} dw-{ip}:8080 {ip} 2 0 100 100 60 15 3 4 6 0 0 0 - 8080 - 0 0\n")
}

fn stat(size: usize) -> String {
    let unused: String = (0..60).map(|column| format!("unused{column},")).collect();
    let header = format!(
        "# pxname,svname,{unused}type,iid,sid,qcur,scur,stot,status,bck,tracked,check_status,econ,eresp,wredis,hrsp_5xx,addr\n"
    );
    header
        + &lines(size, &format!("web,s{{id}},{}2,3,{{id}},0,4,5000,UP,0,,L7OK,0,0,0,0,{{ip}}:8080\n", "0,".repeat(60)))
}

fn parsers(criterion: &mut Criterion) {
    at_each_size(criterion, "show servers state", |bencher, size| {
        let reply = state(size);
        bencher.iter(|| parse_servers(reply.as_bytes()).unwrap());
    });
    at_each_size(criterion, "show stat", |bencher, size| {
        let reply = stat(size);
        bencher.iter(|| parse_stat(reply.as_bytes()).unwrap());
    });
    let formats = [
        ("list as text", "", "{ip}:8080 ready\n", ""),
        ("list as JSON", "[", "{\"address\": \"{ip}:8080\", \"state\": \"ready\"},\n", "\"10.1.0.1:8080\"]"),
        ("list as YAML", "", "- { address: {ip}:8080, state: ready }\n", ""),
    ];
    for (name, opening, line, ending) in formats {
        at_each_size(criterion, name, |bencher, size| {
            let list = [opening, &lines(size, line), ending].concat();
            bencher.iter(|| document::parse(list.as_bytes()).unwrap());
        });
    }
}

/// `size` ready endpoints, of which the first `leaving` are terminating and have a replacement.
fn listing(size: usize, leaving: usize) -> Listing {
    let endpoint = |number| {
        let state = if number < leaving { EndpointState::Terminating } else { EndpointState::Ready };
        Endpoint::new(format!("{}:8080", ip(number)).parse().unwrap(), state)
    };
    Listing::new((0..size + leaving).map(endpoint))
}

fn plan_for(backend: &Backend, listing: &Listing, memory: &mut Memory, now: Time) -> Plan {
    let (policy, probed, wanted) = (&Policy::default(), &BTreeMap::new(), Wanted::Listed(listing));
    plan(
        &Facts {
            now,
            generation: 1,
            policy,
            backend,
            wanted,
            probed,
            peers: Peers::Known(&[]),
            orders: &[],
            arrival: Arrival::Over,
        },
        memory,
    )
}

/// A backend at rest, and the change that is planned for it.
struct Change {
    backend: Backend,
    memory: Memory,
    listing: Listing,
}

impl Change {
    fn new(size: usize, most_leaving: usize) -> Self {
        let mut servers = parse_servers(state(size).as_bytes()).unwrap().unwrap();
        servers.iter_mut().for_each(|server| server.load = Some(Box::new(Load { verified: true, ..Load::default() })));
        let backend = Backend { servers, can_add_servers: true, ..Backend::default() };
        let mut memory = Memory::default();
        let at_rest = plan_for(&backend, &listing(size, 0), &mut memory, Time(1000));
        assert_eq!((at_rest.steps.len(), at_rest.report.capacity.proven), (0, size));
        let change = Self { backend, memory, listing: listing(size, size.min(most_leaving)) };
        assert!(change.plan(&mut change.memory.clone()).steps.len() >= size.min(most_leaving));
        change
    }

    fn plan(&self, memory: &mut Memory) -> Plan {
        plan_for(&self.backend, &self.listing, memory, Time(2000))
    }
}

fn planner(criterion: &mut Criterion) {
    for (name, most_leaving) in [("plan one replacement", 1), ("plan the replacement of all", usize::MAX)] {
        at_each_size(criterion, name, |bencher, size| {
            let change = Change::new(size, most_leaving);
            bencher.iter_batched_ref(|| change.memory.clone(), |memory| change.plan(memory), BatchSize::LargeInput);
        });
        // A small backend that is planned over and over stays in the processor's cache, and a large one does not. With
        // the same number of servers in all, each size has the same share of it, and equal times are linear growth.
        at_each_size(criterion, &format!("{name}, in backends of 10,000 servers together"), |bencher, size| {
            let changes: Vec<Change> = (0..10_000 / size).map(|_| Change::new(size, most_leaving)).collect();
            let memories = || changes.iter().map(|change| change.memory.clone()).collect::<Vec<Memory>>();
            let plan_each = |memories: &mut Vec<Memory>| {
                changes.iter().zip(memories).map(|(change, memory)| change.plan(memory)).collect::<Vec<Plan>>()
            };
            bencher.iter_batched_ref(memories, plan_each, BatchSize::LargeInput);
        });
    }
}

criterion_group!(scaling, parsers, planner);
criterion_main!(scaling);
