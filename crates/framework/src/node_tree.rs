//! The nodes, grouped by several labels from coarse to fine.

use std::ops::Range;

use stowage_model::{Labels, Name};

use crate::Slot;

/// The nodes as a tree, such as blocks that hold racks that hold nodes.
///
/// A domain is its whole path, so two racks of one name in different blocks are two domains. The nodes that lack a
/// level's label form a domain too.
#[derive(Debug)]
pub struct NodeTree {
    slots: Vec<Slot>,
    levels: Vec<Vec<TreeDomain>>,
}

/// The nodes that agree on one level's label and on all coarser ones.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TreeDomain {
    /// The label's value, unless these nodes lack it.
    pub value: Option<Name>,
    /// Its place in the level above. On the top level it is 0.
    pub parent: usize,
    /// Its domains in the level below. On the finest level they are its `nodes`.
    pub children: Range<usize>,
    /// Its nodes in [`NodeTree::slots`].
    pub nodes: Range<usize>,
}

impl NodeTree {
    pub(crate) fn new<'a>(keys: &[Name], nodes: impl Iterator<Item = (Slot, &'a Name, &'a Labels)>) -> Self {
        let path = |labels: &'a Labels| keys.iter().map(|key| labels.get(key)).collect::<Vec<_>>();
        let mut nodes: Vec<_> = nodes.map(|(slot, name, labels)| (path(labels), name, slot)).collect();
        nodes.sort_unstable();

        let mut levels: Vec<Vec<TreeDomain>> = vec![Vec::new(); keys.len()];
        for (at, (path, ..)) in nodes.iter().enumerate() {
            let previous = at.checked_sub(1).map(|previous| &nodes[previous].0);
            let shared = previous.map_or(0, |previous| previous.iter().zip(path).take_while(|(a, b)| a == b).count());
            for level in shared..keys.len() {
                let first_child = levels.get(level + 1).map_or(at, Vec::len);
                let parent = level.checked_sub(1).map_or(0, |above| levels[above].len() - 1);
                let value = path[level].cloned();
                levels[level].push(TreeDomain { value, parent, children: first_child..first_child, nodes: at..at });
            }
            for level in 0..keys.len() {
                let children_end = levels.get(level + 1).map_or(at + 1, Vec::len);
                if let Some(domain) = levels[level].last_mut() {
                    domain.children.end = children_end;
                    domain.nodes.end = at + 1;
                }
            }
        }
        Self { slots: nodes.into_iter().map(|(.., slot)| slot).collect(), levels }
    }

    /// Every node, by path and then by name.
    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// The domains of each level, from coarse to fine. Those of a level are sorted by path.
    pub fn levels(&self) -> &[Vec<TreeDomain>] {
        &self.levels
    }

    /// The label values of a domain and of those above it, from coarse to fine.
    pub fn path(&self, level: usize, mut domain: usize) -> Vec<&Name> {
        let mut path = Vec::new();
        for domains in self.levels[..=level].iter().rev() {
            path.extend(&domains[domain].value);
            domain = domains[domain].parent;
        }
        path.reverse();
        path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_is_its_whole_path() {
        let labels: [Labels; 4] = [
            &[("block", "b"), ("rack", "1")][..],
            &[("block", "a"), ("rack", "1")],
            &[],
            &[("block", "a"), ("rack", "1")],
        ]
        .map(|pairs| pairs.iter().copied().collect());
        let names = ["w", "x", "y", "z"].map(Name::new);
        let tree = NodeTree::new(&["block".into(), "rack".into()], (0..4).map(|at| (at, &names[at], &labels[at])));
        assert_eq!(tree.slots(), [2, 1, 3, 0]);
        assert_eq!(Vec::from_iter(tree.levels()[1].iter().map(|rack| rack.nodes.clone())), [0..1, 1..3, 3..4]);
        assert_eq!(Vec::from_iter(tree.levels()[0].iter().map(|block| block.children.clone())), [0..1, 1..2, 2..3]);
        assert_eq!(tree.path(1, 2), ["b", "1"]);
    }
}
