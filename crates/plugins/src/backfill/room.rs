//! The room that nodes will have once the pods that end by themselves have gone, and which of it a unit holds.
//!
//! A unit holds the nodes with the fewest pods, since those are likely to be free first; and of those the fullest,
//! since holding them leaves least idle.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ahash::HashMap;
use smallvec::SmallVec;
use stowage_framework::{Contender, Hold, HoldTrial, NodeSet, NodeState, Placement, Slot};
use stowage_model::{AffinityRole, Amount, Pod, Resource, Resources};

use crate::unix_time;

/// An amount of each of [`Room::resources`].
type Amounts = SmallVec<[Amount; 3]>;

/// What is left on one node beside the nominated pods and the holds so far.
struct Spare {
    now: Amounts,
    /// Once the pods that end by themselves have gone.
    later: Amounts,
    /// The lowest priority of the pods that do not end.
    lowest_lasting: Option<i32>,
}

/// Members that can stand in for each other.
struct Shape {
    /// The place of the first among the unit's pods.
    first: usize,
    members: Amount,
    each: Amounts,
    most_on_a_node: Amount,
    suitable: NodeSet,
}

pub(super) struct Room {
    /// Those that some waiter asks for.
    resources: Vec<Resource>,
    /// The nodes, in the order in which they are held.
    nodes: Rc<[Slot]>,
    /// By slot, the node's place in that order.
    places: Vec<usize>,
    /// By slot, once it has been needed.
    spare: Vec<Option<Spare>>,
    /// How many of the first nodes are known to have nothing left for a member. Holds only ever take room.
    exhausted: HashMap<Need, usize>,
    now: SystemTime,
    endless_after: Option<Duration>,
}

/// What a member requests, and all that decides where its unit might evict.
#[derive(PartialEq, Eq, Hash)]
struct Need {
    each: Amounts,
    priority: i32,
    preempts: bool,
    is_guaranteed: bool,
}

impl Room {
    pub fn new(trial: &dyn HoldTrial, endless_after: Option<Duration>) -> Self {
        let mut specs: Vec<_> = trial.waiters().iter().flat_map(|it| &it.pods).map(|pod| &pod.template.spec).collect();
        specs.dedup();
        let mut resources = Vec::new();
        for (resource, _) in specs.iter().flat_map(|spec| spec.requests.iter()) {
            if !resources.contains(&resource) {
                resources.push(resource);
            }
        }
        let fullness = |node: &NodeState| {
            let amounts = resources.iter().map(|it| (node.load().requested.get(it), node.room().resources.get(it)));
            let parts = amounts
                .filter(|(_, offered)| *offered > 0)
                .map(|(used, offered)| used as i64 as f64 / offered as i64 as f64);
            (parts.fold(0.0, f64::max) * 1e6) as u32
        };
        let mut nodes: Vec<_> =
            trial.cluster().nodes().map(|(slot, it)| (it.pods().len(), Reverse(fullness(it)), slot)).collect();
        let slots = nodes.last().map_or(0, |(.., slot)| slot + 1);
        nodes.sort_unstable();
        let nodes: Rc<[_]> = nodes.into_iter().map(|(.., slot)| slot).collect();
        let mut places = vec![0; slots];
        nodes.iter().enumerate().for_each(|(place, slot)| places[*slot] = place);
        let spare = (0..slots).map(|_| None).collect();
        let now = trial.cluster().objects().now();
        Self { resources, nodes, places, spare, exhausted: HashMap::default(), now, endless_after }
    }

    /// Holds room for a unit beside the earlier holds, if all of it could start there.
    pub fn hold(&mut self, waiter: usize, trial: &mut dyn HoldTrial) -> Option<Hold> {
        let shapes = self.shapes(waiter, trial);
        let mut taken = self.take(&shapes, &Placement::default(), waiter, trial)?;
        if let Some(placements) = trial.placements(waiter).filter(|all| all.iter().all(|it| !it.members.is_empty())) {
            let found: Vec<_> = placements.iter().filter_map(|it| self.take(&shapes, it, waiter, trial)).collect();
            let pods_on = |slot: &Slot| trial.cluster().node(*slot).pods().len();
            taken = found.into_iter().min_by_key(|taken| taken.keys().map(pods_on).sum::<usize>())?;
        }

        let holder = trial.waiters()[waiter].contender;
        let mut hold = Hold { waiter, holder, room: Vec::new(), is_free: true, expected_start: Some(self.now) };
        for (slot, amounts) in taken {
            let spare = self.spare[slot].as_mut()?;
            subtract(&mut spare.now, &amounts, 1);
            subtract(&mut spare.later, &amounts, 1);
            let lacking = amounts.iter().zip(&spare.now).map(|(held, now)| if *held > 0 { -now } else { 0 });
            let lacking: Amounts = lacking.collect();
            if lacking.iter().any(|amount| *amount > 0) {
                hold.is_free = false;
                let free_at = hold.expected_start.and_then(|_| self.free_at(slot, lacking, waiter, trial));
                hold.expected_start = hold.expected_start.zip(free_at).map(|(so_far, here)| so_far.max(here));
                self.watch_for_endless_pods(slot, trial);
            }
            hold.room.push((slot, self.resources.iter().cloned().zip(amounts).collect()));
        }
        Some(hold)
    }

