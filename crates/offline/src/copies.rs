//! Copies of nodes, each with what a new node of its kind would bring along.

use std::sync::Arc;

use ahash::AHashSet;
use serde_json::Value;
use stowage_apiserver::StoredObject;
use stowage_model::{Kind, Labels, Meta, Name, Node, Pod};

use crate::admission::Admission;
use crate::controllers::{DaemonSet, pinned};
use crate::input_pod::InputPod;
use crate::records::{Record, Records};
use crate::remake::{is_daemon, unbound};
use crate::{Error, edit, kinds, stored};

/// A node to copy.
pub struct Original {
    node: Node,
    /// Its DaemonSet and mirror pods.
    residents: Vec<InputPod>,
    /// The objects that describe its storage drivers and its devices.
    attached: Vec<Record>,
    copies: Vec<Arc<NodeCopy>>,
}

impl Original {
    fn new(name: &str, nodes: &[Node], pods: &[InputPod], records: &Records) -> Result<Self, Error> {
        let Some(node) = nodes.iter().find(|node| node.name == name) else {
            return Err(Error::Question(format!("--add-nodes {name}: the input has no node of that name")));
        };
        let resides = |it: &&InputPod| {
            (it.mirror || is_daemon(&it.pod))
                && it.pod.node.as_deref() == Some(name)
                && !it.pod.is_finished()
                && !it.pod.terminating
        };
        let mut attached: Vec<Record> = records.get(&kinds::CSI_NODES, "", name).into_iter().cloned().collect();
        for slice in records.all(&kinds::SLICES) {
            if slice.read::<Value>()?["spec"]["nodeName"] == name {
                attached.push(slice.clone());
            }
        }
        let residents = pods.iter().filter(resides).cloned().collect();
        Ok(Self { node: node.clone(), residents, attached, copies: Vec::new() })
    }
}

/// One new node.
pub struct NodeCopy {
    pub node: Node,
    pub objects: Vec<Arc<StoredObject>>,
    /// Bound to it from the start.
    pub mirror_pods: Vec<Arc<Pod>>,
    /// Pending, and able to go nowhere else.
    pub daemon_pods: Vec<Arc<Pod>>,
}

/// Makes copies of some nodes, and keeps them from one run to the next.
pub struct Copier {
    originals: Vec<Original>,
    daemons: Vec<DaemonSet>,
    taken: AHashSet<Name>,
    admission: Admission,
    kinds: Vec<Kind>,
}

impl Copier {
    /// The nodes of these names, each once.
    pub fn originals(
        names: &[String],
        nodes: &[Node],
        pods: &[InputPod],
        records: &Records,
    ) -> Result<Vec<Original>, Error> {
        let mut seen = AHashSet::new();
        names.iter().filter(|name| seen.insert(*name)).map(|name| Original::new(name, nodes, pods, records)).collect()
    }

    pub fn new(
        mut originals: Vec<Original>,
        daemons: Vec<DaemonSet>,
        nodes: &[Node],
        admission: Admission,
        kinds: Vec<Kind>,
    ) -> Self {
        // A DaemonSet that is not in the input is known by its pod on the original.
        let is_copied = |InputPod { pod, mirror, .. }: &InputPod| {
            let is_own = |daemon: &DaemonSet| {
                let Meta { namespace, name, .. } = daemon.meta();
                *namespace == *pod.namespace() && pod.template.owner.as_ref().is_some_and(|owner| owner.name == *name)
            };
            *mirror || !daemons.iter().any(is_own)
        };
        originals.iter_mut().for_each(|original| original.residents.retain(is_copied));
        let taken = nodes.iter().map(|node| node.name.clone()).collect();
        Self { originals, daemons, taken, admission, kinds }
    }

    pub fn names(&self) -> Vec<Name> {
        self.originals.iter().map(|original| original.node.name.clone()).collect()
    }

