//! Which pods belong to which workload.
//!
//! Owners are matched by name and not by UID, since a manifest that replaces a stored workload has no UID.

use ahash::{AHashMap, AHashSet};
use stowage_model::{Name, Owner, Pod};

use super::orphans::Orphans;
use super::template::HASH_LABELS;
use super::workload::Workload;
use crate::input_pod::InputPod;
use crate::kinds;
use crate::records::{Record, Records};

/// A namespace, a kind and a name.
type Key<T> = (T, T, T);

fn key(Record { api, meta, .. }: &Record) -> Key<Name> {
    (meta.namespace.clone(), api.kind.into(), meta.name.clone())
}

/// The workload that controls each ReplicaSet or Job, and each StatefulSet of a LeaderWorkerSet.
#[derive(Default)]
pub struct Parents {
    /// The parent's kind and name, or the workload's own if it has none.
    by_child: AHashMap<Key<Name>, (Name, Name)>,
    children: AHashMap<Key<Name>, Vec<Name>>,
}

impl Parents {
    pub(super) fn new(workloads: &[Workload<'_>]) -> Self {
        let of_kind = |kind| workloads.iter().enumerate().filter(move |(_, it)| it.record.api.kind == kind);
        let mut orphans = Orphans::default();
        for (at, set) in of_kind("ReplicaSet").filter(|(_, set)| set.parent.is_none()) {
            orphans.insert(at, &set.record.meta.namespace, &set.labels);
        }
        let mut adopters = AHashMap::new();
        for (_, Workload { record, selector, .. }) in of_kind("Deployment") {
            for at in orphans.adopt(&record.meta.namespace, selector, |_| true) {
                adopters.insert(at, ("Deployment".into(), record.meta.name.clone()));
            }
        }
        let mut parents = Self::default();
        for (at, child) in of_kind("ReplicaSet").chain(of_kind("Job")) {
            let (namespace, kind, name) = key(child.record);
            let parent = child.parent.clone().or(adopters.remove(&at)).unwrap_or_else(|| (kind.clone(), name.clone()));
            parents
                .children
                .entry((namespace.clone(), parent.0.clone(), parent.1.clone()))
                .or_default()
                .push(name.clone());
            parents.by_child.insert((namespace, kind, name), parent);
        }
        parents
    }

    pub(super) fn insert(&mut self, namespace: &Name, child: &Owner, parent: &Record) {
        let (_, kind, name) = key(parent);
        self.by_child.insert((namespace.clone(), child.kind.clone(), child.name.clone()), (kind, name));
    }

    pub(super) fn children(&self, parent: &Record) -> &[Name] {
        self.children.get(&key(parent)).map_or(&[], Vec::as_slice)
    }

    /// The kind and name of the workload that people know `pod` by; none if it has no controller.
    pub fn of<'a>(&'a self, pod: &'a Pod) -> Option<(&'a str, &'a str)> {
        let Owner { kind, name, .. } = pod.template.owner.as_ref()?;
        if let Some((kind, name)) = self.by_child.get(&(pod.namespace().clone(), kind.clone(), name.clone())) {
            return Some((kind, name));
        }
        // A Deployment's ReplicaSet need not be in the input: its name is the Deployment's plus the hash.
        let by_hash = |(parent_kind, label)| {
            let hash = pod.template.labels.get(label).filter(|_| kind == "ReplicaSet")?;
            Some((parent_kind, name.strip_suffix(hash.as_str())?.strip_suffix('-')?))
        };
        Some(HASH_LABELS.into_iter().find_map(by_hash).unwrap_or((kind, name)))
    }
}

/// Each workload's pods, as indexes into `pods`.
pub struct PodsByWorkload<'a> {
    pods: &'a [InputPod],
    by_workload: AHashMap<Key<Name>, Vec<usize>>,
    /// The ReplicaSets whose Deployment is in the input.
    managed: AHashSet<Key<Name>>,
    orphans: Orphans<'a>,
}

impl<'a> PodsByWorkload<'a> {
    pub fn new(pods: &'a [InputPod], records: &Records, parents: &Parents) -> Self {
        let is_present = |namespace: &str, kind: &str, name: &str| {
            let api = [&kinds::DEPLOYMENTS, &kinds::ROLLOUTS].into_iter().find(|api| api.kind == kind);
            api.is_some_and(|api| records.get(api, namespace, name).is_some())
        };
        let (mut by_owner, mut orphans) = (AHashMap::<Key<&str>, Vec<usize>>::new(), Orphans::default());
        for (at, InputPod { pod, .. }) in pods.iter().enumerate() {
            match &pod.template.owner {
                Some(owner) => by_owner.entry((pod.namespace(), &owner.kind, &owner.name)).or_default().push(at),
                None => orphans.insert(at, pod.namespace(), &pod.template.labels),
            }
        }
        let mut by_workload = AHashMap::<_, Vec<usize>>::new();
        for ((namespace, kind, name), members) in by_owner {
            let parent = parents.of(&pods[members[0]].pod).filter(|(kind, name)| is_present(namespace, kind, name));
            let (kind, name) = parent.unwrap_or((kind, name));
            by_workload.entry((namespace.into(), kind.into(), name.into())).or_default().extend(members);
        }
        let managed =
            parents.by_child.iter().filter(|((namespace, ..), (kind, name))| is_present(namespace, kind, name));
        let managed = managed.map(|(child, _)| child.clone()).collect();
        Self { pods, by_workload, managed, orphans }
    }

    /// Whether it is a ReplicaSet whose Deployment is in the input. Its pods then count as the Deployment's.
    pub fn is_managed(&self, record: &Record) -> bool {
        self.managed.contains(&key(record))
    }

    /// The pods that `workload` controls or would adopt, in input order.
    pub fn take(&mut self, workload: &Workload<'_>) -> Vec<usize> {
        let Record { api, meta, .. } = workload.record;
        let may_adopt = |at: usize| match (api.kind, &self.pods[at].pod) {
            ("Deployment" | "Rollout", pod) => pod.template.labels.get(workload.revision_label()).is_some(),
            ("StatefulSet", pod) => pod.name.rsplit_once('-').is_some_and(|(set, _)| set == meta.name),
            _ => true,
        };
        let mut members = self.by_workload.remove(&key(workload.record)).unwrap_or_default();
        members.extend(self.orphans.adopt(&meta.namespace, &workload.selector, may_adopt));
        members.sort_unstable();
        members
    }
}
