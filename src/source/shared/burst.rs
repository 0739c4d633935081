//! Merges the steps of a switch, such as a retagging, into one answer.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use crate::model::{Address, EndpointState, Listing};
use crate::source::SourceError;

/// Changes that are closer together than this belong to one burst.
const GAP: Duration = Duration::from_millis(50);
/// However long a burst goes on, no answer waits for longer than this.
const LONGEST_HOLD: Duration = Duration::from_millis(500);

type Outcome = Result<Listing, SourceError>;

/// What was last passed on.
#[derive(Default)]
struct Told {
    listing: Listing,
    changed_at: Option<Instant>,
}

impl Told {
    /// Only a ready endpoint's disappearance can mislead, and only in company: among other changes, or as the last
    /// of the ready ones. What a source says outright, such as `terminating`, is true whatever follows.
    fn may_be_half_a_switch(&self, next: &Listing, now: Instant) -> bool {
        let in_burst = self.changed_at.is_some_and(|at| now < at + GAP);
        let mut vanished = ready(&self.listing).filter(|address| next.get(*address).is_none());
        (in_burst || ready(next).next().is_none()) && vanished.next().is_some()
    }

    fn note(&mut self, listing: &Listing) {
        if self.listing != *listing {
            // The first answer is no change.
            let changed_at = Some(Instant::now()).filter(|_| self.listing != Listing::default());
            *self = Self { listing: listing.clone(), changed_at };
        }
    }
}

fn ready(listing: &Listing) -> impl Iterator<Item = Address> {
    let endpoints = listing.endpoints().iter();
    endpoints.filter(|endpoint| endpoint.state == EndpointState::Ready).map(|endpoint| endpoint.address)
}

pub fn merge_bursts(answers: impl Stream<Item = Outcome>) -> impl Stream<Item = Outcome> {
    let merged = stream::unfold((Box::pin(answers.fuse()), Told::default()), |(mut answers, mut told)| async move {
        let mut listing = match answers.next().await? {
            Ok(listing) => listing,
            error => return Some((vec![error], (answers, told))),
        };
        let mut error = None;
        if told.may_be_half_a_switch(&listing, Instant::now()) {
            let latest = Instant::now() + LONGEST_HOLD;
            while error.is_none() && Instant::now() < latest {
                match timeout_at(latest.min(Instant::now() + GAP), answers.next()).await {
                    Ok(Some(Ok(next))) => listing = next,
                    Ok(Some(failure)) => error = Some(failure),
                    Ok(None) | Err(_) => break,
                }
            }
        }
        told.note(&listing);
        Some(([Ok(listing)].into_iter().chain(error).collect(), (answers, told)))
    });
    merged.flat_map(stream::iter)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::testing::listing;

    /// All of `steps` come at once.
    async fn merged(steps: &[&str]) -> Vec<Outcome> {
        let outcome = |step: &&str| if *step == "down" { Err(SourceError::new("down")) } else { Ok(listing(step)) };
        merge_bursts(stream::iter(steps.iter().map(outcome))).collect().await
    }

    #[tokio::test]
    async fn a_retagging_that_empties_the_list_on_its_way_is_one_step() {
        assert_eq!(merged(&["1 2", "", "3", "3 4"]).await, [Ok(listing("1 2")), Ok(listing("3 4"))]);
    }

    #[tokio::test]
    async fn a_lone_departure_and_whatever_is_said_outright_pass_at_once() {
        let steps = ["1 2 3", "2 3", "2:terminating 3", "2:terminating 3:unready", "3:unready 4", "3 4"];
        assert_eq!(merged(&steps).await, steps.map(|step| Ok(listing(step))));
    }

    #[tokio::test]
    async fn an_error_ends_the_hold_and_follows_the_held_answer() {
        let expected = [Ok(listing("1")), Ok(listing("")), Err(SourceError::new("down")), Ok(listing("2"))];
        assert_eq!(merged(&["1", "", "down", "2"]).await, expected);
    }

    #[test]
    fn a_departure_waits_only_if_it_closely_follows_another_change() {
        let at = Instant::now();
        let told = Told { listing: listing("1 2 3"), changed_at: Some(at) };
        assert!(told.may_be_half_a_switch(&listing("2 3"), at + GAP / 2));
        assert!(!told.may_be_half_a_switch(&listing("2 3"), at + GAP));
    }

    #[tokio::test]
    async fn an_endless_burst_is_still_passed_on() {
        let churn = stream::repeat(()).then(|()| async {
            tokio::time::sleep(GAP / 10).await;
            Ok(listing(""))
        });
        let answers = merge_bursts(stream::iter([Ok(listing("1"))]).chain(churn));
        assert_eq!(answers.take(2).collect::<Vec<_>>().await, [Ok(listing("1")), Ok(listing(""))]);
    }
}
