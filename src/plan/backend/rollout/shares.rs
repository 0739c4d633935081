//! The weights that give a canary its share of new clients, whatever the number of servers on each side.

use crate::model::{AdminSetting, Label, Weight};
use crate::plan::facts::Facts;
use crate::plan::reason::Reason;
use crate::plan::server::decide;
use crate::plan::server::member::{Intent, Member};

pub fn share_out(members: &mut [Member<'_>], share: u8, facts: &Facts<'_>) {
    let serving = members
        .iter_mut()
        .filter(|member| member.managed && member.target.in_service() && member.next_phase().takes_new_clients());
    let (mut old, mut new): (Vec<_>, Vec<_>) =
        serving.filter(|member| !member.is_backup()).partition(|member| member.live);
    new.retain(|member| member.intent == Intent::Serve);
    // A server that is DOWN takes no share. When it comes back, the least weight lets it take little until the next pass.
    for member in new.extract_if(.., |member| !member.seems_alive()) {
        member.target = AdminSetting::serving(Weight::MIN);
    }
    old.retain(|member| member.seems_alive());
    if old.is_empty() || new.is_empty() {
        return;
    }
    let usual = |side: &[&mut Member<'_>]| side.iter().map(|member| member.target.weight).collect::<Vec<u16>>();
    let (old_weights, new_weights) = split(&usual(&old), &usual(&new), share);
    for (member, weight) in old.into_iter().zip(old_weights) {
        member.target.weight = weight;
    }
    for (member, weight) in new.into_iter().zip(new_weights) {
        match Weight::new(weight.into()) {
            Some(weight) => {
                member.target = AdminSetting::serving(weight);
                member.reason = Reason::Canary(share);
            }
            // Even at weight 1 each, all of them would take more than the share.
            None => decide::stand_by(member, facts),
        }
    }
}

/// Scales both sides so that the largest weight is HAProxy's greatest, which makes the rounding least.
fn split(old: &[u16], new: &[u16], share: u8) -> (Vec<u16>, Vec<u16>) {
    let share = f64::from(share) / 100.0;
    let sum = |side: &[u16]| side.iter().copied().map(f64::from).sum::<f64>();
    let room =
        |side: &[u16]| f64::from(Weight::MAX.get()) * sum(side) / f64::from(side.iter().copied().max().unwrap_or(1));
    let total = (room(old) / (1.0 - share)).min(room(new) / share);
    let mut old_weights = apportion(old, total * (1.0 - share));
    old_weights.iter_mut().for_each(|weight| *weight = (*weight).max(1));
    let new_weights = apportion(new, (sum(&old_weights) * share / (1.0 - share)).clamp(1.0, room(new)));
    (old_weights, new_weights)
}

/// Whole numbers in the proportions of `weights` that add up to `total`, each rounding carried into the next.
fn apportion(weights: &[u16], total: f64) -> Vec<u16> {
    let scale = total / weights.iter().copied().map(f64::from).sum::<f64>();
    let mut owed = 0.0;
    let whole = |weight: &u16| {
        owed += f64::from(*weight) * scale;
        let given = owed.round().clamp(0.0, Weight::MAX.get().into());
        owed -= given;
        given as u16
    };
    weights.iter().map(whole).collect()
}

/// The percentage of new clients that HAProxy's present weights send to `version`.
pub fn actual(members: &[Member<'_>], version: &Label) -> f64 {
    let (mut own, mut all) = (0.0, 0.0);
    for member in members.iter().filter(|member| member.in_service() && member.seems_alive() && !member.is_backup()) {
        let weight = member.server.map_or(0.0, |server| f64::from(server.setting.weight));
        all += weight;
        own += if member.record.is_of(version) { weight } else { 0.0 };
    }
    if all > 0.0 { 100.0 * own / all } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_holds_whatever_the_number_of_servers() {
        for (old, new) in [(9, 1), (1, 9), (1, 1), (1, 100), (100, 100), (40, 3)] {
            for share in [1, 5, 25, 50, 90] {
                let (old_weights, new_weights) = split(&vec![100; old], &vec![1; new], share);
                let sum = |side: &[u16]| side.iter().copied().map(f64::from).sum::<f64>();
                let got = 100.0 * sum(&new_weights) / (sum(&old_weights) + sum(&new_weights));
                assert!((got - f64::from(share)).abs() < 0.5, "{old} old, {new} new, {share}%: {got}");
                assert!(old_weights.iter().all(|weight| (1..=256).contains(weight)));
                assert!(new_weights.iter().all(|weight| *weight <= 256));
            }
        }
    }

    #[test]
    fn servers_keep_their_proportions_within_a_version() {
        assert_eq!(split(&[10, 20], &[50], 25), (vec![128, 256], vec![128]));
    }
}
