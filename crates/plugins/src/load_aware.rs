//! LoadAware: prefers the node that really uses the least of its cpu and memory.

use stowage_framework::facet::{Allocatable, Pods, Samples, Usage};
use stowage_framework::{Context, MAX_SCORE, Plugin, Prepared, Score, View};
use stowage_model::{Amount, NodeMetrics, Phase, Pod};

use crate::NoArgs;

pub(crate) fn plugin(_: NoArgs) -> Result<Plugin, String> {
    Ok(Plugin::new().ignores_annotations().watches::<NodeMetrics>().score(LoadAware))
}

struct LoadAware;

/// A pod's requests, padded so that pods without any do not all go to one node between two samples.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Requests {
    cpu: Amount,
    memory: Amount,
}

impl Score for LoadAware {
    type Input = Requests;
    type Reads = (Allocatable, Usage, Pods, Samples);

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Requests> {
        Ok(Some(Requests { cpu: cx.spec().padded_cpu, memory: cx.spec().padded_memory }))
    }

    fn score(&self, asked: &Requests, (room, load, pods, samples): View<'_, Self::Reads>) -> i32 {
        let (mut cpu, mut memory) = (load.padded_cpu, load.padded_memory);
        if let Some(sample) = samples.get::<NodeMetrics>() {
            let unmeasured = pods.iter().filter(|pod| !is_measured(pod, sample)).map(|pod| pod.spec());
            if let Some(used) = sample.cpu {
                cpu = used + unmeasured.clone().map(|spec| spec.padded_cpu).sum::<Amount>();
            }
            if let Some(used) = sample.memory {
                memory = used + unmeasured.map(|spec| spec.padded_memory).sum::<Amount>();
            }
        }
        let free_cpu = percent_free(cpu + asked.cpu, room.resources.cpu);
        free_cpu.midpoint(percent_free(memory + asked.memory, room.resources.memory))
    }

    fn remark(&self, _: &Requests, (.., samples): View<'_, Self::Reads>) -> Option<String> {
        samples.get::<NodeMetrics>().is_none().then(|| "the node has no fresh metrics, so requests count".to_owned())
    }
}

/// Whether the pod ran all through the measurement. One that is still pulling its images has a start time, but no load.
fn is_measured(pod: &Pod, sample: &NodeMetrics) -> bool {
    pod.phase == Phase::Running && pod.started.is_none_or(|started| started < sample.began)
}

fn percent_free(used: Amount, allocatable: Amount) -> i32 {
    let free = (allocatable - used.max(0)).max(0);
    (free * Amount::from(MAX_SCORE)).checked_div(allocatable).unwrap_or(0) as i32
}
