//! The limit on failed attempts. Each address has its own, so that one client's mistake does not keep others out.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use crate::model::Time;

const COST: Duration = Duration::from_millis(200);
/// So many failures may come at once.
const BURST: u32 = 10;
/// Any further addresses share one limit.
const MOST_ADDRESSES: usize = 64;

/// For each address, when its failures will have been paid for.
#[derive(Debug, Default)]
pub struct Attempts(BTreeMap<Option<IpAddr>, Time>);

impl Attempts {
    pub fn may_try(&mut self, from: IpAddr, now: Time) -> bool {
        self.0.retain(|_, paid_at| *paid_at > now);
        self.0.get(&self.account(from)).is_none_or(|paid_at| paid_at.since(now) <= COST * (BURST - 1))
    }

    pub fn note_failure(&mut self, from: IpAddr, now: Time) {
        let paid_at = self.0.entry(self.account(from)).or_insert(now);
        *paid_at = (*paid_at).max(now) + COST;
    }

    fn account(&self, from: IpAddr) -> Option<IpAddr> {
        let own = match from.to_canonical() {
            // One machine can have a whole /64.
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        };
        Some(own).filter(|_| self.0.len() < MOST_ADDRESSES || self.0.contains_key(&Some(own)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guesses(attempts: &mut Attempts, from: impl Iterator<Item = IpAddr>, now: u64) -> usize {
        let mut guess = |from: &IpAddr| {
            let may = attempts.may_try(*from, Time(now));
            may.then(|| attempts.note_failure(*from, Time(now))).is_some()
        };
        from.filter(|from| guess(from)).count()
    }

    #[test]
    fn an_address_gets_ten_guesses_and_then_five_a_second() {
        let from = |last: u8| std::iter::repeat_n(IpAddr::from([10, 0, 0, last]), 100);
        let mut attempts = Attempts::default();
        assert_eq!(guesses(&mut attempts, from(1), 0), 10);
        assert_eq!(guesses(&mut attempts, from(2), 0), 10);
        assert_eq!(guesses(&mut attempts, from(1), 1000), 5);
    }

    #[test]
    fn many_addresses_do_not_make_many_guesses() {
        let mut attempts = Attempts::default();
        let from = (0..100_000_u32).map(|number| IpAddr::from(number.to_be_bytes()));
        assert_eq!(guesses(&mut attempts, from, 0), MOST_ADDRESSES + 10);
    }
}
