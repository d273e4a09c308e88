//! The search for devices on one node.
//!
//! It backtracks over claims, requests, choices and devices, each in order, and the first solution wins.

use std::fmt;

use smallvec::SmallVec;
use stowage_model::devices::{Attribute, Capacity, Choice, Description, ResourceClaim, ResourceSlice};
use stowage_model::{Name, Quantity, repels};

use super::demand::Site;
use super::inventory::{Inventory, Offer};
use super::selector::unsupported_attribute;
use super::shares::Guide;
use super::wanted::{Wanted, Wish};

/// How often a device may be looked at for one pod on one node.
const MAX_STEPS: u32 = 100_000;
/// For all of a pod's claims. It bounds the depth of the recursion.
const MAX_PICKS: usize = 512;

/// Why a node has no devices for a pod. It displays the detail.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Failure {
    /// No combination will do. This is the furthest request that was tried.
    Unmet(Name),
    /// The same, while this pool could not be used for this cause.
    InvalidPool(String, &'static str),
    TooHard,
    Error(String),
}

impl Failure {
    pub(super) fn reason(&self) -> &'static str {
        match self {
            Self::Unmet(_) | Self::Error(_) => "cannot allocate all claims",
            Self::InvalidPool(..) => "invalid resource pools were encountered",
            Self::TooHard => "timed out trying to allocate devices",
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unmet(request) => write!(f, "too few suitable devices are free for request {request}"),
            Self::InvalidPool(pool, cause) => write!(f, "pool {pool}: {cause}"),
            Self::TooHard => write!(f, "gave up at {MAX_STEPS} steps or {MAX_PICKS} devices"),
            Self::Error(error) => f.write_str(error),
        }
    }
}

pub(super) fn too_many(devices: usize) -> String {
    format!("number of requested devices {devices} exceeds the claim limit of {}", ResourceClaim::MAX_DEVICES)
}

/// One request of one claim.
#[derive(Clone, Copy)]
pub(super) struct Task<'a> {
    pub claim: usize,
    pub wishes: &'a [Wish],
}

/// A device that is taken for a request.
#[derive(Clone, Copy)]
pub(super) struct Pick<'a> {
    pub claim: usize,
    pub wish: &'a Wish,
    /// Its place among the inventory's offers.
    pub offer: usize,
}

