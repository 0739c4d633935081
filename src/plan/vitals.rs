//! Whether a server is proven, and for how long it has been idle or dead.

use std::time::Duration;

use super::Facts;
use super::memory::{Live, Proof, Record};
use crate::model::{Admin, Check, Counters, Health, Load, Phase, Server, Sight, Time};

/// The server is in a new process, or in none.
pub(super) fn start_over(record: &mut Record, now: Time) {
    // The old process took its last counts with it, so the time since they were read does not count as idle. Starting
    // again from zero would let frequent reloads keep a drain from ever ending.
    let idle_since = record.live.idle_since.map(|since| since + now.since(record.live.counted_at));
    let counted_before_reload = record.live.counted_before_reload.or(Some(record.live.counted_at));
    record.live = Live { idle_since, counted_before_reload, counted_at: now, ..Live::default() };
    if record.proof == Proof::Awaited {
        record.proof = Proof::None;
    }
}

/// Returns the server's traffic since the last look.
pub(super) fn update(record: &mut Record, server: &Server, facts: &Facts<'_>) -> Counters {
    let probed = facts.probe_of(server);
    if probed == Some(false) || server.in_maint() {
        record.live.vouched = false;
    }
    record.proof = proof(record, server, probed);

    let live = &mut record.live;
    let failing = server.health == Health::Down && !server.in_maint();
    let unused = server.load.map_or(live.connections.unwrap_or(0), |load| load.connections) == 0;
    live.down_since = (failing && unused).then(|| live.down_since.unwrap_or(facts.now));

    let open_to_clients = server.setting.in_service() && server.imposed == Admin::Ready;
    if open_to_clients {
        (live.idle_since, live.emptied) = (None, false);
    }
    let Some(load) = server.load else { return Counters::default() };
    let busy = load.connections > 0 || open_to_clients || load.old_workers == Sight::Lost;
    // With no connection open a request may still have come and gone.
    let before = live.activity.replace(load.activity);
    let visited = match live.counted_before_reload.take() {
        Some(counted_at) => was_visited_within(facts.now.since(counted_at), &load),
        None => before != Some(load.activity),
    };
    live.idle_since = (!busy).then(|| live.idle_since.filter(|_| !visited).unwrap_or(facts.now));
    (live.connections, live.counted_at) = (Some(load.connections), facts.now);
    live.emptied = server.in_maint() && load.connections == 0;
    let before = live.counters.replace(load.counters).unwrap_or(load.counters);
    Counters {
        requests: load.counters.requests.saturating_sub(before.requests),
        errors: load.counters.errors.saturating_sub(before.errors),
    }
}

/// For the first count in a process, which starts above zero with `stats-file` or `shm-stats-file`.
fn was_visited_within(span: Duration, load: &Load) -> bool {
    // HAProxy's whole seconds can overstate the time by almost one.
    load.activity > 0 && load.last_request.is_some_and(|ago| ago < span + Duration::from_secs(1))
}

fn proof(record: &Record, server: &Server, probed: Option<bool>) -> Proof {
    let given_if = |passed: bool| if passed { Proof::Given } else { Proof::None };
    let coming_back = record.pending.is_some() && record.setting.admin != Admin::Maint;
    let connects = probed == Some(true) || server.address.is_none();

    if server.is_unchecked() {
        return match record.phase {
            Phase::Joining => given_if(connects),
            _ if server.in_maint() && !coming_back => Proof::None,
            _ => given_if(record.proof == Proof::Given || connects),
        };
    }
    if server.in_maint() {
        return given_if(record.proof == Proof::Given && coming_back && server.imposed != Admin::Maint);
    }
    if server.health == Health::Down {
        return if record.proof == Proof::None && record.phase == Phase::Joining && server.check == Check::Off {
            Proof::None
        } else {
            Proof::Awaited
        };
    }
    let checked = server.check == Check::On && server.last_check_passed == Some(true);
    let verified = server.load.is_some_and(|load| load.verified);
    // A person, or `drain_checks`, has turned the check off.
    let by_probe = server.check == Check::Off && record.phase != Phase::Joining && connects;
    // Until `health down` is confirmed, a full count of passes may be one that was there before.
    let found_working = verified && record.phase != Phase::Joining;
    let tracked = verified && server.tracks.is_some();
    let risen = record.proof == Proof::Awaited && checked;
    given_if(record.proof == Proof::Given || risen || found_working || tracked || by_probe || record.live.vouched)
}
