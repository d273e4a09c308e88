//! A shortcut for the usual pod, which has one request, on the usual node, whose devices do not depend on each other.
//!
//! There the search comes down to counting the devices that have room. What each has left is worked out once for all pods.
//! In any other case, and on any error, the search answers.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use smallvec::SmallVec;
use stowage_framework::{Digest, Digested, View};
use stowage_model::devices::{Description, ResourceClaim};
use stowage_model::{Quantity, Shared};

use super::demand::{Demand, Reads, site};
use super::first_fit;
use super::inventory::{Inventory, Offer};
use super::search::{Failure, share};
use super::wanted::{Criteria, Wish};

/// With more devices than this, the search might run out of steps where counting would not.
const MOST_DEVICES: usize = 64;

/// A node remembers which of its runs suit this many kinds of request.
const MOST_CRITERIA: usize = 4;

/// All profiles share it, so that a node keeps one digest for them.
static VACANCIES: LazyLock<Arc<Vacancies>> = LazyLock::new(|| Arc::new(Vacancies));

pub(super) struct Vacancies;

/// Like devices that follow each other, and that no claim has to itself.
pub(super) struct Run {
    pub description: Shared<Description>,
    pub devices: usize,
    /// If they can be shared, what is left of each capacity of the first, then of the second, and so on.
    left: Vec<Quantity>,
}

/// One node's runs.
pub(super) struct Runs {
    /// In the order of the search.
    pub list: SmallVec<[Run; 1]>,
    /// The latest answers of [`Runs::suiting`].
    suiting: RefCell<Vec<(Shared<Criteria>, u64)>>,
}

impl Runs {
    /// A bit for each run that suits `wish`. Nothing if a selector fails.
    pub fn suiting(&self, wish: &Wish) -> Option<u64> {
        let mut known = self.suiting.borrow_mut();
        if let Some((_, bits)) = known.iter().find(|(criteria, _)| *criteria == wish.criteria) {
            return Some(*bits);
        }
        let mut bits = 0;
        for (at, run) in self.list.iter().enumerate() {
            bits |= u64::from(wish.suits(&run.description).ok()?) << at;
        }
        known.truncate(MOST_CRITERIA - 1);
        known.insert(0, (wish.criteria.clone(), bits));
        Some(bits)
    }
}

impl Digest for Vacancies {
    type Reads = Reads;
    /// Nothing if the node needs the search.
    type Output = Option<Runs>;

    fn digest(&self, node: View<'_, Reads>) -> Self::Output {
        let mut inventory = Inventory::default();
        inventory.gather(site(node), |_| true);
        if inventory.invalid.is_some() || inventory.offers.len() > MOST_DEVICES {
            return None;
        }
        let mut runs = SmallVec::<[Run; 1]>::new();
        for &Offer { pool, device, .. } in &inventory.offers {
            let (pool, description) = (&inventory.pools[pool], &device.description);
            if !device.taints.is_empty() || !device.consumes.is_empty() || device.unsupported.is_some() {
                return None;
            }
            if !pool.is_open(device) {
                continue;
            }
            if runs.last().is_none_or(|run| run.description != *description) {
                runs.push(Run { description: description.clone(), devices: 0, left: Vec::new() });
            }
            let run = runs.last_mut()?;
            run.devices += 1;
            if description.shareable {
                run.left.extend(description.capacities.iter().map(|it| it.value - pool.granted(device, it)));
            }
        }
        Some(Runs { list: runs, suiting: RefCell::default() })
    }
}

/// Whether the search would succeed, if that can be told from the node's vacancies.
pub(super) fn settle(demand: &Demand, node: &Digested<'_, Vacancies>) -> Option<Result<(), Failure>> {
    if demand.open.is_empty() || !demand.is_plain() {
        return None;
    }
    count(demand, node).or_else(|| first_fit::settle(demand, (*node.by(&VACANCIES)).as_ref()?))
}

/// What the search would find, if counting can tell.
pub(super) fn count(demand: &Demand, node: &Digested<'_, Vacancies>) -> Option<Result<(), Failure>> {
    let wish = demand.only_wish()?;
    let choice = &wish.choice;
    let mut needed = choice.count.filter(|count| (1..=ResourceClaim::MAX_DEVICES).contains(count))?;
    if choice.admin || wish.rank.is_some() || !wish.constraints.is_empty() {
        return None;
    }
    let runs = node.by(&VACANCIES);
    for Run { description, devices, left } in &(*runs).as_ref()?.list {
        if !wish.suits(description).ok()? {
            continue;
        }
        let mut with_room = *devices;
        if !left.is_empty() {
            let asked: SmallVec<[_; 2]> =
                description.capacities.iter().map(|it| share(choice, description, it)).collect();
            let has_room = |left: &&[Quantity]| asked.iter().zip(*left).all(|(asked, left)| asked <= left);
            with_room = left.chunks(asked.len()).filter(has_room).count();
        }
        needed = needed.saturating_sub(with_room);
        if needed == 0 {
            return Some(Ok(()));
        }
    }
    Some(Err(Failure::Unmet(choice.name.clone())))
}
