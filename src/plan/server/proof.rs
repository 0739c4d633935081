//! Whether a server has been shown to work. UP alone does not say so.

use crate::model::{Admin, Check, Health, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Proof {
    /// UP may be false: HAProxy says so of any server that has just started or left `maint`.
    None,
    /// It has been DOWN, so the next UP comes from a check.
    Awaited,
    Given,
    /// It was draining and is listed as ready again, so its process may be a new one. DOWN would cost it its clients.
    Lapsed,
    /// It has been set to `stopping`, which keeps its clients, so the next UP comes from a check.
    Renewing,
}

/// What the agent knows of a server, beside what HAProxy shows.
#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    pub is_joining: bool,
    /// A step is under way that takes it out of `maint`.
    pub is_leaving_maint: bool,
    /// The agent's own probe passes, or there is no address to probe.
    pub connects: bool,
    /// The agent has marked it UP after its own probe.
    pub marked_up: bool,
    /// If its check is off, that is the agent's doing.
    pub check_will_resume: bool,
}

impl Proof {
    pub fn has_lapsed(self) -> bool {
        matches!(self, Self::Lapsed | Self::Renewing)
    }

    pub fn next(self, server: &Server, evidence: Evidence) -> Self {
        let Evidence { is_joining, is_leaving_maint, connects, marked_up, check_will_resume } = evidence;
        let was_given = self == Self::Given;
        let given_if = |passed: bool| if passed { Self::Given } else { Self::None };

        if server.is_unchecked() {
            let rests_in_maint = server.in_maint() && !is_leaving_maint;
            return given_if(if is_joining { connects } else { !rests_in_maint && (was_given || connects) });
        }
        if server.in_maint() {
            return given_if(was_given && is_leaving_maint && server.imposed != Admin::Maint);
        }
        if server.health == Health::Down {
            let has_yet_to_start_check = self == Self::None && is_joining && server.check == Check::Off;
            return if has_yet_to_start_check { Self::None } else { Self::Awaited };
        }
        if self.has_lapsed() {
            let is_renewed = match server.check {
                Check::On => self == Self::Renewing && server.health == Health::Up,
                Check::Off | Check::Absent => connects && !check_will_resume,
            };
            return if is_renewed { Self::Given } else { self };
        }
        let has_risen = self == Self::Awaited && server.check == Check::On && server.last_check_passed == Some(true);
        // Until `health down` is confirmed, a joining server's count of passes may be one that was there before.
        let is_verified =
            server.load.as_ref().is_some_and(|load| load.verified) && (!is_joining || server.tracks.is_some());
        // A person, or `drain_checks`, has turned the check off.
        let passes_probe = server.check == Check::Off && !is_joining && connects;
        given_if(was_given || has_risen || is_verified || passes_probe || marked_up)
    }
}
