//! The cluster as the scheduler would find it, once the API server and the controllers have had the input.

use std::sync::Arc;
use std::time::SystemTime;

use ahash::{AHashMap, AHashSet};
use stowage_apiserver::{Sandbox, Server, StoredObject};
use stowage_engine::{Event, Settings, Time};
use stowage_model::{Api, Effect, Meta, Name, Node, Pod, Uid};

use crate::admission::Admission;
use crate::controllers::{self, Changed, DaemonSet, Parents, Reconciled, target_node};
use crate::copies::{Copier, NodeCopy};
use crate::error::Place;
use crate::input_pod::InputPod;
use crate::records::{Record, Records, Uids};
use crate::remake::{is_daemon, unbound};
use crate::text::{count, some_of};
use crate::usage::Usage;
use crate::{Error, Input, NodeChoice, Remarks, binder, claims, gaps, kinds, stored};

/// Changes to try on the cluster.
#[derive(Clone, Debug, Default)]
pub struct WhatIf {
    /// Remove the nodes that any of these picks, and place their pods again.
    pub without_nodes: Vec<NodeChoice>,
    /// Add as few copies of the node of this name as let everything fit.
    pub add_nodes: Option<String>,
}

/// All that the cluster holds before any pending pod is placed.
#[derive(Default)]
pub(crate) struct World {
    pub nodes: Vec<Node>,
    pub objects: Vec<Arc<StoredObject>>,
    /// The kinds that could not be listed, each with the cause.
    pub unavailable: Vec<(Api, String)>,
    pub bound: Vec<Arc<Pod>>,
    /// In the order of the input.
    pub pending: Vec<Arc<Pod>>,
    /// Those that have finished, or are being deleted and have no node.
    pub ended: Vec<Arc<Pod>>,
    pub parents: Parents,
    /// The nodes that `--without-nodes` took away, as full as they were.
    pub removed: Vec<Usage>,
    /// The removed node of each pod that has lost its own.
    pub displaced: AHashMap<Uid, Name>,
    pub remarks: Remarks,
}

impl World {
    /// Plays the API server's admission and the workload controllers on `input`. With `--add-nodes`, it also returns
    /// what makes the copies.
    pub fn new(input: Input<'_>, what_if: &WhatIf) -> Result<(Self, Option<Copier>), Error> {
        let mut remarks = input.skipped.remarks();
        let Input {
            progress,
            decoder,
            kinds,
            profiles,
            nodes,
            mut pods,
            unadmitted,
            mut records,
            uids,
            unavailable,
            warnings,
            ..
        } = input;
        remarks.warnings.extend(warnings);
        let mut admission = Admission::new(decoder, uids, &records)?;
        unadmitted.admit(&mut admission, &mut pods)?;
        for replaced in keep_latest(&mut pods, &mut admission.uids).iter().filter(|pod| pod.node.is_some()) {
            claims::release(replaced, &mut records)?;
        }
        let original = what_if.add_nodes.as_ref().map(|name| Copier::original(name, &nodes, &pods)).transpose()?;

        let (removed, nodes) = choose(nodes, &what_if.without_nodes)?;
        let done = controllers::reconcile(&mut records, &nodes, &pods, &mut admission, progress)?;
        remarks.warnings.extend(gaps::unknown_schedulers(&profiles, pods.iter().chain(&done.made).map(|it| &*it.pod)));
        let mut world = Self { nodes, unavailable, remarks, ..Self::default() };
        let daemons = world.take_pods(pods, done, &removed, &mut records)?;
        world.settle_claims(&mut admission, &mut records)?;
        world.add_namespaces(&mut records, &mut admission.uids);
        world.warn_of_gaps();
        world.remarks.warnings.extend(gaps::missing_volumes(&records, &admission.decoder.interner)?);
        world.remarks.warnings.extend(admission.unknown_fields.warnings());

        let attached = original.as_ref().map(|original| original.attached(&records)).transpose()?;
        for record in records.into_all() {
            progress.tick(world.objects.len() + 1, format_args!("Decoding objects: {}", world.objects.len()));
            world.objects.extend(stored::decode(record, &kinds, &admission.decoder)?);
        }
        let copier = original
            .zip(attached)
            .map(|(original, attached)| Copier::new(original, attached, daemons, &world.nodes, admission, kinds));
        Ok((world, copier))
    }

