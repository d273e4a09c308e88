//! `minResources`: a gang starts only if the cluster as a whole has this much free.
//!
//! It matters most to a gang whose first pod creates the others, as a Spark driver does. Without it, drivers could fill
//! the cluster and all wait for executors that have no room.

use stowage_framework::{Cluster, Gang, MemberState, NodeState, Refusal};
use stowage_model::groups::MinResources;
use stowage_model::{Amount, Node, Pod, Resource, Resources, readable};

use super::demand::in_state;
use super::sources::Source;
use crate::dynamic_resources::DeviceCounter;

const UNUSABLE_TAINTS: [&str; 2] = ["node.kubernetes.io/unreachable", "node.kubernetes.io/unschedulable"];

/// One entry of `minResources`. `None` stands for `pods`.
type Quota = Option<Resource>;

/// Refuses `gang` unless `wanted` is free. The room of pods that it may evict counts as free.
pub(super) fn check(
    gang: &Gang,
    wanted: &MinResources,
    cluster: Cluster<'_>,
    may_evict: Option<&dyn Fn(&Pod) -> bool>,
    devices: &DeviceCounter,
) -> Result<(), Refusal> {
    let promised = promised_to_running_gangs(cluster, may_evict);
    let resources = wanted.resources.iter().map(|(resource, amount)| (Some(resource), amount));
    for (quota, amount) in resources.chain((wanted.pods > 0).then_some((None, wanted.pods))) {
        let promised = quota.as_ref().map_or(promised.pods, |resource| promised.resources.get(resource));
        let enough = amount + promised;
        // The nodes' totals mostly settle it, without a look at each pod or device.
        let mut free = free_on_nodes(&quota, enough, cluster, None);
        if free < enough && may_evict.is_some() {
            free = free_on_nodes(&quota, enough, cluster, may_evict);
        }
        if let Some(Resource::Scalar(name)) = quota.as_ref().filter(|_| free < enough) {
            free += devices.count_free(name, enough - free, usable_nodes(cluster), cluster.objects());
        }
        if free < enough {
            return Err(Refusal::Unschedulable(shortage(gang, &quota, amount, free, promised)));
        }
    }
    Ok(())
}

fn shortage(gang: &Gang, quota: &Quota, wanted: Amount, free: Amount, promised: Amount) -> String {
    let number = |amount| quota.as_ref().map_or_else(|| format!("{amount}"), |it| readable(it, amount).to_string());
    let unit = quota.as_ref().map_or("pods", Resource::as_str);
    let (name, wanted, free) = (gang.key(), number(wanted), number(free));
    let message = format!("gang {name} needs {wanted} {unit} for its minResources, and the cluster has {free} free");
    if promised == 0 { message } else { format!("{message}, with {} still owed to running gangs", number(promised)) }
}

/// What running gangs have yet to use of their own `minResources`, unless all their members could be evicted.
fn promised_to_running_gangs(cluster: Cluster<'_>, may_evict: Option<&dyn Fn(&Pod) -> bool>) -> MinResources {
    let mut promised = MinResources::default();
    for gang in cluster.objects().gangs().filter(|gang| gang.placed() > 0) {
        let Some(wanted) = Source::find(gang.key(), cluster.objects()).and_then(Source::min_resources) else {
            continue;
        };
        let mut done = Resources::default();
        if gang.count(MemberState::Succeeded) > 0 {
            in_state(gang, MemberState::Succeeded).for_each(|member| done += &member.pod.spec().requests);
        }
        let used = |resource: &Resource| gang.placed_requests().get(resource) + done.get(resource);
        let unused = wanted.resources.iter().map(|(resource, amount)| (amount - used(&resource), resource));
        let mut unused = unused.filter(|(amount, _)| *amount > 0).peekable();
        let pods = (wanted.pods - (gang.placed() + gang.count(MemberState::Succeeded)) as Amount).max(0);
        let is_evictable = || may_evict.is_some_and(|may_evict| gang.placed_members().all(|it| may_evict(&it.pod)));
        if (pods > 0 || unused.peek().is_some()) && !is_evictable() {
            unused.for_each(|(amount, resource)| promised.resources.add(&resource, amount));
            promised.pods += pods;
        }
    }
    promised
}

/// What is free on the usable nodes, counted only until it is `enough`.
fn free_on_nodes(
    quota: &Quota,
    enough: Amount,
    cluster: Cluster<'_>,
    may_evict: Option<&dyn Fn(&Pod) -> bool>,
) -> Amount {
    let mut total = 0;
    for state in usable_nodes(cluster) {
        let (offered, mut used) = match quota {
            Some(resource) => (state.room().resources.get(resource), state.load().requested.get(resource)),
            None => (state.room().pods, state.load().pods),
        };
        if let Some(may_evict) = may_evict.filter(|_| offered > 0) {
            let evictable = state.pods().iter().filter(|pod| may_evict(pod));
            used -= evictable.map(|pod| quota.as_ref().map_or(1, |it| pod.spec().requests.get(it))).sum::<Amount>();
        }
        total += (offered - used).max(0);
        if total >= enough {
            break;
        }
    }
    total
}

fn usable_nodes(cluster: Cluster<'_>) -> impl Iterator<Item = &NodeState> {
    let is_usable =
        |node: &Node| !node.unschedulable && !node.taints.iter().any(|it| UNUSABLE_TAINTS.contains(&it.key.as_str()));
    cluster.nodes().map(|(_, state)| state).filter(move |state| is_usable(state.node()))
}
