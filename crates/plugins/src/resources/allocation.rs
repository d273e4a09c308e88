//! The score of NodeResourcesFit: how full the pod would leave a node.

use serde::Deserialize;
use smallvec::SmallVec;
use stowage_framework::host::resource_arrays::Offered;
use stowage_framework::host::vectorized;
use stowage_framework::{Context, Prepared, Score, Table, View};
use stowage_model::{Amount, Resource};

use super::{Asked, BLOCK, Reads, ResourceSpec, Scored, ScoredResource, lesser, whole};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Strategy {
    r#type: StrategyType,
    #[serde(default)]
    resources: Vec<ResourceSpec>,
    #[serde(default)]
    requested_to_capacity_ratio: Ratio,
}

#[derive(Default, Deserialize)]
enum StrategyType {
    #[default]
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Ratio {
    shape: Vec<ShapePoint>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ShapePoint {
    utilization: i32,
    score: i32,
}

/// How one resource is rated.
enum Rating {
    /// By the percentage that stays free.
    Free,
    /// By the percentage in use.
    Used,
    /// By the score that a shape gives each percentage in use.
    Shaped(Box<[f64; 101]>),
}

pub struct Allocation {
    resources: Scored,
    rating: Rating,
}

impl Allocation {
    pub fn new(strategy: Strategy) -> Result<Self, String> {
        let rating = match strategy.r#type {
            StrategyType::LeastAllocated => Rating::Free,
            StrategyType::MostAllocated => Rating::Used,
            StrategyType::RequestedToCapacityRatio => {
                let table = tabulate(&strategy.requested_to_capacity_ratio.shape);
                Rating::Shaped(table.map_err(|cause| format!("requestedToCapacityRatio.shape: {cause}"))?)
            }
        };
        Ok(Self { resources: Scored::new(&strategy.resources, 100)?, rating })
    }
}

fn tabulate(shape: &[ShapePoint]) -> Result<Box<[f64; 101]>, &'static str> {
    let last = shape.last().ok_or("it needs at least one point")?;
    if !shape.is_sorted_by(|a, b| a.utilization < b.utilization) {
        return Err("utilization must rise from each point to the next");
    }
    if !shape.iter().all(|point| (0..=100).contains(&point.utilization) && (0..=10).contains(&point.score)) {
        return Err("utilization must be between 0 and 100, and score between 0 and 10");
    }
    let score = |percent: i32| match shape.iter().position(|point| percent <= point.utilization) {
        None => 10 * last.score,
        Some(0) => 10 * shape[0].score,
        Some(at) => {
            let (from, to) = (shape[at - 1], shape[at]);
            let rise = 10 * (to.score - from.score) * (percent - from.utilization);
            10 * from.score + rise / (to.utilization - from.utilization)
        }
    };
    Ok(Box::new(std::array::from_fn(|percent| score(percent as i32).into())))
}

/// `part` of `all`, which is positive and no smaller, in whole percent.
#[inline]
fn percent(part: Amount, all: Amount) -> i32 {
    if all < 1 << 57 { (part as u64 * 100 / all as u64) as i32 } else { (part * 100 / all) as i32 }
}

impl Score for Allocation {
    type Input = Asked;
    type Reads = Reads;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Asked> {
        Ok(Some(self.resources.asked(&cx.spec().scored_requests)))
    }

    fn score(&self, asked: &Asked, (room, load): View<'_, Reads>) -> i32 {
        let (mut sum, mut weights) = (0, 0);
        for (resource, weight, asked) in self.resources.counted(asked) {
            let (offered, used) = match resource {
                Resource::Cpu => (room.resources.cpu, load.padded_cpu),
                Resource::Memory => (room.resources.memory, load.padded_memory),
                _ => (room.resources.get(resource), load.requested.get(resource)),
            };
            if offered == 0 {
                continue;
            }
            let used = (used + asked).min(offered);
            let rating = match &self.rating {
                Rating::Free => percent(offered - used, offered),
                Rating::Used => percent(used, offered),
                Rating::Shaped(table) => match table[percent(used, offered) as usize] as i32 {
                    0 => continue,
                    rating => rating,
                },
            };
            (sum, weights) = (sum + rating * weight, weights + weight);
        }
        match (&self.rating, weights) {
            (_, 0) => 0,
            (Rating::Shaped(_), _) => (2 * sum + weights) / (2 * weights),
            _ => sum / weights,
        }
    }

