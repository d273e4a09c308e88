//! NodeResourcesFit and NodeResourcesBalancedAllocation.
//!
//! Each rule is written twice: for one node in integers, and for all nodes as a branch-free pass over
//! [`resource_arrays`]. A property test holds the two equal.

mod allocation;
mod balance;
mod fit;

pub use balance::plugin as balanced_allocation;
use serde::Deserialize;
use smallvec::SmallVec;
use stowage_framework::host::resource_arrays::{self, BLOCK};
use stowage_framework::{Plugin, facet};
use stowage_model::{Amount, Name, Resource, Resources};

/// What these plugins see of a node.
type Reads = (facet::Allocatable, facet::Usage);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct FitArgs {
    ignored_resources: Vec<Name>,
    ignored_resource_groups: Vec<Name>,
    scoring_strategy: Option<allocation::Strategy>,
}

pub fn fit(args: FitArgs) -> Result<Plugin, String> {
    let filter = fit::Fit::new(args.ignored_resources, args.ignored_resource_groups)?;
    let score = allocation::Allocation::new(args.scoring_strategy.unwrap_or_default());
    Ok(Plugin::new()
        .ignores_annotations()
        .filter(filter)
        .score(score.map_err(|cause| format!("scoringStrategy.{cause}"))?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResourceSpec {
    name: Name,
    #[serde(default)]
    weight: i32,
}

/// The resources that a score is about, with their weights.
struct Scored(Vec<(Resource, i32)>);

/// What a pod asks for of each [`Scored`] resource.
type Asked = SmallVec<[Amount; 2]>;

impl Scored {
    /// Keeps sums of weighted scores far from overflow.
    const MAX: usize = 256;

    fn new(specs: &[ResourceSpec], max_weight: i32) -> Result<Self, String> {
        if specs.is_empty() {
            return Ok(Self(vec![(Resource::Cpu, 1), (Resource::Memory, 1)]));
        } else if specs.len() > Self::MAX {
            return Err(format!("resources: there are more than {}", Self::MAX));
        }
        let checked = specs.iter().enumerate().map(|(at, ResourceSpec { name, weight })| {
            if !(0..=max_weight).contains(weight) {
                return Err(format!("resources[{at}].weight: {weight} is not between 1 and {max_weight}"));
            }
            Ok((Resource::named(name), (*weight).max(1)))
        });
        checked.collect::<Result<_, _>>().map(Self)
    }

    fn asked(&self, requests: &Resources) -> Asked {
        self.0.iter().map(|(resource, _)| requests.get(resource)).collect()
    }

    /// Each resource that counts, its weight and the request. A pod is not judged by cards that it does not ask for.
    fn counted<'a>(&'a self, asked: &'a [Amount]) -> impl Iterator<Item = (&'a Resource, i32, Amount)> + Clone {
        let all = self.0.iter().zip(asked).map(|((resource, weight), amount)| (resource, *weight, *amount));
        all.filter(|(resource, _, amount)| *amount != 0 || !matches!(resource, Resource::Scalar(_)))
    }
}

/// One resource on every node, and a pod's request for it.
#[derive(Clone, Copy)]
struct ScoredResource<'a> {
    /// The amounts, or their percentages for one unit.
    offered: &'a [[f64; BLOCK]],
    used: &'a [[f64; BLOCK]],
    asked: f64,
}

impl<'a> ScoredResource<'a> {
    /// Nothing, if some amount is too large to be exact.
    fn new(offered: Option<&'a [f64]>, used: Option<&'a [f64]>, asked: Amount) -> Option<Self> {
        let asked = resource_arrays::exact(asked)?;
        Some(Self { offered: offered?.as_chunks().0, used: used?.as_chunks().0, asked })
    }
}

/// The integer nearest to a small number that is not negative. A cast saturates, and so is not vectorised.
#[inline(always)]
fn whole(number: f64) -> i32 {
    (number + (1u64 << 52) as f64).to_bits() as i32
}

/// The lesser of two numbers, in one instruction: [`f64::min`] takes more, to deal with NaN.
#[inline(always)]
fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}
