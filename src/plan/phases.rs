//! Chooses each server's phase, and the weight and state that go with it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::member::{Intent, Member, Roster};
use super::memory::{BackendState, Ending, Presence, Proof};
use super::reason::Joining;
use super::rollout::{self, Shift};
use super::{Capacity, Facts, Reason, capacity, observe, retire};
use crate::model::{Admin, AdminSetting, Cause, Health, Mode, Origin, Phase, Strategy, Weight};

pub(super) fn choose(
    facts: &Facts<'_>,
    head: &BackendState,
    roster: &mut Roster<'_>,
    capacity: &Capacity,
    shift: Shift,
) {
    let members = &mut roster.members;
    let weights = Weights { usual: usual_weight(facts), fixed: head.fixed_weights, strategy: facts.policy.strategy };
    let restorable = facts.mode() != Mode::Declared;
    for member in members.iter_mut() {
        if member.record.presence == Presence::Lost && !restorable {
            (member.record.presence, member.record.proof) = (Presence::Absent, Proof::None);
        }
        match member.intent {
            _ if member.record.notes.freeing => member.reason = Reason::Removing,
            Intent::LeaveAlone => member.reason = left_alone(member, facts),
            Intent::Serve | Intent::StandBy => bring_in(member, &weights, facts),
            Intent::Leave(_) => {}
        }
    }

    // Servers that this plan puts in service are not counted on until they are seen there, unless versions are
    // switching, which has to be one write. But they do spare a draining server the trip back.
    let entering = members.iter().filter(|member| is_entering(member)).count();
    // One that a reload has lost cannot be part of that write.
    let restoring = members.iter().any(|member| is_entering(member) && member.server.is_none());
    let expected = capacity.proven + entering;
    let held = capacity::to_hold(facts, members, capacity, expected);
    let kept_for_now =
        if entering > 0 { capacity::to_hold(facts, members, capacity, capacity.proven) } else { Vec::new() };
    let is_bare = expected == 0 && held.is_empty();
    let mut fates: Vec<Fate> = vec![Fate::Leave; members.len()];
    for (indexes, fate) in [(kept_for_now, Fate::Wait), (held, Fate::Hold)] {
        for index in indexes {
            if let Some(place) = fates.get_mut(index) {
                *place = fate;
            }
        }
    }

    let awaited =
        |m: &Member<'_>| (m.phase() == Phase::Joining && !m.is_overdue(facts)) || m.awaits_check_with_clients();
    let joining = members.iter().filter(|member| member.live && member.is_wanted_in() && awaited(member));
    let gate = retire::Gate { capacity: *capacity, joining: joining.count(), trial: rollout::verifying(head, facts) };
    for (member, fate) in members.iter_mut().zip(fates).filter(|(member, _)| !member.record.notes.freeing) {
        let hold =
            |cause: Option<Cause>| Reason::Held { cause, capacity: *capacity, empty: facts.doubts_empty_answer() };
        match (fate, member.cause()) {
            (Fate::Hold, cause) => {
                member.set(Phase::Held, AdminSetting::serving(weights.of(member)), hold(cause), facts)
            }
            // It may be a draining server that a reload has put back in service.
            (Fate::Wait, cause @ Some(_)) if member.in_service() && (member.live || restoring) => {
                (member.target, member.reason) = (member.server.map_or(member.target, |it| it.setting), hold(cause));
            }
            (_, Some(cause)) => take_out(member, cause, &gate, facts),
            (_, None) if member.intent == Intent::StandBy && member.phase().takes_new_clients() => {
                // Joining would mark it DOWN, and so move the clients that it has.
                let keeps_clients = member.record.proof == Proof::Given || member.is_checked_and_up();
                let phase = if keeps_clients { Phase::Standby } else { Phase::Joining };
                member.set(phase, AdminSetting::DRAIN, Reason::Standby, facts);
            }
            // A reload has put it in unchecked, and nothing else would take a client.
            (_, None) if is_bare && member.intent == Intent::Serve && member.live && is_in_unproven(member) => {
                member.set(Phase::Serving, AdminSetting::serving(weights.of(member)), Reason::Unproven, facts);
            }
            (_, None) => {}
        }
    }
    if capacity.proven == 0 {
        bridge_a_reload(members);
    }
    if let Shift::Canary(share) = shift {
        rollout::share_out(members, share, facts);
    }
    for member in members.iter_mut().filter(|member| must_spare_queue(member, facts)) {
        member.target = AdminSetting::WEIGHTLESS;
    }
}

/// Where `drain` would send a server's queued clients elsewhere, it gets only weight 0 until it has gone quiet.
fn must_spare_queue(member: &Member<'_>, facts: &Facts<'_>) -> bool {
    const QUIET: Duration = Duration::from_secs(1);
    let Some(server) = member.server.filter(|server| server.drain_moves_queue) else { return false };
    let has_clients = matches!(member.phase(), Phase::Draining | Phase::Standby) && server.health != Health::Down;
    let is_quiet =
        server.load.is_some() && member.record.live.idle_since.is_some_and(|at| facts.now.since(at) >= QUIET);
    member.target == AdminSetting::DRAIN && server.setting.admin == Admin::Ready && has_clients && !is_quiet
}

