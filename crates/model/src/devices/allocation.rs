//! The devices that a claim was given, read from its status and written to it.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Choice, ClassSpec, PoolId, QualifiedName};
use crate::decode::{List, Map, Text, Timestamp, or_default};
use crate::{Interner, Name, NodeSelector, Operator, Quantity, Shared};

/// One device, or one share of it, given to one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The name of the [`Choice`] that it meets.
    pub request: Name,
    /// The device's pool.
    pub pool: PoolId,
    /// The device's name.
    pub device: Name,
    /// `adminAccess`, which leaves the device free for others.
    pub admin: bool,
    /// `shareID`, if the device is shared.
    pub share: Option<Name>,
    /// `consumedCapacity`.
    pub consumed: Box<[(QualifiedName, Quantity)]>,
    /// `bindingConditions`.
    pub conditions: Box<[Name]>,
    /// `bindingFailureConditions`.
    pub failure_conditions: Box<[Name]>,
}

/// A claim's `status.allocation`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// `devices.results`.
    pub grants: Box<[Grant]>,
    /// `nodeSelector`; without one, every node can use the claim.
    pub nodes: Option<Shared<NodeSelector>>,
    /// `allocationTimestamp`, in Unix seconds.
    pub time: Option<i64>,
    /// It was made here and not read from the server, which may not have it yet.
    pub proposed: bool,
    /// For a proposed one, the classes whose configuration is to be copied, each with its requests.
    pub configured: Vec<(Shared<ClassSpec>, Vec<Name>)>,
}

/// How far an allocation's binding conditions have come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    /// All are true, or there are none.
    #[default]
    Ready,
    /// Some are not yet true.
    Waiting,
    /// This failure condition is true.
    Failed(Name),
}

wire! {
    pub(super) struct WireAllocation<'a> {
        #[serde(deserialize_with = "or_default")]
        devices: Devices<'a>,
        node_selector: Option<NodeSelector>,
        allocation_timestamp: Option<Timestamp>,
    }
    struct Devices<'a> { results: List<WireGrant<'a>> }
    struct WireGrant<'a> {
        request: Text<'a>,
        driver: Text<'a>,
        pool: Text<'a>,
        device: Text<'a>,
        admin_access: Option<bool>,
        #[serde(rename = "shareID")]
        share: Text<'a>,
        consumed_capacity: Map<'a, Quantity>,
        binding_conditions: List<Text<'a>>,
        binding_failure_conditions: List<Text<'a>>,
    }
    /// One of `status.devices`.
    pub(super) struct Report<'a> {
        driver: Text<'a>,
        pool: Text<'a>,
        device: Text<'a>,
        #[serde(rename = "shareID")]
        share: Text<'a>,
        conditions: List<Condition<'a>>,
    }
    struct Condition<'a> { r#type: Text<'a>, status: Text<'a> }
}

impl WireAllocation<'_> {
    pub(super) fn read(self, interner: &Interner) -> Allocation {
        let names = |texts: &[Text<'_>]| texts.iter().map(|text| interner.name(text)).collect();
        let amount =
            |(name, amount): (&str, &Quantity)| (QualifiedName::new(name, interner), Quantity::ZERO.max(*amount));
        let grant = |wire: &WireGrant<'_>| Grant {
            request: interner.name(&wire.request),
            pool: PoolId::new(&wire.driver, &wire.pool, interner),
            device: interner.name(&wire.device),
            admin: wire.admin_access == Some(true),
            share: wire.share.given().map(Name::new),
            consumed: wire.consumed_capacity.iter().map(amount).collect(),
            conditions: names(&wire.binding_conditions),
            failure_conditions: names(&wire.binding_failure_conditions),
        };
        Allocation {
            grants: self.devices.results.iter().map(grant).collect(),
            nodes: self.node_selector.map(|selector| interner.share(selector)),
            time: self.allocation_timestamp.map(|time| time.0),
            proposed: false,
            configured: Vec::new(),
        }
    }
}

impl Report<'_> {
    /// A report that names no share speaks for the whole device.
    fn is_about(&self, grant: &Grant) -> bool {
        (&*self.driver, &*self.pool, &*self.device) == (&*grant.pool.driver, &*grant.pool.name, &*grant.device)
            && self.share.given().is_none_or(|share| Some(share) == grant.share.as_deref())
    }
}

impl Allocation {
    /// Whether a pod must wait for some device before it is bound.
    pub fn has_conditions(&self) -> bool {
        self.grants.iter().any(|grant| !grant.conditions.is_empty())
    }

