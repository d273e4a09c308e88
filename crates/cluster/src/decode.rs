//! Turns the JSON of one watched kind into the engine's events. No object, however odd, stops a watch.

use std::fmt::Display;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use stowage_engine::{Event, Groupings};
use stowage_model::decode::protobuf::{self, Schema};
use stowage_model::{AnyObject, Api, Decoder, Kind, Meta, Name, Node, Pod, Uid};

use crate::client::CallError;
use crate::metrics::Metrics;

/// The kind that a watch follows. Pods and nodes have events of their own in the engine.
#[derive(Clone, Copy, Debug)]
pub(crate) enum WatchedKind {
    Pods,
    Nodes,
    Other(Kind),
}

impl WatchedKind {
    pub(crate) fn api(self) -> &'static Api {
        match self {
            Self::Pods => &Api::PODS,
            Self::Nodes => &Api::NODES,
            Self::Other(kind) => kind.api,
        }
    }

    /// The event for a list with no object.
    pub(crate) fn empty_list(self) -> Event {
        match self {
            Self::Pods => Event::Pods(Vec::new()),
            Self::Nodes => Event::Nodes(Vec::new()),
            Self::Other(kind) => Event::Objects(kind, Vec::new()),
        }
    }

    pub(crate) fn deleted(self, json: &str) -> Result<Event, CallError> {
        let meta = meta_of(json)?;
        Ok(match self {
            Self::Pods => Event::PodDeleted(meta.uid),
            Self::Nodes => Event::NodeDeleted(meta.name),
            Self::Other(kind) => Event::ObjectDeleted(kind, meta),
        })
    }
}

/// The identity of any object, and nothing else of it.
pub(crate) fn meta_of(json: &str) -> Result<Meta, CallError> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Metadata {
        namespace: Name,
        name: Name,
        uid: Uid,
        resource_version: Name,
    }
    let Object { metadata } = serde_json::from_str(json).map_err(CallError::malformed)?;
    let Metadata { namespace, name, uid, resource_version } = metadata;
    Ok(Meta { namespace, name, uid, version: resource_version.parse().unwrap_or(0) })
}

/// Decodes objects. One that cannot be understood is replaced by a stand-in that cannot lead to an over-committed node.
/// Decoding fails only if not even the object's name can be read.
pub(crate) struct ObjectDecoder {
    pub(crate) decoder: Decoder,
    pub(crate) groupings: Groupings,
    pub(crate) metrics: Arc<Metrics>,
}

impl ObjectDecoder {
    /// How to read the kind from Protobuf. An extender is sent whole objects, which only JSON gives us.
    pub(crate) fn schema(&self, watched: WatchedKind) -> Option<Schema> {
        match watched {
            WatchedKind::Pods if !self.decoder.pod_json => Some(protobuf::POD),
            WatchedKind::Nodes if !self.decoder.node_json => Some(protobuf::NODE),
            _ => None,
        }
    }

    /// Whether the engine needs to know of `pod`. A finished pod takes no room, but may still count for its gang.
    pub(crate) fn is_relevant(&self, pod: &Pod) -> bool {
        !pod.is_finished() || self.groupings.gang_of(&pod.template).is_some()
    }

    pub(crate) fn changed(&self, watched: WatchedKind, json: &str) -> Result<Event, CallError> {
        Ok(match watched {
            WatchedKind::Pods => match self.pod(json)? {
                pod if self.is_relevant(&pod) => Event::Pod(pod),
                pod => Event::PodDeleted(pod.uid.clone()),
            },
            WatchedKind::Nodes => Event::Node(Box::new(self.node(json)?)),
            WatchedKind::Other(kind) => match self.object(kind, json)? {
                Some(object) => Event::Object(object),
                None => watched.deleted(json)?,
            },
        })
    }

    /// Adds an object to the event that [`WatchedKind::empty_list`] began.
    pub(crate) fn add_to(&self, list: &mut Event, json: &str) -> Result<(), CallError> {
        match list {
            Event::Pods(pods) => pods.extend(Some(self.pod(json)?).filter(|pod| self.is_relevant(pod))),
            Event::Nodes(nodes) => nodes.push(self.node(json)?),
            Event::Objects(kind, objects) => objects.extend(self.object(*kind, json)?),
            _ => unreachable!("not a list"),
        }
        Ok(())
    }

