//! Whether the balance algorithm obeys weights, and what happens to a connection that is refused.

use std::collections::BTreeSet;

use super::subject::{Rule, Subject};
use crate::haproxy::cfg::Options;
use crate::model::{Mode, Strategy};
use crate::setup::check::{Finding, Level};
use crate::setup::sessions::is_hash;

pub(super) const RULES: &[Rule] =
    &[static_algorithm, sticky_at_reload, hash_affinity, hash_key, canary_shares, redispatch];

/// No change of a hash leaves every key where it is.
const MOVES_KEYS: &str = "That moves most keys to another server once, so choose the moment";

impl Subject<'_> {
    /// Without its arguments.
    pub(super) fn algorithm(&self) -> &str {
        let proxy = self.evidence.live.catalog.backends.get(&self.preview.name);
        let shown = proxy.and_then(|proxy| proxy.algorithm.as_ref()).map_or("", |name| name.as_str());
        // The socket has no name for `random` and `sticky`.
        if shown != "unknown" {
            return shown;
        }
        let written = self.setting("balance").and_then(|line| line.word(1)?.split('(').next());
        written.unwrap_or(shown)
    }

    fn hashes_consistently(&self) -> bool {
        self.setting("hash-type").is_some_and(|line| line.word(1) == Some("consistent"))
    }

    pub(super) fn has_static_balance(&self) -> bool {
        self.algorithm() == "static-rr" || (self.hashes() && !self.hashes_consistently())
    }

    /// `hash-key addr` gives the endpoints of one machine the same place.
    fn has_endpoints_on_one_machine(&self) -> bool {
        let mut machines = BTreeSet::new();
        let mut endpoints = self.preview.view.listing.iter().flat_map(|listing| listing.endpoints());
        endpoints.any(|endpoint| !machines.insert(endpoint.address.ip()))
    }

    fn hashes(&self) -> bool {
        is_hash(self.algorithm())
    }
}

fn static_algorithm(it: &Subject<'_>) -> Option<Finding> {
    let mut listed = it.preview.view.listing.iter().flat_map(|listing| listing.endpoints());
    let (level, refuses) = match () {
        () if it.mode == Mode::Dynamic => (Level::Error, "`add server`"),
        () if it.policy.strategy == Strategy::Canary => (Level::Error, "the weights that a canary needs"),
        () if listed.any(|endpoint| endpoint.weight.is_some()) => (Level::Warning, "the source's weights"),
        () => return None,
    };
    let algorithm = it.algorithm();
    let finding = match algorithm {
        "static-rr" => Finding::new(level, "static-balance", format!("`balance static-rr` refuses {refuses}"))
            .fix("write `balance roundrobin`"),
        _ if !it.hashes() || it.hashes_consistently() => return None,
        _ => {
            let level = if it.section.is_some() { level } else { Level::Unseen };
            Finding::new(
                level,
                "static-balance",
                format!("without `hash-type consistent`, `balance {algorithm}` refuses {refuses}"),
            )
            .fix(format!("add `hash-type consistent`. {MOVES_KEYS}"))
        }
    };
    Some(finding.at(it.line_for("balance")))
}

fn sticky_at_reload(it: &Subject<'_>) -> Option<Finding> {
    if it.algorithm() != "sticky" || it.mode != Mode::Dynamic {
        return None;
    }
    let why = "`balance sticky` ignores the `weight 0` by which a `backend_file` keeps a draining server out, so a \
        reload gives it new clients";
    Some(Finding::error("static-balance", why).fix("give the backend slots").at(it.line_for("balance")))
}

fn hash_affinity(it: &Subject<'_>) -> Option<Finding> {
    // With one server in service, the hash chooses nothing.
    let has_choice = it.has_source() || it.servers().nth(1).is_some();
    (it.hashes() && has_choice && !it.has_persistence()).then(|| {
        let why = "clients stick by a hash alone, so they move to other servers as soon as one drains";
        let fix = "if they have sessions to keep, add a `stick-table` with `peers`, and `stick on` what the hash takes";
        Finding::warning("hash-affinity", why).fix(fix).at(it.line_for("balance"))
    })
}

