//! The cluster as the scheduler would find it, once the API server and the controllers have had the input.

use std::sync::Arc;
use std::time::SystemTime;

use ahash::AHashSet;
use stowage_apiserver::{Sandbox, Server, StoredObject};
use stowage_engine::{Event, Settings, Time};
use stowage_model::{Api, Effect, Meta, Name, Node, Pod};

use crate::admission::{Admission, LimitRanges, Quotas};
use crate::controllers::{self, Changed, DaemonSet, Parents, Reconciled};
use crate::copies::{Copier, NodeCopy};
use crate::disruption::budgets::Budget;
use crate::disruption::owners::Owners;
use crate::error::Place;
use crate::input_pod::InputPod;
use crate::news::News;
use crate::pod_traits::{PodTraits, Traits};
use crate::records::{Record, Records, Uids};
use crate::rollout::{self, Rollout, ScaleDown};
use crate::text::{count, some_of};
use crate::{Error, Input, Remarks, WhatIf, binder, claims, gaps, kinds, stored};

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
    /// The changed workloads whose old pods are among the bound and the pending, and whose new ones are not.
    pub rollouts: Vec<Rollout>,
    pub scale_downs: Vec<ScaleDown>,
    pub traits: PodTraits,
    /// Charged with the pods that exist already, and not with those that are yet to be created.
    pub quotas: Quotas,
    pub limit_ranges: LimitRanges,
    /// These two are read only for a what-if that needs them.
    pub owners: Owners,
    pub budgets: Vec<Budget>,
    pub news: News,
    /// That of a name in the question.
    pub namespace: Name,
    pub remarks: Remarks,
}

/// What becomes of the pods of a workload whose template has changed.
#[derive(Clone, Copy, PartialEq)]
enum OldPods {
    Roll,
    Drop,
}

impl World {
    /// Plays the API server's admission and the workload controllers on `input`. With `--add-nodes`, it also returns
    /// what makes the copies.
    pub fn new(input: Input<'_>, what_if: &WhatIf) -> Result<(Self, Option<Copier>), Error> {
        Self::build(input, what_if, OldPods::Roll)
    }

    /// The same with nothing to roll out: every changed workload's old pods are gone, and its new ones are pending.
    pub fn without_old_pods(input: Input<'_>) -> Result<Self, Error> {
        Ok(Self::build(input, &WhatIf::default(), OldPods::Drop)?.0)
    }

    fn build(input: Input<'_>, what_if: &WhatIf, old_pods: OldPods) -> Result<(Self, Option<Copier>), Error> {
        let mut remarks = input.skipped.remarks();
        let possible_workloads = input.skipped.possible_workloads();
        let namespace = input.namespace().into();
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
            traits,
            has_manifests,
            ..
        } = input;
        remarks.warnings.extend(warnings);
        let mut admission = Admission::new(decoder, uids, &records)?;
        admission.traits = traits;
        unadmitted.admit(&mut admission, &mut pods)?;
        for replaced in keep_latest(&mut pods, &mut admission).iter().filter(|pod| pod.node.is_some()) {
            claims::release(replaced, &mut records)?;
        }
        let existing = pods.iter().map(|it| &it.pod).filter(|pod| pod.node.is_some() || !Uids::is_made_here(&pod.uid));
        let quotas = Quotas::new(&records, existing, &admission.decoder.interner)?;
        remarks.warnings.extend(quotas.warnings());
        what_if.check(&nodes)?;
        let originals = Copier::originals(&what_if.add_nodes, &nodes, &pods, &records)?;

        let mut done = controllers::reconcile(&mut records, &nodes, &pods, &mut admission, progress)?;
        remarks.warnings.extend(gaps::unknown_schedulers(&profiles, pods.iter().chain(&done.made).map(|it| &*it.pod)));
        let mut world = Self { nodes, unavailable, remarks, namespace, quotas, ..Self::default() };
        world.news = News::new(&records, &pods, &done.made, &world.quotas);
        world.news.any |= has_manifests;
        world.news.possible_workloads = possible_workloads;
        world.limit_ranges = admission.limit_ranges.clone();
        world.traits = std::mem::take(&mut admission.traits);
        world.read_for_disruption(what_if, &records)?;
        if old_pods == OldPods::Roll {
            world.scale_downs = done.shrunk.iter().map(|shrunk| ScaleDown::new(shrunk, &pods)).collect();
            world.rollouts = rollout::take_from(&mut done, &pods, &mut world.remarks)?;
        }
        let daemons = world.take_pods(pods, done, &mut records)?;
        world.settle_claims(&mut admission, &mut records)?;
        world.add_namespaces(&mut records, &mut admission.uids);
        world.warn_of_gaps();
        world.remarks.warnings.extend(gaps::missing_volumes(&records, &admission.decoder.interner)?);
        world.remarks.warnings.extend(admission.unknown_fields.warnings());

