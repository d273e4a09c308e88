//! LimitRanges: the requests and limits that they fill in, and the pods and claims that they refuse.

use std::collections::BTreeMap;
use std::fmt::Display;

use ahash::AHashMap;
use serde::Deserialize;
use serde_json::Value;
use stowage_model::decode::{List, or_default};
use stowage_model::{Meta, Name, Quantity};

use super::defaults::{containers, for_each_container};
use crate::records::Records;
use crate::{Error, edit, kinds};

type Amounts = BTreeMap<Name, Quantity>;

#[derive(Default, Deserialize)]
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
            // A range's own defaults: each of these stands in for the one before it.
            let limits = [&rule.default, &rule.max];
            let requests = [&rule.default_request, &rule.default, &rule.max, &rule.min];
            for_each_container(spec, |container| {
                for (list, sources) in [("limits", &limits[..]), ("requests", &requests[..])] {
                    for (resource, amount) in sources.iter().copied().flatten().flatten() {
                        edit::fill(container, &["resources", list, resource], amount.to_string());
                    }
                }
            });
        }
        for container in containers(spec) {
            let who = format_args!("container {}", container["name"]);
            let amount = |list: &str, resource: &str| amount(container, list, resource);
            for (resource, _) in edit::entries(&container["resources"]["limits"]) {
                if let (Some(request), Some(limit)) = (amount("requests", resource), amount("limits", resource))
                    && request > limit
                {
                    return Err(format!("{who} requests {request} {resource}, more than its limit of {limit}"));
                }
            }
            of_type("Container").try_for_each(|rule| rule.check(who, amount))?;
        }
        of_type("Pod").try_for_each(|rule| rule.check("the pod", |list, resource| total(spec, list, resource)))
    }
}

impl Rule {
    fn check(&self, who: impl Display, amount: impl Fn(&str, &str) -> Option<Quantity>) -> Result<(), String> {
        let refuse = |rule: String| Err(format!("{who} breaks LimitRange {:?}, which asks for {rule}", self.range));
        for (resource, min) in self.min.iter().flatten() {
            if amount("requests", resource).is_none_or(|request| request < *min) {
                return refuse(format!("a {resource} request of at least {min}"));
            }
        }
        for (resource, max) in self.max.iter().flatten() {
            if amount("limits", resource).is_none_or(|limit| limit > *max) {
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

fn amount(holder: &Value, list: &str, resource: &str) -> Option<Quantity> {
    Quantity::deserialize(holder["resources"][list].get(resource)?).ok()
}

/// The pod's own amount, or else its containers' at their peak.
fn total(spec: &Value, list: &str, resource: &str) -> Option<Quantity> {
    let (mut running, mut peak) = (Quantity::ZERO, None);
    for (place, container) in containers(spec).enumerate() {
        let Some(amount) = amount(container, list, resource) else { continue };
        peak = peak.max(Some(running + amount));
        if place >= edit::items(&spec["initContainers"]).len() || container["restartPolicy"] == "Always" {
            running += amount;
        }
    }
    amount(spec, list, resource).or(peak)
}