#[derive(Default)]
pub(super) struct Search<'a> {
    pub tasks: SmallVec<[Task<'a>; 2]>,
    pub inventory: Inventory<'a>,
    pub picks: SmallVec<[Pick<'a>; 2]>,
    steps: u32,
    furthest: usize,
    /// Why a device that would have done was passed over.
    unsupported: Option<String>,
}

type Answer = Result<bool, Failure>;

impl<'a> Search<'a> {
    pub(super) fn ask(&mut self, claim: usize, wanted: &'a Wanted) {
        wanted.requests.iter().for_each(|wishes| self.tasks.push(Task { claim, wishes }));
    }

    /// Fills `picks`.
    pub(super) fn run(&mut self, site: Site<'a>, guide: Option<Guide<'_>>) -> Result<(), Failure> {
        if self.tasks.is_empty() {
            return Ok(());
        }
        let wishes = || self.tasks.iter().flat_map(|task| task.wishes);
        self.inventory.gather(site, |device| wishes().any(|wish| wish.may_select_kin_of(device)));
        if let Some(guide) = guide {
            self.sort_offers(guide, site.objects);
        }
        if self.solve(0)? {
            return Ok(());
        }
        Err(match (self.unsupported.take(), self.inventory.invalid) {
            (Some(error), _) => Failure::Error(error),
            (None, Some((pool, cause))) => Failure::InvalidPool(pool.to_string(), cause),
            (None, None) => {
                let choice = &self.tasks[self.furthest].wishes[0].choice.name;
                Failure::Unmet(choice.split_once('/').map_or_else(|| choice.clone(), |(request, _)| request.into()))
            }
        })
    }

    /// How good the choices of `firstAvailable` are: 8 for each first one, 7 for each second, and so on.
    pub(super) fn merit(&self) -> i32 {
        let met = self.picks.chunk_by(|a, b| a.claim == b.claim && std::ptr::eq(a.wish, b.wish));
        met.filter_map(|picks| picks[0].wish.rank).map(|rank| (ResourceClaim::MAX_CHOICES - rank) as i32).sum()
    }

    pub(super) fn step(&mut self) -> Result<(), Failure> {
        self.steps += 1;
        if self.steps > MAX_STEPS || self.picks.len() > MAX_PICKS { Err(Failure::TooHard) } else { Ok(()) }
    }

    /// Meets the tasks from `task` on, or leaves the picks as they were.
    fn solve(&mut self, task: usize) -> Answer {
        let Some(&Task { claim, wishes }) = self.tasks.get(task) else { return Ok(true) };
        self.furthest = self.furthest.max(task);
        let taken = self.picks.iter().filter(|pick| pick.claim == claim).count();
        for wish in wishes {
            let first = Pick { claim, wish, offer: 0 };
            let solved = match wish.choice.count {
                Some(count) => count <= ResourceClaim::MAX_DEVICES - taken && self.fill(task, first, count)?,
                None => self.take_all(task, first, taken)?,
            };
            if solved {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes `needed` devices, none before that of `from`, and then meets the later tasks.
    fn fill(&mut self, task: usize, from: Pick<'a>, needed: usize) -> Answer {
        if needed == 0 {
            return self.solve(task + 1);
        }
        for offer in from.offer..self.inventory.offers.len() {
            let (pick, next) = (Pick { offer, ..from }, Pick { offer: offer + 1, ..from });
            if self.admits(pick)? {
                self.push(pick);
                if self.fill(task, next, needed - 1)? {
                    return Ok(true);
                }
                self.pop();
                if !self.is_promising(task, next, needed)? {
                    break;
                }
            }
        }
        Ok(false)
    }

    fn take_all(&mut self, task: usize, first: Pick<'a>, taken: usize) -> Answer {
        let request = &first.wish.choice.name;
        let error = |cause: fmt::Arguments<'_>| Err(Failure::Error(format!("request {request}: {cause}")));
        let updating = self.inventory.incomplete.map(|pool| (pool, "being updated"));
        if let Some((pool, state)) = updating.or(self.inventory.invalid.map(|(pool, _)| (pool, "invalid"))) {
            return error(format_args!("asks for all devices, but resource pool {pool} is currently {state}"));
        }
        let mut all = SmallVec::<[Pick<'a>; 8]>::new();
        for offer in 0..self.inventory.offers.len() {
            self.step()?;
            all.extend(self.suits(first.wish, offer)?.then_some(Pick { offer, ..first }));
        }
        if taken + all.len() > ResourceClaim::MAX_DEVICES {
            return first
                .wish
                .rank
                .map_or_else(|| error(format_args!("{}", too_many(taken + all.len()))), |_| Ok(false));
        }
        let before = self.picks.len();
        for pick in &all {
            if !self.is_free(*pick) || !self.is_allowed(*pick) {
                break;
            }
            if !self.keeps_constraints(*pick)? {
                // Other picks for earlier requests may mend that, but nothing mends a conflict among these.
                if before > 0 || first.wish.rank.is_some() {
                    break;
                }
                let device = &self.inventory.offers[pick.offer].device.name;
                return error(format_args!(
                    "cannot add device {device} because a claim constraint would not be satisfied"
                ));
            }
            if !self.is_supported(*pick) {
                break;
            }
            self.push(*pick);
        }
        if !all.is_empty() && self.picks.len() == before + all.len() && self.solve(task + 1)? {
            return Ok(true);
        }
        (before..self.picks.len()).for_each(|_| self.pop());
        Ok(false)
    }

    fn push(&mut self, pick: Pick<'a>) {
        self.draw(pick.offer, 1);
        self.picks.push(pick);
    }

    fn pop(&mut self) {
        if let Some(pick) = self.picks.pop() {
            self.draw(pick.offer, -1);
        }
    }

    /// A partition consumes its counters once, however many share it.
    fn draw(&mut self, offer: usize, times: i128) {
        let Offer { pool, device, .. } = self.inventory.offers[offer];
        if !device.consumes.is_empty() && !self.is_in_use(offer) {
            self.inventory.pools[pool].draw(device, times);
        }
    }

    fn is_in_use(&self, offer: usize) -> bool {
        let Offer { pool, device, .. } = self.inventory.offers[offer];
        !self.inventory.pools[pool].grants_of(device).is_empty() || self.picks.iter().any(|pick| pick.offer == offer)
    }

    /// Whether `pick` can join the picks so far. More picks never turn a no into a yes.
    pub(super) fn admits(&mut self, pick: Pick<'a>) -> Answer {
        self.step()?;
        Ok(self.is_free(pick)
            && self.suits(pick.wish, pick.offer)?
            && self.is_allowed(pick)
            && self.keeps_constraints(pick)?
            && self.is_supported(pick))
    }

    /// Whether nobody has the device to themselves. Admin access minds only its own claim.
    fn is_free(&self, pick: Pick<'_>) -> bool {
        let Offer { pool, device, .. } = self.inventory.offers[pick.offer];
        let (admin, shareable) = (pick.wish.choice.admin, device.description.shareable);
        let is_rival = |other: &Pick<'_>| other.offer == pick.offer && (!admin || other.claim == pick.claim);
        (shareable || !self.picks.iter().any(is_rival)) && (admin || self.inventory.pools[pool].is_open(device))
    }

    /// Whether the device is of the kind that is asked for, whoever has it.
    fn suits(&self, wish: &Wish, offer: usize) -> Answer {
        wish.suits(&self.inventory.offers[offer].device.description).map_err(Failure::Error)
    }

    /// Whether its taints, counters and capacities let it be taken.
    fn is_allowed(&self, pick: Pick<'_>) -> bool {
        let (Offer { pool, device, .. }, choice) = (self.inventory.offers[pick.offer], &pick.wish.choice);
        let (pool, description) = (&self.inventory.pools[pool], &*device.description);
        let has_room = |capacity: &Capacity| {
            let picked = self.picks.iter().chain([&pick]).filter(|it| it.offer == pick.offer && !it.wish.choice.admin);
            let picked = picked.map(|it| share(&it.wish.choice, description, capacity));
            pool.granted(device, capacity) + picked.sum::<Quantity>() <= capacity.value
        };
        let mut rules = pool.rules.iter().filter(|rule| rule.unsupported.is_none() && rule.covers_device(&device.name));
        !repels(&device.taints, &choice.tolerations)
            && rules.all(|rule| rule.taint.is_tolerated(&choice.tolerations))
            && (device.consumes.is_empty() || self.is_in_use(pick.offer) || pool.can_draw(device))
            && (!description.shareable || choice.admin || description.capacities.iter().all(has_room))
    }

    fn keeps_constraints(&self, pick: Pick<'_>) -> Answer {
        for (place, constraint) in &pick.wish.constraints {
            let value =
                |it: &Pick<'_>| self.inventory.offers[it.offer].device.description.attribute(&constraint.attribute);
            let own = match value(&pick) {
                None => return Ok(false),
                Some(Attribute::Unsupported(field)) => {
                    return Err(Failure::Error(unsupported_attribute(&constraint.attribute, field)));
                }
                own => own,
            };
            let mut peers = self.picks.iter().filter(|other| other.claim == pick.claim && other.wish.is_under(*place));
            if peers.any(|peer| (value(peer) == own) == constraint.distinct) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A device under a rule that is not implemented is never taken. That is an error if no other will do.
    fn is_supported(&mut self, pick: Pick<'_>) -> bool {
        let Offer { pool, device, .. } = self.inventory.offers[pick.offer];
        let pool = &self.inventory.pools[pool];
        let grouped = pool.has_compatibility_groups && !device.consumes.is_empty();
        let rules = pool.rules.iter().filter(|rule| rule.covers_device(&device.name));
        let mut rules = rules.filter(|rule| !rule.taint.is_tolerated(&pick.wish.choice.tolerations));
        let field = (device.unsupported)
            .or(grouped.then_some(ResourceSlice::COMPATIBILITY_GROUPS))
            .or_else(|| rules.find_map(|rule| rule.unsupported));
        if let Some(field) = field {
            let error = || format!("device {}/{} is subject to {field}, which is not supported", pool.id, device.name);
            self.unsupported.get_or_insert_with(error);
        }
        field.is_none()
    }
}

/// What `choice` takes of one capacity of a shareable device that suits it.
pub(super) fn share(choice: &Choice, device: &Description, capacity: &Capacity) -> Quantity {
    let wanted = choice.capacities.iter().find(|(name, _)| name.means(&capacity.name, &device.driver));
    capacity.share(wanted.map(|(_, amount)| *amount)).unwrap_or(Quantity::MAX)
}
