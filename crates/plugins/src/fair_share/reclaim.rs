//! Who may evict whom between queues, such that evictions come to an end.
//!
//! Think of all units, running or waiting, in one order: by the share that their queue would have up to and including
//! them. If a unit evicts only later ones, each eviction gives room to an earlier unit, and that cannot go on for ever.
//! A running unit is ranked among the running ones only, which puts it no later than it is in that order. A claimant
//! counts all that runs in its queue and the waiting units that could take its place, which puts it no earlier.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::time::SystemTime;

use smallvec::SmallVec;
use stowage_framework::{Consent, Entitlement, Objects, Standing};
use stowage_model::{Amount, Pod, Resources, Uid};

use super::books::{Books, Entry, Lot};
use super::limits;
use super::ranking::Ranking;
use super::tree::ROOT;
use crate::default_preemption::overdue_at;

/// A pending unit, as it competes with other queues.
#[derive(Default)]
struct Claimant {
    uid: Uid,
    /// The books' version when this was worked out.
    version: u64,
    /// Until when the same victims are expected back.
    holds_until: Option<SystemTime>,
    queue: usize,
    /// The share that each queue on its path would have, from the top down.
    shares: SmallVec<[f64; 4]>,
}

/// Keeps what it has worked out from the books for as long as that holds.
#[derive(Default)]
pub(super) struct Reclaim {
    claimant: RefCell<Claimant>,
    ranking: RefCell<Ranking>,
}

impl Reclaim {
    pub fn consent(&self, pod: &Pod, victim: &Pod, books: &Books, now: SystemTime) -> Consent {
        let claimant = self.claimant(pod, books, now);
        let key = books.key_of(victim);
        let entry = key.map(|key| books.entry_at(key)).filter(|entry| entry.queue != ROOT);
        let is_allowed = match (key, entry) {
            _ if claimant.queue == ROOT => return Consent::Abstain,
            (_, Some(entry)) if entry.queue == claimant.queue => return Consent::Abstain,
            (Some(key), Some(entry)) => match entry.standing {
                Standing::Placed => self.outranks(&claimant, pod, key, books, now),
                Standing::BeingEvicted => true,
                Standing::Terminating => now < overdue_at(victim, now),
                Standing::Waiting | Standing::Nominated => false,
            },
            _ if may_evict_unqueued(pod, victim) => return Consent::Abstain,
            _ => false,
        };
        if is_allowed { Consent::Allow } else { Consent::Forbid }
    }

    pub fn may_reclaim(&self, pod: &Pod, books: &Books, objects: Objects<'_>) -> bool {
        let Some(entry) = books.entry(pod) else { return false };
        if books.account(ROOT).services == 0 && !is_guaranteed(entry, books) {
            return false;
        }
        let claimant = self.claimant(pod, books, objects.now());
        if let Some(time) = claimant.holds_until {
            objects.has_passed(time);
        }
        let tree = books.tree();
        let may_reclaim = tree[claimant.queue].path.iter().zip(&claimant.shares).any(|(queue, own)| {
            let mut others = tree
                .siblings(*queue)
                .chain([tree.parent(*queue)].into_iter().filter(|it| !books.account(*it).running.is_empty()));
            others.any(|other| {
                let account = books.account(other);
                let has_victims = if *own == 0.0 { account.running_pods > 0 } else { account.services > 0 };
                has_victims && books.share(other, |resource| account.placed.get(resource)) > *own
            })
        });
        if may_reclaim {
            let created = pod.created.map(crate::unix_time);
            let own_deadlines = tree.min_runtimes().filter_map(|min_runtime| Some(created? + min_runtime));
            for deadline in own_deadlines.chain(books.next_protection_end(objects.now())) {
                objects.has_passed(deadline);
            }
        }
        may_reclaim
    }

    /// Why `victim` goes for `pod`, if both are in queues.
    pub fn cause(&self, pod: &Pod, victim: &Pod, books: &Books, now: SystemTime) -> Option<String> {
        let (claimant, theirs) = (self.claimant(pod, books, now), books.queue_of(victim));
        if claimant.queue == ROOT || theirs == ROOT {
            return None;
        } else if theirs == claimant.queue {
            return Some(format!("it has a higher priority in queue {}", books.tree()[theirs].name));
        }
        let level = parting_level(claimant.queue, theirs, books);
        let (ours, theirs) = (&books.tree()[claimant.queue].name, &books.tree()[theirs].name);
        Some(match claimant.shares[level] == 0.0 {
            true => format!("queue {ours} takes back guaranteed room that queue {theirs} had borrowed"),
            false => format!("queue {theirs} has more than its fair share, and queue {ours} has less"),
        })
    }

    /// Whether the claimant may evict the running pod with this key, which is in another queue.
    fn outranks(&self, claimant: &Claimant, pod: &Pod, key: usize, books: &Books, now: SystemTime) -> bool {
        let victim = books.entry_at(key);
        let branch = &books.tree()[victim.queue];
        let level = parting_level(claimant.queue, victim.queue, books);
        let own = claimant.shares[level];
        // A job's work would be lost, and its room will come free by itself.
        if own > 0.0 && victim.pod.spec().ends_by_itself {
            return false;
        }
        // The victim could evict that pod, and that pod the claimant.
        if books.has_unqueued_between(pod.spec().priority, victim.priority()) {
            return false;
        }
        let level = level.min(branch.path.len() - 1);
        let mut ranking = self.ranking.borrow_mut();
        let rank = ranking.rank(key, branch.path[level], books);
        if rank.shares[level] <= own {
            return false;
        }
        // An older unit does not go in place of a protected one, unless newcomers would keep the claimant waiting.
        let longest_wait = pod.created.map(|created| crate::unix_time(created) + branch.min_runtime);
        let until = rank.protected_until.max(rank.later_protected_until.min(longest_wait));
        until.is_none_or(|until| until <= now)
    }

