//! One file for each kind of measure.

mod bulk;
mod deploys;
pub mod docker;
mod footprint;
mod growth;
mod lane;
mod orders;
mod polls;
mod reaction;
mod traffic;
mod wait;
mod why;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Full,
    /// Enough to see a large change, and too little to quote.
    Quick,
}

impl Effort {
    fn pick<T>(self, full: T, quick: T) -> T {
        if self == Self::Full { full } else { quick }
    }
}

pub struct Measure {
    pub name: &'static str,
    pub title: &'static str,
    pub run: fn(Effort),
}

pub const MEASURES: [Measure; 16] = [
    Measure { name: "deploys", title: "failed requests and lost sessions", run: deploys::run },
    Measure { name: "docker", title: "containers behind HAProxy, Traefik and Caddy", run: docker::run },
    Measure { name: "file", title: "from a file's change to the drain", run: reaction::file },
    Measure { name: "kubernetes", title: "from a write to an EndpointSlice to the drain", run: reaction::kubernetes },
    Measure { name: "consul", title: "from a write to Consul's catalog to the drain", run: reaction::consul },
    Measure { name: "crowd", title: "one change among many backends", run: reaction::crowd },
    Measure { name: "replace", title: "replacing 1,000 servers at once", run: bulk::replace },
    Measure { name: "cutover", title: "the window in which both versions take new clients", run: bulk::cutover },
    Measure { name: "wait", title: "from the last connection's end to `wait --drained`", run: wait::run },
    Measure { name: "orders", title: "from an order on one replica to the drain on all three", run: orders::run },
    Measure { name: "why", title: "latency while `why` lists 50,000 streams", run: why::run },
    Measure { name: "polls", title: "CPU with 1,000 open long polls", run: polls::run },
    Measure { name: "rest", title: "CPU at rest with 1,000 servers", run: footprint::rest },
    Measure { name: "memory", title: "resident memory", run: footprint::memory },
    Measure { name: "growth", title: "the agent's CPU and memory at ten times the size", run: growth::run },
    Measure { name: "traffic", title: "throughput and latency during constant churn", run: traffic::run },
];
