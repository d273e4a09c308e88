//! The pending members of each gang that must start together. The queue holds them as one unit.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ahash::HashMap;
use slab::Slab;
use stowage_framework::GangKey;

use crate::queue::{GangId, Order, PodId, Unit};

struct GangUnit {
    key: GangKey,
    /// The turn that each member would have by itself.
    members: BTreeSet<Order>,
}

/// Every gang that has such a member.
#[derive(Default)]
pub(super) struct GangUnits {
    units: Slab<GangUnit>,
    by_key: HashMap<GangKey, GangId>,
}

impl GangUnits {
    pub fn len(&self) -> usize {
        self.units.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = GangId> {
        self.units.iter().map(|(id, _)| GangId(id))
    }

    pub fn id(&self, key: &GangKey) -> Option<GangId> {
        if self.by_key.is_empty() { None } else { self.by_key.get(key).copied() }
    }

    pub fn key(&self, id: GangId) -> &GangKey {
        &self.units[id.0].key
    }

    /// The most important first.
    pub fn members(&self, id: GangId) -> impl Iterator<Item = PodId> {
        self.units[id.0].members.iter().filter_map(|order| order.unit.pod())
    }

    /// A gang takes the turn of its most important member, unless it has started in part: then it goes before all.
    pub fn order(&self, id: GangId, has_started: bool) -> Order {
        let leader = self.units[id.0].members.first().expect("a gang's unit ends with its last member");
        let queue = leader.queue.filter(|_| !has_started);
        Order { first: Reverse(has_started), unit: Unit::Gang(id), queue, ..*leader }
    }

    /// The unit of the gang `key`, a new one if need be. A member must join it next.
    pub fn id_for(&mut self, key: &GangKey) -> GangId {
        self.id(key).unwrap_or_else(|| {
            let id = GangId(self.units.insert(GangUnit { key: key.clone(), members: BTreeSet::new() }));
            self.by_key.insert(key.clone(), id);
            id
        })
    }

    pub fn join(&mut self, id: GangId, member: Order) {
        self.units[id.0].members.insert(member);
    }

    /// Returns whether that was the last member, and so ended the unit.
    pub fn leave(&mut self, id: GangId, member: &Order) -> bool {
        let members = &mut self.units[id.0].members;
        members.remove(member);
        let was_last = members.is_empty();
        if was_last {
            self.by_key.remove(&self.units.remove(id.0).key);
        }
        was_last
    }
}
