//! The victims for a whole gang.
//!
//! Each domain that the gang may use is cleared in a trial, member by member. The cheapest few are then looked at more
//! closely: needless victims are spared, and it is tried whether evicting one gang outright would be cheaper.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ahash::HashSet;
use stowage_framework::{GangTrial, Placement, Slot};
use stowage_model::Pod;

use super::cost::{allowance, budgets_of, put_age_first, strict_importance};
use super::sparing::{needed, price};
use super::victim_gang::VictimGang;

/// A terminating pod is no longer counted on to leave once its grace period has been over for this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// How many of the cheapest domains are looked at more closely.
const FINALISTS: usize = 8;

/// How many gangs are tried as the first victim.
const FIRST_VICTIMS_TRIED: usize = 8;

/// Evictions after which the gang fits.
struct Clearance {
    /// Its placement's place among all.
    placement: usize,
    victims: Vec<Arc<Pod>>,
    /// Each member and its node, in the order in which they were placed, before any victim was spared.
    seats: Vec<(usize, Slot)>,
    price: Vec<i64>,
}

struct Search<'t> {
    trial: &'t mut dyn GangTrial,
    now: SystemTime,
    placements: Vec<Placement>,
}

/// When a terminating pod has outstayed its grace period by too much.
pub(crate) fn overdue_at(pod: &Pod, now: SystemTime) -> SystemTime {
    pod.grace_ends.map_or(now, crate::unix_time) + PATIENCE
}

fn is_overdue(pod: &Pod, now: SystemTime) -> bool {
    pod.terminating && overdue_at(pod, now) <= now
}

/// Evicts the cheapest victims in the trial and places the gang, if any victims will do.
pub(super) fn make_room(trial: &mut dyn GangTrial) -> bool {
    let mut search = Search { now: trial.now(), placements: trial.placements(), trial };
    let all = 0..search.placements.len();
    let mut found: Vec<_> = all.clone().filter_map(|placement| search.member_by_member(placement, &[])).collect();
    if found.is_empty() && !search.trial.is_plain() {
        found = all.filter_map(|placement| search.by_emptying(placement)).collect();
    }
    let members = search.trial.members().len();
    let leaves_some_free = |placement: &Placement| placement.members.len() < members;
    if found.is_empty()
        && search.placements.iter().all(|placement| !placement.members.is_empty())
        && (search.placements.iter().all(leaves_some_free) || search.trial.has_substitutes())
    {
        // Members that may go anywhere can need victims outside the domain of the others. Substitutes are in no placement.
        search.placements.push(Placement::default());
        found.extend(search.by_emptying(search.placements.len() - 1));
    }
    found.sort_by(|a, b| a.price.cmp(&b.price));
    let finalists = found.into_iter().take(FINALISTS).map(|clearance| search.trimmed(clearance));
    let Some(mut best) = finalists.min_by(|a, b| a.price.cmp(&b.price)) else { return false };

    // Member by member, three gangs of three that each free one node look cheaper than one of four that frees them all.
    for gang in search.gangs_smaller_than(best.price[1] as usize, best.placement) {
        let other = search.member_by_member(best.placement, &gang).map(|clearance| search.trimmed(clearance));
        best = other.filter(|other| other.price < best.price).unwrap_or(best);
    }

    best.victims.iter().for_each(|victim| trial.evict(victim));
    // The search gives the tightest nodes. It is bounded, though, so it may miss the ones that are known to fit.
    trial.place_all() || best.seats.iter().all(|(member, slot)| trial.place(*member, *slot))
}

