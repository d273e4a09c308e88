//! A queue's share: how much it borrows of the resources that are short.

use smallvec::SmallVec;
use stowage_model::{Amount, Resource, Resources, named_in};

use super::tree::Branch;

/// The share of a queue that is beyond its guarantee, but only in resources that are not short.
const BARELY_BEYOND: f64 = f64::MIN_POSITIVE;

/// The resources that count towards shares, each with the cluster's total.
#[derive(Default, PartialEq)]
pub(super) struct Scarcity(SmallVec<[(Resource, f64); 2]>);

impl Scarcity {
    /// The resources of which more is asked for than exists; or else the one that comes nearest.
    pub fn of(capacity: &Resources, demand: impl Fn(&Resource) -> Amount) -> Self {
        let mut short = SmallVec::new();
        let (mut nearest, mut highest) = (None, 0.0);
        for (resource, total) in capacity.iter() {
            let (demand, total) = (float(demand(&resource)), float(total));
            if demand > total {
                short.push((resource, total));
            } else if demand / total > highest {
                highest = demand / total;
                nearest = Some((resource, total));
            }
        }
        if short.is_empty() {
            short.extend(nearest);
        }
        Self(short)
    }

    /// The share of a queue that uses so much. It is 0 only within a guarantee.
    #[inline]
    pub fn share(&self, queue: &Branch, used: impl Fn(&Resource) -> Amount) -> f64 {
        let guarantee = &queue.guarantee;
        if !guarantee.is_empty() && guarantee.iter().all(|(resource, promised)| used(resource) <= *promised) {
            return 0.0;
        }
        let shares = self.0.iter().map(|(resource, total)| {
            let promised = named_in(guarantee, resource).unwrap_or(0);
            // One division, so that equal fractions give equal numbers.
            float(used(resource) - promised) / (total * f64::from(queue.spec.weight))
        });
        shares.fold(BARELY_BEYOND, f64::max)
    }
}

/// A share as people are shown it.
pub(super) fn shown(share: f64) -> f64 {
    if share <= BARELY_BEYOND { 0.0 } else { share }
}

#[inline]
fn float(amount: Amount) -> f64 {
    // The processor converts 64 bits in one step, and 128 in dozens.
    i64::try_from(amount).map_or_else(|_| amount as f64, |small| small as f64)
}