        for record in records.into_all() {
            progress.tick(world.objects.len() + 1, format_args!("Decoding objects: {}", world.objects.len()));
            world.objects.extend(stored::decode(record, &kinds, &admission.decoder)?);
        }
        let copier = (!originals.is_empty()).then(|| Copier::new(originals, daemons, &world.nodes, admission, kinds));
        Ok((world, copier))
    }

    fn read_for_disruption(&mut self, what_if: &WhatIf, records: &Records) -> Result<(), Error> {
        if what_if.moves_pods() {
            self.owners = Owners::read(records)?;
        }
        if !what_if.drain.nodes.is_empty() {
            if let Some((_, cause)) = self.unavailable.iter().find(|(api, _)| api.is_same(&kinds::BUDGETS)) {
                return Err(Error::Question(format!("--drain depends on PodDisruptionBudgets: {cause}")));
            }
            self.budgets = Budget::read_all(records)?;
        }
        Ok(())
    }

    /// Sorts the input's pods and the new ones into bound, pending and gone, and returns the DaemonSets.
    fn take_pods(
        &mut self,
        pods: Vec<InputPod>,
        done: Reconciled,
        records: &mut Records,
    ) -> Result<Vec<DaemonSet>, Error> {
        let Reconciled { made, outdated, changed, fixed, daemons, parents, idle, warnings, .. } = done;
        self.remarks.warnings.extend(warnings);
        self.parents = parents;
        let unchecked = made.iter().filter(|entry| entry.pod.node.is_some()).count();
        let first_made = pods.len();
        let mut pending = Vec::new();
        let mut dropped = AHashSet::new();
        for (at, InputPod { pod, order, mirror }) in pods.into_iter().chain(made).enumerate() {
            // A pod that was made just now has a node only if its template names one.
            let template_names_node = if at >= first_made { pod.node.is_some() } else { fixed.contains(&at) };
            if mirror || template_names_node {
                self.traits
                    .set(&pod.uid, Traits { is_mirror: mirror, template_names_node, ..self.traits.of(&pod.uid) });
            }
            if pod.is_finished() || (pod.terminating && pod.node.is_none()) {
                self.ended.push(pod);
            } else if outdated.contains(&at) {
                claims::release(&pod, records)?;
                dropped.insert(pod.uid.clone());
            } else if pod.node.is_some() {
                self.bound.push(pod);
            } else {
                pending.push((order, pod));
            }
        }
        self.quotas.release(|uid| dropped.contains(uid));
        pending.sort_by_key(|(order, _)| *order);
        self.pending = pending.into_iter().map(|(_, pod)| pod).collect();

        let remarks = &mut self.remarks;
        let pods = |number| count(number, "pod");
        remarks.note(!idle.is_empty(), || format!("no pods are made for {}", some_of(idle.iter(), 5)));
        remarks.note(!changed.is_empty(), || {
            let replaced = pods(changed.iter().map(|workload| workload.pods.len()).sum());
            let name =
                |Changed { record, .. }: &Changed| format!("{} {} ({})", record.api.kind, record.meta, record.place);
            format!(
                "{replaced} to be replaced, as the template changed to that of {}",
                some_of(changed.iter().map(name), 5)
            )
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
            let mut refusal = if claim.stored { None } else { admission.claim(&mut claim)? };
            if refusal.is_none() {
                refusal = self.quotas.admit_claim(&claim, &admission.decoder.interner)?;
            }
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
    pub fn sandbox(&self, copies: &[Arc<NodeCopy>], settings: &Settings) -> Result<Sandbox, Error> {
        let settings = Settings { fallback_profile: Some(0), ..settings.clone() };
        self.sandbox_at(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), copies, &settings)
    }

    /// The same, with its clock at `now`. The scheduler takes only the pods that `settings` give it.
    pub fn sandbox_at(&self, now: Time, copies: &[Arc<NodeCopy>], settings: &Settings) -> Result<Sandbox, Error> {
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
        let mut sandbox = Sandbox::new(settings, server)?;
        for kind in settings.kinds() {
            if let Some((_, cause)) = self.unavailable.iter().find(|(api, _)| api.is_same(kind.api)) {
                sandbox.engine.handle(Event::Unavailable(kind, cause.clone()), now);
            }
        }
        Ok(sandbox)
    }

    /// Adds each namespace that a pod is in and the input lacks, since namespace selectors need them all.
    fn add_namespaces(&self, records: &mut Records, uids: &mut Uids) {
        let mut seen = AHashSet::new();
        let place = Place { source: "the input".into(), line: 0 };
        let rolled = self.rollouts.iter().flat_map(|rollout| &rollout.new);
        for name in self.bound.iter().chain(&self.pending).chain(rolled).map(|pod| pod.namespace()) {
            if seen.insert(name) && records.get(&kinds::NAMESPACES, "", name).is_none() {
                let meta = Meta { name: name.clone(), uid: uids.next(), ..Meta::default() };
                records.put(Record::made(&kinds::NAMESPACES, meta, &serde_json::json!({}), &place));
            }
        }
    }

    fn warn_of_gaps(&mut self) {
        let remarks = &mut self.remarks;
        let has_pods = !self.pending.is_empty() || !self.bound.is_empty();
        let has_nodes = !self.nodes.is_empty();
        remarks.warn(has_pods && !has_nodes, || {
            "the input has pods but no nodes: add `kubectl get nodes -o json` to it, or use --cluster".into()
        });
        remarks.warn(!has_pods, || "the input has no pods, and no workload that makes any".into());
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
fn keep_latest(pods: &mut Vec<InputPod>, admission: &mut Admission) -> Vec<Arc<Pod>> {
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
        let pod = &mut pods[at].pod;
        *pod = Arc::new(admission.replica(pod, pod.name.clone()));
    }
    replaced
}
