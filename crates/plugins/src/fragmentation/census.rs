//! Sorts a cluster's pods into a bounded number of shapes. The result does not depend on the order of the pods.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

use ahash::HashMap;
use smallvec::SmallVec;
use stowage_framework::Objects;
use stowage_model::devices::ClaimSpec;
use stowage_model::{Amount, Labels, Name, NodeAffinity, Pod, Shared, Taint, Toleration, repels};

use super::ask::{Accelerators, Gear, claims};
use crate::dynamic_resources::Catalog;

/// So many places, kinds of gear and shapes are kept: those of the most pods. A set of places is one `u64`.
const MOST_KEPT: usize = 64;

/// Where a pod may run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    affinity: Option<Shared<NodeAffinity>>,
    tolerations: Shared<Vec<Toleration>>,
}

impl Place {
    pub fn admits(&self, name: &Name, labels: &Labels, taints: &[Taint]) -> bool {
        self.affinity.as_ref().is_none_or(|it| it.matches(name, labels)) && !repels(taints, &self.tolerations)
    }
}

/// Pods with equal gear and about the same cpu and memory.
#[derive(Debug)]
pub(super) struct Shape {
    /// Its place in [`Census::gear`].
    pub gear: usize,
    /// The means.
    pub cpu: f32,
    pub memory: f32,
    /// How many pods there are of each place in [`Census::places`].
    pub pods: Vec<(usize, f32)>,
}

/// The pods that ask for accelerators.
#[derive(Debug, Default)]
pub(super) struct Census {
    pub places: Vec<Place>,
    /// Each with the number of pods that ask for it.
    pub gear: Vec<(Gear, f32)>,
    pub shapes: Vec<Shape>,
}

/// [`Gear`] before its claims are resolved, which is too slow to do for every pod.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Asked<'a> {
    resources: SmallVec<[&'a (Name, Amount); 1]>,
    claims: SmallVec<[&'a Shared<ClaimSpec>; 1]>,
}

impl Asked<'_> {
    /// The most devices that it could be for.
    fn devices(&self) -> Amount {
        let requests = self.claims.iter().flat_map(|claim| &claim.requests);
        let claimed = requests.filter_map(|request| request.choices.first()).map(|it| it.count.unwrap_or(1) as Amount);
        claimed.chain(self.resources.iter().map(|(_, count)| *count)).sum()
    }
}

#[derive(Default)]
struct Sums {
    pods: Amount,
    cpu: Amount,
    memory: Amount,
    by_place: BTreeMap<usize, u32>,
}

impl Census {
    pub fn take(pods: &[&Pod], accelerators: &Accelerators, catalog: &Catalog, objects: Objects<'_>) -> Self {
        let mut counted = Vec::new();
        for pod in pods.iter().filter(|pod| !pod.terminating) {
            let spec = pod.spec();
            let asked = Asked {
                resources: accelerators.among(&spec.requests).collect(),
                claims: claims(&pod.template, objects).map(|claim| &claim.spec).collect(),
            };
            if !asked.resources.is_empty() || !asked.claims.is_empty() {
                counted.push((*pod, asked, (&spec.node_affinity, &spec.tolerations)));
            }
        }
        let asks = Commonest::of(counted.iter().map(|(pod, asked, _)| (asked, *pod)));
        let places = Commonest::of(counted.iter().map(|(pod, _, place)| (*place, *pod)));

        let mut by_shape = BTreeMap::<_, Sums>::new();
        for (pod, asked, place) in &counted {
            let (Some(&gear), Some(&place)) = (asks.numbers.get(asked), places.numbers.get(place)) else { continue };
            let requests = &pod.spec().requests;
            let sums = by_shape.entry((gear, magnitude(requests.cpu), magnitude(requests.memory))).or_default();
            sums.pods += 1;
            sums.cpu += requests.cpu;
            sums.memory += requests.memory;
            *sums.by_place.entry(place).or_default() += 1;
        }
        let mut shapes: Vec<_> = by_shape.into_iter().map(|((gear, ..), sums)| (gear, sums)).collect();
        shapes.sort_by_key(|(gear, sums)| Reverse(sums.pods.saturating_mul(asks.values[*gear].0.devices())));
        let shape = |(gear, sums): (usize, Sums)| Shape {
            gear,
            cpu: (sums.cpu / sums.pods) as f32,
            memory: (sums.memory / sums.pods) as f32,
            pods: sums.by_place.into_iter().map(|(place, pods)| (place, pods as f32)).collect(),
        };
        let resolve = |(asked, pods): &(&Asked<'_>, u32)| {
            (Gear::new(asked.resources.iter().copied(), asked.claims.iter().copied(), catalog, objects), *pods as f32)
        };
        let places = places.values.iter().map(|((affinity, tolerations), _)| Place {
            affinity: Option::clone(affinity),
            tolerations: Shared::clone(tolerations),
        });
        Self {
            places: places.collect(),
            gear: asks.values.iter().map(resolve).collect(),
            shapes: shapes.into_iter().take(MOST_KEPT).map(shape).collect(),
        }
    }
}

/// Numbers amounts in steps of a factor of √2.
fn magnitude(amount: Amount) -> u32 {
    amount.saturating_mul(amount).saturating_add(1).ilog2()
}

/// The values that the most pods have.
struct Commonest<T> {
    /// Each with its number of pods, the commonest first. Among equals, the name of the first pod decides.
    values: Vec<(T, u32)>,
    /// The place of each in `values`.
    numbers: HashMap<T, usize>,
}

impl<T: Copy + Eq + Hash> Commonest<T> {
    fn of<'a>(values: impl Iterator<Item = (T, &'a Pod)>) -> Self {
        let mut tally = HashMap::default();
        for (value, pod) in values {
            let name = (&pod.name, pod.namespace());
            let (pods, first) = tally.entry(value).or_insert((0, name));
            *pods += 1;
            *first = name.min(*first);
        }
        let mut tally: Vec<_> = tally.into_iter().collect();
        tally.sort_unstable_by_key(|(_, (pods, first))| (Reverse(*pods), *first));
        let values: Vec<_> = tally.into_iter().take(MOST_KEPT).map(|(value, (pods, _))| (value, pods)).collect();
        Self { numbers: values.iter().enumerate().map(|(number, (value, _))| (*value, number)).collect(), values }
    }
}
