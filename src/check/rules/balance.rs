//! Whether the balance algorithm obeys weights, and what happens to a connection that is refused.

use super::{Rule, Subject};
use crate::check::{Finding, Level};
use crate::model::{Mode, Strategy};

pub(super) const RULES: &[Rule] = &[static_algorithm, hash_affinity, canary_shares, redispatch];

impl Subject<'_> {
    /// As the socket names it, without its arguments.
    fn algorithm(&self) -> &str {
        let proxy = self.evidence.live.catalog.backends.get(&self.preview.name);
        proxy.and_then(|proxy| proxy.algorithm.as_ref()).map_or("", |name| name.as_str())
    }

    fn hashes(&self) -> bool {
        matches!(self.algorithm(), "source" | "uri" | "url_param" | "hdr" | "rdp-cookie" | "hash")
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
    let consistent = it.setting("hash-type").is_some_and(|line| line.word(1) == Some("consistent"));
    let finding = match algorithm {
        "static-rr" => Finding::new(level, "static-balance", format!("`balance static-rr` refuses {refuses}"))
            .fix("write `balance roundrobin`"),
        _ if !it.hashes() || consistent => return None,
        _ => {
            let level = if it.section.is_some() { level } else { Level::Unseen };
            Finding::new(
                level,
                "static-balance",
                format!("without `hash-type consistent`, `balance {algorithm}` refuses {refuses}"),
            )
            .fix("add `hash-type consistent`")
        }
    };
    Some(finding.at(it.line_for("balance")))
}

fn hash_affinity(it: &Subject<'_>) -> Option<Finding> {
    (it.hashes() && !it.has_persistence()).then(|| {
        let why = format!("`balance {}` moves a server's clients away as soon as it drains", it.algorithm());
        let fix = "if they have sessions to keep, add a `cookie` line, or a `stick-table` and `stick on`";
        Finding::warning("hash-affinity", why).fix(fix).at(it.line_for("balance"))
    })
}

fn canary_shares(it: &Subject<'_>) -> Option<Finding> {
    let (level, why) = match it.algorithm() {
        _ if it.policy.strategy != Strategy::Canary => return None,
        "first" => (Level::Error, "`balance first` ignores weights, so a canary gets none of the clients or all"),
        "leastconn" => {
            (Level::Warning, "`balance leastconn` weighs open connections, so a canary's share is not its step's")
        }
        _ => return None,
    };
    Some(Finding::new(level, "canary-balance", why).fix("write `balance roundrobin`").at(it.line_for("balance")))
}

fn redispatch(it: &Subject<'_>) -> Option<Finding> {
    it.section?;
    let no_retries = it.setting("retries").filter(|line| line.word(1) == Some("0"));
    let redispatches = it.setting("option redispatch").is_some_and(|line| line.word(2) != Some("0"));
    (no_retries.is_some() || !redispatches).then(|| {
        let why =
            "a server that dies between two checks, or that a reload adds unchecked, fails the requests sent to it";
        let fix = "write `retries 3` and `option redispatch 1`";
        Finding::warning("redispatch", why).fix(fix).at(no_retries.or(it.line_for("option redispatch")))
    })
}
