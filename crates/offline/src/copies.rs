//! Copies of a node, each with what a new node of its kind would bring along.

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

/// The node to copy.
pub struct Original {
    node: Node,
    /// Its DaemonSet and mirror pods.
    residents: Vec<InputPod>,
}

impl Original {
    /// The objects that describe its storage drivers and its devices.
    pub fn attached(&self, records: &Records) -> Result<Vec<Record>, Error> {
        let mut attached: Vec<Record> =
            records.get(&kinds::CSI_NODES, "", &self.node.name).into_iter().cloned().collect();
        for slice in records.all(&kinds::SLICES) {
            if slice.read::<Value>()?["spec"]["nodeName"] == *self.node.name {
                attached.push(slice.clone());
            }
        }
        Ok(attached)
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

/// Makes copies of one node, and keeps them from one run to the next.
pub struct Copier {
    original: Original,
    attached: Vec<Record>,
    daemons: Vec<DaemonSet>,
    taken: AHashSet<Name>,
    admission: Admission,
    kinds: Vec<Kind>,
    made: Vec<NodeCopy>,
}

impl Copier {
    pub fn original(name: &str, nodes: &[Node], pods: &[InputPod]) -> Result<Original, Error> {
        let Some(node) = nodes.iter().find(|node| node.name == name) else {
            return Err(Error::Question(format!("--add-nodes {name}: the input has no node of that name")));
        };
        let resides = |it: &&InputPod| {
            (it.mirror || is_daemon(&it.pod))
                && it.pod.node.as_deref() == Some(name)
                && !it.pod.is_finished()
                && !it.pod.terminating
        };
        Ok(Original { node: node.clone(), residents: pods.iter().filter(resides).cloned().collect() })
    }

    pub fn new(
        mut original: Original,
        attached: Vec<Record>,
        daemons: Vec<DaemonSet>,
        nodes: &[Node],
        admission: Admission,
        kinds: Vec<Kind>,
    ) -> Self {
        // A DaemonSet that is not in the input is known by its pod on the original.
        original.residents.retain(|InputPod { pod, mirror, .. }| {
            let is_own = |daemon: &DaemonSet| {
                let Meta { namespace, name, .. } = daemon.meta();
                *namespace == *pod.namespace() && pod.template.owner.as_ref().is_some_and(|owner| owner.name == *name)
            };
            *mirror || !daemons.iter().any(is_own)
        });
        let taken = nodes.iter().map(|node| node.name.clone()).collect();
        Self { original, attached, daemons, taken, admission, kinds, made: Vec::new() }
    }

    pub fn name(&self) -> &Name {
        &self.original.node.name
    }

    /// The first `count` copies.
    pub fn copies(&mut self, count: usize) -> Result<&[NodeCopy], Error> {
        while self.made.len() < count {
            let copy = self.copy()?;
            self.made.push(copy);
        }
        Ok(&self.made[..count])
    }

    fn copy(&mut self) -> Result<NodeCopy, Error> {
        let old = &self.original.node;
        let mut names = (self.made.len() + 1..).map(|number| Name::from(format!("{}-copy-{number}", old.name)));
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
        for InputPod { pod, mirror, .. } in &self.original.residents {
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
            if !kinds::same(made.api, &kinds::CLAIMS) || self.admission.claim(&mut made)?.is_none() {
                records.push(made);
            }
        }
        for attached in &self.attached {
            let is_slice = kinds::same(attached.api, &kinds::SLICES);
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
