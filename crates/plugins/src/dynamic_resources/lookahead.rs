//! Tells when backtracking is in vain.
//!
//! Nine requests for one device each would try every order of eight devices before giving up. So after a dead end the
//! remaining requests are matched to the devices that each could take by itself. That ignores how later picks hinder
//! one another, but for taking the same device: if even this fails, there is no solution.

use super::search::{Failure, Pick, Search, Task};

impl<'a> Search<'a> {
    /// Whether `needed` more devices, from that of `from` on, and all the tasks after `task` might still be found.
    pub(super) fn is_promising(&mut self, task: usize, from: Pick<'a>, needed: usize) -> Result<bool, Failure> {
        let mut matching = Matching { contested: Vec::new(), holders: vec![None; self.inventory.offers.len()] };
        let current = Task { claim: from.claim, wishes: std::slice::from_ref(from.wish) };
        if !matching.add(self, current, from.offer, needed)? {
            return Ok(false);
        }
        for later in task + 1..self.tasks.len() {
            let later = self.tasks[later];
            let least = later.wishes.iter().map(|wish| wish.choice.count.unwrap_or(1)).min().unwrap_or(0);
            if !matching.add(self, later, 0, least)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

struct Matching {
    /// For each request, the offers that it could take, and that only one can have.
    contested: Vec<Vec<usize>>,
    /// For each offer, the request that has it.
    holders: Vec<Option<usize>>,
}

impl Matching {
    /// Gives one more request its devices, moving earlier ones as need be.
    fn add<'a>(
        &mut self,
        search: &mut Search<'a>,
        task: Task<'a>,
        from: usize,
        needed: usize,
    ) -> Result<bool, Failure> {
        let (mut contested, mut uncontested) = (Vec::new(), 0);
        let admin = task.wishes.iter().any(|wish| wish.choice.admin);
        for offer in from..self.holders.len() {
            let mut possible = false;
            for wish in task.wishes {
                // An error is for the search to report, if it gets there.
                possible = possible || search.admits(Pick { claim: task.claim, wish, offer }) != Ok(false);
            }
            if possible && (admin || search.inventory.offers[offer].device.description.shareable) {
                uncontested += 1;
            } else if possible {
                contested.push(offer);
            }
        }
        search.step()?;
        if contested.len() + uncontested < needed {
            return Ok(false);
        }
        self.contested.push(contested);
        let request = self.contested.len() - 1;
        for _ in uncontested..needed {
            if !self.augment(search, request, &mut vec![false; request + 1])? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Finds one more device for `request`: a free one, or one whose holder can find another.
    fn augment(&mut self, search: &mut Search<'_>, request: usize, asked: &mut [bool]) -> Result<bool, Failure> {
        search.step()?;
        asked[request] = true;
        if let Some(free) = self.contested[request].iter().find(|offer| self.holders[**offer].is_none()) {
            self.holders[*free] = Some(request);
            return Ok(true);
        }
        for at in 0..self.contested[request].len() {
            let offer = self.contested[request][at];
            if let Some(holder) = self.holders[offer].filter(|holder| !asked[*holder])
                && self.augment(search, holder, asked)?
            {
                self.holders[offer] = Some(request);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
