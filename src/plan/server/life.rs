//! A server's whole life: its states, where the planner may send it from each, and what moves it.
//!
//! ```text
//! Joining ──► Standby ──► Serving ──► Held ──► Draining ──► Retired ──► (Joining, when it is listed again)
//!                                                ▲    │ a reload
//!                                                │    ▼
//! any state ◄──► Manual                          PutBack
//! ```
//!
//! Planning changes no state. [`aim`] says where a server should go, and a step is sent to HAProxy. The server moves
//! through [`next`] only once HAProxy [shows](Aim::is_shown_by) it there, so nothing ever has to be taken back.

use std::time::Duration;

use crate::model::{Admin, AdminSetting, Ending, Phase, Time};

/// A drain that a reload interrupts for less than this goes on with its old clock. Otherwise frequent reloads would
/// keep it from ever reaching `drain_timeout`.
const BRIEF_INTERRUPTION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Life {
    /// It is wanted, and takes no client until it is proven.
    Joining { since: Time },
    /// It waits for its version to go live.
    Standby { since: Time },
    /// It is in service. A failing check does not end that: HAProxy routes around it, and brings it back by itself.
    Serving { since: Time },
    /// It is leaving, and stays in service for as long as the floor needs it.
    Held { since: Time },
    /// It keeps its clients and gets no new ones, until it is idle, dead or out of time.
    Draining { since: Time },
    /// It was out, and a reload has put it in service. It is taken out again as soon as others can take its place.
    PutBack { since: Time, drain_since: Time },
    /// It is in `maint`, or gone. It comes back only if it is wanted again.
    Retired { since: Time, drain_since: Option<Time>, ending: Option<Ending> },
    /// A person has changed it from `before`. It is left alone until they set it back, or name it in a command.
    Manual { since: Time, before: Option<AdminSetting> },
}

/// What the backend needs of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Take new clients, once proven.
    Serve,
    /// Be in service with no proof: no other server would take clients, or its own check keeps them away.
    ServeUnproven,
    /// Be proven, and take no new clients.
    StandBy,
    /// Stay in service for the floor.
    Hold,
    /// Leave, and finish its sessions.
    Drain,
    /// Leave, with no session left to wait for.
    Retire(Option<Ending>),
}

/// What is known of a server, as far as its way depends on it.
#[derive(Clone, Copy, Debug)]
pub struct Condition {
    pub is_proven: bool,
    pub in_service: bool,
    /// Its sticky clients reach it, and it can be proven without sending them away.
    pub is_up: bool,
}

/// The state that a step is to bring about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Aim {
    Joining,
    Standby,
    Serving,
    Held,
    Draining,
    Retired(Option<Ending>),
}

/// What has been seen to happen to a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// It shows the aim of the agent's own step.
    Reached(Aim),
    /// The agent takes over a server that is in service.
    FoundInService,
    /// The agent takes over a server that keeps its clients and gets no new ones.
    FoundDrained,
    /// The agent takes over a server that has no clients.
    FoundInMaint,
    SetByPerson {
        before: Option<AdminSetting>,
    },
    PutInByReload,
    /// The source lists it as ready again, so its process may be a new one.
    Relisted,
}

/// Where a server goes next. A server that a person has changed goes nowhere.
pub fn aim(life: Life, goal: Goal, condition: Condition) -> Option<Aim> {
    let Condition { is_proven, in_service, is_up } = condition;
    let lacks_proof = !is_proven && matches!(goal, Goal::Serve | Goal::StandBy);
    let is_leaving = matches!(goal, Goal::Drain | Goal::Retire(_));
    let direct = match goal {
        Goal::Serve | Goal::ServeUnproven => Aim::Serving,
        Goal::StandBy => Aim::Standby,
        Goal::Hold => Aim::Held,
        Goal::Drain => Aim::Draining,
        Goal::Retire(ending) => Aim::Retired(ending),
    };
    // Joining marks a server DOWN, which would drive its sticky clients away. So one that may have clients and is UP
    // awaits its next check with them.
    let await_check_in = |aim: Aim| if is_up { aim } else { Aim::Joining };

    Some(match life {
        Life::Joining { .. } if lacks_proof => Aim::Joining,
        // If a reload has put it in service, it has clients like any other.
        Life::Joining { .. } if is_leaving && !is_proven && !in_service => Aim::Retired(Some(Ending::NeverServed)),
        Life::Joining { .. } => direct,

        Life::Standby { .. } if lacks_proof => await_check_in(Aim::Standby),
        Life::Standby { .. } => direct,

        Life::Serving { .. } | Life::Held { .. } => match goal {
            Goal::Serve if lacks_proof && !in_service => await_check_in(Aim::Draining),
            Goal::StandBy if lacks_proof => await_check_in(Aim::Standby),
            _ => direct,
        },

        Life::Draining { .. } | Life::PutBack { .. } if lacks_proof => await_check_in(Aim::Draining),
        Life::Draining { .. } | Life::PutBack { .. } => direct,

        Life::Retired { .. } if lacks_proof => Aim::Joining,
        Life::Retired { ending, .. } if is_leaving => Aim::Retired(ending),
        Life::Retired { .. } => direct,

        Life::Manual { .. } => return None,
    })
}