/// While every server that is to take clients has yet to be put back, those that the reload left in service stay there.
fn bridge_a_reload(members: &mut [Member<'_>]) {
    let meant_in = || members.iter().filter(|member| member.target.in_service() && member.seems_alive());
    let coming = meant_in().any(|member| member.server.is_none() && member.record.live.refused.is_none());
    if !coming || meant_in().any(|member| member.server.is_some() && !member.is_backup()) {
        return;
    }
    for member in members.iter_mut().filter(|member| member.in_service() && member.seems_alive()) {
        let may_stay =
            member.cause() != Some(Cause::Forced) && !matches!(member.phase(), Phase::Manual | Phase::Retired);
        member.target = member.server.filter(|_| may_stay).map_or(member.target, |server| server.setting);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Leave,
    /// Stay as it is for one more pass.
    Wait,
    Hold,
}

fn is_entering(member: &Member<'_>) -> bool {
    let wanted =
        member.intent == Intent::Serve && member.live && member.phase() == Phase::Serving && !member.is_backup();
    wanted && !member.counted && member.works() && member.record.live.refused.is_none()
}

fn is_in_unproven(member: &Member<'_>) -> bool {
    member.phase() == Phase::Joining && member.in_service() && member.seems_alive()
}

fn left_alone(member: &Member<'_>, facts: &Facts<'_>) -> Reason {
    match member.server {
        Some(server) if server.shares_name => Reason::SharesName,
        Some(server) if observe::is_ignored(server, facts) => Reason::Ignored,
        Some(server) if !member.managed && server.backup => Reason::Backup,
        Some(_) if !member.managed => Reason::Unlistable,
        None if member.record.presence == Presence::Absent => Reason::Deleted,
        _ => Reason::Manual(member.record.setting),
    }
}

fn bring_in(member: &mut Member<'_>, weights: &Weights, facts: &Facts<'_>) {
    let proven = member.record.proof == Proof::Given;
    // A server that fails its check stays in service: HAProxy routes around it, and brings it back by itself.
    let stays = member.phase().takes_new_clients() && member.in_service();
    if member.intent == Intent::StandBy && stays {
        // The floor decides whether it can go.
    } else if member.intent == Intent::StandBy && proven {
        member.set(Phase::Standby, AdminSetting::DRAIN, Reason::Standby, facts);
    } else if proven || stays {
        let reason = match member.server {
            Some(server) if stays && server.health == Health::Down => Reason::Failing,
            _ if !proven => Reason::Unproven,
            _ => member
                .record
                .notes
                .tuned_weight
                .filter(|_| weights.keeps_tuned())
                .map_or(Reason::Serving, Reason::Tuned),
        };
        member.set(Phase::Serving, AdminSetting::serving(weights.of(member)), reason, facts);
        if member.record.pending.is_none() && stays {
            member.record.notes.named = false;
        }
    } else if member.awaits_check_with_clients() {
        let reason = Reason::Joining { waiting_for: Joining::Check, overdue: false };
        member.set(member.phase(), AdminSetting::DRAIN, reason, facts);
    } else {
        let (target, waiting_for) = match member.server {
            // Nothing could mark it DOWN, so `maint` is what keeps its cookie clients away.
            Some(server) if server.is_unchecked() && server.setting.admin == Admin::Maint => {
                (AdminSetting::MAINT, Joining::Connect)
            }
            Some(server) if server.is_unchecked() => (AdminSetting::DRAIN, Joining::Connect),
            Some(server) if server.tracks.is_some() => (AdminSetting::DRAIN, Joining::Tracked),
            Some(_) => (AdminSetting::DRAIN, Joining::Check),
            None => (AdminSetting::DRAIN, Joining::Declaration),
        };
        member.record.enter(Phase::Joining, facts.now);
        member.set(Phase::Joining, target, Reason::Joining { waiting_for, overdue: member.is_overdue(facts) }, facts);
    }
}

fn take_out(member: &mut Member<'_>, cause: Cause, gate: &retire::Gate, facts: &Facts<'_>) {
    let record = &member.record;
    let unproven = record.proof != Proof::Given;
    let ending = match (member.server, record.phase) {
        (_, Phase::Retired) => record.notes.ending,
        // A reload may have put it in service, and then it has clients like any other.
        (_, Phase::Joining) if unproven && !member.in_service() => Some(Ending::NeverServed),
        (None, _) if record.presence == Presence::Absent || (unproven && !facts.backend.sticky) => None,
        _ => match retire::judge(member, cause, gate, facts) {
            Ok(ending) => Some(ending),
            Err(waiting_for) => {
                return member.set(
                    Phase::Draining,
                    AdminSetting::DRAIN,
                    Reason::Draining { cause, waiting_for },
                    facts,
                );
            }
        },
    };
    retire::retire(member, cause, ending, facts);
}

struct Weights {
    usual: Weight,
    fixed: bool,
    strategy: Strategy,
}

impl Weights {
    /// A canary sets weights itself, so one that is found changed may be left over from a step.
    fn keeps_tuned(&self) -> bool {
        self.strategy != Strategy::Canary
    }

    fn of(&self, member: &Member<'_>) -> Weight {
        let notes = &member.record.notes;
        let configured = member.server.filter(|server| server.origin != Origin::Added);
        let configured = configured.and_then(|server| Weight::new(server.configured_weight.into()));
        let chosen = notes.tuned_weight.filter(|_| self.keeps_tuned()).or(notes.source_weight);
        chosen.filter(|_| !self.fixed).or(configured).unwrap_or(self.usual)
    }
}

/// The weight of a server that has none of its own: that of most servers in haproxy.cfg.
pub(super) fn usual_weight(facts: &Facts<'_>) -> Weight {
    let mut counts: BTreeMap<u16, usize> = BTreeMap::new();
    for server in
        facts.backend.servers.iter().filter(|server| server.origin != Origin::Added && server.configured_weight > 0)
    {
        *counts.entry(server.configured_weight).or_default() += 1;
    }
    let commonest =
        counts.into_iter().max_by_key(|(_, count)| *count).map(|(weight, _)| Weight::nearest(weight.into()));
    facts.policy.added_weight.or(commonest).unwrap_or(Weight::USUAL)
}