impl Search<'_> {
    /// Gives each member the best node that it fits, or else the one with the cheapest victims. The pods that are
    /// terminating anyway, and those in `first`, are gone from the start.
    fn member_by_member(&mut self, placement: usize, first: &[Arc<Pod>]) -> Option<Clearance> {
        let start = self.trial.savepoint();
        let mut victims = self.evictable(placement, |pod| pod.terminating);
        victims.extend_from_slice(first);
        victims.iter().for_each(|victim| self.evict(victim));

        let mut left: Vec<_> = (0..self.trial.members().len()).collect();
        left.sort_by_cached_key(|member| {
            let size = self.trial.members()[*member].spec().requests.size_key();
            // Those that may go anywhere must not take the domain's room from those that may not.
            Reverse((self.placements[placement].confines(*member), size))
        });
        let mut seats = Vec::new();
        // A member may need another's company, so those left get another turn after any round that placed one.
        let mut seated = usize::MAX;
        while seated != seats.len() {
            seated = seats.len();
            let mut stuck = None;
            left.retain(|&member| {
                if !stuck.is_some_and(|stuck| self.trial.are_alike(stuck, member)) {
                    stuck = (!self.seat(member, placement, &mut victims)).then_some(member);
                }
                seats.extend(self.trial.node_of(member).map(|slot| (member, slot)));
                self.trial.node_of(member).is_none()
            });
        }
        self.trial.roll_back(start);
        left.is_empty().then(|| self.clearance(placement, victims, seats))
    }

    fn seat(&mut self, member: usize, placement: usize, victims: &mut Vec<Arc<Pod>>) -> bool {
        let placement = &self.placements[placement];
        let domain = Some(placement.nodes.as_slice()).filter(|_| !placement.members.is_empty());
        let allowed = domain.filter(|_| placement.confines(member));
        if self.trial.place_best(member, allowed) {
            return true;
        }
        // Even a member that may go anywhere evicts outside the domain only if it must.
        let is_stuck = |pod: &Pod| is_overdue(pod, self.now);
        let mut cheapest = self.trial.cheapest_victims(member, domain, &is_stuck);
        if cheapest.is_none() && allowed != domain {
            cheapest = self.trial.cheapest_victims(member, None, &is_stuck);
        }
        let Some((slot, proposal)) = cheapest else { return false };
        proposal.victims.iter().for_each(|victim| self.evict(victim));
        victims.extend(proposal.victims);
        self.trial.place(member, slot)
    }

    fn evict(&mut self, victim: &Pod) {
        let budgets = budgets_of(victim, self.trial.cluster().objects()).filter(|_| !victim.terminating);
        budgets.map(allowance).collect::<Vec<_>>().into_iter().for_each(|budget| self.trial.draw(budget));
        self.trial.evict(victim);
    }

    /// Evicts all that may be evicted on a placement's nodes, and searches. This finds what going member by member
    /// misses, as when the cheapest node for the first member leaves no room for the others.
    fn by_emptying(&mut self, placement: usize) -> Option<Clearance> {
        let mut pods = self.evictable(placement, |_| true);
        pods.sort_by(|a, b| strict_importance(b).cmp(&strict_importance(a)));
        let whole = self.gangs_that_may_go(&pods);
        let mut going: HashSet<_> = whole.iter().flatten().map(|pod| pod.uid.clone()).collect();
        let mut victims = whole.concat();
        // Other gangs give up their least important members, as far as they can.
        let (objects, mut gangs) = (self.trial.cluster().objects(), Vec::new());
        for pod in pods.into_iter().filter(|pod| going.insert(pod.uid.clone())) {
            match VictimGang::note(&pod, &mut gangs, objects) {
                Some((gang, member)) if !gangs[gang].survives() => gangs[gang].count(member, false),
                _ => victims.push(pod),
            }
        }
        if victims.is_empty() {
            return None;
        }

        let start = self.trial.savepoint();
        victims.iter().for_each(|victim| self.trial.evict(victim));
        let fits = match &self.placements[placement] {
            anywhere if anywhere.members.is_empty() => self.trial.place_all(),
            domain => self.trial.place_all_in(domain),
        };
        let seats = (0..self.trial.members().len()).filter_map(|it| Some((it, self.trial.node_of(it)?))).collect();
        self.trial.roll_back(start);
        fits.then(|| self.clearance(placement, victims, seats))
    }

    fn clearance(&self, placement: usize, victims: Vec<Arc<Pod>>, seats: Vec<(usize, Slot)>) -> Clearance {
        let mut price = price(&victims, self.trial.cluster().objects());
        if self.trial.is_for_queued_gang() {
            put_age_first(&mut price);
        }
        Clearance { placement, price, victims, seats }
    }

    /// The same without the victims that can be spared.
    fn trimmed(&mut self, Clearance { placement, victims, seats, .. }: Clearance) -> Clearance {
        let used = seats.iter().map(|(_, slot)| *slot).collect();
        let mut kept = needed(&victims, &used, self.trial);
        // A spared pod may be the company that a member needs, and so let it leave an earlier victim's node alone.
        if kept.len() < victims.len() && !self.trial.is_plain() {
            kept = needed(&kept, &used, self.trial);
        }
        self.clearance(placement, kept, seats)
    }

    /// The pods on a placement's nodes that are `wanted`, and that every member may evict.
    fn evictable(&mut self, placement: usize, wanted: impl Fn(&Pod) -> bool) -> Vec<Arc<Pod>> {
        let (cluster, placement) = (self.trial.cluster(), &self.placements[placement]);
        let nodes: Vec<_> = match placement.members.is_empty() {
            true => cluster.nodes().map(|(_, node)| node).collect(),
            false => placement.nodes.iter().map(|slot| cluster.node(*slot)).collect(),
        };
        let pods =
            nodes.into_iter().flat_map(|node| node.pods()).filter(|pod| wanted(pod) && !is_overdue(pod, self.now));
        let mut pods: Vec<_> = pods.cloned().collect();
        self.keep_evictable(&mut pods);
        pods
    }

    fn keep_evictable(&mut self, pods: &mut Vec<Arc<Pod>>) {
        let mut shapes: Vec<usize> = Vec::new();
        for member in 0..self.trial.members().len() {
            if !pods.is_empty() && !shapes.iter().any(|known| self.trial.are_alike(*known, member)) {
                shapes.push(member);
                pods.retain(|pod| self.trial.may_evict(member, pod));
            }
        }
    }

    /// All the placed members of each gang that one of `pods` is in, if every one of them may be evicted.
    fn gangs_that_may_go(&mut self, pods: &[Arc<Pod>]) -> Vec<Vec<Arc<Pod>>> {
        let (objects, mut gangs) = (self.trial.cluster().objects(), Vec::new());
        pods.iter().for_each(|pod| _ = VictimGang::note(pod, &mut gangs, objects));
        gangs.sort_by_key(|it| it.gang.key());
        let members = |it: &VictimGang<'_>| it.gang.placed_members().map(|member| Arc::clone(&member.pod)).collect();
        let mut gangs: Vec<Vec<_>> = gangs.iter().map(members).collect();
        gangs.retain_mut(|members| {
            let all = members.len();
            self.keep_evictable(members);
            members.len() == all
        });
        gangs
    }

    /// The largest gangs on a placement's nodes that may go whole, and have fewer than `most` members.
    fn gangs_smaller_than(&mut self, most: usize, placement: usize) -> Vec<Vec<Arc<Pod>>> {
        if most == 0 {
            return Vec::new();
        }
        let pods = self.evictable(placement, |_| true);
        let mut gangs = self.gangs_that_may_go(&pods);
        gangs.retain(|members| members.len() < most);
        gangs.sort_by_key(|members| Reverse(members.len()));
        gangs.truncate(FIRST_VICTIMS_TRIED);
        gangs
    }
}
