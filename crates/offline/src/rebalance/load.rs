//! Amounts as the search sees them. They only guide it: whether a pod fits is for the filters to say.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::{Add, Sub};

use stowage_model::{Amount, Pod, Resource, Resources};

/// Amounts of cpu, memory, one [further resource](Axes) and pods; or a weight for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Load(pub [f64; 4]);

impl Load {
    #[inline]
    pub fn map(self, each: impl Fn(f64) -> f64) -> Self {
        self.combine(self, |amount, _| each(amount))
    }

    #[inline]
    pub fn combine(self, other: Self, each: impl Fn(f64, f64) -> f64) -> Self {
        let (Self(a), Self(b)) = (self, other);
        Self([each(a[0], b[0]), each(a[1], b[1]), each(a[2], b[2]), each(a[3], b[3])])
    }

    /// Each amount as a part of that in `whole`, or 0 where there is none.
    pub fn share_of(self, whole: Self) -> Self {
        self.combine(whole, |part, whole| if whole > 0.0 { part / whole } else { 0.0 })
    }

    #[inline]
    pub fn weighed(self, weights: Self) -> f64 {
        let Self([a, b, c, d]) = self.combine(weights, |amount, weight| amount * weight);
        a + b + c + d
    }

    /// What `room` lacks of these amounts.
    #[inline]
    pub fn beyond(self, room: Self) -> Self {
        self.combine(room, |need, room| (need - room).max(0.0))
    }

    #[inline]
    pub fn is_within(self, room: Self) -> bool {
        self.beyond(room).is_zero()
    }

    #[inline]
    pub fn is_zero(self) -> bool {
        matches!(self, Self([0.0, 0.0, 0.0, 0.0]))
    }
}

impl Add for Load {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        self.combine(other, |a, b| a + b)
    }
}

impl Sub for Load {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self.combine(other, |a, b| a - b)
    }
}

impl Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), Add::add)
    }
}

/// Says which resource the search follows besides cpu, memory and pods.
pub struct Axes(Resource);

impl Axes {
    /// The extended resource or hugepages that most of `pods` request, or else ephemeral storage.
    pub fn for_pods<'a>(pods: impl Iterator<Item = &'a Pod>) -> Self {
        let mut requesters = BTreeMap::<_, usize>::new();
        for (name, _) in pods.flat_map(|pod| pod.spec().requests.scalars()) {
            *requesters.entry(name).or_default() += 1;
        }
        let commonest = requesters.into_iter().max_by_key(|(_, pods)| *pods);
        Self(commonest.map_or(Resource::EphemeralStorage, |(name, _)| Resource::Scalar(name.clone())))
    }

    pub fn load(&self, resources: &Resources, pods: Amount) -> Load {
        Load([resources.cpu, resources.memory, resources.get(&self.0), pods].map(|amount| amount as f64))
    }

    pub fn need(&self, pod: &Pod) -> Load {
        self.load(&pod.spec().requests, 1)
    }
}

/// Sorts by a key that holds amounts, none of which is NaN. Equals keep their order.
pub fn sort_by_amounts<T, K: PartialOrd>(items: &mut [T], key: impl Fn(&T) -> K) {
    items.sort_by(|a, b| key(a).partial_cmp(&key(b)).unwrap_or(Ordering::Equal));
}
