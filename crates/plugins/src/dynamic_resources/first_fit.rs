//! A shortcut for a pod with several requests, such as GPUs that are each paired with a NIC, on the usual node.
//!
//! If giving each request the first devices that will do meets them all, the search would take that same path. If some
//! requests ask for more than there are of their kind, no path will do. In any other case the search answers.

use smallvec::SmallVec;
use stowage_model::devices::{Attribute, ResourceClaim};

use super::demand::Demand;
use super::search::Failure;
use super::vacancies::{Run, Runs};
use super::wanted::Wish;

/// One request, which has no alternatives.
struct Request<'a> {
    claim: usize,
    wish: &'a Wish,
    count: usize,
    /// A bit for each run that suits it.
    runs: u64,
}

/// Whether the search would succeed, if that can be told without it. There must be at most 64 runs.
pub(super) fn settle(demand: &Demand, runs: &Runs) -> Option<Result<(), Failure>> {
    if runs.list.iter().any(|run| run.description.shareable) {
        return None;
    }
    let requests = requests(demand, runs)?;
    let unmet = |request: &Request<'_>| Err(Failure::Unmet(request.wish.choice.name.clone()));
    take_in_order(&requests, &runs.list).map(Ok).or_else(|| first_in_short_supply(&requests, &runs.list).map(unmet))
}

fn requests<'a>(demand: &'a Demand, runs: &Runs) -> Option<SmallVec<[Request<'a>; 16]>> {
    let mut requests = SmallVec::<[Request<'a>; 16]>::new();
    for (claim, wanted) in demand.open.iter().enumerate() {
        let mut devices = 0_usize;
        for wishes in &wanted.requests {
            let [wish] = &wishes[..] else { return None };
            let count = wish.choice.count.filter(|_| !wish.choice.admin && wish.rank.is_none())?;
            devices = Some(devices.saturating_add(count)).filter(|all| *all <= ResourceClaim::MAX_DEVICES)?;
            requests.push(Request { claim, wish, count, runs: runs.suiting(wish)? });
        }
    }
    Some(requests)
}

/// The first request that, with the earlier ones that can take nothing else, asks for more devices than suit it.
fn first_in_short_supply<'r, 'a>(requests: &'r [Request<'a>], runs: &[Run]) -> Option<&'r Request<'a>> {
    requests.iter().enumerate().find_map(|(at, request)| {
        let rivals = requests[..=at].iter().filter(|other| other.runs & !request.runs == 0);
        let supply = runs.iter().enumerate().filter(|(run, _)| request.runs >> run & 1 == 1);
        let is_short = rivals.map(|it| it.count).sum::<usize>() > supply.map(|(_, run)| run.devices).sum();
        is_short.then_some(request)
    })
}

/// Gives nothing at a dead end, or at a constraint other than a plain `matchAttribute`.
fn take_in_order(requests: &[Request<'_>], runs: &[Run]) -> Option<()> {
    let mut left: SmallVec<[usize; 16]> = runs.iter().map(|run| run.devices).collect();
    // By claim and by place in it, the value that each constraint has been given.
    let mut values = SmallVec::<[((usize, usize), &Attribute); 8]>::new();
    for &Request { claim, wish, mut count, runs: suitable } in requests {
        for (at, run) in runs.iter().enumerate() {
            if count == 0 || left[at] == 0 || suitable >> at & 1 == 0 {
                continue;
            }
            let (known, mut matches) = (values.len(), true);
            for (place, constraint) in &wish.constraints {
                let own = run.description.attribute(&constraint.attribute);
                let own = own.filter(|own| !constraint.distinct && !matches!(own, Attribute::Unsupported(_)))?;
                match values.iter().find(|(given, _)| *given == (claim, *place)) {
                    Some((_, value)) => matches &= *value == own,
                    None => values.push(((claim, *place), own)),
                }
            }
            if matches {
                let taken = count.min(left[at]);
                count -= taken;
                left[at] -= taken;
            } else {
                values.truncate(known);
            }
        }
        if count > 0 {
            return None;
        }
    }
    Some(())
}
