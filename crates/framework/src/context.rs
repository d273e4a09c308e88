//! What a plugin sees of a pod before any node is looked at.

use std::cell::Cell;
use std::sync::Arc;

use stowage_model::{
    Api, DecodeError, Interner, Meta, Name, Object, Pod, PodAffinityRule, Shared, Spec, Tag, Template, Uid,
};

use crate::host::{Enabled, Nodes, Read};
use crate::{Objects, Point};

/// A plugin's input for a pod; `None` if it has nothing to say; or why the pod cannot be placed at all.
pub type Prepared<T> = Result<Option<T>, Refusal>;

/// Why a pod stays pending whatever the nodes are like. It is tried again when something read for it changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    /// It is reported as `Unschedulable`.
    Unschedulable(String),
    /// It is reported as a `SchedulerError`, so that no autoscaler buys a node for it.
    Error(String),
    /// It is not ready to be scheduled, and nothing is written. `explain` shows the text.
    Hold(String),
}

impl Refusal {
    /// Its text.
    pub fn cause(&self) -> &str {
        let (Self::Unschedulable(cause) | Self::Error(cause) | Self::Hold(cause)) = self;
        cause
    }
}

/// A pod, and the objects around it.
///
/// Replicas share what is derived here, unless a plugin asks for the pod's [name](Context::name) or
/// [UID](Context::uid).
pub struct Context<'a> {
    pod: &'a Pod,
    nodes: &'a Nodes,
    objects: Objects<'a>,
    stages: &'a [Enabled],
    personal: Cell<bool>,
}

impl<'a> Context<'a> {
    #[doc(hidden)]
    pub fn new(pod: &'a Pod, nodes: &'a Nodes, objects: Objects<'a>) -> Self {
        Self { pod, nodes, objects, stages: &[], personal: Cell::new(false) }
    }

    #[doc(hidden)]
    pub fn among(self, stages: &'a [Enabled]) -> Self {
        Self { stages, ..self }
    }

    #[doc(hidden)]
    pub fn is_personal(&self) -> bool {
        self.personal.get()
    }

    /// The pod, without its name and status.
    pub fn pod(&self) -> &'a Template {
        &self.pod.template
    }

    /// The pod's spec.
    pub fn spec(&self) -> &'a Shared<Spec> {
        &self.pod.template.spec
    }

    /// The pod's name.
    pub fn name(&self) -> &'a Name {
        self.personal.set(true);
        &self.pod.name
    }

    /// The pod's UID.
    pub fn uid(&self) -> &'a Uid {
        self.personal.set(true);
        &self.pod.uid
    }

    /// The other objects.
    pub fn objects(&self) -> Objects<'a> {
        self.objects
    }

    /// Whether the pod's profile runs `plugin` at `point`, for a rule that leaves part of its work to that plugin.
    pub fn is_enabled(&self, point: Point, plugin: &str) -> bool {
        self.stages.iter().any(|stage| stage.point == point && stage.plugin == plugin)
    }

    /// How many nodes there are.
    pub fn node_count(&self) -> usize {
        self.objects.record(Read::nodes);
        self.nodes.len()
    }

    /// How many nodes hold an image under this name.
    pub fn image_holders(&self, image: &str) -> usize {
        self.objects.record(Read::nodes);
        self.nodes.images().get(image).iter().map(|(_, holders)| holders.len()).sum()
    }

    /// Each distinct affinity rule of the placed pods whose selector matches this pod's labels. Whether the rule
    /// also covers the pod's namespace is left to the caller.
    pub fn placed_rules(&self) -> impl Iterator<Item = &'a Shared<PodAffinityRule>> + use<'a> {
        let (labels, objects) = (&self.pod.template.labels, self.objects);
        static NO_LABEL: Name = Name::new_inline("");
        labels
            .iter()
            .chain([(&NO_LABEL, &NO_LABEL)])
            .flat_map(move |(key, value)| objects.tagged::<PlacedRule>(PlacedRule::INDEX, key, value))
            .map(|placed| &placed.rule)
            .filter(|rule| rule.term.selector.matches(labels))
    }
}

/// An affinity rule that some placed pod has. The engine files these like objects, so reads of them are recorded.
#[doc(hidden)]
#[derive(Debug, PartialEq)]
pub struct PlacedRule {
    meta: Meta,
    rule: Shared<PodAffinityRule>,
}

impl PlacedRule {
    const INDEX: &str = "selects";

    /// It is named by its content, so that the order of rules, and with it a class, does not depend on their history.
    pub fn new(rule: Shared<PodAffinityRule>) -> Arc<Self> {
        Arc::new(Self { meta: Meta { name: format!("{rule:?}").into(), ..Meta::default() }, rule })
    }
}

impl Object for PlacedRule {
    const API: Api = Api::v1("", "PlacedRule", "placedrules");

    fn decode(_: &str, _: &Interner) -> Result<Self, DecodeError> {
        Err(DecodeError("placed rules come from pods, and are not watched".into()))
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        let tag = |key: &Name, value: &Name| Tag(Self::INDEX, key.clone(), value.clone());
        match self.rule.term.selector.anchors().last() {
            Some((key, values)) => values.iter().map(|value| tag(key, value)).collect(),
            None => vec![tag(&Name::default(), &Name::default())],
        }
    }
}
