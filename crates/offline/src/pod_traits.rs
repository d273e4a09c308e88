//! What controllers and `kubectl drain` read of a pod, and the scheduler's model of it leaves out.

use std::sync::LazyLock;

use ahash::AHashMap;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde::de::IgnoredAny;
use stowage_model::decode::{List, Metadata, Text, from_json};
use stowage_model::{Effect, Pod, Taint, Uid};

pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// The default is an ordinary pod.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Traits {
    /// It has a node, and a `Ready` condition that is not true. Nothing says that this will change.
    pub is_unready: bool,
    pub has_empty_dir: bool,
    /// It has a `hostPath`, or an `emptyDir` that is not in memory.
    pub has_data_on_disk: bool,
    /// What it tells Cluster Autoscaler, if that is `true` or `false`.
    pub safe_to_evict: Option<bool>,
    /// It tells Karpenter to leave it alone.
    pub do_not_disrupt: bool,
    /// It tolerates an unreachable node without `tolerationSeconds`.
    pub outlasts_outage: bool,
    pub deletion_cost: i32,
    /// It is the mirror of a static pod.
    pub is_mirror: bool,
    /// Its workload's template sets `nodeName`.
    pub template_names_node: bool,
}

/// The traits of every pod. Ordinary pods, which are most, take no memory.
#[derive(Clone, Default)]
pub struct PodTraits(AHashMap<Uid, Traits>);

impl PodTraits {
    pub fn of(&self, pod: &Uid) -> Traits {
        self.0.get(pod).copied().unwrap_or_default()
    }

    pub fn set(&mut self, pod: &Uid, traits: Traits) {
        if traits != Traits::default() {
            self.0.insert(pod.clone(), traits);
        } else if !self.0.is_empty() {
            self.0.remove(pod);
        }
    }

    /// Notes the traits of `pod`, which was decoded from `json`.
    pub fn read(&mut self, pod: &Pod, json: &str) {
        let traits = if may_have_traits(pod, json) { parse(pod, json) } else { None };
        self.set(&pod.uid, traits.unwrap_or_default());
    }
}

/// A search of the text, which spares most pods a second parse.
fn may_have_traits(pod: &Pod, json: &str) -> bool {
    static FINDERS: LazyLock<[Finder<'static>; 5]> = LazyLock::new(|| {
        [r#""emptyDir""#, DELETION_COST, r#""False""#, r#""Unknown""#, r#""tolerationSeconds""#].map(Finder::new)
    });
    let [empty_dir, cost, is_false, is_unknown, seconds] = &*FINDERS;
    let has = |finder: &Finder<'_>| finder.find(json.as_bytes()).is_some();
    static OF_MOVES: LazyLock<[Finder<'static>; 3]> =
        LazyLock::new(|| [r#""hostPath""#, "safe-to-evict", "do-not-disrupt"].map(Finder::new));
    let may_be_timed = pod.spec().tolerations.iter().filter(|it| matches!(it.effect, None | Some(Effect::NoExecute)));
    has(empty_dir)
        || has(cost)
        || OF_MOVES.iter().any(has)
        || (pod.node.is_some() && (has(is_false) || has(is_unknown)))
        || seconds.find_iter(json.as_bytes()).count() < may_be_timed.count()
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Wire<'a> {
    metadata: Option<Metadata<'a>>,
    spec: Option<Spec>,
    status: Option<Status<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    volumes: List<Volume>,
    tolerations: List<Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<EmptyDir>,
    host_path: Option<IgnoredAny>,
}

impl Volume {
    fn is_on_disk(&self) -> bool {
        let is_on_disk = |dir: &EmptyDir| dir.medium.as_deref().is_none_or(str::is_empty);
        self.host_path.is_some() || self.empty_dir.as_ref().is_some_and(is_on_disk)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EmptyDir {
    medium: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Toleration {
    toleration_seconds: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    conditions: List<Condition<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Condition<'a> {
    r#type: Text<'a>,
    status: Text<'a>,
}

fn parse(pod: &Pod, json: &str) -> Option<Traits> {
    let wire: Wire<'_> = from_json(json).ok()?;
    let spec = wire.spec.unwrap_or_default();
    let status = wire.status.unwrap_or_default();
    let annotations = wire.metadata.unwrap_or_default().annotations().unwrap_or_default();
    // The taint eviction controller reads only the first toleration that covers a taint.
    let taint = Taint { key: UNREACHABLE.into(), value: "".into(), effect: Effect::NoExecute };
    let covering = pod.spec().tolerations.iter().position(|toleration| toleration.tolerates(&taint));
    let covering = covering.and_then(|at| spec.tolerations.get(at));
    let denies_readiness = |condition: &Condition<'_>| &*condition.r#type == "Ready" && &*condition.status != "True";
    Some(Traits {
        is_unready: pod.node.is_some() && status.conditions.iter().any(denies_readiness),
        has_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
        has_data_on_disk: spec.volumes.iter().any(Volume::is_on_disk),
        safe_to_evict: annotations.get(SAFE_TO_EVICT).and_then(|value| value.parse().ok()),
        do_not_disrupt: annotations.get(DO_NOT_DISRUPT).is_some_and(|value| &**value == "true"),
        outlasts_outage: covering.is_some_and(|toleration| toleration.toleration_seconds.is_none()),
        deletion_cost: annotations.get(DELETION_COST).and_then(|cost| cost.parse().ok()).unwrap_or(0),
        ..Traits::default()
    })
}
