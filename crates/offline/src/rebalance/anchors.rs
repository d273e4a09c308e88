//! Which pods must stay where they are, and why.

use ahash::{AHashMap, AHashSet};
use serde_json::Value;
use stowage_engine::Engine;
use stowage_model::{DisruptionBudget, Name, Pod, Uid};

use crate::disruption::owners::{Owners, Remake};
use crate::pod_traits::{DO_NOT_DISRUPT, SAFE_TO_EVICT, Traits};
use crate::text::some_of;
use crate::world::World;
use crate::{Error, Input, kinds, remake};

/// What a run that makes moves must remember from one look at the cluster to the next.
#[derive(Default)]
pub struct History {
    replacements: AHashSet<Uid>,
    /// The budgets that have allowed a disruption. If one now allows none, our own moves may have used it up.
    open_budgets: AHashSet<Uid>,
}

impl History {
    /// Notes the pod that took the place of an evicted one, so that it is not moved again.
    pub fn add_replacement(&mut self, uid: &str) {
        self.replacements.insert(uid.into());
    }
}

/// What the input says about evictions.
pub struct Rules {
    owners: Owners,
    budgets: AHashMap<Name, Vec<DisruptionBudget>>,
}

impl Rules {
    pub fn read(input: &Input<'_>, history: &mut History) -> Result<Self, Error> {
        if let Some((_, cause)) = input.unavailable.iter().find(|(api, _)| api.is_same(&kinds::BUDGETS)) {
            return Err(Error::Question(format!("a plan depends on PodDisruptionBudgets: {cause}")));
        }
        let mut budgets = AHashMap::<_, Vec<_>>::new();
        for record in input.records.all(&kinds::BUDGETS) {
            // A budget without a selector covers no pod, and one with an empty selector covers all.
            if record.read::<Value>()?["spec"]["selector"].is_null() {
                continue;
            }
            let budget = DisruptionBudget { meta: record.meta.clone(), ..record.decode(&input.decoder.interner)? };
            if budget.allowed > 0 {
                history.open_budgets.insert(budget.meta.uid.clone());
            }
            budgets.entry(record.meta.namespace.clone()).or_default().push(budget);
        }
        Ok(Self { owners: Owners::read(&input.records)?, budgets })
    }

    /// The reason for each pod that keeps its node.
    pub fn anchors(mut self, world: &World, engine: &Engine, history: &History) -> AHashMap<Uid, String> {
        let mut anchors = AHashMap::new();
        for pod in world.bound.iter().filter(|pod| !is_resident(pod, world)) {
            let reason = of_its_own(pod, world.traits.of(&pod.uid))
                .or_else(|| engine.gang_of(pod).map(|gang| format!("it is a member of the gang {gang}")))
                .or_else(|| self.of_budgets(pod, history))
                .or_else(|| history.replacements.contains(&pod.uid).then(|| "it has just been moved".into()))
                .or_else(|| match self.owners.lose(pod) {
                    Remake::Never(reason) => Some(reason),
                    _ => None,
                });
            anchors.extend(reason.map(|reason| (pod.uid.clone(), reason)));
        }
        anchors
    }

    fn of_budgets(&self, pod: &Pod, history: &History) -> Option<String> {
        let budgets = self.budgets.get(pod.namespace())?.iter();
        let budgets: Vec<_> =
            budgets.filter(|it| it.selector.matches(&pod.template.labels)).map(|it| &it.meta).collect();
        match budgets[..] {
            [] => None,
            [budget] if history.open_budgets.contains(&budget.uid) => None,
            [budget] => Some(format!("the PodDisruptionBudget {budget} allows no disruption")),
            _ => Some(format!(
                "the Eviction API refuses a pod with several PodDisruptionBudgets: {}",
                some_of(budgets.iter(), 3)
            )),
        }
    }
}

/// Whether a pod goes with its node or is going anyway, and so neither moves nor keeps the node.
pub fn is_resident(pod: &Pod, world: &World) -> bool {
    pod.terminating || remake::is_daemon(pod) || world.traits.of(&pod.uid).is_mirror
}

fn of_its_own(pod: &Pod, traits: Traits) -> Option<String> {
    let template = &pod.template;
    let reason = if template.owner.is_none() {
        "it has no controller to make it again".into()
    } else if traits.safe_to_evict == Some(false) {
        format!("it is annotated {SAFE_TO_EVICT}: \"false\"")
    } else if traits.do_not_disrupt {
        format!("it is annotated {DO_NOT_DISRUPT}: \"true\"")
    } else if traits.has_data_on_disk && traits.safe_to_evict.is_none() {
        format!("it has a hostPath or an emptyDir on disk, and is not annotated {SAFE_TO_EVICT}: \"true\"")
    } else if !template.device_claims.is_empty() || template.extended_resource_claim.is_some() {
        "it has a device claim".into()
    } else if traits.template_names_node {
        "its template names the node".into()
    } else {
        return pod.spec().fault.as_ref().map(|fault| format!("it could not be placed again: {fault}"));
    };
    Some(reason)
}
