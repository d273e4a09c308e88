//! NodeAffinity: a pod's `nodeSelector` and node affinity, and the profile's `addedAffinity`.

use std::fmt;

use serde::Deserialize;
use serde_json::Value;
use stowage_framework::{
    Context, Filter, KeyRange, LikeNodes, NodeSet, Plugin, Prepared, Refusal, Score, Table, Verdict, View, facet,
};
use stowage_model::decode::from_json;
use stowage_model::{Labels, Name, NodeAffinity, NodePreference, NodeSelector, Operator, Requirement, Shared};

use crate::share_of_best;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Args {
    added_affinity: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AddedAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<NodePreference>,
}

/// The model's types skip unknown fields, as a cluster's objects need. In a configuration one is a mistake.
fn unknown_field(value: &Value) -> Option<&str> {
    const FIELDS: [&str; 10] = [
        "requiredDuringSchedulingIgnoredDuringExecution",
        "preferredDuringSchedulingIgnoredDuringExecution",
        "nodeSelectorTerms",
        "weight",
        "preference",
        "matchExpressions",
        "matchFields",
        "key",
        "operator",
        "values",
    ];
    match value {
        Value::Array(items) => items.iter().find_map(unknown_field),
        Value::Object(fields) => fields
            .iter()
            .find_map(|(name, field)| if FIELDS.contains(&&**name) { unknown_field(field) } else { Some(name) }),
        _ => None,
    }
}

pub fn plugin(Args { added_affinity }: Args) -> Result<Plugin, String> {
    if let Some(field) = unknown_field(&added_affinity) {
        return Err(format!("addedAffinity: unknown field `{field}`"));
    }
    let added = from_json::<Option<AddedAffinity>>(&added_affinity.to_string());
    let AddedAffinity { required, preferred } =
        added.map_err(|error| format!("addedAffinity: {error}"))?.unwrap_or_default();
    let plugin = Plugin::new().ignores_annotations().pre_filter(Named);
    Ok(plugin.filter(Required { added: required }).score(Preferred { added: preferred }))
}

/// When every term names its nodes, as a DaemonSet's pods do, no other filter gets to report on the rest.
struct Named;

impl Filter for Named {
    /// Always [`Operator::In`].
    type Input = Operator;
    type Reads = facet::Name;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Operator> {
        let required = cx.spec().node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
        let Some(NodeSelector { terms }) = required.filter(|it| !it.terms.is_empty()) else { return Ok(None) };
        let mut named = Vec::new();
        for term in terms {
            let mut lists =
                term.name.iter().filter_map(|it| if let Operator::In(names) = it { Some(names) } else { None });
            let Some(first) = lists.next() else { return Ok(None) };
            named.extend(first.iter().filter(|name| lists.clone().all(|list| list.contains(name))).cloned());
        }
        if named.is_empty() {
            return Err(Refusal::Unschedulable("pod affinity terms conflict".into()));
        }
        Ok(Some(Operator::In(named.into())))
    }

    fn check(&self, named: &Operator, name: &Name, verdict: &mut Verdict) {
        if !named.accepts(Some(name)) {
            verdict.rule_out("node(s) didn't satisfy plugin(s) [NodeAffinity]").detail("the pod names other nodes");
        }
    }

    fn check_all(&self, named: &Operator, names: Table<'_, Self::Reads>, fitting: &mut NodeSet) -> bool {
        names.keep(named, fitting);
        true
    }

    fn group_nodes(&self, named: &Operator, nodes: Table<'_, Self::Reads>, like: &mut LikeNodes<'_>) -> bool {
        like.split(|fitting| _ = self.check_all(named, nodes, fitting))
    }
}

struct Required {
    added: Option<NodeSelector>,
}

impl Filter for Required {
    type Input = Option<Shared<NodeAffinity>>;
    type Reads = (facet::Name, facet::Labels);

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Self::Input> {
        let own = &cx.spec().node_affinity;
        Ok((own.is_some() || self.added.is_some()).then(|| own.clone()))
    }

