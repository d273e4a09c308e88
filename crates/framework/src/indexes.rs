//! Inverted indexes over nodes, which answer for all of them without a visit to each.

use std::borrow::Borrow;
use std::hash::Hash;

use ahash::HashMap;
use smallvec::SmallVec;
use stowage_model::{Image, Labels, Name, NodeAffinity, NodeSelector, NodeTerm, Operator, Selector};

use crate::{Members, NodeSet, Slot};

/// The nodes that have each value of something. Its order is random, and must decide nothing.
#[derive(Clone, Debug)]
pub struct NodeIndex<K> {
    by_value: HashMap<K, Members>,
}

impl<K> Default for NodeIndex<K> {
    fn default() -> Self {
        Self { by_value: HashMap::default() }
    }
}

impl<K: Hash + Eq + Clone> NodeIndex<K> {
    /// The nodes with `value`, if any.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, value: &Q) -> Option<&Members>
    where
        K: Borrow<Q>,
    {
        self.by_value.get(value)
    }

    /// Each value that some node has.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&K, &Members)> {
        self.by_value.iter()
    }

    pub(crate) fn set(&mut self, value: &K, slot: Slot, present: bool) {
        match self.by_value.get_mut(value) {
            Some(members) if present => members.insert(slot),
            Some(members) => {
                members.remove(slot);
                if members.is_empty() {
                    self.by_value.remove(value);
                }
            }
            None if present => self.by_value.entry(value.clone()).or_default().insert(slot),
            None => {}
        }
    }
}

/// Each node's slot, by its name.
#[derive(Clone, Debug, Default)]
pub struct NameIndex(pub(crate) HashMap<Name, Slot>);

impl NameIndex {
    /// The slot of the node called `name`.
    pub fn get(&self, name: &str) -> Option<Slot> {
        self.0.get(name).copied()
    }

    /// Keeps those of `nodes` whose name passes `test`.
    pub fn keep(&self, test: &Operator, nodes: &mut NodeSet) {
        let mut passing = NodeSet::with_capacity(nodes.capacity());
        if let Operator::In(names) = test {
            names.iter().filter_map(|name| self.get(name)).for_each(|slot| passing.set(slot, true));
        } else {
            self.0.iter().for_each(|(name, slot)| passing.set(*slot, test.accepts(Some(name))));
        }
        nodes.intersect(&passing);
    }
}

/// The nodes that hold each image.
#[derive(Clone, Debug, Default)]
pub struct ImageIndex(HashMap<Name, SmallVec<[(i64, Members); 1]>>);

impl ImageIndex {
    /// Each size that nodes report for an image of this name, and those nodes.
    pub fn get(&self, name: &str) -> &[(i64, Members)] {
        self.0.get(name).map_or(&[], |sizes| sizes)
    }

    pub(crate) fn set(&mut self, image: &Image, slot: Slot, present: bool) {
        let sizes = self.0.entry(image.name.clone()).or_default();
        let at = sizes.iter().position(|(bytes, _)| *bytes == image.bytes).unwrap_or_else(|| {
            sizes.push((image.bytes, Members::default()));
            sizes.len() - 1
        });
        if present {
            sizes[at].1.insert(slot)
        } else {
            sizes[at].1.remove(slot)
        }
        if sizes[at].1.is_empty() {
            sizes.swap_remove(at);
        }
        if sizes.is_empty() {
            self.0.remove(&image.name);
        }
    }
}

/// The nodes with each label.
#[derive(Clone, Debug, Default)]
pub struct LabelIndex {
    keys: NodeIndex<Name>,
    values_by_key: HashMap<Name, NodeIndex<Name>>,
}

impl LabelIndex {
    /// The nodes with each value of the label `key`.
    pub fn values(&self, key: &str) -> Option<&NodeIndex<Name>> {
        self.values_by_key.get(key)
    }

    /// Keeps those of `nodes` whose label `key` passes `test`.
    pub fn keep(&self, key: &str, test: &Operator, nodes: &mut NodeSet) {
        let mut found = NodeSet::with_capacity(nodes.capacity());
        let mut add = |members: &Members| members.add_to(&mut found);
        let index = self.values(key).into_iter();
        match test {
            Operator::In(values) | Operator::NotIn(values) => {
                index.flat_map(|index| values.iter().filter_map(|value| index.get(value))).for_each(add);
            }
            Operator::Exists | Operator::DoesNotExist => self.keys.get(key).into_iter().for_each(add),
            Operator::Gt(_) | Operator::Lt(_) => {
                let passing = index.flat_map(NodeIndex::iter).filter(|(value, _)| test.accepts(Some(value)));
                passing.for_each(|(_, members)| add(members));
            }
        }
        if test.accepts(None) { nodes.subtract(&found) } else { nodes.intersect(&found) }
    }

    /// Keeps those of `nodes` whose labels match `selector`.
    pub fn keep_labelled(&self, selector: &Selector, nodes: &mut NodeSet) {
        selector.requirements().iter().for_each(|it| self.keep(&it.key, &it.operator, nodes));
    }

    /// Keeps those of `nodes` that match `term`.
    pub fn keep_term(&self, names: &NameIndex, term: &NodeTerm, nodes: &mut NodeSet) {
        if term.is_empty() {
            nodes.clear();
        }
        self.keep_labelled(&term.labels, nodes);
        term.name.iter().for_each(|test| names.keep(test, nodes));
    }

    /// Keeps those of `nodes` that match `selector`.
    pub fn keep_selected(&self, names: &NameIndex, selector: &NodeSelector, nodes: &mut NodeSet) {
        let candidates = nodes.clone();
        nodes.clear();
        for term in &selector.terms {
            let mut matching = candidates.clone();
            self.keep_term(names, term, &mut matching);
            nodes.unite(&matching);
        }
    }

    /// Keeps those of `nodes` that match `affinity`.
    pub fn keep_affine(&self, names: &NameIndex, affinity: &NodeAffinity, nodes: &mut NodeSet) {
        self.keep_labelled(&affinity.selector, nodes);
        if let Some(required) = &affinity.required {
            self.keep_selected(names, required, nodes);
        }
    }

    pub(crate) fn set(&mut self, labels: &Labels, slot: Slot, present: bool) {
        for (key, value) in labels.iter() {
            self.keys.set(key, slot, present);
            if self.keys.get(key).is_some() {
                self.values_by_key.entry(key.clone()).or_default().set(value, slot, present);
            } else {
                self.values_by_key.remove(key);
            }
        }
    }
}
