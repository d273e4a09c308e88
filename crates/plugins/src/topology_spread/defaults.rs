//! The constraints of pods that have none: they spread with the pods that share their Services and their controller.

use serde::Deserialize;
use stowage_framework::{Context, Objects, Plugin, Refusal};
use stowage_model::workloads::{ReplicaSet, ReplicationController, Service, StatefulSet};
use stowage_model::{Name, Object, Selector, Shared, SpreadConstraint, Template};

use super::HOSTNAME;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Args {
    defaulting_type: DefaultingType,
    default_constraints: Vec<DefaultConstraint>,
}

#[derive(Default, PartialEq, Deserialize)]
enum DefaultingType {
    #[default]
    #[serde(alias = "")]
    System,
    List,
}

/// It has no `labelSelector`, since that is worked out for each pod.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct DefaultConstraint {
    max_skew: i32,
    topology_key: Name,
    when_unsatisfiable: WhenUnsatisfiable,
    min_domains: Option<i32>,
    node_affinity_policy: Option<Policy>,
    node_taints_policy: Option<Policy>,
    /// kube-scheduler accepts this in a default constraint, and does not apply it.
    #[serde(default, rename = "matchLabelKeys")]
    _match_label_keys: Vec<Name>,
}

#[derive(PartialEq, Deserialize)]
enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(PartialEq, Deserialize)]
enum Policy {
    Honor,
    Ignore,
}

pub struct Defaults {
    constraints: Vec<SpreadConstraint>,
    pub are_the_systems: bool,
}

impl Defaults {
    pub fn new(args: Args) -> Result<Self, String> {
        let soft = |key, max_skew| SpreadConstraint {
            max_skew,
            topology_key: key,
            hard: false,
            selector: Shared::default(),
            min_domains: 1,
            honors_affinity: true,
            honors_taints: false,
        };
        if args.defaulting_type == DefaultingType::System {
            if !args.default_constraints.is_empty() {
                return Err("defaultConstraints: they apply only with `defaultingType: List`".into());
            }
            let system = [(HOSTNAME, 3), ("topology.kubernetes.io/zone", 5)];
            let constraints = system.map(|(key, max_skew)| soft(Name::new_static(key), max_skew)).into();
            return Ok(Self { constraints, are_the_systems: true });
        }
        let mut constraints = Vec::<SpreadConstraint>::new();
        for (at, written) in args.default_constraints.into_iter().enumerate() {
            let new = SpreadConstraint {
                hard: written.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule,
                min_domains: written.min_domains.unwrap_or(1),
                honors_affinity: written.node_affinity_policy != Some(Policy::Ignore),
                honors_taints: written.node_taints_policy == Some(Policy::Honor),
                ..soft(written.topology_key, written.max_skew)
            };
            if new.max_skew < 1 || new.min_domains < 1 || new.topology_key.is_empty() {
                return Err(format!("defaultConstraints[{at}]: it needs a topologyKey, and numbers of at least 1"));
            } else if constraints.iter().any(|old| (&old.topology_key, old.hard) == (&new.topology_key, new.hard)) {
                return Err(format!(
                    "defaultConstraints[{at}]: an earlier one has this topologyKey and whenUnsatisfiable"
                ));
            }
            constraints.push(new);
        }
        Ok(Self { constraints, are_the_systems: false })
    }

    pub fn watched_by(&self, plugin: Plugin) -> Plugin {
        if self.constraints.is_empty() {
            return plugin;
        }
        plugin.watches::<Service>().watches::<ReplicaSet>().watches::<StatefulSet>().watches::<ReplicationController>()
    }

    pub fn constraints(&self, cx: &Context<'_>, hard: bool) -> Result<Vec<SpreadConstraint>, Refusal> {
        let mut wanted = self.constraints.iter().filter(|it| it.hard == hard).peekable();
        if wanted.peek().is_none() {
            return Ok(Vec::new());
        }
        let objects = cx.objects();
        if hard {
            objects.need::<Service>()?;
            objects.need::<ReplicaSet>()?;
            objects.need::<StatefulSet>()?;
            objects.need::<ReplicationController>()?;
        }
        let Some(selector) = siblings(cx.pod(), objects) else { return Ok(Vec::new()) };
        Ok(wanted.map(|it| SpreadConstraint { selector: selector.clone(), ..it.clone() }).collect())
    }
}

/// The selectors of the pod's controller and of all its Services, joined.
fn siblings(pod: &Template, objects: Objects<'_>) -> Option<Shared<Selector>> {
    let tagged =
        pod.labels.iter().flat_map(|(_, value)| objects.tagged::<Service>(Service::BY_VALUE, &pod.namespace, value));
    let services = tagged.map(|service| &service.selector).filter(|selector| selector.matches(&pod.labels));
    let mut selectors = controller_selector(pod, objects).filter(|it| !it.is_empty()).into_iter().chain(services);
    let first = selectors.next()?.clone();
    Some(selectors.fold(first, |joined, next| {
        let (known, more) = (joined.requirements(), next.requirements());
        if more.iter().all(|it| known.contains(it)) {
            return joined;
        }
        Shared::new(known.iter().chain(more).cloned().collect())
    }))
}

fn controller_selector<'a>(pod: &Template, objects: Objects<'a>) -> Option<&'a Shared<Selector>> {
    fn get<'a, T: Object>(pod: &Template, objects: Objects<'a>) -> Option<&'a T> {
        objects.get(&pod.namespace, &pod.owner.as_ref()?.name)
    }
    let owner = pod.owner.as_ref()?;
    match (owner.api_version.as_str(), owner.kind.as_str()) {
        ("apps/v1", "ReplicaSet") => Some(&get::<ReplicaSet>(pod, objects)?.selector),
        ("apps/v1", "StatefulSet") => Some(&get::<StatefulSet>(pod, objects)?.selector),
        ("v1", "ReplicationController") => Some(&get::<ReplicationController>(pod, objects)?.selector),
        _ => None,
    }
}
