//! Label selectors, node selectors, taints and tolerations.

use serde::{Deserialize, Deserializer, de};

use super::{List, Map, Text};
use crate::{
    Effect, Name, NodePreference, NodeSelector, NodeTerm, Operator, Requirement, Selector, Taint, Toleration,
    TolerationOperator,
};

impl<'de> Deserialize<'de> for Requirement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        wire! { struct Wire<'a> { key: Text<'a>, operator: Text<'a>, values: List<Text<'a>> } }
        let Wire { key, operator, values } = Wire::deserialize(deserializer)?;
        let refuse = |cause| Err(de::Error::custom(format_args!("the operator {:?} {cause}", &*operator)));
        let names = || {
            let mut names: Vec<Name> = values.iter().map(Text::name).collect();
            names.sort_unstable();
            names.dedup();
            names.into()
        };
        // The API server stores a bound that is no number, and kube-scheduler lets its term match nothing.
        let compare = |with: fn(i64) -> Operator| values[0].parse().map_or(Operator::In([].into()), with);
        let operator = match (&*operator, values.len()) {
            ("In" | "NotIn", 0) => return refuse("needs at least one value"),
            ("In", _) => Operator::In(names()),
            ("NotIn", _) => Operator::NotIn(names()),
            ("Exists", 0) => Operator::Exists,
            ("DoesNotExist", 0) => Operator::DoesNotExist,
            ("Exists" | "DoesNotExist", _) => return refuse("takes no values"),
            ("Gt", 1) => compare(Operator::Gt),
            ("Lt", 1) => compare(Operator::Lt),
            ("Gt" | "Lt", _) => return refuse("needs exactly one value"),
            _ => return refuse("is not one of In, NotIn, Exists, DoesNotExist, Gt and Lt"),
        };
        Ok(Self { key: key.name(), operator })
    }
}

impl Map<'_> {
    /// A requirement for each label, as in `matchLabels` and a Service's `selector`.
    pub fn requirements(&self) -> impl Iterator<Item = Requirement> {
        self.iter().map(|(key, value)| Requirement::equals(key, &**value))
    }
}

/// Reads `{matchLabels, matchExpressions}`. Keep it in an `Option`: an absent one usually means [`Selector::nothing`].
impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        wire! { struct Wire<'a> { match_labels: Map<'a>, match_expressions: List<Requirement> } }
        let Wire { match_labels, match_expressions } = Wire::deserialize(deserializer)?;
        Ok(match_labels.requirements().chain(match_expressions).collect())
    }
}

impl<'de> Deserialize<'de> for NodeTerm {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        wire! { struct Wire { match_expressions: List<Requirement>, match_fields: List<Requirement> } }
        let Wire { match_expressions, match_fields } = Wire::deserialize(deserializer)?;
        if let Some(Requirement { key, .. }) = match_fields.iter().find(|field| field.key != "metadata.name") {
            return Err(de::Error::custom(format_args!("matchFields can test only metadata.name, not {key:?}")));
        }
        let name = match_fields.into_iter().map(|field| field.operator).collect();
        Ok(Self { labels: match_expressions.into_iter().collect(), name })
    }
}

impl<'de> Deserialize<'de> for NodeSelector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        wire! { struct Wire { node_selector_terms: List<NodeTerm> } }
        Ok(Self { terms: Wire::deserialize(deserializer)?.node_selector_terms.0.into() })
    }
}

/// The weight of a preferred term.
#[derive(Clone, Copy)]
pub(super) struct Weight(pub i32);

impl<'de> Deserialize<'de> for Weight {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match i32::deserialize(deserializer)? {
            weight @ 1..=100 => Ok(Self(weight)),
            weight => Err(de::Error::custom(format_args!("{weight} is not between 1 and 100"))),
        }
    }
}

impl<'de> Deserialize<'de> for NodePreference {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(expecting = "a map")]
        struct Wire {
            weight: Weight,
            preference: Option<NodeTerm>,
        }
        let Wire { weight, preference } = Wire::deserialize(deserializer)?;
        Ok(Self { weight: weight.0, term: preference.unwrap_or_default() })
    }
}

fn effect(text: &str) -> Effect {
    match text {
        "NoSchedule" => Effect::NoSchedule,
        "PreferNoSchedule" => Effect::PreferNoSchedule,
        "NoExecute" => Effect::NoExecute,
        _ => Effect::Other,
    }
}

wire! {
    /// A taint or a toleration, with its texts still borrowed.
    pub(super) struct Mark<'a> { key: Text<'a>, operator: Text<'a>, value: Text<'a>, effect: Text<'a> }
}

impl Mark<'_> {
    pub(super) fn taint(&self, name: impl Fn(&str) -> Name) -> Taint {
        Taint { key: name(&self.key), value: name(&self.value), effect: effect(&self.effect) }
    }

    pub(super) fn toleration(&self, name: impl Fn(&str) -> Name) -> Toleration {
        let operator = match &*self.operator {
            "" | "Equal" => TolerationOperator::Equal,
            "Exists" => TolerationOperator::Exists,
            "Gt" => TolerationOperator::Gt,
            "Lt" => TolerationOperator::Lt,
            _ => TolerationOperator::Other,
        };
        Toleration { key: name(&self.key), operator, value: name(&self.value), effect: self.effect.given().map(effect) }
    }
}

impl<'de> Deserialize<'de> for Taint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Mark::deserialize(deserializer)?.taint(|text| text.into()))
    }
}

impl<'de> Deserialize<'de> for Toleration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Mark::deserialize(deserializer)?.toleration(|text| text.into()))
    }
}