    /// The unit's members by shape, the largest first.
    fn shapes(&self, waiter: usize, trial: &mut dyn HoldTrial) -> Vec<Shape> {
        let mut shapes: Vec<Shape> = Vec::new();
        let mut known = HashMap::default();
        for (first, pod) in trial.waiters()[waiter].pods.iter().enumerate() {
            let at = *known.entry((&pod.template.spec, &pod.template.claims)).or_insert(shapes.len());
            if at == shapes.len() {
                let most_on_a_node = if needs_a_node_to_itself(pod) { 1 } else { Amount::MAX };
                let each = self.amounts(&pod.spec().requests);
                shapes.push(Shape { first, members: 0, each, most_on_a_node, suitable: NodeSet::default() });
            }
            shapes[at].members += 1;
        }
        let pods = &trial.waiters()[waiter].pods;
        shapes.sort_by_key(|shape| Reverse(pods[shape.first].spec().requests.size_key()));
        shapes.iter_mut().for_each(|shape| shape.suitable = trial.suitable(waiter, shape.first));
        shapes
    }

    /// What the unit would hold on each node, if there is room for all of it within `placement`.
    fn take(
        &mut self,
        shapes: &[Shape],
        placement: &Placement,
        waiter: usize,
        trial: &mut dyn HoldTrial,
    ) -> Option<BTreeMap<Slot, Amounts>> {
        let holder = trial.waiters()[waiter].contender;
        let all = Rc::clone(&self.nodes);
        let mut domain = placement.nodes.clone();
        domain.sort_unstable_by_key(|slot| self.places.get(*slot));
        let mut taken = BTreeMap::<Slot, Amounts>::new();
        for shape in shapes {
            let nodes = if placement.confines(shape.first) {
                &domain[..]
            } else {
                &all[self.first_hopeful(shape, &holder, trial)..]
            };
            let mut missing = shape.members;
            for &slot in nodes {
                if missing == 0 {
                    break;
                } else if !shape.suitable.contains(slot) {
                    continue;
                }
                let spare = self.spare_on(slot, trial);
                let might_evict = spare.lowest_lasting.is_some_and(|lowest| might_evict(&holder, lowest));
                if !might_evict && !covers(&spare.later, &shape.each) {
                    continue;
                }
                let mut left = spare.later.clone();
                if might_evict {
                    for pod in self.evictable(slot, waiter, trial).iter().filter(|pod| !self.will_end(pod, trial)) {
                        subtract(&mut left, &self.amounts(&pod.spec().requests), -1);
                    }
                }
                if let Some(own) = taken.get(&slot) {
                    subtract(&mut left, own, 1);
                }
                let fitting =
                    left.iter().zip(&shape.each).filter(|(_, each)| **each > 0).map(|(left, each)| left / each);
                let members = fitting.fold(missing.min(shape.most_on_a_node), Amount::min);
                if members > 0 {
                    let own = taken.entry(slot).or_insert_with(|| Amounts::from_elem(0, shape.each.len()));
                    subtract(own, &shape.each, -members);
                    missing -= members;
                }
            }
            if missing > 0 {
                return None;
            }
        }
        Some(taken)
    }

    /// The place of the first node that could have room for a member. Each holder would else pass all the held nodes again.
    fn first_hopeful(&mut self, shape: &Shape, holder: &Contender, trial: &dyn HoldTrial) -> usize {
        let Contender { priority, preempts, entitlement, .. } = *holder;
        let need = Need { each: shape.each.clone(), priority, preempts, is_guaranteed: entitlement.is_guaranteed };
        let mut place = self.exhausted.get(&need).copied().unwrap_or(0);
        while let Some(&slot) = self.nodes.get(place) {
            let spare = self.spare_on(slot, trial);
            if covers(&spare.later, &shape.each) || spare.lowest_lasting.is_some_and(|it| might_evict(holder, it)) {
                break;
            }
            place += 1;
        }
        self.exhausted.insert(need, place);
        place
    }

