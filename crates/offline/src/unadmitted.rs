//! Pods without a UID, which no API server has admitted yet.
//!
//! Their admission must wait until all the input is read, since a LimitRange or a PriorityClass may come after them.
//! To save memory meanwhile, pods that differ only in name and node share one copy of their JSON.

use std::ops::Range;
use std::sync::Arc;

use ahash::AHashMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use stowage_model::decode::{Text, from_json};
use stowage_model::{Meta, Name, Pod};

use crate::admission::Admission;
use crate::error::{Cause, Place};
use crate::identity::name_or_generated;
use crate::input_pod::InputPod;
use crate::{Error, completeness, edit};

#[derive(Default)]
pub struct UnadmittedPods {
    /// Each distinct body, and the number by which pods refer to it.
    bodies: AHashMap<Body, usize>,
    pods: Vec<UnadmittedPod>,
    awaiting_claims: Vec<AwaitingClaims>,
}

/// A stored pod for which no controller has made a ResourceClaim yet. The template, too, may come after it.
struct AwaitingClaims {
    /// Its position among the stored pods.
    index: usize,
    json: Box<str>,
    place: Place,
}

/// What like pods share: their JSON with null for the name and the node.
#[derive(PartialEq, Eq, Hash)]
struct Body {
    json: Box<str>,
    namespace: Name,
    bound: bool,
}

/// A body is admitted once, for its first pod, unless each of its pods needs claims of its own.
enum BodyState {
    Unadmitted(Body),
    Admitted(Arc<Pod>),
}

struct UnadmittedPod {
    body: usize,
    name: Name,
    node: Option<Name>,
    place: Place,
    order: usize,
    mirror: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"), expecting = "a map")]
struct Names<'a> {
    name: Option<&'a RawValue>,
    node_name: Option<&'a RawValue>,
    generate_name: Text<'a>,
    namespace: Text<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Outline<'a> {
    metadata: Option<Names<'a>>,
    spec: Option<Names<'a>>,
}

impl UnadmittedPods {
    pub fn add(&mut self, json: &str, namespace: &str, place: &Place, order: usize, mirror: bool) -> Result<(), Cause> {
        let Outline { metadata, spec } = from_json(json)?;
        let (metadata, node) = (metadata.unwrap_or_default(), spec.and_then(|spec| spec.node_name));
        let text = |raw: Option<&RawValue>, field| {
            from_json::<Text>(raw.map_or("null", RawValue::get))
                .map(|text| text.name())
                .map_err(|e| format!("{field}: {e}"))
        };
        let name = name_or_generated(&text(metadata.name, "metadata.name")?, &metadata.generate_name, order)?;
        let body = without(json, [metadata.name, node]);
        let node = Some(text(node, "spec.nodeName")?).filter(|node| !node.is_empty());
        let namespace = metadata.namespace.given().unwrap_or(namespace).into();
        let next = self.bodies.len();
        let body = *self.bodies.entry(Body { json: body.into(), namespace, bound: node.is_some() }).or_insert(next);
        self.pods.push(UnadmittedPod { body, name, node, place: place.clone(), order, mirror });
        Ok(())
    }

    pub fn add_awaiting_claims(&mut self, index: usize, json: &str, place: &Place) {
        self.awaiting_claims.push(AwaitingClaims { index, json: json.into(), place: place.clone() });
    }

    /// Admits each pod, and adds it to the stored `pods`.
    pub fn admit(self, admission: &mut Admission, pods: &mut Vec<InputPod>) -> Result<(), Error> {
        for AwaitingClaims { index, json, place } in self.awaiting_claims {
            let stored = &mut pods[index].pod;
            let claimed = admission.with_device_claims(&json, stored.namespace(), &place);
            *stored = Arc::new(claimed.map_err(|cause| place.blame("Pod", &stored, cause))?);
        }
        let mut bodies: Vec<_> = self.bodies.into_iter().collect();
        bodies.sort_unstable_by_key(|(_, number)| *number);
        let mut bodies: Vec<_> = bodies.into_iter().map(|(body, _)| BodyState::Unadmitted(body)).collect();
        for UnadmittedPod { body, name, node, place, order, mirror } in self.pods {
            let pod = match &bodies[body] {
                BodyState::Admitted(first) => Arc::new(Pod { node, ..admission.replica(first, name) }),
                BodyState::Unadmitted(Body { json, namespace, .. }) => {
                    let meta = Meta { namespace: namespace.clone(), name, ..Meta::default() };
                    let admit = || -> Result<Pod, Cause> {
                        let mut object = from_json(json)?;
                        if let Some(node) = node {
                            *edit::at(&mut object, &["spec", "nodeName"]) = node.as_str().into();
                        }
                        admission.check_as_written(json, &object, "", &place)?;
                        completeness::check_pod(&object, "")?;
                        admission.pod(object, &meta.namespace, &meta.name, &place)
                    };
                    let pod = Arc::new(admit().map_err(|cause| place.blame("Pod", &meta, cause))?);
                    if Admission::can_replicate(&pod) {
                        bodies[body] = BodyState::Admitted(Arc::clone(&pod));
                    }
                    pod
                }
            };
            pods.push(InputPod { pod, order, mirror });
        }
        Ok(())
    }
}

/// `json` with null in place of `values`, which must be slices of that same string.
fn without(json: &str, values: [Option<&RawValue>; 2]) -> String {
    let span = |value: &RawValue| -> Range<usize> {
        let start = value.get().as_ptr().addr() - json.as_ptr().addr();
        start..start + value.get().len()
    };
    let mut spans = values.map(|value| value.map(span));
    spans.sort_by_key(|span| span.as_ref().map(|span| span.start));
    let mut body = json.to_owned();
    spans.into_iter().flatten().rev().for_each(|span| body.replace_range(span, "null"));
    body
}
