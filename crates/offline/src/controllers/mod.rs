//! What the controllers of workloads would do: replace outdated pods and make the missing ones, all at once.

mod argo;
mod autoscalers;
mod creation;
mod factory;
mod operators;
mod orphans;
mod outcome;
mod ownership;
mod template;
mod workload;

use ahash::AHashSet;
use creation::PodCreator;
use factory::PodFactory;
pub use factory::{DaemonSet, pinned, target_node};
pub use operators::GANG_SIZE;
pub use outcome::{Changed, Reconciled, Shrunk};
use outcome::{Missing, Shortfall};
pub use ownership::Parents;
use ownership::PodsByWorkload;
use stowage_model::{Name, Node, Phase, Pod};
use workload::Workload;

use crate::admission::Admission;
use crate::input_pod::InputPod;
use crate::records::{Record, Records};
use crate::{Error, Progress, kinds, limits};

/// Brings every workload in `records` to the pods that it should have.
pub fn reconcile(
    records: &mut Records,
    nodes: &[Node],
    pods: &[InputPod],
    admission: &mut Admission,
    progress: &Progress,
) -> Result<Reconciled, Error> {
    argo::borrow_templates(records)?;
    let warnings = autoscalers::apply_minimums(records)?;
    let mut done = Reconciled { warnings, ..reconcile_workloads(records, nodes, pods, admission, progress)? };
    operators::reconcile(records, pods, admission, progress, &mut done)?;
    Ok(done)
}

/// All the missing pods are counted before any is made, so that too many are refused before they take any memory.
fn reconcile_workloads(
    records: &Records,
    nodes: &[Node],
    pods: &[InputPod],
    admission: &mut Admission,
    progress: &Progress,
) -> Result<Reconciled, Error> {
    let all = kinds::WORKLOADS.iter().flat_map(|api| records.all(api));
    let workloads = all.map(Workload::read).collect::<Result<Vec<_>, _>>()?;
    let mut done = Reconciled { parents: Parents::new(&workloads), ..Reconciled::default() };
    if workloads.is_empty() {
        return Ok(done);
    }
    let mut by_workload = PodsByWorkload::new(pods, records, &done.parents);
    let running_cron_jobs: AHashSet<_> = workloads.iter().filter_map(Workload::running_for_cron_job).collect();
    let (mut shortfalls, mut total) = (Vec::new(), 0_u64);
    for workload in workloads {
        let Record { api, meta, .. } = workload.record;
        if workload.record.may_be_edited() {
            admission.unknown_fields.find_in_workload(workload.record)?;
        }
        if by_workload.is_managed(workload.record) || workload.terminating {
            continue;
        }
        let (ended, alive): (Vec<_>, Vec<_>) =
            by_workload.take(&workload).into_iter().partition(|at| pods[*at].pod.is_finished());
        let is_running =
            api.kind == "CronJob" && running_cron_jobs.contains(&(meta.namespace.clone(), meta.name.clone()));
        if let Some(reason) = workload.idle(!alive.is_empty()).or(is_running.then_some("running")) {
            done.idle.push(format!("{} {meta} ({reason})", api.kind));
            continue;
        }
        let mut kept: Vec<&Pod> = alive.iter().map(|at| &*pods[*at].pod).collect();
        if workload.outdates(&kept, admission)? {
            done.outdated.extend(&alive);
            done.changed.extend((!alive.is_empty()).then(|| Changed { record: workload.record.clone(), pods: alive }));
            kept.clear();
        } else {
            if workload.names_node() {
                done.fixed.extend(&alive);
            }
            done.shrunk.extend(shrunk(&workload, alive));
        }
        let succeeded = ended.iter().filter(|at| pods[**at].pod.phase == Phase::Succeeded).count() as u64;
        let missing = missing(&workload, &kept, succeeded, nodes, admission)?;
        let more = match &missing {
            Missing::Replicas(count) => *count,
            Missing::Ordinals(count) => count.saturating_sub(kept.len() as u64),
            Missing::OnNodes(_, nodes) => nodes.len() as u64,
        };
        limits::check_new_pods(workload.record, total, more)?;
        total += more;
        if !matches!(missing, Missing::Replicas(0)) {
            shortfalls.push(Shortfall { workload, kept, missing });
        }
    }
    if shortfalls.is_empty() {
        return Ok(done);
    }
    let staying = pods.iter().enumerate().filter(|(at, entry)| !done.outdated.contains(at) && !entry.pod.is_finished());
    let staying = staying.map(|(_, entry)| &*entry.pod).collect::<Vec<_>>();
    PodCreator::new(records, admission, progress, &staying, &mut done).create_all(shortfalls)?;
    Ok(done)
}

fn shrunk(workload: &Workload<'_>, pods: Vec<usize>) -> Option<Shrunk> {
    let Record { api, .. } = workload.record;
    let replicas = workload.replicas();
    let has_replicas = kinds::SCALABLE.iter().any(|scalable| scalable.is_same(api));
    let first = workload.first_ordinal();
    let ordinals = (api.kind == "StatefulSet").then(|| first..first.saturating_add(replicas));
    let has_shrunk = has_replicas && workload.record.may_be_edited() && pods.len() as u64 > replicas;
    has_shrunk.then_some(Shrunk { pods, replicas, ordinals })
}

fn missing(
    workload: &Workload<'_>,
    kept: &[&Pod],
    succeeded: u64,
    nodes: &[Node],
    admission: &mut Admission,
) -> Result<Missing, Error> {
    let active = kept.iter().filter(|pod| !pod.terminating).count() as u64;
    Ok(match workload.record.api.kind {
        "StatefulSet" => Missing::Ordinals(workload.replicas()),
        "DaemonSet" => {
            let factory = PodFactory::new(workload, workload.owner(), &[workload.revision(kept)], admission)?;
            let daemon = DaemonSet::new(factory, admission)?;
            let served: AHashSet<&Name> = kept.iter().filter_map(|pod| target_node(pod)).collect();
            let lacking = nodes.iter().filter(|node| !served.contains(&node.name) && daemon.runs_on(node));
            let lacking = lacking.map(|node| node.name.clone()).collect();
            Missing::OnNodes(Box::new(daemon), lacking)
        }
        "Job" | "CronJob" => Missing::Replicas(workload.at_once(succeeded).saturating_sub(active)),
        _ => Missing::Replicas(workload.replicas().saturating_sub(active)),
    })
}
