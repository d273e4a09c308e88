//! The disruption controller, and the API server's check of an eviction against it.
//!
//! A budget's stored status is out of date after the first eviction, so it is worked out from its spec and its pods.

use ahash::AHashMap;
use serde::Deserialize;
use stowage_model::{Labels, Meta, Name, Phase, Pod, Selector, Shared, Uid};

use crate::cluster::Cluster;
use crate::controllers::Parents;
use crate::int_or_percent::IntOrPercent;
use crate::records::Records;
use crate::text::{count, some_of};
use crate::{Error, kinds};

/// A PodDisruptionBudget as it was written.
pub struct Budget {
    meta: Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<Selector>,
    min_available: Option<IntOrPercent>,
    max_unavailable: Option<IntOrPercent>,
    unhealthy_pod_eviction_policy: Option<Name>,
}

impl Budget {
    pub fn read_all(records: &Records) -> Result<Vec<Self>, Error> {
        #[derive(Deserialize)]
        struct Wire {
            spec: Option<Spec>,
        }
        let mut budgets = Vec::new();
        for record in records.all(&kinds::BUDGETS) {
            budgets.push(Self { meta: record.meta.clone(), spec: record.read::<Wire>()?.spec.unwrap_or_default() });
        }
        Ok(budgets)
    }
}

/// A budget with the pods that it covers.
struct Account<'a> {
    budget: &'a Budget,
    pods: Vec<Uid>,
    /// How many must stay ready. The error says why that is unknown, in which case no disruption is allowed.
    desired: Result<usize, String>,
}

/// Says which pods may be evicted.
pub struct Budgets<'a> {
    accounts: Vec<Account<'a>>,
    by_namespace: AHashMap<&'a Name, Vec<usize>>,
    /// The accounts that cover the pods of each namespace and set of labels.
    covering: AHashMap<(Name, Shared<Labels>), Vec<usize>>,
    /// How many pods are ready, for the accounts that were asked in this round.
    ready: AHashMap<usize, usize>,
}

/// A workload's namespace, kind and name.
type WorkloadKey<'a> = (&'a str, &'a str, &'a str);

impl<'a> Budgets<'a> {
    pub fn new(budgets: &'a [Budget], parents: &Parents, cluster: &Cluster<'_>) -> Self {
        let accounts = budgets.iter().map(|budget| Account { budget, pods: Vec::new(), desired: Ok(0) }).collect();
        let mut this =
            Self { accounts, by_namespace: AHashMap::new(), covering: AHashMap::new(), ready: AHashMap::new() };
        for (at, budget) in budgets.iter().enumerate() {
            this.by_namespace.entry(&budget.meta.namespace).or_default().push(at);
        }
        // Every workload has been topped up, so its pods and its preempted ones add up to its replicas.
        let victims = cluster.evictions().iter().map(|eviction| &eviction.victim);
        let pods = cluster.store().pods().chain(victims).filter(|pod| !pod.terminating && !pod.is_finished());
        let mut replicas = AHashMap::<WorkloadKey<'_>, usize>::new();
        let mut workloads = vec![Vec::new(); budgets.len()];
        for pod in pods {
            let workload = parents.of(pod).map(|(kind, name)| (pod.namespace().as_str(), kind, name));
            if let Some(workload) = workload {
                *replicas.entry(workload).or_default() += 1;
            }
            for at in this.covering(pod) {
                this.accounts[at].pods.push(pod.uid.clone());
                workloads[at].extend(workload);
            }
        }
        for (account, mut workloads) in this.accounts.iter_mut().zip(workloads) {
            workloads.sort_unstable();
            workloads.dedup();
            account.desired = desired(&account.budget.spec, &workloads, &replicas);
        }
        this
    }

    /// Forgets which pods were ready, since a round has passed.
    pub fn recount(&mut self) {
        self.ready.clear();
    }

    /// Takes the eviction of `pod` out of its budget. The error says why it is refused.
    pub fn admit(&mut self, pod: &Pod, cluster: &Cluster<'_>) -> Result<(), String> {
        let is_ready = cluster.is_ready(&pod.uid);
        if !is_ready && pod.phase == Phase::Pending {
            return Ok(());
        }
        let at = match self.covering(pod)[..] {
            [] => return Ok(()),
            [at] => at,
            ref several => {
                let names = some_of(several.iter().map(|at| &self.accounts[*at].budget.meta), 3);
                return Err(format!("it has more than one PodDisruptionBudget, so it cannot be evicted: {names}"));
            }
        };
        let Account { budget, pods, desired } = &self.accounts[at];
        if !is_ready && budget.spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow") {
            return Ok(());
        }
        let refusal = |cause: &str| format!("the PodDisruptionBudget {} allows no disruption, as {cause}", budget.meta);
        let desired = *desired.as_ref().map_err(|cause| refusal(cause))?;
        let ready = self.ready.entry(at).or_insert_with(|| pods.iter().filter(|uid| cluster.is_ready(uid)).count());
        // A pod that is not ready costs nothing, so it may go while the budget is just met.
        if *ready > desired || (!is_ready && *ready == desired && desired > 0) {
            *ready -= usize::from(is_ready);
            return Ok(());
        }
        Err(refusal(&format!("it needs {} and has {ready}", count(desired, "ready pod"))))
    }

    fn covering(&mut self, pod: &Pod) -> Vec<usize> {
        let Some(candidates) = self.by_namespace.get(pod.namespace()) else { return Vec::new() };
        let labels = &pod.template.labels;
        let covers = |at: &usize| self.accounts[*at].budget.spec.selector.as_ref().is_some_and(|it| it.matches(labels));
        let known = self.covering.entry((pod.namespace().clone(), labels.clone()));
        known.or_insert_with(|| candidates.iter().copied().filter(covers).collect()).clone()
    }
}

/// How many pods must stay ready under a budget that covers pods of `workloads`.
fn desired(
    spec: &Spec,
    workloads: &[WorkloadKey<'_>],
    replicas: &AHashMap<WorkloadKey<'_>, usize>,
) -> Result<usize, String> {
    let expected = || {
        let lacks_scale = |(_, kind, _): &&WorkloadKey<'_>| matches!(*kind, "Job" | "CronJob" | "DaemonSet");
        if let Some((_, kind, name)) = workloads.iter().find(lacks_scale) {
            return Err(format!("the {kind} {name} has no replicas to count: use a whole number in minAvailable"));
        }
        let expected: usize = workloads.iter().filter_map(|workload| replicas.get(workload)).sum();
        if expected == 0 { Err("none of its pods has a controller".to_owned()) } else { Ok(expected) }
    };
    match (spec.max_unavailable, spec.min_available) {
        (Some(unavailable), _) => expected().map(|all| all.saturating_sub(unavailable.rounded_up(all))),
        (None, Some(IntOrPercent::Int(available))) => Ok(available as usize),
        (None, Some(share)) => expected().map(|all| share.rounded_up(all)),
        (None, None) => Err("it has neither minAvailable nor maxUnavailable".into()),
    }
}
