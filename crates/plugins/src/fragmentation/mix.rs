//! The cluster's usual pods, weighed for each kind of node. This is what the plugin's survey finds.

use std::sync::Arc;

use ahash::HashMap;
use stowage_framework::facet::{self, Allocatable, Labels, Taints, Usage};
use stowage_framework::{Cluster, Digest, Objects, View};
use stowage_model::{Name, Node, Pod, Resources, Taint};

use super::ask::Accelerators;
use super::census::{Census, Shape};
use super::stock::Stock;
use super::worth::{Appraisal, Size, UsualPods, fraction};
use crate::dynamic_resources::{Catalog, Site, Take};

/// A shape weighs its number of pods, divided by the accelerators that are left for it plus these. So scarce models are
/// kept for the pods that can use no other, and the very last ones do not outweigh all else.
const SPARE_ACCELERATORS: f32 = 50.0;

/// The most kinds of node that a survey weighs. The usual pods of any other are worked out when a node of it changes.
const MOST_KINDS: usize = 256;

/// All that tells nodes apart for the pods of a census.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Kind {
    /// A bit for each place that takes in the node.
    places: u64,
    /// The largest request of each gear, if it has one for the node's accelerators.
    takes: Vec<Option<Take>>,
    accelerators: usize,
}

impl Kind {
    fn is_in(&self, place: usize) -> bool {
        self.places & (1 << place) != 0
    }

    fn size(&self, shape: &Shape) -> Option<Size> {
        let Take { devices, share } = self.takes[shape.gear]?;
        let accelerators = devices.unwrap_or(self.accelerators) as f32 * fraction(share);
        Some(Size { cpu: shape.cpu, memory: shape.memory, accelerators })
    }
}

#[derive(Debug)]
pub(super) struct Mix {
    pub accelerators: Accelerators,
    /// The paths of labels by which the nodes form domains.
    pub racks: Vec<Box<[Name]>>,
    /// Its shapes have weights in place of numbers of pods.
    census: Census,
    usual: HashMap<Kind, Arc<UsualPods>>,
}

/// The nodes of one kind, during a survey.
struct Supply {
    kind: Kind,
    usual: UsualPods,
    accelerators: f32,
    /// What their room is worth to each shape.
    worth: Vec<f32>,
}

impl Mix {
    /// What is known before any survey.
    pub fn empty(accelerators: Accelerators) -> Self {
        Self { accelerators, racks: Vec::new(), census: Census::default(), usual: HashMap::default() }
    }

    pub fn learn(
        accelerators: &Accelerators,
        catalog: &Catalog,
        racks: Vec<Box<[Name]>>,
        pods: &[&Pod],
        cluster: Cluster<'_>,
    ) -> Self {
        let census = Census::take(pods, accelerators, catalog, cluster.objects());
        let mut mix = Self { racks, census, ..Self::empty(accelerators.clone()) };
        let supplies = mix.supplies(cluster);
        mix.weigh_by_scarcity(&supplies);
        for Supply { kind, mut usual, .. } in supplies {
            usual.weigh(&mix.sizes(&kind));
            mix.usual.insert(kind, Arc::new(usual));
        }
        mix
    }

    /// The usual pods of a node, if it has accelerators.
    pub fn usual_pods_on(&self, node: &Node, objects: Objects<'_>) -> Option<Arc<UsualPods>> {
        let site = Site::of(node, objects);
        let stock = self.stock(site, &Resources::default());
        (stock.accelerators > 0).then(|| self.usual_pods(&self.kind(site, &node.taints, &stock)))
    }

    fn stock(&self, site: Site<'_>, requested: &Resources) -> Stock {
        Stock::of(site, requested, |name| self.accelerators.includes(name))
    }

    fn kind(&self, site: Site<'_>, taints: &[Taint], stock: &Stock) -> Kind {
        let Census { places, gear, .. } = &self.census;
        let admitting = places.iter().enumerate().filter(|(_, place)| place.admits(site.name, site.labels, taints));
        let largest = gear.iter().map(|(gear, _)| gear.takes(stock).max_by_key(|take| (take.share, take.devices)));
        Kind {
            places: admitting.map(|(place, _)| 1 << place).sum(),
            takes: largest.collect(),
            accelerators: stock.accelerators,
        }
    }