/// The only way in which a server's state changes.
pub fn next(life: Life, event: Event, now: Time) -> Life {
    match event {
        Event::Reached(aim) => reach(life, aim, now),
        // It served before whatever this pass learns, which decides whether a departure is a scale-down.
        Event::FoundInService => reach(life, Aim::Serving, now.before(Duration::from_millis(1))),
        // What is remembered of a drain may be of an earlier one.
        Event::FoundDrained => Life::Draining { since: now },
        Event::FoundInMaint => reach(life, Aim::Retired(None), now),
        Event::SetByPerson { .. } if life.phase() == Phase::Manual => life,
        Event::SetByPerson { before } => Life::Manual { since: now, before },
        // In a pause it has kept its state, but the time in that state was of the process before.
        Event::Relisted => match life {
            Life::Joining { .. } => Life::Joining { since: now },
            Life::Serving { .. } => Life::Serving { since: now },
            _ => life,
        },
        Event::PutInByReload => match life {
            Life::Draining { since } => Life::PutBack { since: now, drain_since: since },
            Life::Standby { .. } | Life::Retired { .. } => Life::PutBack { since: now, drain_since: now },
            // It has still to be proven, so it is not shown as serving.
            Life::Joining { .. } => life,
            Life::Serving { .. } | Life::Held { .. } | Life::PutBack { .. } | Life::Manual { .. } => life,
        },
    }
}

fn reach(life: Life, aim: Aim, now: Time) -> Life {
    if let Life::PutBack { since, drain_since } = life {
        if aim == Aim::Draining && now.since(since) < BRIEF_INTERRUPTION {
            return Life::Draining { since: drain_since };
        }
    } else if life.phase() == aim.phase() {
        return life;
    }
    match aim {
        Aim::Joining => Life::Joining { since: now },
        Aim::Standby => Life::Standby { since: now },
        Aim::Serving => Life::Serving { since: now },
        Aim::Held => Life::Held { since: now },
        Aim::Draining => Life::Draining { since: now },
        Aim::Retired(ending) => Life::Retired { since: now, drain_since: life.drain_since(), ending },
    }
}

impl Life {
    /// The name by which users and peers know the state.
    pub fn phase(self) -> Phase {
        match self {
            Self::Joining { .. } => Phase::Joining,
            Self::Standby { .. } => Phase::Standby,
            Self::Serving { .. } | Self::PutBack { .. } => Phase::Serving,
            Self::Held { .. } => Phase::Held,
            Self::Draining { .. } => Phase::Draining,
            Self::Retired { .. } => Phase::Retired,
            Self::Manual { .. } => Phase::Manual,
        }
    }

    pub fn since(self) -> Time {
        match self {
            Self::Joining { since }
            | Self::Standby { since }
            | Self::Serving { since }
            | Self::Held { since }
            | Self::Draining { since }
            | Self::PutBack { since, .. }
            | Self::Retired { since, .. }
            | Self::Manual { since, .. } => since,
        }
    }

    /// When the drain that it is in, or that it has come from, began.
    pub fn drain_since(self) -> Option<Time> {
        match self {
            Self::Draining { since } | Self::PutBack { drain_since: since, .. } => Some(since),
            Self::Retired { drain_since, .. } => drain_since,
            Self::Joining { .. } | Self::Standby { .. } | Self::Serving { .. } | Self::Held { .. } => None,
            Self::Manual { .. } => None,
        }
    }

