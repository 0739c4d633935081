//! What the source says of a server, and since when.

use std::time::Duration;

use crate::model::{Cause, EndpointState, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Listed {
    Ready,
    Unready,
    /// It is terminating, or has vanished. One that was terminating stays so when the source stops listing it.
    Left {
        cause: Cause,
        unlisted_since: Option<Time>,
        departure: Option<Departure>,
    },
}

/// A working server has left, and its replacement may not be listed yet. This is kept for `shrink_delay`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Departure {
    pub at: Time,
    pub worked_since: Time,
}

impl Listed {
    /// `state` is absent if the source does not list the server, and `works_since` if the server is not working.
    pub fn next(self, state: Option<EndpointState>, works_since: Option<Time>, now: Time, delay: Duration) -> Self {
        let cause = match state {
            Some(EndpointState::Ready) => return Self::Ready,
            Some(EndpointState::Unready) => return Self::Unready,
            Some(EndpointState::Terminating) => Cause::Terminating,
            None if self.cause() == Some(Cause::Terminating) => Cause::Terminating,
            None => Cause::Vanished,
        };
        let departure = match self {
            Self::Ready | Self::Unready => works_since.map(|worked_since| Departure { at: now, worked_since }),
            Self::Left { departure, .. } => departure,
        };
        Self::Left {
            cause,
            unlisted_since: state.is_none().then(|| self.unlisted_since().unwrap_or(now)),
            departure: departure.filter(|departure| now.since(departure.at) < delay),
        }
    }

    pub fn is_ready(self) -> bool {
        self == Self::Ready
    }

    /// Why the source wants it out.
    pub fn cause(self) -> Option<Cause> {
        match self {
            Self::Ready => None,
            Self::Unready => Some(Cause::Unready),
            Self::Left { cause, .. } => Some(cause),
        }
    }

    pub fn unlisted_since(self) -> Option<Time> {
        match self {
            Self::Ready | Self::Unready => None,
            Self::Left { unlisted_since, .. } => unlisted_since,
        }
    }

    pub fn departure(self) -> Option<Departure> {
        match self {
            Self::Ready | Self::Unready => None,
            Self::Left { departure, .. } => departure,
        }
    }

    pub fn expect_no_replacement(&mut self) {
        if let Self::Left { departure, .. } = self {
            *departure = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELAY: Duration = Duration::from_secs(10);

    #[test]
    fn a_terminating_server_keeps_its_cause_and_its_departure_when_it_is_no_longer_listed() {
        let departure = Some(Departure { at: Time(5_000), worked_since: Time(1) });
        let terminating = Listed::Ready.next(Some(EndpointState::Terminating), Some(Time(1)), Time(5_000), DELAY);
        assert_eq!(terminating, Listed::Left { cause: Cause::Terminating, unlisted_since: None, departure });

        let (cause, unlisted_since) = (Cause::Terminating, Some(Time(6_000)));
        let gone = terminating.next(None, None, Time(6_000), DELAY);
        assert_eq!(gone, Listed::Left { cause, unlisted_since, departure });
        let later = gone.next(None, Some(Time(1)), Time(15_000), DELAY);
        assert_eq!(later, Listed::Left { cause, unlisted_since, departure: None });
        assert_eq!(later.next(Some(EndpointState::Ready), None, Time(16_000), DELAY), Listed::Ready);
    }

    #[test]
    fn no_replacement_is_awaited_for_a_server_that_was_not_working() {
        let vanished = Listed::Unready.next(None, None, Time(7), DELAY);
        assert_eq!(vanished, Listed::Left { cause: Cause::Vanished, unlisted_since: Some(Time(7)), departure: None });
    }
}