    pub(super) fn readiness_by(&self, reports: &[Report<'_>]) -> Readiness {
        let mut readiness = Readiness::Ready;
        for grant in &self.grants {
            let is_true = |name: &&Name| {
                let mut conditions = reports.iter().filter(|it| it.is_about(grant)).flat_map(|it| it.conditions.iter());
                conditions.any(|condition| *condition.r#type == ***name && &*condition.status == "True")
            };
            if let Some(failure) = grant.failure_conditions.iter().find(is_true) {
                return Readiness::Failed(failure.clone());
            }
            if !grant.conditions.iter().all(|name| is_true(&name)) {
                readiness = Readiness::Waiting;
            }
        }
        readiness
    }

    /// Whether `other` gives the same devices and shares, on the same nodes.
    pub fn is_same(&self, other: &Self) -> bool {
        fn identity(grant: &Grant) -> impl PartialEq {
            (&grant.request, &grant.pool, &grant.device, &grant.share)
        }
        self.nodes == other.nodes && self.grants.iter().map(identity).eq(other.grants.iter().map(identity))
    }

    /// The same for the JSON of an allocation.
    pub fn is_stored_as(&self, stored: &Value) -> bool {
        stored.is_object()
            && WireAllocation::deserialize(stored).is_ok_and(|it| self.is_same(&it.read(&Interner::default())))
    }

    /// Its JSON. Tolerations and configuration are copied from `requested`, the claim's `spec.devices`.
    pub fn to_json(&self, requested: &Value) -> Value {
        let results: Vec<_> = self.grants.iter().map(|grant| grant.to_json(requested)).collect();
        let mut config = Vec::new();
        for (class, requests) in &self.configured {
            let entries = class.config.iter().filter_map(|entry| serde_json::from_str::<Value>(entry).ok());
            config
                .extend(entries.map(|it| json!({"source": "FromClass", "requests": requests, "opaque": it["opaque"]})));
        }
        for entry in elements(&requested["config"]) {
            let requests = || elements(&entry["requests"]).iter().map(|name| name.as_str().unwrap_or_default());
            if requests().len() == 0 || self.grants.iter().any(|grant| Choice::is_among(&grant.request, requests())) {
                let entry = json!({"source": "FromClaim", "requests": entry["requests"], "opaque": entry["opaque"]});
                config.push(without_blanks(entry));
            }
        }
        let time = self.time.and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
        without_blanks(json!({
            "devices": without_blanks(json!({"results": results, "config": config})),
            "nodeSelector": self.nodes.as_deref().map(node_selector),
            "allocationTimestamp": time.map(|time| time.to_string()),
        }))
    }
}

impl Grant {
    fn to_json(&self, requested: &Value) -> Value {
        let consumed = self.consumed.iter().map(|(name, amount)| (name.to_string(), amount.to_string()));
        without_blanks(json!({
            "request": self.request,
            "driver": self.pool.driver,
            "pool": self.pool.name,
            "device": self.device,
            "adminAccess": self.admin.then_some(true),
            "shareID": self.share,
            "consumedCapacity": (!self.consumed.is_empty()).then(|| Value::from_iter(consumed)),
            "bindingConditions": self.conditions,
            "bindingFailureConditions": self.failure_conditions,
            // Without them, a `NoExecute` taint that the request tolerates would evict the pod.
            "tolerations": self.choice(requested).map(|choice| &choice["tolerations"]),
        }))
    }

    fn choice<'a>(&self, requested: &'a Value) -> Option<&'a Value> {
        let named = |list: &'a Value, name: &str| elements(list).iter().find(|it| it["name"] == name);
        match self.request.split_once('/') {
            Some((request, choice)) => named(&named(&requested["requests"], request)?["firstAvailable"], choice),
            None => Some(&named(&requested["requests"], &self.request)?["exactly"]),
        }
    }
}

fn elements(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn without_blanks(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()));
    }
    object
}

fn node_selector(selector: &NodeSelector) -> Value {
    let terms = selector.terms.iter().map(|term| {
        let labels = term.labels.requirements().iter().map(|it| requirement(&it.key, &it.operator));
        let fields = term.name.iter().map(|operator| requirement("metadata.name", operator));
        without_blanks(json!({"matchExpressions": Value::from_iter(labels), "matchFields": Value::from_iter(fields)}))
    });
    json!({"nodeSelectorTerms": Value::from_iter(terms)})
}

fn requirement(key: &str, operator: &Operator) -> Value {
    let (operator, values) = match operator {
        Operator::In(values) => ("In", json!(values)),
        Operator::NotIn(values) => ("NotIn", json!(values)),
        Operator::Exists => ("Exists", Value::Null),
        Operator::DoesNotExist => ("DoesNotExist", Value::Null),
        Operator::Gt(bound) => ("Gt", json!([bound.to_string()])),
        Operator::Lt(bound) => ("Lt", json!([bound.to_string()])),
    };
    without_blanks(json!({"key": key, "operator": operator, "values": values}))
}