    fn usual_pods(&self, kind: &Kind) -> Arc<UsualPods> {
        self.usual.get(kind).cloned().unwrap_or_else(|| {
            let mut usual = self.unweighed(kind);
            usual.weigh(&self.sizes(kind));
            Arc::new(usual)
        })
    }

    fn unweighed(&self, kind: &Kind) -> UsualPods {
        let gear = kind.takes.iter().zip(&self.census.gear);
        let shares: Vec<_> = gear.filter_map(|(take, (_, pods))| Some((take.as_ref()?.share, *pods))).collect();
        UsualPods::taking(&shares)
    }

    /// The shapes that can run on a kind of node, with their weights there.
    fn sizes(&self, kind: &Kind) -> Vec<(Size, f32)> {
        let weighed = |shape: &Shape| {
            let weight: f32 = shape.pods.iter().filter(|(place, _)| kind.is_in(*place)).map(|(_, weight)| weight).sum();
            Some((kind.size(shape).filter(|_| weight > 0.0)?, weight))
        };
        self.census.shapes.iter().filter_map(weighed).collect()
    }

    /// The kinds of the nodes with accelerators, in the order of their first nodes.
    fn supplies(&self, cluster: Cluster<'_>) -> Vec<Supply> {
        let shapes = &self.census.shapes;
        let mut supplies: Vec<Supply> = Vec::new();
        let mut numbers = HashMap::default();
        for (_, state) in cluster.nodes() {
            let site = Site::of(state.node(), cluster.objects());
            let stock = self.stock(site, &state.load().requested);
            if stock.accelerators == 0 {
                continue;
            }
            let kind = self.kind(site, &state.node().taints, &stock);
            let number = numbers.get(&kind).copied().unwrap_or(supplies.len());
            if number == MOST_KINDS {
                continue;
            }
            if number == supplies.len() {
                numbers.insert(kind.clone(), number);
                let usual = self.unweighed(&kind);
                supplies.push(Supply { kind, usual, accelerators: 0.0, worth: vec![0.0; shapes.len()] });
            }
            let Supply { kind, usual, accelerators, worth } = &mut supplies[number];
            *accelerators += stock.accelerators as f32;
            let room = usual.room(&stock.free);
            for (shape, worth) in shapes.iter().zip(worth) {
                *worth += kind.size(shape).map_or(0.0, |size| size.worth(room));
            }
        }
        supplies
    }

    /// Turns the shapes' numbers of pods into weights, which add up to 1 on the average accelerator.
    fn weigh_by_scarcity(&mut self, supplies: &[Supply]) {
        for (number, shape) in self.census.shapes.iter_mut().enumerate() {
            for (place, pods) in &mut shape.pods {
                let left: f32 = supplies.iter().filter(|it| it.kind.is_in(*place)).map(|it| it.worth[number]).sum();
                *pods /= left + SPARE_ACCELERATORS;
            }
        }
        let weight_on = |kind| self.sizes(kind).iter().map(|(_, weight)| weight).sum::<f32>();
        let weight: f32 = supplies.iter().map(|it| weight_on(&it.kind) * it.accelerators).sum();
        if weight > 0.0 {
            let scale = supplies.iter().map(|it| it.accelerators).sum::<f32>() / weight;
            self.census.shapes.iter_mut().flat_map(|shape| &mut shape.pods).for_each(|(_, weight)| *weight *= scale);
        }
    }
}

impl Digest for Mix {
    type Reads = (facet::Name, Labels, Taints, Allocatable, Usage, facet::Objects);
    /// Nothing for a node with no accelerator free.
    type Output = Option<Appraisal>;

    fn digest(&self, (name, labels, taints, room, load, objects): View<'_, Self::Reads>) -> Option<Appraisal> {
        let site = Site { name, labels, allocatable: room.resources, objects };
        let stock = self.stock(site, &load.requested);
        if stock.free.whole == 0 && stock.free.parts.is_empty() {
            return None;
        }
        let usual = self.usual_pods(&self.kind(site, taints, &stock));
        Some(Appraisal::new(stock, usual))
    }
}
