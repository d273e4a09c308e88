//! What a scheduler made of one pod, in a form that both schedulers can be brought to.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    /// Each node that fits, with its weighted scores by plugin. Scores of 0 are left out, since a plugin that has
    /// nothing to say may be skipped. A lone node has no scores.
    pub fitting: BTreeMap<String, BTreeMap<String, i64>>,
    /// Why no node fits.
    pub refusal: Option<String>,
    /// The node on which pods are preempted.
    pub nominated: Option<String>,
    pub victims: BTreeSet<String>,
}

impl Decision {
    /// Reads the output of `stowage explain -o json`.
    pub fn explained(answer: &Value) -> Self {
        let mut decision = Self::default();
        let fitting: Vec<_> = answer["nodes"].as_array().unwrap().iter().filter(|node| node["fits"] == true).collect();
        for node in &fitting {
            let name = node["name"].as_str().unwrap();
            decision.fitting.insert(name.to_owned(), BTreeMap::new());
            if fitting.len() > 1 {
                for (plugin, score) in node["scores"].as_object().unwrap() {
                    decision.add_score(name, plugin, score.as_i64().unwrap());
                }
            }
        }
        decision.refusal = answer["message"].as_str().map(filters_part);
        decision.nominated = answer["preemption"]["node"].as_str().map(str::to_owned);
        for victim in answer["preemption"]["victims"].as_array().into_iter().flatten() {
            let (_namespace, name) = victim.as_str().unwrap().split_once('/').unwrap();
            decision.victims.insert(name.to_owned());
        }
        decision
    }

    pub fn add_score(&mut self, node: &str, plugin: &str, score: i64) {
        let scores = self.fitting.entry(node.to_owned()).or_default();
        if score != 0 {
            scores.insert(plugin.to_owned(), score);
        }
    }

    /// Whether `node` fits, and no other has a higher score. Either scheduler picks among such nodes at random.
    pub fn is_best(&self, node: &str) -> bool {
        let total = |scores: &BTreeMap<String, i64>| scores.values().sum::<i64>();
        self.fitting.contains_key(node) && self.fitting.get(node).map(total) == self.fitting.values().map(total).max()
    }
}

/// A `FailedScheduling` message up to where the PostFilter plugins add to it.
pub fn filters_part(message: &str) -> String {
    let additions = ["no new claims to deallocate", "preemption:"];
    let end = additions.iter().filter_map(|start| message.find(start)).min().unwrap_or(message.len());
    message[..end].trim_end().to_owned()
}
