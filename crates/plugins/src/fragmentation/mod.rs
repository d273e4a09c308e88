//! Fragmentation: prefers the node, and the device there, where a pod spoils the least accelerator room.
//!
//! `census` and `mix` learn which pods are usual, and `worth` how much of a node's free accelerators such pods could still
//! use. A pod goes where that falls least. `racks` gathers pods in the network, so that whole domains stay free.
//!
//! The idea of judging room by the pods that it must serve is that of FGD (Weng et al., USENIX ATC 2023).

mod ask;
mod census;
mod mix;
mod racks;
mod stock;
mod worth;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::Deserialize;
use stowage_framework::{
    Context, Count, CountScore, DevicePreference, DeviceShare, Digested, Groups, KeyRange, MAX_SCORE, Objects, Plugin,
    Prepared, Score, Survey, View,
};
use stowage_model::{Name, Node};

use crate::dynamic_resources::Catalog;
use ask::{Accelerators, Ask};
use mix::Mix;
use worth::key;

/// The most that a node scores if another loses less. The gap keeps a lighter score to breaking ties.
const SECOND_BEST: i32 = 90;

/// What a node's score falls by each time that its distance from the best doubles.
const POINTS_A_DOUBLING: i32 = 5;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Args {
    accelerators: Option<Vec<Name>>,
    topology_levels: Option<Vec<Name>>,
}

pub(crate) fn plugin(args: Args) -> Result<Plugin, String> {
    let accelerators = Accelerators::new(args.accelerators)?;
    let racks = racks::Racks::new(args.topology_levels)?;
    let catalog = Arc::<Catalog>::default();
    let unsurveyed = Arc::new(Mix::empty(accelerators.clone()));
    let survey = Survey::by({
        let catalog = Arc::clone(&catalog);
        move |pods, cluster| Mix::learn(&accelerators, &catalog, racks.found_in(cluster), pods, cluster)
    });
    let plugin = Plugin::new().ignores_annotations().surveys(&survey);
    let stages = Fragmentation(Arc::new(Knowledge { survey, unsurveyed, catalog }));
    Ok(plugin.score(stages.clone()).count_score(stages.clone()).device_preference(stages))
}

#[derive(Clone)]
struct Fragmentation(Arc<Knowledge>);

struct Knowledge {
    survey: Survey<Mix>,
    unsurveyed: Arc<Mix>,
    catalog: Arc<Catalog>,
}

impl Fragmentation {
    fn mix(&self, objects: Objects<'_>) -> Arc<Mix> {
        objects.surveyed(&self.0.survey).unwrap_or_else(|| Arc::clone(&self.0.unsurveyed))
    }
}

/// A pod's request, and the findings that it is judged by. Findings are equal only to themselves.
#[derive(Debug)]
struct Input {
    ask: Ask,
    mix: Arc<Mix>,
}

impl PartialEq for Input {
    fn eq(&self, other: &Self) -> bool {
        self.ask == other.ask && Arc::ptr_eq(&self.mix, &other.mix)
    }
}

impl Eq for Input {}

impl Hash for Input {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.ask, Arc::as_ptr(&self.mix)).hash(state);
    }
}

impl Score for Fragmentation {
    type Input = Input;
    type Reads = Digested<'static, Mix>;

    const NORMALIZE: Option<fn(i32, KeyRange) -> i32> = Some(by_distance_from_best);

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Input> {
        let mix = self.mix(cx.objects());
        let ask = Ask::of(cx.pod(), &mix.accelerators, &self.0.catalog, cx.objects());
        Ok(Some(Input { ask, mix }))
    }

    fn score(&self, Input { ask, mix }: &Input, node: View<'_, Self::Reads>) -> i32 {
        let Some(node) = &*node.by(mix) else { return 0 };
        // Never 0, so that a pod that needs no accelerator keeps away from free ones while it can.
        node.loss(ask).map_or(i32::MAX, |loss| key(loss).max(1))
    }
}

/// Losses range over five orders of magnitude, and a linear scale would round the best few to one score.
fn by_distance_from_best(key: i32, range: KeyRange) -> i32 {
    match key.abs_diff(range.min).checked_ilog2() {
        None => MAX_SCORE,
        Some(doublings) => (SECOND_BEST - POINTS_A_DOUBLING * doublings as i32).max(0),
    }
}

impl CountScore for Fragmentation {
    type Input = ();

    fn prepare(&self, cx: &Context<'_>) -> Prepared<((), Vec<Count>)> {
        let mix = self.mix(cx.objects());
        Ok(racks::counts(cx.pod(), &mix.racks).map(|counts| ((), counts)))
    }

    fn score(&self, _: &(), groups: &Groups<'_>, scores: &mut [i64]) {
        racks::score(groups, scores);
    }
}

impl DevicePreference for Fragmentation {
    fn costs(&self, devices: &[DeviceShare<'_>], node: &Node, objects: Objects<'_>, costs: &mut [i32]) {
        let mix = self.mix(objects);
        let Some(usual) = mix.usual_pods_on(node, objects) else { return };
        for (offered, cost) in devices.iter().zip(costs) {
            if mix.accelerators.includes(&offered.device.description.driver) {
                *cost = usual.device_cost(offered.free, offered.taken);
            }
        }
    }
}
