//! Units in order. Most arrive in that order and leave from the front, so they need no tree.

use std::collections::{BTreeSet, VecDeque};

use super::Order;

#[derive(Default)]
pub(super) struct Line {
    /// In ascending order, each with whether it is still in the line. The first always is, and so is at least half.
    in_order: VecDeque<(Order, bool)>,
    /// How many of those have left.
    gaps: usize,
    /// The units that belong before the last of `in_order`.
    others: BTreeSet<Order>,
}

impl Line {
    pub fn len(&self) -> usize {
        self.in_order.len() - self.gaps + self.others.len()
    }

    pub fn reserve(&mut self, more: usize) {
        self.in_order.reserve(more);
    }

    /// The unit must not be in the line.
    #[inline]
    pub fn insert(&mut self, order: Order) {
        if self.in_order.back().is_none_or(|(last, _)| *last < order) {
            self.in_order.push_back((order, true));
        } else {
            self.others.insert(order);
        }
    }

    /// Returns whether the unit was in the line.
    pub fn remove(&mut self, order: &Order) -> bool {
        match self.in_order.binary_search_by_key(order, |(known, _)| *known) {
            Ok(at) if self.in_order[at].1 => {
                self.in_order[at].1 = false;
                self.gaps += 1;
                self.close_gaps();
                true
            }
            _ => self.others.remove(order),
        }
    }

    #[inline]
    pub fn first(&self) -> Option<Order> {
        self.in_order.front().map(|(order, _)| order).into_iter().chain(self.others.first()).min().copied()
    }

    #[inline]
    pub fn pop_first(&mut self) -> Option<Order> {
        let other = self.others.first();
        let Some((first, _)) = self.in_order.pop_front_if(|(first, _)| other.is_none_or(|other| *first < *other))
        else {
            return self.others.pop_first();
        };
        self.close_gaps();
        Some(first)
    }

    #[inline]
    fn close_gaps(&mut self) {
        while self.gaps > 0 && self.in_order.pop_front_if(|(_, is_there)| !*is_there).is_some() {
            self.gaps -= 1;
        }
        if 2 * self.gaps > self.in_order.len() {
            self.in_order.retain(|(_, is_there)| *is_there);
            self.gaps = 0;
        }
        if self.in_order.is_empty() {
            // A burst must not leave its memory behind.
            self.in_order.shrink_to(16);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::super::{PodId, Unit};
    use super::*;

    #[test]
    fn it_behaves_like_a_sorted_set() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let (mut line, mut set) = (Line::default(), BTreeSet::new());
        for step in 0..20_000 {
            let arrival = if rng.bool() { step } else { step - rng.u64(..=step.min(40)) };
            let rank = Reverse(i64::from(rng.u8(..10) == 0));
            let order = Order { first: Reverse(false), rank, arrival, unit: Unit::Pod(PodId(0)), queue: None };
            match rng.u8(..8) {
                0..=2 if set.insert(order) => line.insert(order),
                3 | 4 => assert_eq!(line.pop_first(), set.pop_first()),
                _ => {
                    let order = rng.choice(&set).copied().filter(|_| rng.bool()).unwrap_or(order);
                    assert_eq!(line.remove(&order), set.remove(&order));
                }
            }
            assert_eq!((line.len(), line.first()), (set.len(), set.first().copied()));
        }
    }
}