    fn claimant(&self, pod: &Pod, books: &Books, now: SystemTime) -> std::cell::RefMut<'_, Claimant> {
        let mut claimant = self.claimant.borrow_mut();
        let has_expired = claimant.holds_until.is_some_and(|time| time <= now);
        if claimant.version != books.version() || claimant.uid != pod.uid || has_expired {
            let entry = books.entry(pod);
            *claimant = Claimant {
                uid: pod.uid.clone(),
                version: books.version(),
                holds_until: books.absentees().next_end(now),
                queue: entry.map_or(ROOT, |entry| entry.queue),
                shares: entry.map(|entry| shares_of(entry, books, now)).unwrap_or_default(),
            };
        }
        claimant
    }
}

/// Whether `pod`, which is in a queue, may evict `victim`, which is in none. If any lower priority would do, the
/// victim could evict a pod of another queue, and that one reclaim from `pod`, round and round.
pub(super) fn may_evict_unqueued(pod: &Pod, victim: &Pod) -> bool {
    victim.spec().priority < pod.spec().priority.min(0)
}

pub(super) fn entitlement(entry: &Entry, books: &Books) -> Entitlement {
    let branch = &books.tree()[entry.queue];
    let is_guaranteed = is_guaranteed(entry, books);
    // Before pods of lower priority, it would push those beyond the guarantee, and not itself. A gang that fits within
    // the guarantee can do that to pods of its own priority too.
    let least = books.account(entry.queue).running.last_key_value();
    let may_be_sheltered = || {
        let wanted = books.wanted_by(entry);
        entry.gang.as_ref().is_some_and(|(_, minimum)| *minimum > 1)
            && books.share(entry.queue, |resource| wanted.get(resource)) == 0.0
    };
    let is_last = least.is_none_or(|((priority, ..), _)| match priority.0.cmp(&entry.priority()) {
        Ordering::Equal => !may_be_sheltered(),
        unequal => unequal.is_gt(),
    });
    Entitlement {
        is_guaranteed,
        is_reclaimable: !is_guaranteed && branch.min_runtime.is_zero() && (is_last || branch.guarantee.is_empty()),
        is_limited: branch.is_limited,
        is_over_limit: branch.is_limited && !limits::has_room(entry.queue, &books.wanted_by(entry), books),
    }
}

fn is_guaranteed(entry: &Entry, books: &Books) -> bool {
    let wanted = books.wanted_by(entry);
    books.tree()[entry.queue].path.iter().any(|queue| books.share_with(*queue, &wanted) == 0.0)
}

/// The level at which the paths of two queues part. The first has no children.
fn parting_level(ours: usize, theirs: usize, books: &Books) -> usize {
    let (ours, theirs) = (&books.tree()[ours].path, &books.tree()[theirs].path);
    ours.iter().zip(theirs).take_while(|(ours, theirs)| ours == theirs).count().min(ours.len() - 1)
}

/// The units that wait in a queue itself, or soon will.
fn demand(queue: usize, books: &Books, now: SystemTime) -> impl Iterator<Item = Lot<'_>> {
    books.lots(queue).chain(books.absentees().lots(queue, now))
}

/// The share that each queue on a pending unit's path would have with it, and with the units that would go before it.
fn shares_of(entry: &Entry, books: &Books, now: SystemTime) -> SmallVec<[f64; 4]> {
    let path = &books.tree()[entry.queue].path;
    let mut more = books.wanted_by(entry).into_owned();
    for lot in demand(entry.queue, books, now).filter(|lot| lot.priority > entry.priority()) {
        if limits::could_ever_fit(entry.queue, lot.each, books) {
            lot.each.iter().for_each(|(resource, amount)| more.add(&resource, amount * lot.units as Amount));
        }
    }
    let mut shares = SmallVec::from_elem(0.0, path.len());
    for (level, &queue) in path.iter().enumerate().rev() {
        shares[level] = books.share_with(queue, &more);
        // What is within a child's guarantee is within its parent's.
        if shares[level] == 0.0 {
            break;
        } else if level > 0 {
            more += &largest_earlier_unit(queue, shares[level], books, now);
        }
    }
    shares
}

/// The most of each resource that one unit asks for, of those that wait in a queue's siblings and stand below `share`.
fn largest_earlier_unit(queue: usize, share: f64, books: &Books, now: SystemTime) -> Resources {
    let tree = books.tree();
    let mut largest = Resources::default();
    for leaf in tree.siblings(queue).flat_map(|sibling| tree.subtree(sibling)) {
        let (sibling, below) = tree[leaf].path[tree[queue].path.len() - 1..].split_first().expect("it has a sibling");
        for lot in demand(leaf, books, now) {
            let is_earlier = books.share_with(*sibling, lot.each) < share
                || below.iter().any(|lower| books.share_with(*lower, lot.each) == 0.0);
            if is_earlier && limits::has_room(leaf, lot.each, books) {
                for (resource, amount) in lot.each.iter() {
                    largest.raise(&resource, amount);
                }
            }
        }
    }
    largest
}
