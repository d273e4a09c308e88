//! Tells what is new in the input from what the cluster had anyway.

use ahash::AHashSet;
use stowage_model::{Pod, Uid};

use crate::admission::Quotas;
use crate::input_pod::InputPod;
use crate::kinds;
use crate::records::{Record, Records, Uids};

#[derive(Default)]
pub struct News {
    /// Whether the input has more than a dump.
    pub any: bool,
    /// The kinds of new objects that may make pods, which the simulation does not have.
    pub possible_workloads: Vec<String>,
    /// The pods that were made here for a stored workload, and that the cluster lacks anyway.
    lacking_anyway: AHashSet<Uid>,
}

impl News {
    /// `made` are the pods that the workloads in `records` lacked besides `pods`.
    pub fn new(records: &Records, pods: &[InputPod], made: &[InputPod], quotas: &Quotas) -> Self {
        let workloads = kinds::WORKLOADS.iter().chain(&kinds::OPERATED).flat_map(|api| records.all(api));
        let (edited, stored): (Vec<&Record>, Vec<_>) = workloads.partition(|record| record.may_be_edited());
        let is_new_and_pending = |InputPod { pod, .. }: &InputPod| pod.node.is_none() && Uids::is_made_here(&pod.uid);
        let any = !edited.is_empty() || pods.iter().any(is_new_and_pending);

        // A stored workload may lack pods because it comes from another cluster, or a new autoscaler has raised it.
        // So its pods count as new, unless it is plain that the cluster would not have them now either.
        let owner = |pod: &Pod| Some((pod.namespace().clone(), pod.template.owner.as_ref()?.name.clone()));
        let pending = pods.iter().filter(|entry| entry.pod.node.is_none() && !entry.pod.is_finished());
        let held_up: AHashSet<_> = pending.filter_map(|entry| owner(&entry.pod)).collect();
        let cron_jobs: AHashSet<_> = stored.iter().filter(|it| it.api.kind == "CronJob").map(|it| it.order).collect();
        let stored: AHashSet<_> = stored.iter().map(|record| record.order).collect();
        let is_lacking_anyway = |InputPod { pod, order, .. }: &&InputPod| {
            let is_refused = || pod.spec().fault.is_some() || quotas.refusal(pod).is_some();
            let is_held_up = || is_refused() || owner(pod).is_some_and(|it| held_up.contains(&it));
            stored.contains(order) && (cron_jobs.contains(order) || is_held_up())
        };
        let lacking_anyway = made.iter().filter(is_lacking_anyway).map(|entry| entry.pod.uid.clone()).collect();
        Self { any, possible_workloads: Vec::new(), lacking_anyway }
    }

    /// Whether `pod` has no UID in the input, or is made by a new or changed workload or by a what-if.
    pub fn include(&self, pod: &Pod) -> bool {
        Uids::is_made_here(&pod.uid) && !self.lacking_anyway.contains(&pod.uid)
    }
}
