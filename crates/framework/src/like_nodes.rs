//! Nodes in groups that one filter cannot tell apart, so that it need judge only one of each.

use crate::{NodeSet, Objects};

/// With more groups than this, a visit to each node is about as cheap.
const MOST_GROUPS: usize = 64;

/// What [`Filter::group_nodes`](crate::Filter::group_nodes) works on. It starts as one group.
pub struct LikeNodes<'a> {
    all: &'a NodeSet,
    groups: Vec<NodeSet>,
    objects: Objects<'a>,
}

impl<'a> LikeNodes<'a> {
    pub(crate) fn new(all: &'a NodeSet, objects: Objects<'a>) -> Self {
        Self { all, groups: vec![all.clone()], objects }
    }

    /// Other objects. What is read here counts as read for every node.
    pub fn objects(&self) -> Objects<'a> {
        self.objects
    }

    /// Parts the nodes that `keep` leaves in a set from those that it takes out. Returns false once the groups are too
    /// many to be of use, and the filter should then give up.
    #[must_use]
    pub fn split(&mut self, keep: impl FnOnce(&mut NodeSet)) -> bool {
        let mut kept = self.all.clone();
        keep(&mut kept);
        let mut dropped = self.all.clone();
        dropped.subtract(&kept);
        for at in 0..self.groups.len() {
            let meets = |side: &NodeSet| NodeSet::first_in_all(&[&self.groups[at], side]).is_some();
            if meets(&kept) && meets(&dropped) {
                let mut part = self.groups[at].clone();
                part.intersect(&kept);
                self.groups[at].subtract(&kept);
                self.groups.push(part);
            }
        }
        self.groups.len() <= MOST_GROUPS
    }

    pub(crate) fn into_groups(self) -> Vec<NodeSet> {
        self.groups
    }
}
