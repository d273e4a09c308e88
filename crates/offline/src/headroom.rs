//! `--headroom`: how many more replicas of a workload fit.

use std::sync::Arc;

use stowage_model::Pod;

use crate::admission::with_spec;
use crate::claims::Renew;
use crate::cluster::Cluster;
use crate::text::{some_of, without_post_filter_text};
use crate::world::World;
use crate::{Error, kinds, limits, remake};

pub struct Headroom {
    /// Such as `Deployment default/web`.
    pub workload: String,
    pub replicas: usize,
    /// Why one more does not fit; none if the search stopped at its limit.
    pub limit: Option<String>,
}

/// Adds replicas of the workload `wanted` until one stays pending, and takes them away again. They preempt nothing.
pub fn measure(wanted: &str, world: &World, cluster: &mut Cluster<'_>) -> Result<Headroom, Error> {
    let (workload, sample) = find(wanted, world, cluster)?;
    let sample = with_spec(Pod::clone(&sample), |spec| spec.never_preempts = true);
    let most = limits::NEW_PODS as usize;
    let mut added = Vec::new();
    while added.len() < most && added.last().is_none_or(|last: &Arc<Pod>| cluster.is_ready(&last.uid)) {
        let first = added.len();
        for number in first..(2 * first).clamp(1, most) {
            added.push(cluster.copy(&sample, format!("{}-more-{number}", sample.name).into(), Renew::Ordinal)?);
        }
        cluster.create(&added[first..])?;
        cluster.settle()?;
    }
    let decisions = cluster.take_decisions();
    let replicas = decisions.iter().filter(|decision| decision.node.is_some()).count();
    let limit = decisions.iter().find_map(|decision| decision.message.as_deref()).map(without_post_filter_text);
    added.iter().for_each(|pod| cluster.sandbox.server.store.delete_pod(&pod.uid));
    cluster.sandbox.sync()?;
    Ok(Headroom { workload, replicas, limit: limit.map(Into::into) })
}

/// The workload's full name, and a pod of its latest template.
fn find(wanted: &str, world: &World, cluster: &Cluster<'_>) -> Result<(String, Arc<Pod>), Error> {
    let refuse = |cause: String| Error::Question(format!("--headroom {wanted}: {cause}"));
    let (wanted_kind, wanted_name) = match wanted.split_once('/') {
        Some((word, name)) => {
            let unknown = || refuse(format!("{word} is no kind of workload; a namespace is given with -n"));
            (Some(kinds::named(word).ok_or_else(unknown)?), name)
        }
        None => (None, wanted),
    };
    let mut found: Vec<(&str, &Arc<Pod>)> = Vec::new();
    let made = world.rollouts.iter().flat_map(|rollout| &rollout.new).chain(&world.pending);
    for pod in made.chain(&world.bound).filter(|pod| *pod.namespace() == world.namespace && !pod.terminating) {
        let (kind, name) = world.parents.of(pod).unwrap_or(("Pod", &pod.name));
        let is_wanted = name == wanted_name && wanted_kind.is_none_or(|wanted| wanted == kind);
        if is_wanted && found.iter().all(|(known, _)| *known != kind) {
            found.push((kind, pod));
        }
    }
    match found[..] {
        [] => Err(refuse(format!(
            "namespace {} has no such workload with a pod to copy: name another with -n, or give it a replica",
            world.namespace
        ))),
        [(_, pod)] if remake::is_daemon(pod) => Err(refuse("a DaemonSet has one pod for each node".into())),
        [(kind, pod)] => {
            // If it was moved, its claims have gone with it.
            let pod = cluster.current(&pod.uid).unwrap_or(pod);
            Ok((format!("{kind} {}/{wanted_name}", world.namespace), Arc::clone(pod)))
        }
        _ => Err(refuse(format!("write KIND/NAME, with one of {}", some_of(found.iter().map(|(kind, _)| kind), 5)))),
    }
}
