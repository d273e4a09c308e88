//! Makes a workload's pods from its template. Replicas that can share one decoded template do.

use serde_json::{Value, json};
use stowage_model::decode::from_json;
use stowage_model::{Meta, Name, Node, NodeAffinity, NodeSelector, NodeTerm, Operator, Owner, Pod, repels};

use super::workload::Workload;
use crate::admission::{Admission, with_spec};
use crate::error::Place;
use crate::records::Record;
use crate::{Error, edit};

/// Makes the pods of one workload.
pub struct PodFactory {
    /// The template as a pod, with its owner and its controller's labels.
    object: Value,
    /// The first pod made, if the others can be copies of it.
    first: Option<Pod>,
    kind: &'static str,
    workload: Meta,
    place: Place,
    path: String,
}

impl PodFactory {
    pub fn new(
        of: &Workload<'_>,
        owner: Owner,
        labels: &[(&str, Name)],
        admission: &mut Admission,
    ) -> Result<Self, Error> {
        Self::from_template(of.record, of.template_json(), of.template_path().into(), owner, labels, admission)
    }

    /// For the template `json`, which stands at `path` in `record`.
    pub fn from_template(
        record: &Record,
        json: &str,
        path: String,
        owner: Owner,
        labels: &[(&str, Name)],
        admission: &mut Admission,
    ) -> Result<Self, Error> {
        let template: Value = from_json(json).map_err(|cause| record.blame(cause))?;
        if record.may_be_edited() {
            admission.check_as_written(json, &template, &path, &record.place).map_err(|cause| record.blame(cause))?;
        }
        let Owner { api_version, kind, name, uid } = owner;
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true});
        let metadata = &template["metadata"];
        let mut object = json!({
            "metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"], "ownerReferences": [owner]},
            "spec": template["spec"],
        });
        labels.iter().for_each(|(key, value)| label(&mut object, key, value));
        let (workload, place) = (record.meta.clone(), record.place.clone());
        Ok(Self { object, first: None, kind: record.api.kind, workload, place, path })
    }

    /// Makes and admits one replica.
    pub fn make(&mut self, name: Name, admission: &mut Admission) -> Result<Pod, Error> {
        if let Some(first) = &self.first {
            return Ok(admission.replica(first, name));
        }
        let pod = self.make_with(name, admission, |_| ())?;
        self.first = Some(pod.clone()).filter(Admission::can_replicate);
        Ok(pod)
    }

    /// Makes a pod that differs from the others by `change`.
    pub fn make_with(
        &self,
        name: Name,
        admission: &mut Admission,
        change: impl FnOnce(&mut Value),
    ) -> Result<Pod, Error> {
        let mut object = self.object.clone();
        change(&mut object);
        admission.pod(object, &self.workload.namespace, &name, &self.place).map_err(|cause| self.blame(cause))
    }

    fn blame(&self, cause: impl std::fmt::Display) -> Error {
        self.place.blame(self.kind, &self.workload, format_args!("{}{cause}", self.path))
    }
}

pub fn label(pod: &mut Value, key: &str, value: &str) {
    *edit::at(pod, &["metadata", "labels", key]) = value.into();
}

/// A DaemonSet's controller: it picks nodes, and makes a pod for each.
pub struct DaemonSet {
    factory: PodFactory,
    /// Its pod before admission, which is what its controller picks nodes by.
    unadmitted: Pod,
}

impl DaemonSet {
    pub(super) fn new(mut factory: PodFactory, admission: &Admission) -> Result<Self, Error> {
        let on_host_network = factory.object["spec"]["hostNetwork"] == true;
        let tolerated = [
            ("not-ready", "NoExecute"),
            ("unreachable", "NoExecute"),
            ("disk-pressure", "NoSchedule"),
            ("memory-pressure", "NoSchedule"),
            ("pid-pressure", "NoSchedule"),
            ("unschedulable", "NoSchedule"),
        ];
        for (key, effect) in
            tolerated.into_iter().chain(on_host_network.then_some(("network-unavailable", "NoSchedule")))
        {
            let toleration =
                json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": effect});
            edit::push(&mut factory.object, &["spec", "tolerations"], toleration);
        }
        let unadmitted = admission.decoder.pod(&edit::json(&factory.object)).map_err(|cause| factory.blame(cause))?;
        Ok(Self { factory, unadmitted })
    }

    pub fn meta(&self) -> &Meta {
        &self.factory.workload
    }

    pub fn runs_on(&self, node: &Node) -> bool {
        let spec = self.unadmitted.spec();
        self.unadmitted.node.as_ref().is_none_or(|name| *name == node.name)
            && spec.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(&node.name, &node.labels))
            && !repels(&node.taints, &spec.tolerations)
    }

    pub fn make(&mut self, node: &Name, admission: &mut Admission) -> Result<Pod, Error> {
        let name = format!("{}-{node}", self.meta().name).into();
        Ok(pinned(self.factory.make(name, admission)?, node))
    }
}

/// `pod`, with a required node affinity for `node` alone, which is how the DaemonSet controller assigns a node.
pub fn pinned(pod: Pod, node: &Name) -> Pod {
    with_spec(pod, |spec| {
        let selector = spec.node_affinity.as_ref().map(|affinity| affinity.selector.clone()).unwrap_or_default();
        let term = NodeTerm { name: [Operator::In([node.clone()].into())].into(), ..NodeTerm::default() };
        spec.node_affinity =
            Some(NodeAffinity { selector, required: Some(NodeSelector { terms: [term].into() }) }.into());
    })
}

/// The node that a DaemonSet's pod is on, or is meant for.
pub fn target_node(pod: &Pod) -> Option<&Name> {
    let meant = || match pod.spec().node_affinity.as_ref()?.required.as_ref()?.terms.first()?.name.first()? {
        Operator::In(names) => names.first(),
        _ => None,
    };
    pod.node.as_ref().or_else(meant)
}
