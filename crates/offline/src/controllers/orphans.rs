//! Pods or ReplicaSets without a controller, which the first workload that selects them adopts.

use ahash::AHashMap;
use stowage_model::{Labels, Selector};

type Label<'a> = (&'a str, &'a str);

/// Each orphan is known by its index in the caller's list.
#[derive(Default)]
pub struct Orphans<'a> {
    /// The labels of those that nothing has adopted yet.
    labels: AHashMap<usize, &'a Labels>,
    /// The orphans of each namespace and label, and under `None` all those of a namespace.
    index: AHashMap<(&'a str, Option<Label<'a>>), Vec<usize>>,
}

impl<'a> Orphans<'a> {
    pub fn insert(&mut self, at: usize, namespace: &'a str, labels: &'a Labels) {
        self.labels.insert(at, labels);
        for label in labels.iter().map(|(key, value)| Some((key.as_str(), value.as_str()))).chain([None]) {
            self.index.entry((namespace, label)).or_default().push(at);
        }
    }

    /// Takes those that `selector` picks and that are `wanted`. An empty selector picks none.
    pub fn adopt(&mut self, namespace: &str, selector: &Selector, wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        if selector.is_empty() {
            return Vec::new();
        }
        let filed = |label| self.index.get(&(namespace, label)).map_or(&[][..], Vec::as_slice);
        // Many workloads may share a label, such as their chart's, so only the orphans with the rarest label are tried.
        let lists = selector.anchors().map(|(key, values)| {
            values.iter().map(|value| filed(Some((key.as_str(), value.as_str())))).collect::<Vec<_>>()
        });
        let fewest = lists.min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        let candidates = fewest.unwrap_or_else(|| vec![filed(None)]).into_iter().flatten().copied();
        let is_picked = |at: &usize| self.labels.get(at).is_some_and(|labels| selector.matches(labels)) && wanted(*at);
        let adopted: Vec<_> = candidates.filter(is_picked).collect();
        for at in &adopted {
            self.labels.remove(at);
        }
        adopted
    }
}
