//! Finds the pods that a question is about.

use std::sync::Arc;

use stowage_model::Pod;

use crate::text::{grouped, some_of};
use crate::world::World;
use crate::{Error, kinds};

/// Whether `subject` may be a workload, as `deploy/web` is.
pub fn is_workload(subject: &str) -> bool {
    subject.split_once('/').and_then(|(word, _)| kinds::named(word)).is_some_and(|kind| kind != "Pod")
}

/// The pods of `subject`, which is `NAME`, `NAMESPACE/NAME` or `KIND/NAME`: one pod, or else a workload's pending
/// pods, or else one of those that it has placed.
pub fn find(world: &World, namespace: &str, subject: &str) -> Result<Vec<Arc<Pod>>, Error> {
    let Some((first, name)) = subject.split_once('/') else { return pod(world, namespace, subject) };
    // A namespace may be called as a kind is. A pod that is there wins.
    pod(world, first, name).or_else(|error| match kinds::named(first) {
        Some("Pod") => pod(world, namespace, name),
        Some(kind) => pods_of(world, namespace, kind, name),
        None => Err(error),
    })
}

fn pod(world: &World, namespace: &str, name: &str) -> Result<Vec<Arc<Pod>>, Error> {
    let is_it = |pod: &&Arc<Pod>| pod.name == name && pod.namespace() == namespace;
    let pods = || world.pending.iter().chain(&world.bound);
    if let Some(pod) = pods().find(is_it) {
        return Ok(vec![Arc::clone(pod)]);
    }
    let like: Vec<_> = pods().filter(|pod| pod.name.starts_with(name)).collect();
    Err(Error::Question(match world.ended.iter().find(is_it) {
        Some(pod) => format!("the pod {pod} has finished or is being deleted, so no scheduler looks at it"),
        None if like.is_empty() => format!("there is no pod {namespace}/{name}"),
        None => format!("there is no pod {namespace}/{name}; there is {}", some_of(like.iter(), 5)),
    }))
}

fn pods_of(world: &World, namespace: &str, kind: &str, name: &str) -> Result<Vec<Arc<Pod>>, Error> {
    let belongs = |pod: &&Arc<Pod>| {
        let is_owner = pod.template.owner.as_ref().is_some_and(|owner| owner.kind == kind && owner.name == name);
        pod.namespace() == namespace && (is_owner || world.parents.of(pod) == Some((kind, name)))
    };
    let mut pods: Vec<_> = world.pending.iter().filter(belongs).cloned().collect();
    if pods.is_empty() {
        pods.extend(world.bound.iter().find(belongs).cloned());
    }
    if pods.is_empty() {
        return Err(Error::Question(format!("no pod of a {kind} {namespace}/{name} is pending or running")));
    }
    Ok(pods)
}

/// `pods` in groups that would get the same answer, the largest first. Replicas' labels may differ by their index.
pub fn alike(pods: &[Arc<Pod>]) -> Vec<Vec<Arc<Pod>>> {
    let keyed = pods.iter().map(|pod| {
        let template = &*pod.template;
        let if_alone = template.owner.is_none().then_some(template);
        ((&template.namespace, &template.owner, &template.spec, &template.claims, if_alone), Arc::clone(pod))
    });
    grouped(keyed).into_iter().map(|(_, pods)| pods).collect()
}
