//! ResourceQuotas: what the pods and claims of a namespace use of them, and the new ones that they refuse.

use std::collections::BTreeMap;
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use serde::Deserialize;
use stowage_model::decode::{List, or_default};
use stowage_model::storage::Claim;
use stowage_model::{Interner, Name, Pod, Quantity, QuotaUse, Resource, Uid};

use super::with_spec;
use crate::records::{Record, Records};
use crate::{Error, kinds};

type Amounts = BTreeMap<Name, Quantity>;

/// The accounts of all quotas. Each simulation draws on a copy of its own.
#[derive(Clone, Default)]
pub struct Quotas {
    by_namespace: AHashMap<Name, Vec<Quota>>,
    /// The pods that count, in the namespaces that have a quota.
    pods: AHashMap<Uid, Arc<Pod>>,
    claims: AHashSet<Uid>,
}

#[derive(Clone)]
struct Quota {
    name: Name,
    hard: Amounts,
    used: Amounts,
    scopes: Vec<Scope>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    hard: Option<Amounts>,
    scopes: List<Name>,
    scope_selector: Option<ScopeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    used: Option<Amounts>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: List<Scope>,
}

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Scope {
    scope_name: Name,
    operator: Name,
    values: Option<Vec<Name>>,
}

impl Quotas {
    /// The quotas in `records`, charged with its stored claims and with the pods that exist already.
    pub fn new<'a>(
        records: &Records,
        existing: impl Iterator<Item = &'a Arc<Pod>>,
        interner: &Interner,
    ) -> Result<Self, Error> {
        let mut quotas = Self::default();
        let all = records.all(&kinds::QUOTAS);
        if all.is_empty() {
            return Ok(quotas);
        }
        for record in all {
            let quota = Quota { used: Amounts::new(), ..Quota::read(record)? };
            quotas.by_namespace.entry(record.meta.namespace.clone()).or_default().push(quota);
        }
        for pod in existing.filter(|pod| !pod.is_finished()) {
            quotas.charge_pod(pod);
        }
        for record in records.all(&kinds::CLAIMS).iter().filter(|record| record.stored) {
            quotas.charge_claim(record, &record.decode(interner)?);
        }
        // A status counts what the input may lack, such as the pods of a dump that has only nodes and quotas.
        for record in all {
            let stored = Quota::read(record.earlier.as_deref().filter(|it| it.stored).unwrap_or(record))?;
            for quota in
                quotas.of(&record.meta.namespace).filter(|it| it.name == stored.name && it.scopes == stored.scopes)
            {
                for (resource, reported) in &stored.used {
                    let used = quota.used.entry(resource.clone()).or_default();
                    *used = *reported.max(used);
                }
            }
        }
        Ok(quotas)
    }

    /// A warning for each quota on devices, which could refuse a claim that is made here.
    pub fn warnings(&self) -> Vec<String> {
        let is_on_devices = |resource: &&Name| resource.contains("resource.k8s.io");
        let quotas =
            self.by_namespace.iter().flat_map(|(namespace, quotas)| quotas.iter().map(move |it| (namespace, it)));
        let warning = |(namespace, quota): (&Name, &Quota)| {
            let resource = quota.hard.keys().find(is_on_devices)?;
            Some(format!("{resource} of the ResourceQuota {namespace}/{} is not checked", quota.name))
        };
        let mut warnings: Vec<_> = quotas.filter_map(warning).collect();
        warnings.sort();
        warnings
    }

    pub fn is_empty(&self) -> bool {
        self.by_namespace.is_empty()
    }

    /// Why a quota would refuse `pod` now, if one would.
    pub fn refusal(&self, pod: &Pod) -> Option<String> {
        let check = |quota: &Quota| quota.check_amounts_are_given(pod).and(quota.check(|it| used_by_pod(pod, it)));
        self.by_namespace.get(pod.namespace())?.iter().filter(|quota| quota.covers(pod)).try_for_each(check).err()
    }

    /// Charges a pod that is being created. If a quota refuses it, the error is the pod with that as its fault.
    pub fn admit(&mut self, pod: &Arc<Pod>) -> Result<(), Arc<Pod>> {
        if self.is_empty() || pod.spec().fault.is_some() || self.pods.contains_key(&pod.uid) {
            return Ok(());
        }
        if let Some(cause) = self.refusal(pod) {
            let fault = format!("the API server would refuse it: {cause}");
            return Err(Arc::new(with_spec(Pod::clone(pod), |spec| spec.fault = Some(fault.into()))));
        }
        self.charge_pod(pod);
        Ok(())
    }

    /// Charges a claim that is being created, or says why a quota refuses it.
    pub fn admit_claim(&mut self, record: &Record, interner: &Interner) -> Result<Option<String>, Error> {
        if self.is_empty() || self.claims.contains(&record.meta.uid) {
            return Ok(None);
        }
        let claim = &record.decode(interner)?;
        let check = |quota: &mut Quota| quota.check(|resource| used_by_claim(claim, resource));
        let checked = self.of(&record.meta.namespace).filter(|quota| quota.scopes.is_empty()).try_for_each(check);
        if checked.is_ok() {
            self.charge_claim(record, claim);
        }
        Ok(checked.err().map(|cause| format!("{} {cause}", record.meta)))
    }

    /// Gives back what the pods that have gone used, and returns whether there were any.
    pub fn release(&mut self, has_gone: impl Fn(&Uid) -> bool) -> bool {
        let gone: Vec<_> = self.pods.extract_if(|uid, _| has_gone(uid)).map(|(_, pod)| pod).collect();
        for pod in &gone {
            for quota in self.of(pod.namespace()).filter(|quota| quota.covers(pod)) {
                quota.charge(|resource| -used_by_pod(pod, resource));
            }
        }
        !gone.is_empty()
    }

    fn of(&mut self, namespace: &Name) -> impl Iterator<Item = &mut Quota> + use<'_> {
        self.by_namespace.get_mut(namespace).into_iter().flatten()
    }

    fn charge_pod(&mut self, pod: &Arc<Pod>) {
        if self.by_namespace.contains_key(pod.namespace()) {
            self.pods.insert(pod.uid.clone(), Arc::clone(pod));
        }
        for quota in self.of(pod.namespace()).filter(|quota| quota.covers(pod)) {
            quota.charge(|resource| used_by_pod(pod, resource));
        }
    }

    fn charge_claim(&mut self, record: &Record, claim: &Claim) {
        self.claims.insert(record.meta.uid.clone());
        for quota in self.of(&record.meta.namespace).filter(|quota| quota.scopes.is_empty()) {
            quota.charge(|resource| used_by_claim(claim, resource));
        }
    }
}