    /// Sorts the input's pods and the new ones into bound, pending and gone, and returns the DaemonSets.
    fn take_pods(
        &mut self,
        pods: Vec<InputPod>,
        done: Reconciled,
        removed: &[Node],
        records: &mut Records,
    ) -> Result<Vec<DaemonSet>, Error> {
        let Reconciled { made, outdated, changed, fixed, daemons, parents, idle, warnings } = done;
        self.remarks.warnings.extend(warnings);
        self.parents = parents;
        self.removed = removed.iter().map(Usage::empty).collect();
        let removed: AHashMap<&Name, usize> = removed.iter().enumerate().map(|(at, node)| (&node.name, at)).collect();
        let unchecked = made.iter().filter(|entry| entry.pod.node.is_some()).count();
        let first_made = pods.len();
        let mut pending = Vec::new();
        for (at, InputPod { pod, order, mirror }) in pods.into_iter().chain(made).enumerate() {
            let stays_with_node = mirror || is_daemon(&pod);
            let node = if stays_with_node { target_node(&pod) } else { pod.node.as_ref() };
            if pod.is_finished() || (pod.terminating && pod.node.is_none()) {
                self.ended.push(pod);
            } else if outdated.contains(&at) {
                claims::release(&pod, records)?;
            } else if let Some((node, lost)) = node.and_then(|node| removed.get_key_value(node)) {
                if pod.node.is_some() {
                    self.removed[*lost].add(&pod);
                }
                claims::release(&pod, records)?;
                if !stays_with_node && !pod.terminating {
                    self.displaced.insert(pod.uid.clone(), Name::clone(node));
                    // A pod that was made just now has a node only if its template names one.
                    let template_names_node = at >= first_made || fixed.contains(&at);
                    pending.push((order, Arc::new(unbound(&pod, template_names_node))));
                }
            } else if pod.node.is_some() {
                self.bound.push(pod);
            } else {
                pending.push((order, pod));
            }
        }
        pending.sort_by_key(|(order, _)| *order);
        self.pending = pending.into_iter().map(|(_, pod)| pod).collect();

        let remarks = &mut self.remarks;
        let pods = |number| count(number, "pod");
        remarks.note(!idle.is_empty(), || format!("no pods are made for {}", some_of(idle.iter(), 5)));
        remarks.note(!changed.is_empty(), || {
            let replaced = pods(changed.iter().map(|workload| workload.pods.len()).sum());
            let name =
                |Changed { record, .. }: &Changed| format!("{} {} ({})", record.api.kind, record.meta, record.place);
            format!("{replaced} replaced, as the template changed to that of {}", some_of(changed.iter().map(name), 5))
        });
        remarks.note(!self.ended.is_empty(), || format!("skipped, as finished or deleted: {}", pods(self.ended.len())));
        remarks.warn(unchecked > 0, || {
            format!("a template names the node of {}, so no fit was checked", count(unchecked, "new pod"))
        });
        Ok(daemons)
    }

    /// Adds what was made for new pods, admits the new claims, and binds those that wait for no pod.
    fn settle_claims(&mut self, admission: &mut Admission, records: &mut Records) -> Result<(), Error> {
        for made in std::mem::take(&mut admission.made) {
            let taken = records.get(made.api, &made.meta.namespace, &made.meta.name);
            if taken.map_or(Ok(true), claims::belongs_to_a_pod)? {
                records.put(made);
            }
        }
        let mut refusals = Vec::new();
        for mut claim in records.take(&kinds::CLAIMS) {
            let refusal = if claim.stored { None } else { admission.claim(&mut claim)? };
            match refusal {
                Some(refusal) => refusals.push(refusal),
                None => records.put(claim),
            }
        }
        self.remarks.warn(!refusals.is_empty(), || {
            format!("the API server would refuse {}: {}", count(refusals.len(), "claim"), some_of(refusals.iter(), 1))
        });
        let unserved = binder::bind_new_claims(records, &admission.decoder.interner)?;
        self.remarks.warn(!unserved.is_empty(), || {
            let claims = some_of(unserved.iter(), 5);
            format!("no volume in the input serves {claims}, and only a WaitForFirstConsumer class provisions one here")
        });
        Ok(())
    }