    pub(crate) fn pod(&self, json: &str) -> Result<Arc<Pod>, CallError> {
        let salvage = |error| {
            let pod = self.decoder.salvage_pod(json, &error).ok_or_else(|| CallError::malformed(&error))?;
            self.report_undecodable(&Api::PODS, &pod, &error, "it is not placed, and if it is bound it fills its node");
            Ok(pod)
        };
        self.decoder.pod(json).or_else(salvage).map(Arc::new)
    }

    fn node(&self, json: &str) -> Result<Node, CallError> {
        self.decoder.node(json).or_else(|error| {
            let name = meta_of(json)?.name;
            self.report_undecodable(&Api::NODES, &name, &error, "it takes no pods");
            // Its labels still say in which zone the pods on it count.
            let object: Value = serde_json::from_str(json).unwrap_or_default();
            let bare = json!({"metadata": {"name": name, "labels": object["metadata"]["labels"]}});
            Ok(Node { name, unschedulable: true, ..self.decoder.node(&bare.to_string()).unwrap_or_default() })
        })
    }

    pub(crate) fn object(&self, kind: Kind, json: &str) -> Result<Option<Arc<dyn AnyObject>>, CallError> {
        kind.decode(json, &self.decoder.interner).map(Some).or_else(|error| {
            self.report_undecodable(kind.api, &meta_of(json)?, &error, "it counts as absent");
            Ok(None)
        })
    }

    /// Passes over an object that failed for `cause`, unless it is not even JSON: then it was damaged on its way.
    pub(crate) fn skip(&self, watched: WatchedKind, json: &str, cause: CallError) -> Result<(), CallError> {
        serde_json::from_str::<IgnoredAny>(json).map_err(CallError::malformed)?;
        self.report_undecodable(watched.api(), &"with no readable name", &cause, "it is skipped");
        Ok(())
    }

    fn report_undecodable(&self, api: &Api, name: &dyn Display, cause: &dyn Display, consequence: &str) {
        tracing::warn!("cannot understand a {} {name}, so {consequence}: {cause}", api.kind);
        self.metrics.undecodable(api.kind);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoder() -> ObjectDecoder {
        let profile = stowage_plugins::default_profile("stowage", &stowage_plugins::registry(), &Value::Null).unwrap();
        ObjectDecoder {
            decoder: Decoder::default(),
            groupings: Groupings::new(&[profile]),
            metrics: Metrics::new(&["stowage"]),
        }
    }

    fn changed(watched: WatchedKind, object: Value) -> Event {
        decoder().changed(watched, &object.to_string()).unwrap()
    }

    #[test]
    fn a_node_that_is_not_understood_keeps_its_labels_and_takes_no_pods() {
        let metadata = json!({"name": "a", "labels": {"zone": "west"}});
        let node = json!({"metadata": metadata, "status": {"allocatable": {"pods": "110", "cpu": "plenty"}}});
        let Event::Node(node) = changed(WatchedKind::Nodes, node) else { panic!("not a node") };
        assert!(node.name == "a" && node.unschedulable && node.max_pods == 0 && node.labels.get("zone").is_some());
    }

    #[test]
    fn a_pod_that_is_not_understood_stays_on_its_node() {
        let pod = json!({"metadata": {"name": "web", "uid": "u"}, "spec": {"nodeName": "a", "containers": 7}});
        let Event::Pod(pod) = changed(WatchedKind::Pods, pod) else { panic!("not a pod") };
        assert!(pod.node.as_deref() == Some("a") && pod.spec().fault.is_some());
    }

    #[test]
    fn an_object_with_no_identity_is_skipped_but_broken_json_is_not() {
        let decoder = decoder();
        let take = |json| {
            decoder
                .changed(WatchedKind::Nodes, json)
                .map(drop)
                .or_else(|cause| decoder.skip(WatchedKind::Nodes, json, cause))
        };
        assert!(take(r#"{"metadata": 7}"#).is_ok() && take(r#"{"metadata": {"#).is_err());
    }

    #[test]
    fn a_finished_pod_is_kept_only_for_its_gang() {
        let finished = |labels| {
            let metadata = json!({"name": "job", "uid": "u", "labels": labels});
            changed(WatchedKind::Pods, json!({"metadata": metadata, "spec": {}, "status": {"phase": "Succeeded"}}))
        };
        assert!(matches!(finished(json!({})), Event::PodDeleted(_)));
        assert!(matches!(finished(json!({"scheduling.x-k8s.io/pod-group": "g"})), Event::Pod(_)));
    }
}