    #[inline]
    fn spare_on(&mut self, slot: Slot, trial: &dyn HoldTrial) -> &Spare {
        if self.spare[slot].is_none() {
            let node = trial.cluster().node(slot);
            let mut later = self.amounts(node.room().resources);
            trial.nominated(slot).iter().for_each(|pod| subtract(&mut later, &self.amounts(&pod.spec().requests), 1));
            let mut now = later.clone();
            subtract(&mut now, &self.amounts(&node.load().requested), 1);
            let lasting = node.pods().iter().filter(|pod| !self.will_end(pod, trial));
            let lasting = lasting.inspect(|pod| subtract(&mut later, &self.amounts(&pod.spec().requests), 1));
            let lowest_lasting = lasting.map(|pod| pod.spec().priority).min();
            self.spare[slot] = Some(Spare { now, later, lowest_lasting });
        }
        self.spare[slot].as_ref().expect("just stored")
    }

    fn will_end(&self, pod: &Pod, trial: &dyn HoldTrial) -> bool {
        let spec = pod.spec();
        (spec.ends_by_itself && self.endless_from(pod).is_none_or(|from| self.now < from))
            || spec.active_deadline.is_some()
            || trial.is_leaving(pod)
    }

    /// When a pod that could end, and has no deadline, is taken for one that never will.
    fn endless_from(&self, pod: &Pod) -> Option<SystemTime> {
        let could_end = pod.spec().ends_by_itself && pod.spec().active_deadline.is_none();
        Some(unix_time(pod.started.filter(|_| could_end)?) + self.endless_after?)
    }

    fn watch_for_endless_pods(&self, slot: Slot, trial: &dyn HoldTrial) {
        for deadline in trial.cluster().node(slot).pods().iter().filter_map(|pod| self.endless_from(pod)) {
            trial.cluster().objects().has_passed(deadline);
        }
    }

    fn evictable(&self, slot: Slot, waiter: usize, trial: &mut dyn HoldTrial) -> Vec<Arc<Pod>> {
        let holder = trial.waiters()[waiter].contender;
        let pods = trial.cluster().node(slot).pods().iter();
        let mut pods: Vec<_> = pods.filter(|pod| might_evict(&holder, pod.spec().priority)).cloned().collect();
        pods.retain(|pod| !trial.is_leaving(pod) && trial.may_evict(waiter, pod));
        pods
    }

    /// When a node will have freed what is `lacking`, going by its pods' deadlines.
    fn free_at(
        &self,
        slot: Slot,
        mut lacking: Amounts,
        waiter: usize,
        trial: &mut dyn HoldTrial,
    ) -> Option<SystemTime> {
        let evictable = self.evictable(slot, waiter, trial);
        let end = |pod: &Arc<Pod>| match pod.grace_ends {
            Some(end) => Some(unix_time(end)),
            None if evictable.iter().any(|it| it.uid == pod.uid) => Some(self.now),
            None => Some(pod.started.map_or(self.now, unix_time) + pod.spec().active_deadline?),
        };
        let mut ends: Vec<_> =
            trial.cluster().node(slot).pods().iter().filter_map(|pod| Some((end(pod)?, pod))).collect();
        ends.sort_by_key(|(end, _)| *end);
        ends.into_iter().find_map(|(end, pod)| {
            subtract(&mut lacking, &self.amounts(&pod.spec().requests), 1);
            lacking.iter().all(|amount| *amount <= 0).then_some(end)
        })
    }

    #[inline]
    fn amounts(&self, resources: &Resources) -> Amounts {
        self.resources.iter().map(|resource| resources.get(resource)).collect()
    }
}

/// False only if `holder` may evict no pod of this priority. It spares asking about each.
fn might_evict(holder: &Contender, priority: i32) -> bool {
    holder.preempts && (priority < holder.priority || holder.entitlement.is_guaranteed)
}

/// Whether two pods like this one cannot share a node.
fn needs_a_node_to_itself(pod: &Pod) -> bool {
    let mut rules = pod.spec().pod_affinity.iter();
    !pod.spec().host_ports.is_empty()
        || rules.any(|rule| rule.role == AffinityRole::Forbids && rule.term.selector.matches(&pod.template.labels))
}

#[inline]
fn covers(room: &[Amount], each: &[Amount]) -> bool {
    room.iter().zip(each).all(|(room, each)| *each == 0 || room >= each)
}

#[inline]
fn subtract(from: &mut [Amount], amounts: &[Amount], times: Amount) {
    from.iter_mut().zip(amounts).for_each(|(from, amount)| *from -= times * amount);
}
