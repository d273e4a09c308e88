//! The room that is held for waiting units, by owner and by node.

use std::cell::Cell;
use std::sync::Arc;
use std::time::SystemTime;

use ahash::HashMap;
use stowage_framework::host::{NodeState, Stage};
use stowage_framework::{Contender, Facets, GangKey, Hold, Holding, MOST_HOLDS, MemberState, Profile, Slot, facet};
use stowage_model::{Amount, Pod, Resource, Resources, Uid};

use super::SchedulerCache;
use crate::guard::guard;
use crate::protocol::Time;

/// The unit for which room is held.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Holder {
    Pod(Uid),
    Gang(GangKey),
}

/// The holds that bind one pod, as a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Binding {
    bits: [u64; MOST_HOLDS / 64],
    /// The node on which room was cleared for the pod before the holds were planned. They do not bind it there.
    exempt: Option<Slot>,
}

impl Binding {
    pub fn is_empty(&self) -> bool {
        self.bits == [0; MOST_HOLDS / 64]
    }

    fn has(&self, hold: usize) -> bool {
        self.bits[hold / 64] >> (hold % 64) & 1 == 1
    }
}

/// A pod, the place of its own hold, and the time.
type Question = (Contender, Option<usize>, SystemTime);

/// One plan of holds.
#[derive(Default)]
pub(crate) struct Holds {
    stage: Option<Arc<dyn Holding>>,
    /// The earliest first.
    list: Vec<Hold>,
    /// In the same order, with a pod of each.
    holders: Vec<(Holder, Arc<Pod>)>,
    places: HashMap<Holder, usize>,
    /// For each held node, the places of its holds, and the node's place in each hold's room.
    by_node: HashMap<Slot, Vec<(usize, usize)>>,
    nominees: HashMap<Uid, Slot>,
    /// A bit for each hold whose unit has started since the plan was made.
    released: [u64; MOST_HOLDS / 64],
    /// The last question about which holds bind, and its answer. Replicas and members of a gang all ask the same.
    last_asked: Cell<Option<(Question, [u64; MOST_HOLDS / 64])>>,
    version: u64,
}

impl Holds {
    pub fn new(stage: &Arc<dyn Holding>, holds: Vec<(Holder, Arc<Pod>, Hold)>, nominees: HashMap<Uid, Slot>) -> Self {
        let mut new = Self { stage: Some(Arc::clone(stage)), nominees, ..Self::default() };
        for (place, (holder, pod, hold)) in holds.into_iter().take(MOST_HOLDS).enumerate() {
            for (at, (slot, _)) in hold.room.iter().enumerate() {
                new.by_node.entry(*slot).or_default().push((place, at));
            }
            new.places.insert(holder.clone(), place);
            new.holders.push((holder, pod));
            new.list.push(hold);
        }
        new
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Changes with each new plan, and with it the meaning of a [`Binding`].
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn of(&self, holder: &Holder) -> Option<&Hold> {
        self.places.get(holder).map(|place| &self.list[*place])
    }

    /// A pod of each holder that has no pod in its way.
    pub fn with_free_room(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.list.iter().zip(&self.holders).filter(|(hold, _)| hold.is_free).map(|(_, (_, pod))| pod)
    }

    /// The held nodes, in no fixed order.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = Slot> {
        self.by_node.keys().copied()
    }

    /// Whether some hold on a node is not among those in `binding`.
    pub fn has_other_than(&self, binding: &Binding, slot: Slot) -> bool {
        self.on(slot).any(|(place, _)| !binding.has(place))
    }

    #[inline]
    pub fn is_held(&self, slot: Slot) -> bool {
        !self.is_empty() && self.by_node.contains_key(&slot)
    }

    /// The first holder whose room on a node would be taken by a pod with these `requests`, and a pod of that holder.
    pub fn obstacle(
        &self,
        binding: &Binding,
        requests: &Resources,
        slot: Slot,
        state: &NodeState,
    ) -> Option<&(Holder, Arc<Pod>)> {
        if binding.exempt == Some(slot) || !self.is_held(slot) {
            return None;
        }
        let first_overdrawn = requests.iter().filter_map(|(resource, requested)| {
            let mut spare = state.room().resources.get(&resource) - state.load().requested.get(&resource) - requested;
            self.on(slot).filter(|(place, _)| binding.has(*place)).find_map(|(place, held)| {
                let held = held.get(&resource);
                spare -= held;
                (held > 0 && spare < 0).then_some(place)
            })
        });
        first_overdrawn.min().map(|place| &self.holders[place])
    }

    /// How much of a resource the holds in `binding` leave free on a node, if they hold any of it there.
    pub fn leave(&self, binding: &Binding, resource: &Resource, slot: Slot, state: &NodeState) -> Option<Amount> {
        let own = self.on(slot).filter(|(place, _)| binding.has(*place) && binding.exempt != Some(slot));
        let held: Amount = own.map(|(_, held)| held.get(resource)).sum();
        (held > 0).then(|| state.room().resources.get(resource) - state.load().requested.get(resource) - held)
    }