impl Quota {
    fn read(record: &Record) -> Result<Self, Error> {
        let Wire { spec, status } = record.read()?;
        let named = spec.scopes.into_iter().map(|scope_name| Scope { scope_name, ..Scope::default() });
        let scopes = named.chain(spec.scope_selector.unwrap_or_default().match_expressions).collect();
        let (hard, used) = (spec.hard.unwrap_or_default(), status.used.unwrap_or_default());
        Ok(Self { name: record.meta.name.clone(), hard, used, scopes })
    }

    fn covers(&self, pod: &Pod) -> bool {
        self.scopes.iter().all(|scope| scope.covers(pod))
    }

    /// A quota on cpu or memory takes only containers that say how much they need.
    fn check_amounts_are_given(&self, pod: &Pod) -> Result<(), String> {
        let is_limited =
            |name: &&str| self.hard.contains_key(*name) || self.hard.contains_key(name.trim_start_matches("requests."));
        let lacking: Vec<_> =
            facts(pod).into_iter().flat_map(|it| &it.unspecified).copied().filter(is_limited).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        Err(format!("failed quota: {}: must specify {} for each container", self.name, lacking.join(",")))
    }

    fn check(&self, wanted: impl Fn(&str) -> Quantity) -> Result<(), String> {
        for (resource, &hard) in &self.hard {
            let (wanted, used) = (wanted(resource), self.used.get(resource).copied().unwrap_or_default());
            if wanted > Quantity::ZERO && used + wanted > hard {
                return Err(format!(
                    "exceeded quota: {}, requested: {resource}={wanted}, used: {resource}={used}, limited: {resource}={hard}",
                    self.name
                ));
            }
        }
        Ok(())
    }

    fn charge(&mut self, amount: impl Fn(&str) -> Quantity) {
        for resource in self.hard.keys() {
            *self.used.entry(resource.clone()).or_default() += amount(resource);
        }
    }
}

impl Scope {
    fn covers(&self, pod: &Pod) -> bool {
        let Some(facts) = facts(pod) else { return false };
        let is_listed =
            facts.priority_class.as_ref().is_some_and(|class| self.values.iter().flatten().any(|it| it == class));
        match (&*self.scope_name, &*self.operator) {
            ("Terminating", _) => pod.spec().active_deadline.is_some(),
            ("NotTerminating", _) => pod.spec().active_deadline.is_none(),
            ("BestEffort", _) => facts.is_best_effort,
            ("NotBestEffort", _) => !facts.is_best_effort,
            ("PriorityClass", "In") => is_listed,
            ("PriorityClass", "NotIn") => !is_listed,
            ("PriorityClass", "DoesNotExist") => facts.priority_class.is_none(),
            ("PriorityClass", _) => facts.priority_class.is_some(),
            ("CrossNamespacePodAffinity", _) => pod.spec().pod_affinity.iter().any(|rule| {
                rule.term.namespace_selector.is_some() || rule.term.namespaces.iter().any(|it| it != pod.namespace())
            }),
            _ => false,
        }
    }
}

fn facts(pod: &Pod) -> Option<&QuotaUse> {
    pod.template.quota_use.as_deref()
}

/// How much `pod` uses of what a quota calls `name`.
fn used_by_pod(pod: &Pod, name: &str) -> Quantity {
    if matches!(name, "pods" | "count/pods") {
        return Quantity::from_units(1);
    }
    let (amounts, resource) = match name.strip_prefix("limits.") {
        Some(resource) => (facts(pod).map(|facts| &facts.limits), resource),
        // An extended resource counts only under `requests.`.
        None if name.contains('/') && !name.starts_with("requests.") => return Quantity::ZERO,
        None => (Some(&pod.spec().requests), name.trim_start_matches("requests.")),
    };
    let resource = Resource::named(resource);
    Quantity::of(&resource, amounts.map_or(0, |amounts| amounts.get(&resource)))
}

fn used_by_claim(claim: &Claim, name: &str) -> Quantity {
    let name = match name.split_once(".storageclass.storage.k8s.io/") {
        Some((class, name)) if claim.terms.class == class => name,
        _ => name,
    };
    match name {
        "persistentvolumeclaims" | "count/persistentvolumeclaims" => Quantity::from_units(1),
        "requests.storage" => Quantity::from_units(claim.terms.bytes),
        _ => Quantity::ZERO,
    }
}