    /// The first copies of each original, as many as its entry in `counts` says.
    pub fn copies(&mut self, counts: &[usize]) -> Result<Vec<Arc<NodeCopy>>, Error> {
        let mut copies = Vec::new();
        for (at, &count) in counts.iter().enumerate() {
            while self.originals[at].copies.len() < count {
                let copy = self.copy(at)?;
                self.originals[at].copies.push(Arc::new(copy));
            }
            copies.extend_from_slice(&self.originals[at].copies[..count]);
        }
        Ok(copies)
    }

    fn copy(&mut self, at: usize) -> Result<NodeCopy, Error> {
        let original = &self.originals[at];
        let old = &original.node;
        let mut names = (original.copies.len() + 1..).map(|number| Name::from(format!("{}-copy-{number}", old.name)));
        let name = names.find(|name| self.taken.insert(name.clone())).unwrap_or_default();
        let renamed = |(key, value): (&Name, &Name)| {
            (key.clone(), if names_node(key, value, old) { name.clone() } else { value.clone() })
        };
        // The original's condition, its cordon and the images that it has pulled are its own.
        let passing = ["node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler"];
        let taints = old.taints.iter().filter(|taint| !passing.iter().any(|key| taint.key.starts_with(key)));
        let node = Node {
            name: name.clone(),
            labels: old.labels.iter().map(renamed).collect::<Labels>().into(),
            taints: taints.cloned().collect::<Vec<_>>().into(),
            unschedulable: false,
            images: Default::default(),
            ..old.clone()
        };

        let mut mirror_pods = Vec::new();
        let mut daemon_pods = Vec::new();
        for InputPod { pod, mirror, .. } in &original.residents {
            let pod = self.admission.replica(&unbound(pod, false), format!("{}-{name}", pod.name).into());
            if *mirror {
                mirror_pods.push(Arc::new(Pod { node: Some(name.clone()), ..pod }));
            } else {
                daemon_pods.push(Arc::new(pinned(pod, &name)));
            }
        }
        for daemon in self.daemons.iter_mut().filter(|daemon| daemon.runs_on(&node)) {
            daemon_pods.push(Arc::new(daemon.make(&name, &mut self.admission)?));
        }

        let mut records = Vec::new();
        for mut made in std::mem::take(&mut self.admission.made) {
            if !made.api.is_same(&kinds::CLAIMS) || self.admission.claim(&mut made)?.is_none() {
                records.push(made);
            }
        }
        for attached in &original.attached {
            let is_slice = attached.api.is_same(&kinds::SLICES);
            let own_name = if is_slice { format!("{}-{name}", attached.meta.name).into() } else { name.clone() };
            let meta = Meta { name: own_name, uid: self.admission.uids.next(), ..Meta::default() };
            let mut record = Record { meta, stored: false, ..attached.clone() };
            if is_slice {
                record.edit(|slice| {
                    let pool = format!("{}-{name}", slice["spec"]["pool"]["name"].as_str().unwrap_or_default());
                    *edit::at(slice, &["spec", "pool", "name"]) = pool.into();
                    *edit::at(slice, &["spec", "nodeName"]) = name.as_str().into();
                })?;
            }
            records.push(record);
        }
        let mut objects = Vec::new();
        for record in records {
            objects.extend(stored::decode(record, &self.kinds, &self.admission.decoder)?);
        }
        Ok(NodeCopy { node, objects, mirror_pods, daemon_pods })
    }
}

/// Whether a label tells `node` from all others, as its host name and storage drivers' labels do. The value alone does
/// not show that, since a node may be named after its pool.
fn names_node(key: &str, value: &Name, node: &Node) -> bool {
    let is_its_name = *value == node.name || Some(value) == node.labels.get("kubernetes.io/hostname");
    let key = key.to_ascii_lowercase().replace(['-', '_'], "");
    let is_bare_name = key.rsplit('/').next() == Some("name");
    let endings = ["host", "hostname", "node", "nodename", "nodeid", "instance", "instanceid"];
    is_its_name && (is_bare_name || endings.iter().any(|end| key.ends_with(end)))
}