    fn on(&self, slot: Slot) -> impl Iterator<Item = (usize, &Resources)> {
        self.by_node.get(&slot).into_iter().flatten().map(|(place, at)| (*place, &self.list[*place].room[*at].1))
    }

    /// Whether some pod could be kept from a node by these holds and not by the `new` ones.
    fn is_eased_on(&self, slot: Slot, new: &Self, is_reordered: bool) -> bool {
        let stays = |(place, room): (usize, &Resources)| {
            let old = &self.list[place];
            new.on(slot).any(|(new_place, new_room)| {
                let hold = &new.list[new_place];
                new.holders[new_place].0 == self.holders[place].0
                    && new_room == room
                    && (hold.holder, hold.expected_start) == (old.holder, old.expected_start)
            })
        };
        is_reordered || !self.on(slot).all(stays)
    }
}

/// The place of the profile's stage that holds room.
pub(crate) fn holding_stage(profile: &Profile) -> Option<usize> {
    profile.stages().iter().rposition(|enabled| matches!(enabled.stage, Stage::Holding(_)))
}

impl SchedulerCache {
    #[inline]
    pub(crate) fn holds(&self) -> &Holds {
        &self.holds
    }

    /// Replaces the holds, and tells the waiting pods of the nodes on which that may have made room.
    pub(crate) fn set_holds(&mut self, new: Holds) {
        let old = &self.holds;
        if old.is_empty() && new.is_empty() {
            return;
        }
        let is_reordered = !old.holders.iter().filter_map(|(holder, _)| new.places.get(holder)).is_sorted();
        let mut eased: Vec<_> = old.nodes().filter(|slot| old.is_eased_on(*slot, &new, is_reordered)).collect();
        // A new holder may pass holds that bound it before.
        let newcomers = new.holders.iter().zip(&new.list).filter(|((holder, _), _)| !old.places.contains_key(holder));
        eased.extend(
            newcomers.flat_map(|(_, hold)| &hold.room).map(|(slot, _)| *slot).filter(|slot| old.is_held(*slot)),
        );
        eased.sort_unstable();
        self.holds = Holds { version: old.version + 1, ..new };
        self.version += 1;
        eased.into_iter().for_each(|slot| self.tell(slot, facet::Usage::MASK, true));
    }

    /// Ends the hold of a unit that has started. The next plan tells the waiting pods.
    pub(crate) fn release_hold(&mut self, holder: &Holder) {
        if let Some(place) = self.holds.places.get(holder) {
            self.holds.released[place / 64] |= 1 << (place % 64);
        }
    }

    /// The holds that keep a pending pod out.
    #[inline]
    pub(crate) fn binding_of(&self, pod: &Pod, profile: &Profile) -> Binding {
        let holds = &self.holds;
        let Some(stage) = holds.stage.as_ref().filter(|_| !holds.is_empty() && holding_stage(profile).is_some()) else {
            return Binding::default();
        };
        let gang = self.member(&pod.uid).map(|(indexed, _)| Holder::Gang(indexed.gang.key().clone()));
        let own = holds.places.get(&Holder::Pod(pod.uid.clone())).or_else(|| holds.places.get(&gang?));
        let earlier = &holds.list[..own.copied().unwrap_or(holds.len())];
        if earlier.is_empty() {
            return Binding::default();
        }
        let now = self.store.objects().now();
        // Whether it preempts matters only for a holder.
        let contender = self.contender(pod, created(pod).map_or(now, |it| SystemTime::UNIX_EPOCH + it), false);
        let question = (contender, own.copied(), now);
        let known = holds.last_asked.get().filter(|(asked, _)| *asked == question);
        let bits = known.map_or_else(|| stage.binding(earlier, &contender, own.is_some(), now), |(_, bits)| bits);
        holds.last_asked.set(Some((question, bits)));
        Binding {
            bits: std::array::from_fn(|word| bits[word] & !holds.released[word]),
            exempt: holds.nominees.get(&pod.uid).copied(),
        }
    }

    /// What decides the place of a pending pod's unit among others.
    pub(crate) fn contender(&self, pod: &Pod, since: SystemTime, profile_preempts: bool) -> Contender {
        // Members that a trial has placed are assumed, and must not count.
        let has_started = self.member(&pod.uid).is_some_and(|(indexed, _)| {
            let running = indexed.gang.count(MemberState::Bound) + indexed.gang.count(MemberState::Running);
            let minimum = || guard(|| self.store.objects().minimum_for(pod)).ok().flatten();
            running > 0 && minimum().is_some_and(|minimum| running < minimum.members)
        });
        let queue = self.queue_of(&pod.uid);
        Contender {
            priority: pod.spec().priority,
            queue,
            entitlement: queue.and_then(|_| self.ask_accounts(|it| it.entitlement(pod))).unwrap_or_default(),
            since,
            has_started,
            preempts: profile_preempts && !pod.spec().never_preempts,
            deadline: pod.spec().active_deadline,
        }
    }
}

fn created(pod: &Pod) -> Option<Time> {
    Some(Time::from_secs(u64::try_from(pod.created?).ok()?))
}
