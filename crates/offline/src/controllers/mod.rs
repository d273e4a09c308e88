//! What the controllers of workloads would do: replace outdated pods and make the missing ones, all at once.

mod families;
mod maker;
mod mould;
mod orphans;
mod template;
mod workload;

use ahash::AHashSet;
use families::Families;
pub use families::Parents;
use maker::Maker;
use mould::Mould;
pub use mould::{Daemon, pinned, target_node};
use stowage_model::{Name, Node, Phase, Pod};
use workload::Workload;

use crate::admission::Admission;
use crate::input::Entry;
use crate::records::{Record, Records};
use crate::{Error, Progress, kinds, limits};

const TEMPLATE_HASH: &str = "pod-template-hash";

/// What the controllers did.
#[derive(Default)]
pub struct Reconciled {
    pub made: Vec<Entry>,
    /// The places of the pods whose template has changed.
    pub outdated: AHashSet<usize>,
    /// Their workloads, each with where its new template stands.
    pub changed: Vec<String>,
    /// The places of the pods whose template names their node.
    pub fixed: AHashSet<usize>,
    pub daemons: Vec<Daemon>,
    pub parents: Parents,
    /// Workloads that make no pods for now, each with the reason.
    pub idle: Vec<String>,
}

/// The pods that a workload lacks.
enum Missing {
    Replicas(u64),
    /// Of this many ordinals of a StatefulSet, those that have no pod.
    Ordinals(u64),
    OnNodes(Box<Daemon>, Vec<Name>),
}

struct Plan<'a> {
    workload: Workload<'a>,
    /// Its pods that stay.
    kept: Vec<&'a Pod>,
    missing: Missing,
}

/// Looks at every workload before it makes a pod, so that too many are refused before they take any memory.
pub fn reconcile(
    records: &Records,
    nodes: &[Node],
    pods: &[Entry],
    admission: &mut Admission,
    progress: &Progress,
) -> Result<Reconciled, Error> {
    let all = kinds::WORKLOADS.iter().flat_map(|api| records.all(api));
    let workloads = all.map(Workload::read).collect::<Result<Vec<_>, _>>()?;
    let mut done = Reconciled { parents: Parents::new(&workloads), ..Reconciled::default() };
    if workloads.is_empty() {
        return Ok(done);
    }
    let mut families = Families::new(pods, records, &done.parents);
    let running_cron_jobs: AHashSet<_> = workloads.iter().filter_map(Workload::running_for_cron_job).collect();
    let (mut plans, mut total) = (Vec::new(), 0_u64);
    for workload in workloads {
        let Record { api, meta, place, .. } = workload.record;
        if workload.record.may_be_edited() {
            admission.unknown_fields.find_in_workload(workload.record)?;
        }
        if families.is_managed(workload.record) || workload.terminating {
            continue;
        }
        let (ended, alive): (Vec<_>, Vec<_>) =
            families.take(&workload).into_iter().partition(|at| pods[*at].pod.is_finished());
        let is_running =
            api.kind == "CronJob" && running_cron_jobs.contains(&(meta.namespace.clone(), meta.name.clone()));
        if let Some(reason) = workload.idle(!alive.is_empty()).or(is_running.then_some("running")) {
            done.idle.push(format!("{} {meta} ({reason})", api.kind));
            continue;
        }
        let mut kept: Vec<&Pod> = alive.iter().map(|at| &*pods[*at].pod).collect();
        if workload.outdates(&kept, admission)? {
            done.outdated.extend(&alive);
            done.changed.extend((!alive.is_empty()).then(|| format!("{} {meta} ({place})", api.kind)));
            kept.clear();
        } else if workload.names_node() {
            done.fixed.extend(&alive);
        }
        let succeeded = ended.iter().filter(|at| pods[**at].pod.phase == Phase::Succeeded).count() as u64;
        let missing = missing(&workload, &kept, succeeded, nodes, admission)?;
        let more = match &missing {
            Missing::Replicas(count) => *count,
            Missing::Ordinals(count) => count.saturating_sub(kept.len() as u64),
            Missing::OnNodes(_, nodes) => nodes.len() as u64,
        };
        total = total.saturating_add(more);
        if total > limits::NEW_PODS {
            let limit = limits::NEW_PODS;
            let cause = format!("its {more} replicas take the new pods of all workloads past the limit of {limit}");
            return Err(workload.record.blame(cause));
        }
        if !matches!(missing, Missing::Replicas(0)) {
            plans.push(Plan { workload, kept, missing });
        }
    }
    if plans.is_empty() {
        return Ok(done);
    }
    let staying = pods.iter().enumerate().filter(|(at, entry)| !done.outdated.contains(at) && !entry.pod.is_finished());
    let staying = staying.map(|(_, entry)| &*entry.pod).collect::<Vec<_>>();
    Maker::new(records, admission, progress, &staying, &mut done).carry_out(plans)?;
    Ok(done)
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
            let mould = Mould::new(workload, workload.owner(), &[workload.revision(kept)], admission)?;
            let daemon = Daemon::new(mould, admission)?;
            let served: AHashSet<&Name> = kept.iter().filter_map(|pod| target_node(pod)).collect();
            let lacking = nodes.iter().filter(|node| !served.contains(&node.name) && daemon.runs_on(node));
            let lacking = lacking.map(|node| node.name.clone()).collect();
            Missing::OnNodes(Box::new(daemon), lacking)
        }
        "Job" | "CronJob" => Missing::Replicas(workload.at_once(succeeded).saturating_sub(active)),
        _ => Missing::Replicas(workload.replicas().saturating_sub(active)),
    })
}