    fn score_all(&self, asked: &Asked, (offered, used): Table<'_, Reads>, keys: &mut [i32]) -> bool {
        let resources = self.resources.counted(asked).map(|(resource, weight, asked)| {
            Some((
                ScoredResource::new(offered.percent_a_unit(resource), used.padded(resource), asked)?,
                f64::from(weight),
            ))
        });
        resources
            .collect::<Option<SmallVec<[_; 4]>>>()
            .map(|resources| rate_all(&self.rating, &resources, keys))
            .is_some()
    }
}

vectorized! {
    fn rate_all(rating: &Rating, resources: &[(ScoredResource, f64)], keys: &mut [i32]) {
        let (below, above) = (-Offered::NUDGE, Offered::NUDGE);
        match rating {
            Rating::Free => average(resources, keys, below, 0.0, |percent| 100.0 - percent.ceil()),
            Rating::Used => average(resources, keys, above, 0.0, f64::floor),
            Rating::Shaped(table) => average(resources, keys, above, 0.5, |percent| {
                let score = table[(whole(percent.floor()) as usize).min(100)];
                if score > 0.0 && percent >= 0.0 { score } else { f64::NAN }
            }),
        }
    }
}

/// Writes each node's weighted mean of what `rate` makes of the percentages in use, plus `rounding`, rounded down.
/// A resource whose rating is NaN, as it is where nothing is offered, is left out with its weight.
#[inline(always)]
fn average(
    resources: &[(ScoredResource<'_>, f64)],
    keys: &mut [i32],
    nudge: f64,
    rounding: f64,
    rate: impl Fn(f64) -> f64,
) {
    let rate =
        |asked: f64, percent_a_unit: f64, used: f64| rate(lesser(100.0, (used + (asked + nudge)) * percent_a_unit));
    let blocks = keys.as_chunks_mut::<BLOCK>().0.iter_mut().enumerate();
    // The usual two resources need no division: where one is left out, the other stands in for it.
    if let &[(first, first_weight), (second, second_weight)] = resources {
        let weights = first_weight + second_weight;
        let shares = [first_weight / weights, second_weight / weights];
        // Means are a multiple of 0.5 / weights, so with this the nearest integer is the one below.
        let shift = rounding + 0.25 / weights - 0.5;
        for (block, keys) in blocks {
            let (offered, used) =
                ([&first.offered[block], &second.offered[block]], [&first.used[block], &second.used[block]]);
            for at in 0..BLOCK {
                let one = rate(first.asked, offered[0][at], used[0][at]);
                let other = rate(second.asked, offered[1][at], used[1][at]);
                let (one, other) = (if one >= 0.0 { one } else { other }, if other >= 0.0 { other } else { one });
                let mean = one * shares[0] + other * shares[1] + shift;
                keys[at] = whole(if mean > 0.0 { mean } else { 0.0 });
            }
        }
        return;
    }
    for (block, keys) in blocks {
        let (mut sums, mut weights) = ([0.0; BLOCK], [0.0; BLOCK]);
        for &(resource, weight) in resources {
            let (offered, used) = (&resource.offered[block], &resource.used[block]);
            for at in 0..BLOCK {
                let rating = rate(resource.asked, offered[at], used[at]);
                let (rating, weight) = if rating >= 0.0 { (rating, weight) } else { (0.0, 0.0) };
                (sums[at], weights[at]) = (sums[at] + rating * weight, weights[at] + weight);
            }
        }
        for at in 0..BLOCK {
            let divisor = if weights[at] > 0.0 { weights[at] } else { 1.0 };
            keys[at] = whole(((sums[at] + rounding * weights[at]) / divisor).floor());
        }
    }
}