    /// A cluster that holds all but the pending pods, with `copies` added, and a scheduler that has listed it.
    ///
    /// The scheduler takes every pod, whichever scheduler the pod names.
    pub fn sandbox(&self, copies: &[NodeCopy], settings: &Settings) -> Result<Sandbox, Error> {
        self.sandbox_at(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), copies, settings)
    }

    /// The same, with its clock at `now`.
    pub fn sandbox_at(&self, now: Time, copies: &[NodeCopy], settings: &Settings) -> Result<Sandbox, Error> {
        let mut server = Server::new(settings, now);
        for node in self.nodes.iter().chain(copies.iter().map(|copy| &copy.node)) {
            server.store.load_node(node.clone());
        }
        for object in self.objects.iter().chain(copies.iter().flat_map(|copy| &copy.objects)) {
            server.store.load_object(Arc::clone(object));
        }
        for pod in self.bound.iter().chain(&self.ended).chain(copies.iter().flat_map(|copy| &copy.mirror_pods)) {
            server.store.load_pod(Arc::clone(pod));
        }
        let mut sandbox = Sandbox::new(&Settings { fallback_profile: Some(0), ..settings.clone() }, server)?;
        for kind in settings.kinds() {
            if let Some((_, cause)) = self.unavailable.iter().find(|(api, _)| kinds::same(api, kind.api)) {
                sandbox.engine.handle(Event::Unavailable(kind, cause.clone()), now);
            }
        }
        Ok(sandbox)
    }

    /// Adds each namespace that a pod is in and the input lacks, since namespace selectors need them all.
    fn add_namespaces(&self, records: &mut Records, uids: &mut Uids) {
        let mut seen = AHashSet::new();
        let place = Place { source: "the input".into(), line: 0 };
        for name in self.bound.iter().chain(&self.pending).map(|pod| pod.namespace()) {
            if seen.insert(name) && records.get(&kinds::NAMESPACES, "", name).is_none() {
                let meta = Meta { name: name.clone(), uid: uids.next(), ..Meta::default() };
                records.put(Record::made(&kinds::NAMESPACES, meta, &serde_json::json!({}), &place));
            }
        }
    }

    fn warn_of_gaps(&mut self) {
        let remarks = &mut self.remarks;
        let has_pods = !self.pending.is_empty() || !self.bound.is_empty();
        let has_nodes = !self.nodes.is_empty() || !self.removed.is_empty();
        remarks.warn(has_pods && !has_nodes, || {
            "the input has pods but no nodes: add `kubectl get nodes -o json` to it, or use --cluster".into()
        });
        remarks.warn(!has_pods && self.removed.is_empty(), || {
            "the input has no pods, and no workload that makes any".into()
        });
        let has_odd_taint = |node: &&Node| node.taints.iter().any(|taint| taint.effect == Effect::Other);
        let odd: Vec<_> = self.nodes.iter().filter(has_odd_taint).map(|node| &node.name).collect();
        remarks.warn(!odd.is_empty(), || {
            let nodes = some_of(odd.iter(), 5);
            format!("a taint of {nodes} was ignored, as its effect is not NoSchedule, PreferNoSchedule or NoExecute")
        });
        let names: AHashSet<&Name> = self.nodes.iter().map(|node| &node.name).collect();
        let on_unknown_nodes =
            self.bound.iter().filter(|pod| pod.node.as_ref().is_some_and(|node| !names.contains(node))).count();
        remarks.warn(has_nodes && on_unknown_nodes > 0, || {
            format!("the input lacks the node of {}", count(on_unknown_nodes, "pod"))
        });
    }
}

/// Leaves the last pod of each name, in input order and each with a UID of its own, and returns the others.
fn keep_latest(pods: &mut Vec<InputPod>, uids: &mut Uids) -> Vec<Arc<Pod>> {
    pods.sort_by_key(|entry| entry.order);
    let mut names = AHashSet::with_capacity(pods.len());
    let mut is_latest: Vec<bool> =
        pods.iter().rev().map(|it| names.insert((it.pod.namespace(), &it.pod.name))).collect();
    drop(names);
    let replaced: Vec<_> = pods.extract_if(.., |_| is_latest.pop() == Some(false)).map(|entry| entry.pod).collect();
    // A pod that was copied from a dump and renamed still has the other's UID.
    let mut seen = AHashSet::with_capacity(pods.len());
    let repeats: Vec<usize> = (0..pods.len()).filter(|at| !seen.insert(&pods[*at].pod.uid)).collect();
    let replaced = replaced.into_iter().filter(|pod| !seen.contains(&pod.uid)).collect();
    for at in repeats {
        Arc::make_mut(&mut pods[at].pod).uid = uids.next();
    }
    replaced
}

/// The nodes that `choices` pick, and the rest.
fn choose(nodes: Vec<Node>, choices: &[NodeChoice]) -> Result<(Vec<Node>, Vec<Node>), Error> {
    if let Some(idle) = choices.iter().find(|choice| !nodes.iter().any(|node| choice.picks(node))) {
        return Err(Error::Question(format!("--without-nodes {}: no node has these labels or this name", idle.text)));
    }
    Ok(nodes.into_iter().partition(|node| choices.iter().any(|choice| choice.picks(node))))
}
