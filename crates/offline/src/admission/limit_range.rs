//! LimitRanges: the requests and limits that they fill in, and the pods and claims that they refuse.

use std::collections::BTreeMap;
use std::fmt::Display;

use ahash::AHashMap;
use serde::Deserialize;
use serde_json::Value;
use stowage_model::decode::{List, or_default};
use stowage_model::{Amount, Meta, Name, Pod, Quantity, Resource};

use super::containers::{self, amount, total};
use crate::records::Records;
use crate::{Error, edit, kinds};

type Amounts = BTreeMap<Name, Quantity>;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    r#type: Name,
    min: Option<Amounts>,
    max: Option<Amounts>,
    default: Option<Amounts>,
    default_request: Option<Amounts>,
    max_limit_request_ratio: Option<Amounts>,
    #[serde(skip)]
    range: Name,
}

/// The rules of each namespace.
#[derive(Clone, Default)]
pub struct LimitRanges(AHashMap<Name, Vec<Rule>>);

impl LimitRanges {
    pub fn new(records: &Records) -> Result<Self, Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Spec {
            limits: List<Rule>,
        }
        #[derive(Deserialize)]
        struct Range {
            #[serde(default, deserialize_with = "or_default")]
            spec: Spec,
        }
        let mut by_namespace = AHashMap::<_, Vec<_>>::new();
        for record in records.all(&kinds::LIMIT_RANGES) {
            let rules = record.read::<Range>()?.spec.limits.into_iter();
            let rules = rules.map(|rule| Rule { range: record.meta.name.clone(), ..rule });
            by_namespace.entry(record.meta.namespace.clone()).or_default().extend(rules);
        }
        Ok(Self(by_namespace))
    }

    fn rules(&self, namespace: &str, wanted: &str) -> impl Iterator<Item = &Rule> {
        self.0.get(namespace).into_iter().flatten().filter(move |rule| rule.r#type == wanted)
    }

    /// How far what the whole of `pod` requests of `resource` can be lowered without breaking a rule.
    pub fn least_request(&self, pod: &Pod, resource: &Resource) -> Amount {
        let limit = pod.template.quota_use.as_ref().map_or(0, |facts| facts.limits.get(resource));
        let least = |rule: &Rule, holders: usize| {
            let of = |amounts: &Option<Amounts>| amounts.as_ref()?.get(resource.as_str()).copied();
            let by_min = of(&rule.min).map_or(0, |min| min.amount(resource).saturating_mul(holders as Amount));
            let ratio = of(&rule.max_limit_request_ratio).map(Quantity::millis).filter(|ratio| *ratio > 0);
            by_min.max(ratio.map_or(0, |ratio| (limit.saturating_mul(1000) + ratio - 1) / ratio))
        };
        let containers = self.rules(pod.namespace(), "Container").map(|rule| least(rule, pod.spec().images.len()));
        containers.chain(self.rules(pod.namespace(), "Pod").map(|rule| least(rule, 1))).max().unwrap_or(0)
    }

    /// Says why a claim of this size would be refused.
    pub fn check_claim(&self, claim: &Meta, size: Quantity) -> Result<(), String> {
        // A claim has no limit, so its request is held to both bounds.
        let amount = |_: &str, resource: &str| (resource == "storage").then_some(size);
        self.rules(&claim.namespace, "PersistentVolumeClaim").try_for_each(|rule| rule.check(claim, amount))
    }

    /// Fills in the defaults, and says why the pod would then be refused.
    pub fn apply(&self, namespace: &str, spec: &mut Value) -> Result<(), String> {
        let of_type = |wanted| self.rules(namespace, wanted);
        for rule in of_type("Container") {
            // The API server fills in a LimitRange's missing defaults from its other fields, in this order.
            let limits = [&rule.default, &rule.max];
            let requests = [&rule.default_request, &rule.default, &rule.max, &rule.min];
            containers::edit_each(spec, |container| {
                for (list, sources) in [("limits", &limits[..]), ("requests", &requests[..])] {
                    for (resource, amount) in sources.iter().copied().flatten().flatten() {
                        edit::fill(container, &["resources", list, resource], amount.to_string());
                    }
                }
            });
        }
        for container in containers::all(spec) {
            let who = format_args!("container {}", container["name"]);
            of_type("Container")
                .try_for_each(|rule| rule.check(who, |list, resource| amount(container, list, resource)))?;
        }
        of_type("Pod").try_for_each(|rule| rule.check("the pod", |list, resource| total(spec, list, resource)))
    }
}

impl Rule {
    fn check(&self, who: impl Display, amount: impl Fn(&str, &str) -> Option<Quantity>) -> Result<(), String> {
        let refuse = |rule: String| Err(format!("{who} breaks LimitRange {:?}, which asks for {rule}", self.range));
        for (resource, min) in self.min.iter().flatten() {
            let [request, limit] = ["requests", "limits"].map(|list| amount(list, resource));
            if request.is_none() || [request, limit].iter().flatten().any(|it| it < min) {
                return refuse(format!("a {resource} request of at least {min}"));
            }
        }
        for (resource, max) in self.max.iter().flatten() {
            // A pod's limit is below its request if only some containers have one.
            let [request, limit] = ["requests", "limits"].map(|list| amount(list, resource));
            if limit.is_none() || request.max(limit) > Some(*max) {
                return refuse(format!("a {resource} limit of at most {max}"));
            }
        }
        for (resource, ratio) in self.max_limit_request_ratio.iter().flatten() {
            let [limit, request] =
                ["limits", "requests"].map(|list| amount(list, resource).unwrap_or_default().millis());
            if limit == 0 || limit.saturating_mul(1000) > request.saturating_mul(ratio.millis()) {
                return refuse(format!("a {resource} limit of at most {ratio} times the request"));
            }
        }
        Ok(())
    }
}
