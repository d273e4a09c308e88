//! The containers in a pod's spec, and their requests and limits.

use std::fmt;

use serde::Deserialize;
use serde_json::Value;
use stowage_model::Quantity;

use crate::edit;

const LISTS: [&str; 2] = ["initContainers", "containers"];

/// Every container of a pod's spec, init containers first.
pub fn all(spec: &Value) -> impl Iterator<Item = &Value> {
    LISTS.iter().flat_map(|list| edit::items(&spec[list]))
}

pub fn edit_each(spec: &mut Value, mut change: impl FnMut(&mut Value)) {
    for list in LISTS {
        spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().for_each(&mut change);
    }
}

/// What a container or a spec has in `list`, which is `requests` or `limits`.
pub fn amount(holder: &Value, list: &str, resource: &str) -> Option<Quantity> {
    Quantity::deserialize(holder["resources"][list].get(resource)?).ok()
}

/// The pod's own amount, or else its containers'.
pub fn total(spec: &Value, list: &str, resource: &str) -> Option<Quantity> {
    amount(spec, list, resource).or_else(|| peak(spec, list, resource))
}

/// The most that the containers need at any one time: each init container runs beside only the sidecars before it.
fn peak(spec: &Value, list: &str, resource: &str) -> Option<Quantity> {
    let (mut running, mut peak) = (Quantity::ZERO, None);
    for (place, container) in all(spec).enumerate() {
        let Some(amount) = amount(container, list, resource) else { continue };
        peak = peak.max(Some(running + amount));
        if place >= edit::items(&spec["initContainers"]).len() || container["restartPolicy"] == "Always" {
            running += amount;
        }
    }
    peak
}

/// Says why the API server would find the amounts at odds with each other.
pub fn check(spec: &Value) -> Result<(), String> {
    let within_limits = |who: fmt::Arguments<'_>, holder: &Value, request: &dyn Fn(&str) -> Option<Quantity>| {
        for (resource, _) in edit::entries(&holder["resources"]["limits"]) {
            if let (Some(request), Some(limit)) = (request(resource), amount(holder, "limits", resource))
                && request > limit
            {
                return Err(format!("{who} requests {request} {resource}, more than its limit of {limit}"));
            }
        }
        Ok(())
    };
    for container in all(spec) {
        let who = format_args!("container {}", container["name"]);
        within_limits(who, container, &|resource| amount(container, "requests", resource))?;
    }
    for (resource, _) in edit::entries(&spec["resources"]["requests"]) {
        if let (Some(own), Some(peak)) = (amount(spec, "requests", resource), peak(spec, "requests", resource))
            && own < peak
        {
            return Err(format!("the pod requests {own} {resource}, less than its containers' {peak}"));
        }
    }
    within_limits(format_args!("the pod"), spec, &|resource| total(spec, "requests", resource))
}