/// A hash goes by the ids or the order of servers, and each replica gives its own to those that its agent brings in.
fn hash_key(it: &Subject<'_>) -> Option<Finding> {
    let has_replicas = !it.evidence.config.peers.is_empty();
    if !it.hashes() || !it.brings_servers_in() || it.section.is_none() {
        return None;
    }
    let goes_by_address = |options: &Options<'_>| match options.get("hash-key").and_then(|key| key.value) {
        Some("addr-port") => true,
        Some("addr") => !it.has_endpoints_on_one_machine(),
        _ => false,
    };
    if it.hashes_consistently() && it.newcomers().all(goes_by_address) {
        return None;
    }
    let level = match (has_replicas, it.has_persistence()) {
        (true, false) => Level::Error,
        (true, true) | (false, false) => Level::Warning,
        (false, true) => return None,
    };
    let whose = if has_replicas { "the replicas" } else { "if this HAProxy has replicas, they" };
    let why = format!(
        "{whose} send one key of `balance {}` to different servers, since each numbers its servers in its own way",
        it.algorithm()
    );
    let home = if it.added.is_some() { "`server_options`" } else { "the slots' line" };
    let fix = if it.release() < (3, 0) {
        "run HAProxy 3.0 or later, for `hash-key addr-port`; until then, declare the servers in the same order on every \
         replica, or keep clients with a `cookie` line"
            .to_owned()
    } else if it.hashes_consistently() {
        format!("add `hash-key addr-port` to {home}. {MOVES_KEYS}")
    } else {
        format!("write `hash-type consistent`, and add `hash-key addr-port` to {home}. {MOVES_KEYS}")
    };
    let slots = it.slot_lines().find(|slot| !goes_by_address(&slot.options)).map(|slot| slot.line);
    Some(Finding::new(level, "hash-key", why).fix(fix).at(slots.or(it.line_for("balance"))))
}

fn canary_shares(it: &Subject<'_>) -> Option<Finding> {
    let (level, why) = match it.algorithm() {
        _ if it.policy.strategy != Strategy::Canary => return None,
        "first" => (Level::Error, "`balance first` ignores weights, so a canary gets none of the clients or all"),
        "sticky" => (Level::Error, "`balance sticky` uses one server, so a canary gets none of the clients or all"),
        "leastconn" => {
            (Level::Warning, "`balance leastconn` weighs open connections, so a canary's share is not its step's")
        }
        _ => return None,
    };
    let fix = "set `strategy = \"cutover\"`, which needs no weights. A canary needs `balance roundrobin`";
    Some(Finding::new(level, "canary-balance", why).fix(fix).at(it.line_for("balance")))
}

fn redispatch(it: &Subject<'_>) -> Option<Finding> {
    it.section?;
    let no_retries = it.setting("retries").filter(|line| line.word(1) == Some("0"));
    let redispatches = it.setting("option redispatch").is_some_and(|line| line.word(2) != Some("0"));
    let fix = match (no_retries, redispatches) {
        (None, true) => return None,
        (None, false) => "add `option redispatch 1`",
        (Some(_), true) => "write `retries 3`",
        (Some(_), false) => "write `retries 3` and `option redispatch 1`",
    };
    if !it.has_source() {
        // A person stops these servers only after their drain, so no deploy depends on it.
        let hint = format!("a deploy needs no retries; to hide a server that crashes, {fix}");
        return (!it.is_lone()).then(|| Finding::ok("redispatch", hint));
    }
    let why = "a server that dies between two checks, or that a reload adds unchecked, fails the requests sent to it";
    Some(Finding::warning("redispatch", why).fix(fix).at(no_retries.or(it.line_for("option redispatch"))))
}
