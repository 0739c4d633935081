//! From the weights of Consul and DNS to HAProxy's.

use crate::model::{EndpointState, Weight};
use crate::source::Entry;

/// Gives each entry its weight, scaled down if the heaviest is above 256. Equal weights are what a source sends when
/// nobody set any, so they leave each server the weight that HAProxy's config gives it.
pub fn weigh(entries: Vec<(Entry, u64)>) -> Vec<Entry> {
    let ready = || entries.iter().filter(|(entry, _)| entry.state == EndpointState::Ready).map(|(_, weight)| *weight);
    let heaviest = ready().max().filter(|heaviest| ready().any(|weight| weight != *heaviest));
    let most = u64::from(Weight::MAX.get());
    let scaled = |weight: u64| Some(Weight::nearest(weight.saturating_mul(most) / heaviest?.max(most)));
    entries.into_iter().map(|(entry, weight)| Entry { weight: scaled(weight), ..entry }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Place;

    fn weighed<const N: usize>(weights: [u64; N]) -> Vec<Option<u16>> {
        let entry = Entry::new(Place::new("10.0.0.1", 80).unwrap(), EndpointState::Ready);
        let entries = weigh(weights.map(|weight| (entry.clone(), weight)).into());
        entries.iter().map(|entry| entry.weight.map(Weight::get)).collect()
    }

    #[test]
    fn ratios_are_kept_within_haproxys_range() {
        assert_eq!(weighed([1, 1]), [None, None]);
        assert_eq!(weighed([60, 40, 0]), [Some(60), Some(40), Some(1)]);
        assert_eq!(weighed([1000, 500, 1]), [Some(256), Some(128), Some(1)]);
    }
}
