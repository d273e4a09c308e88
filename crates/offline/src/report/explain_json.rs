//! Judgements as JSON, for programs.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};
use stowage_engine::{NodeExplanation, Rejection};
use stowage_model::{Name, Taint};

use super::queues::{queue_json, unit_json};
use crate::judgement::{Edit, Suggestion, exactly, field_of};
use crate::{Judgement, Judgements, Remarks};

impl Judgements {
    /// Writes the answer as JSON.
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let items: Value = self.items.iter().map(Judgement::to_json).collect();
        write_with_remarks(out, json!({"items": items}), self.remarks())
    }
}

impl Judgement {
    /// Writes the answer as JSON.
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        write_with_remarks(out, self.to_json(), self.remarks())
    }

    fn to_json(&self) -> Value {
        let explanation = &self.explanation;
        let class = &explanation.class;
        let columns = class
            .columns
            .iter()
            .map(|it| json!({"plugin": it.plugin, "stage": it.stage, "sharedWith": it.shared_with}));
        json!({
            "pod": self.pod.to_string(),
            "alike": self.alike.iter().map(ToString::to_string).collect::<Value>(),
            "served": self.is_served,
            "profile": explanation.profile,
            "boundTo": self.pod.node,
            "node": explanation.node,
            "message": explanation.message,
            "suggestions": self.suggestions.iter().map(suggestion).collect::<Value>(),
            "nodes": explanation.nodes.iter().map(node).collect::<Value>(),
            "preemption": explanation.preemption.as_ref().map(|preemption| json!({
                "node": preemption.node,
                "victims": preemption.victims.iter().map(ToString::to_string).collect::<Value>(),
            })),
            "gang": explanation.gang.as_ref().map(|gang| json!({
                "name": gang.name,
                "minMembers": gang.min_members,
                "placed": gang.placed,
                "fitted": gang.fitted.iter().map(|(pod, node)| json!({"pod": pod.to_string(), "node": node})).collect::<Value>(),
            })),
            "waiting": self.standing.as_ref().map(|(waiting, _)| unit_json(waiting)),
            "queue": self.standing.as_ref().and_then(|(_, queue)| queue.as_ref()).map(queue_json),
            "class": {
                "owner": class.owner.as_ref().map(|it| json!({"kind": it.kind, "name": it.name, "uid": it.uid})),
                "claims": class.claims,
                "priority": class.priority,
                "compared": class.compared,
                "classmates": class.classmates,
                "columns": columns.collect::<Value>(),
            },
            "dependsOnExtender": self.depends_on_extender,
        })
    }
}

fn write_with_remarks(out: &mut impl Write, mut answer: Value, remarks: &Remarks) -> io::Result<()> {
    answer["warnings"] = json!(remarks.warnings);
    answer["notes"] = json!(remarks.notes);
    writeln!(out, "{answer:#}")
}

fn suggestion(suggestion: &Suggestion) -> Value {
    let edits: Value = suggestion.edits.iter().map(edit).collect();
    json!({"text": suggestion.to_string(), "nodes": suggestion.nodes, "edits": edits})
}

fn edit(edit: &Edit) -> Value {
    match edit {
        Edit::RemoveGates => json!({"action": "removeSchedulingGates"}),
        Edit::Tolerate(Taint { key, value, effect }) => {
            json!({"action": "tolerate", "key": key, "value": value, "effect": format!("{effect:?}")})
        }
        Edit::Lower { resource, to, .. } => {
            json!({"action": "lowerRequest", "resource": resource.as_str(), "to": exactly(resource, *to)})
        }
        Edit::RelaxSpread(key) => json!({"action": "scheduleAnyway", "topologyKey": key}),
        Edit::Prefer(role, key) => json!({"action": "prefer", "field": field_of(*role), "topologyKey": key}),
        Edit::RemoveHostPort(port) => json!({"action": "removeHostPort", "port": port}),
        Edit::RemoveSelector(key) => json!({"action": "removeNodeSelector", "key": key}),
        Edit::RemoveNodeAffinity => json!({"action": "removeNodeAffinity"}),
    }
}

fn node(node: &NodeExplanation) -> Value {
    let listed = |rejections: &[Rejection]| -> Value {
        rejections.iter().map(|it| json!({"plugin": it.plugin, "reason": it.reason, "detail": it.detail})).collect()
    };
    if !node.rejections.is_empty() {
        let (first, further) = (listed(&node.rejections), listed(&node.further_rejections));
        return json!({
            "name": node.name, "fits": false, "hopeless": node.is_hopeless,
            "rejections": first, "furtherRejections": further,
        });
    }
    let mut answer = json!({"name": node.name, "fits": true, "score": total(node), "scores": scores(node)});
    if !node.remarks.is_empty() {
        answer["remarks"] =
            node.remarks.iter().map(|(plugin, remark)| json!({"plugin": plugin, "remark": remark})).collect();
    }
    answer
}

pub(super) fn total(node: &NodeExplanation) -> i64 {
    node.scores.iter().map(|(_, score)| score).sum()
}

pub(super) fn scores(node: &NodeExplanation) -> BTreeMap<&Name, i64> {
    let mut scores = BTreeMap::new();
    node.scores.iter().for_each(|(plugin, score)| *scores.entry(plugin).or_default() += score);
    scores
}
