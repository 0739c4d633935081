//! Finds what is wrong with a backend as a whole.

use crate::model::{Admin, Backend, Label, Mode, Origin, Phase, Server};
use crate::plan::backend::roster::Roster;
use crate::plan::facts::Facts;
use crate::plan::server::member::Member;
use crate::plan::warning::Warning;

pub fn of(facts: &Facts<'_>, roster: &Roster<'_>) -> Vec<Warning> {
    let (backend, members) = (facts.backend, &roster.members);
    let slots = || backend.servers.iter().filter(|server| server.origin == Origin::Slot);
    let has_unplaced = || members.iter().any(|member| member.server.is_none() && member.is_wanted_in());
    let has_no_other_way = facts.policy.mode == Mode::Auto && !backend.can_add_servers && has_unplaced();
    let lacks_slots = (roster.mode == Mode::Slots || has_no_other_way) && slots().next().is_none();
    let is_holding = || members.iter().any(|member| member.phase() == Phase::Held);
    let mut overdue = members.iter().filter(|member| member.is_wanted_in() && member.is_overdue(facts));
    let is_empty = roster.state.has_served && !members.iter().any(Member::takes_clients);

    let found = [
        is_empty.then_some(Warning::Empty),
        takeover(roster),
        lacks_slots.then_some(Warning::NoSlots),
        slots().any(|slot| !slot.can_take_address()).then_some(Warning::SlotsWithoutAddress),
        backend.slot_loss.map(Warning::SlotLoss),
        backend.servers.iter().find(|server| server.shares_name).map(|it| Warning::SharedName(it.name.clone())),
        cookie_fault(backend),
        roster.state.fixed_weights.then_some(Warning::FixedWeights),
        (facts.doubts_empty_answer() && is_holding()).then_some(Warning::EmptyAnswer),
        overdue.next().map(|first| Warning::Overdue(1 + overdue.count(), first.record.address)),
        if lacks_slots && roster.mode == Mode::Slots { None } else { roster.obstacle.clone() },
    ];
    found.into_iter().flatten().collect()
}

fn takeover(roster: &Roster<'_>) -> Option<Warning> {
    let live = &roster.state.rollout.as_ref()?.live;
    let serving = || roster.members.iter().filter(|member| member.takes_clients() && !member.is_backup());
    let by = serving().next().filter(|_| serving().all(|member| !member.live))?.record.version.clone()?;
    Some(Warning::Takeover { by, live: live.clone() })
}

fn cookie_fault(backend: &Backend) -> Option<Warning> {
    let name = backend.cookie.as_ref()?;
    let needs_cookie = |server: &&Server| match server.origin {
        Origin::Slot => server.address.is_some(),
        Origin::Added => server.setting.admin != Admin::Maint,
        Origin::Declared => false,
    };
    backend.servers.iter().filter(needs_cookie).find_map(|server| match &server.cookie {
        None => Some(Warning::NoCookie(name.clone())),
        Some(cookie) => (!is_dynamic(cookie)).then(|| Warning::StaticSlotCookie(name.clone())),
    })
}

/// HAProxy has computed it from the server's address.
fn is_dynamic(cookie: &Label) -> bool {
    cookie.as_str().len() == 16 && cookie.as_str().bytes().all(|byte| byte.is_ascii_hexdigit())
}