    /// The agent has put it in service, or accepted it there.
    pub fn is_serving(self) -> bool {
        matches!(self, Self::Serving { .. } | Self::Held { .. })
    }

    pub fn is_put_back(self) -> bool {
        matches!(self, Self::PutBack { .. })
    }
}

impl Aim {
    pub fn phase(self) -> Phase {
        match self {
            Self::Joining => Phase::Joining,
            Self::Standby => Phase::Standby,
            Self::Serving => Phase::Serving,
            Self::Held => Phase::Held,
            Self::Draining => Phase::Draining,
            Self::Retired(_) => Phase::Retired,
        }
    }

    /// Whether clients meet a server with this setting as they would in that state. The rest of a step may be missing.
    pub fn is_shown_by(self, seen: AdminSetting) -> bool {
        match self {
            Self::Joining => !seen.in_service(),
            Self::Serving | Self::Held => seen.in_service(),
            Self::Standby | Self::Draining => !seen.in_service() && seen.admin != Admin::Maint,
            Self::Retired(_) => seen.admin == Admin::Maint,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG_AGO: Time = Time(1_000);
    const THEN: Time = Time(50_000);
    const NOW: Time = Time(90_000);
    const IDLE: Option<Ending> = Some(Ending::Idle);
    const DEAD: Option<Ending> = Some(Ending::Dead);

    const JOINING: Life = Life::Joining { since: THEN };
    const STANDBY: Life = Life::Standby { since: THEN };
    const SERVING: Life = Life::Serving { since: THEN };
    const HELD: Life = Life::Held { since: THEN };
    const DRAINING: Life = Life::Draining { since: THEN };
    const PUT_BACK: Life = Life::PutBack { since: THEN, drain_since: LONG_AGO };
    const RETIRED: Life = Life::Retired { since: THEN, drain_since: Some(LONG_AGO), ending: IDLE };
    const MANUAL: Life = Life::Manual { since: THEN, before: Some(AdminSetting::DRAIN) };
    const ALL: [Life; 8] = [JOINING, STANDBY, SERVING, HELD, DRAINING, PUT_BACK, RETIRED, MANUAL];

    const PROVEN: Condition = Condition { is_proven: true, in_service: false, is_up: true };
    const UP: Condition = Condition { is_proven: false, ..PROVEN };
    const DOWN: Condition = Condition { is_up: false, ..UP };
    const DOWN_IN_SERVICE: Condition = Condition { in_service: true, ..DOWN };

    #[test]
    fn each_state_has_an_aim_for_each_goal() {
        use Aim::{Draining, Held, Joining, Serving, Standby};
        let (unused, idle, dead) = (Aim::Retired(Some(Ending::NeverServed)), Aim::Retired(IDLE), Aim::Retired(DEAD));
        #[rustfmt::skip]
        let table = [
            // From:                                 Joining   Standby   Serving   Held      Draining  PutBack   Retired
            (Goal::Serve,         PROVEN,           [Serving,  Serving,  Serving,  Serving,  Serving,  Serving,  Serving]),
            (Goal::Serve,         UP,               [Joining,  Standby,  Draining, Draining, Draining, Draining, Joining]),
            (Goal::Serve,         DOWN,             [Joining,  Joining,  Joining,  Joining,  Joining,  Joining,  Joining]),
            (Goal::Serve,         DOWN_IN_SERVICE,  [Joining,  Joining,  Serving,  Serving,  Joining,  Joining,  Joining]),
            (Goal::ServeUnproven, UP,               [Serving,  Serving,  Serving,  Serving,  Serving,  Serving,  Serving]),
            (Goal::StandBy,       PROVEN,           [Standby,  Standby,  Standby,  Standby,  Standby,  Standby,  Standby]),
            (Goal::StandBy,       UP,               [Joining,  Standby,  Standby,  Standby,  Draining, Draining, Joining]),
            (Goal::StandBy,       DOWN_IN_SERVICE,  [Joining,  Joining,  Joining,  Joining,  Joining,  Joining,  Joining]),
            (Goal::Hold,          PROVEN,           [Held,     Held,     Held,     Held,     Held,     Held,     Held]),
            (Goal::Drain,         PROVEN,           [Draining, Draining, Draining, Draining, Draining, Draining, idle]),
            (Goal::Drain,         UP,               [unused,   Draining, Draining, Draining, Draining, Draining, idle]),
            (Goal::Drain,         DOWN_IN_SERVICE,  [Draining, Draining, Draining, Draining, Draining, Draining, idle]),
            (Goal::Retire(DEAD),  DOWN,             [unused,   dead,     dead,     dead,     dead,     dead,     idle]),
        ];
        for (goal, condition, aims) in table {
            for (life, expected) in ALL.into_iter().zip(aims) {
                assert_eq!(aim(life, goal, condition), Some(expected), "{life:?} with {goal:?}, {condition:?}");
            }
            assert_eq!(aim(MANUAL, goal, condition), None);
        }
    }

    #[test]
    fn each_event_moves_each_state() {
        let (joining, standby) = (Life::Joining { since: NOW }, Life::Standby { since: NOW });
        let (serving, held) = (Life::Serving { since: NOW }, Life::Held { since: NOW });
        let (found, draining) = (Life::Serving { since: Time(NOW.0 - 1) }, Life::Draining { since: NOW });
        let manual = Life::Manual { since: NOW, before: None };
        let back = |drain_since| Life::PutBack { since: NOW, drain_since };
        let dead = |drain_since| Life::Retired { since: NOW, drain_since, ending: DEAD };
        let out = |drain_since| Life::Retired { since: NOW, drain_since, ending: None };
        let (then, long_ago) = (Some(THEN), Some(LONG_AGO));
        let table = [
            (Event::Reached(Aim::Joining), [JOINING, joining, joining, joining, joining, joining, joining, joining]),
            (Event::Reached(Aim::Standby), [standby, STANDBY, standby, standby, standby, standby, standby, standby]),
            (Event::Reached(Aim::Serving), [serving, serving, SERVING, serving, serving, serving, serving, serving]),
            (Event::Reached(Aim::Held), [held, held, held, HELD, held, held, held, held]),
            (
                Event::Reached(Aim::Draining),
                [draining, draining, draining, draining, DRAINING, draining, draining, draining],
            ),
            (
                Event::Reached(Aim::Retired(DEAD)),
                [dead(None), dead(None), dead(None), dead(None), dead(then), dead(long_ago), RETIRED, dead(None)],
            ),
            (Event::FoundInService, [found, found, SERVING, found, found, found, found, found]),
            (Event::FoundDrained, [draining; 8]),
            (
                Event::FoundInMaint,
                [out(None), out(None), out(None), out(None), out(then), out(long_ago), RETIRED, out(None)],
            ),
            (Event::SetByPerson { before: None }, [manual, manual, manual, manual, manual, manual, manual, MANUAL]),
            (Event::PutInByReload, [JOINING, back(NOW), SERVING, HELD, back(THEN), PUT_BACK, back(NOW), MANUAL]),
            (Event::Relisted, [joining, STANDBY, serving, HELD, DRAINING, PUT_BACK, RETIRED, MANUAL]),
        ];
        for (event, lives) in table {
            assert_eq!(ALL.map(|life| next(life, event, NOW)), lives, "{event:?}");
        }
    }

    #[test]
    fn a_drain_keeps_its_clock_through_a_brief_interruption_only() {
        let drained_after = |span| next(PUT_BACK, Event::Reached(Aim::Draining), THEN + span);
        assert_eq!(drained_after(Duration::from_secs(1)), Life::Draining { since: LONG_AGO });
        assert_eq!(drained_after(BRIEF_INTERRUPTION), Life::Draining { since: THEN + BRIEF_INTERRUPTION });
    }

    #[test]
    fn an_aim_is_shown_once_clients_would_notice_it() {
        let settings = [(Admin::Ready, 10), (Admin::Ready, 0), (Admin::Drain, 10), (Admin::Maint, 10)];
        let shown = |aim: Aim| settings.map(|(admin, weight)| aim.is_shown_by(AdminSetting { admin, weight }));
        assert_eq!(shown(Aim::Joining), [false, true, true, true]);
        assert_eq!([shown(Aim::Serving), shown(Aim::Held)], [[true, false, false, false]; 2]);
        assert_eq!([shown(Aim::Standby), shown(Aim::Draining)], [[false, true, true, false]; 2]);
        assert_eq!(shown(Aim::Retired(None)), [false, false, false, true]);
    }
}
