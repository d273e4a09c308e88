//! The most nodes that any plan could empty.
//!
//! However the resources are weighed, the nodes that stay must weigh as much as the pods. Some must stay anyway, and
//! the rest are at best the heaviest. This ignores the filters, and that pods cannot be cut, so no plan may reach it.

use super::layout::Layout;
use super::load::{Load, sort_by_amounts};

/// The weightings that are tried give each resource a whole number of so many parts.
const PARTS: u32 = 10;

pub struct Bound {
    pub most_emptied: usize,
    /// The weighting that gives it, as each resource's part of the whole.
    pub parts: Load,
}

impl Bound {
    pub fn of(layout: &Layout<'_>) -> Self {
        let demand = layout.demand();
        let mut kept = Load::default();
        let mut sizes = Vec::new();
        for slot in layout.slots().iter() {
            let size = layout.host(slot).size.share_of(demand);
            if layout.can_be_emptied(slot) { sizes.push(size) } else { kept = kept + size }
        }
        sort_by_amounts(&mut sizes, |it| *it);
        let kinds: Vec<_> = sizes.chunk_by(Load::eq).map(|alike| (alike[0], alike.len())).collect();
        let lacking = demand.share_of(demand) - kept;
        let (fewest, parts) = weightings()
            .map(|parts| (nodes_needed(&kinds, lacking, parts), parts))
            .fold((0.0, Load([0.25; 4])), |best, other| if other.0 > best.0 { other } else { best });
        // The margin keeps a rounding error from costing a whole node.
        Self { most_emptied: sizes.len().saturating_sub((fewest - 1e-6).ceil() as usize), parts }
    }
}

fn weightings() -> impl Iterator<Item = Load> {
    let triples =
        (0..=PARTS).flat_map(|a| (0..=PARTS - a).flat_map(move |b| (0..=PARTS - a - b).map(move |c| [a, b, c])));
    triples.map(|[a, b, c]| Load([a, b, c, PARTS - a - b - c].map(|part| f64::from(part) / f64::from(PARTS))))
}

/// How many of the heaviest nodes, the last of them in part, weigh as much as `lacking`.
fn nodes_needed(kinds: &[(Load, usize)], lacking: Load, parts: Load) -> f64 {
    let mut weights: Vec<_> = kinds.iter().map(|(size, count)| (size.weighed(parts), *count as f64)).collect();
    weights.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let mut lacking = lacking.weighed(parts);
    let mut nodes = 0.0;
    for (weight, count) in weights {
        if lacking <= 1e-12 || weight <= 0.0 {
            break;
        }
        let taken = count.min(lacking / weight);
        nodes += taken;
        lacking -= taken * weight;
    }
    nodes
}