    fn check(&self, own: &Self::Input, (name, labels): View<'_, Self::Reads>, verdict: &mut Verdict) {
        if let Some(added) = self.added.as_ref().filter(|added| !added.matches(name, labels)) {
            let detail = unmet(requirements(added), labels);
            verdict.rule_out("node(s) didn't match scheduler-enforced node affinity").detail(detail);
        } else if let Some(own) = own.as_ref().filter(|own| !own.matches(name, labels)) {
            let all = own.selector.requirements().iter().chain(own.required.iter().flat_map(requirements));
            verdict.rule_out("node(s) didn't match Pod's node affinity/selector").detail(unmet(all, labels));
        }
    }

    fn check_all(&self, own: &Self::Input, (names, labels): Table<'_, Self::Reads>, fitting: &mut NodeSet) -> bool {
        self.added.iter().for_each(|added| labels.keep_selected(names, added, fitting));
        own.iter().for_each(|own| labels.keep_affine(names, own, fitting));
        true
    }

    fn group_nodes(
        &self,
        own: &Self::Input,
        (names, labels): Table<'_, Self::Reads>,
        like: &mut LikeNodes<'_>,
    ) -> bool {
        self.added.iter().all(|added| like.split(|nodes| labels.keep_selected(names, added, nodes)))
            && own.iter().all(|own| like.split(|nodes| labels.keep_affine(names, own, nodes)))
    }
}

fn requirements(selector: &NodeSelector) -> impl Iterator<Item = &Requirement> + Clone {
    selector.terms.iter().flat_map(|term| term.labels.requirements())
}

/// Describes the first of `requirements` that `labels` fail.
fn unmet<'a>(requirements: impl Iterator<Item = &'a Requirement> + Clone, labels: &Labels) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let failed = requirements.clone().find(|it| !it.operator.accepts(labels.get(&it.key)));
        let Some(Requirement { key, operator }) = failed else { return Ok(()) };
        match operator {
            Operator::In(values) => write!(f, "needs {key} in ({})", values.join(", ")),
            Operator::NotIn(values) => write!(f, "needs {key} not in ({})", values.join(", ")),
            Operator::Exists => write!(f, "needs the label {key}"),
            Operator::DoesNotExist => write!(f, "needs no label {key}"),
            Operator::Gt(bound) => write!(f, "needs {key} above {bound}"),
            Operator::Lt(bound) => write!(f, "needs {key} below {bound}"),
        }?;
        labels.get(key).map_or(Ok(()), |value| write!(f, ", has {value}"))
    })
}

struct Preferred {
    added: Vec<NodePreference>,
}

impl Preferred {
    fn with<'a>(&'a self, own: &'a Option<Shared<Vec<NodePreference>>>) -> impl Iterator<Item = &'a NodePreference> {
        self.added.iter().chain(own.iter().flat_map(|own| own.iter()))
    }
}

impl Score for Preferred {
    type Input = Option<Shared<Vec<NodePreference>>>;
    type Reads = (facet::Name, facet::Labels);

    const NORMALIZE: Option<fn(i32, KeyRange) -> i32> = Some(share_of_best);

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Self::Input> {
        let own = &cx.spec().node_preferences;
        Ok((own.is_some() || !self.added.is_empty()).then(|| own.clone()))
    }

    fn score(&self, own: &Self::Input, (name, labels): View<'_, Self::Reads>) -> i32 {
        self.with(own).filter(|wish| wish.term.matches(name, labels)).map(|wish| wish.weight).sum()
    }

    fn score_all(&self, own: &Self::Input, (names, labels): Table<'_, Self::Reads>, keys: &mut [i32]) -> bool {
        keys.fill(0);
        let mut matching = NodeSet::with_capacity(keys.len());
        for wish in self.with(own) {
            matching.words_mut().fill(u64::MAX);
            labels.keep_term(names, &wish.term, &mut matching);
            matching.iter().for_each(|slot| keys[slot] += wish.weight);
        }
        true
    }
}
