//! What a plugin sees of a pod before any node is looked at.

use std::cell::Cell;
use std::sync::Arc;

use smallvec::SmallVec;
use stowage_model::{
    AffinityRole, Api, DecodeError, Interner, Labels, Meta, Name, Object, Pod, PodAffinityRule, Shared, Spec, Tag,
    Template, Uid,
};

use crate::host::{Enabled, Nodes, Read};
use crate::{Gang, GangKey, Objects, Outsider, Point, Slot};

/// A plugin's input for a pod; `None` if it has nothing to say; or why the pod cannot be placed at all.
pub type Prepared<T> = Result<Option<T>, Refusal>;

/// Why a pod stays pending whatever the nodes are like. It is tried again when something read for it changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// It is reported as `Unschedulable`.
    Unschedulable(String),
    /// It is reported as a `SchedulerError`, so that no autoscaler buys a node for it.
    Error(String),
    /// It waits for something that is expected, such as the rest of its gang or room in a quota. That is reported as
    /// a `SchedulerError` too, but counts as no error and sends no warning.
    Wait(String),
    /// It is not ready to be scheduled, and nothing is written. `explain` shows the text.
    Hold(String),
}

impl Refusal {
    /// Its text.
    pub fn cause(&self) -> &str {
        let (Self::Unschedulable(cause) | Self::Error(cause) | Self::Wait(cause) | Self::Hold(cause)) = self;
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

    /// Whether the pod belongs to a gang.
    pub fn is_in_gang(&self) -> bool {
        self.objects.is_in_gang(self.pod)
    }

    /// The name of the pod's gang.
    pub fn gang_key(&self) -> Option<&'a GangKey> {
        self.objects.gang_key_of(self.pod)
    }

    /// The pod's gang. What is derived from it is derived again whenever a member comes, goes or is placed.
    pub fn gang(&self) -> Option<&'a Gang> {
        self.objects.gang_of(self.pod).map(|(gang, _)| gang)
    }

    /// The labels of the node in `slot`, such as that of another [member](crate::Member::node).
    pub fn node_labels(&self, slot: Slot) -> &'a Labels {
        self.objects.record(Read::node_labels);
        &self.nodes.states()[slot].node().labels
    }

    /// Whether any node has this label.
    pub fn has_node_labelled(&self, key: &str, value: &str) -> bool {
        self.objects.record(Read::node_labels);
        self.nodes.labels().values(key).and_then(|values| values.get(value)).is_some_and(|nodes| !nodes.is_empty())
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

    /// Each distinct affinity rule of the placed pods that may be about this pod. Its selector matches the pod's
    /// labels, but the caller must check that it covers the pod's namespace.
    pub fn placed_rules(&self) -> impl Iterator<Item = &'a Shared<PodAffinityRule>> + use<'a> {
        let labels = &self.pod().labels;
        self.rules_filed_for_pod(|_| true)
            .filter(|(key, placed)| placed.selects(key, labels))
            .map(|(_, placed)| &placed.rule)
    }

    /// The same, of only those whose role `is_wanted`. Of [exclusive](Outsider::is_exclusive) rules that differ only in
    /// the values that they select by, it gives one, since those are counted together.
    pub fn placed_rules_with<F: Fn(AffinityRole) -> bool>(
        &self,
        is_wanted: F,
    ) -> impl Iterator<Item = &'a Shared<PodAffinityRule>> + use<'a, F> {
        let (labels, mut given) = (&self.pod().labels, SmallVec::<[&Name; 2]>::new());
        self.rules_filed_for_pod(is_wanted)
            .filter(move |(key, placed)| {
                let shape = placed.exclusive_shape.as_ref();
                let is_new = shape.is_none_or(|shape| !given.contains(&shape)) && placed.selects(key, labels);
                given.extend(shape.filter(|_| is_new));
                is_new
            })
            .map(|(_, placed)| &placed.rule)
    }

    /// The rules that are filed under a value of the pod's labels, each with that label's key.
    fn rules_filed_for_pod<F: Fn(AffinityRole) -> bool>(
        &self,
        is_wanted: F,
    ) -> impl Iterator<Item = (&'a Name, &'a PlacedRule)> + use<'a, F> {
        let (Template { labels, namespace, .. }, objects) = (self.pod(), self.objects);
        let filed_under = move |(key, value): (&'a Name, &'a Name)| {
            let filed = [namespace, &ANY].map(|namespace| objects.tagged(PlacedRule::INDEX, namespace, value));
            filed.into_iter().flatten().map(move |placed: &PlacedRule| (key, placed))
        };
        labels.iter().chain([(&ANY, &ANY)]).flat_map(filed_under).filter(move |(_, placed)| is_wanted(placed.role))
    }
}

/// An affinity rule that some placed pod has. The engine files these like objects, so reads of them are recorded.
#[doc(hidden)]
#[derive(Debug, PartialEq)]
pub struct PlacedRule {
    meta: Meta,
    rule: Shared<PodAffinityRule>,
    /// The rule's, again. With the next field, it lets thousands of rules be passed over without a look at any.
    role: AffinityRole,
    /// If the rule is exclusive, all of its term but what its selector asks of each label.
    exclusive_shape: Option<Name>,
}

/// Stands for any namespace or label in the index of placed rules.
static ANY: Name = Name::new_inline("");

impl PlacedRule {
    /// By namespace and by a label value that the selector asks for. Many namespaces may use the same labels.
    const INDEX: &str = "selects";

    /// It is named by its content, so that the order of rules, and with it a class, does not depend on their history.
    pub fn new(rule: Shared<PodAffinityRule>) -> Arc<Self> {
        let meta = Meta { name: format!("{rule:?}").into(), ..Meta::default() };
        let exclusive_shape = Outsider::is_exclusive(&rule).then(|| {
            let term = &rule.term;
            let keys = Vec::from_iter(term.selector.requirements().iter().map(|it| &it.key));
            format!("{:?}", (&term.topology_key, &term.namespaces, term.namespace_selector.is_some(), keys)).into()
        });
        Arc::new(Self { meta, role: rule.role, rule, exclusive_shape })
    }

    /// Whether it matches `labels`, and is filed under `key`. Several labels may have the value that it is filed under.
    fn selects(&self, key: &Name, labels: &Labels) -> bool {
        self.anchor().0 == key && self.rule.term.selector.matches(labels)
    }

    /// The label that it is filed under: a key, and the values that a pod may have there.
    fn anchor(&self) -> (&Name, &[Name]) {
        self.rule.term.selector.anchors().last().unwrap_or((&ANY, std::slice::from_ref(&ANY)))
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
        let namespace = match (&*self.rule.term.namespaces, &self.rule.term.namespace_selector) {
            ([only], None) => only,
            _ => &ANY,
        };
        self.anchor().1.iter().map(|value| Tag(Self::INDEX, namespace.clone(), value.clone())).collect()
    }
}
