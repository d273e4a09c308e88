//! Finds the evictions that would get a unit past its queue's limit and onto nodes. It works in a transaction, and so
//! changes nothing.

use std::rc::Rc;
use std::sync::Arc;

use stowage_framework::{Minimum, Slot};
use stowage_model::Pod;

use crate::equivalence::Plan;
use crate::gang::{self, GangOutcome};
use crate::pod_info::PodInfo;
use crate::transaction::Transaction;

/// Evictions after which a unit is admitted and fits.
pub(crate) struct Clearance {
    pub nominees: Vec<(Arc<Pod>, Slot)>,
    pub victims: Vec<Arc<Pod>>,
}

/// What evictions can do for a unit that its queue refuses.
pub(crate) enum Clearing {
    Evicts(Clearance),
    /// Those that have been sent will do.
    UnderWay,
    /// Some would get it admitted, but it would then find no nodes.
    NoRoom,
    Impossible,
}

/// `members` are the pods that must start together, the most important first.
pub(crate) fn clear(transaction: &mut Transaction<'_>, members: &[PodInfo], is_gang: bool) -> Clearing {
    let plan = transaction.plan(&members[0]);
    let pods: Vec<_> = members.iter().map(|info| Arc::clone(&info.pod)).collect();
    let mut search = Search { transaction, is_gang, members, pods: &pods, plan: &plan };
    match search.victims_for_admission(&[]) {
        Some(victims) if victims.is_empty() => Clearing::UnderWay,
        Some(victims) => search.clear(victims).map_or(Clearing::NoRoom, Clearing::Evicts),
        None => Clearing::Impossible,
    }
}

struct Search<'a, 'e> {
    transaction: &'a mut Transaction<'e>,
    is_gang: bool,
    members: &'a [PodInfo],
    pods: &'a [Arc<Pod>],
    plan: &'a Rc<Plan>,
}

impl Search<'_, '_> {
    fn victims_for_admission(&mut self, going: &[Arc<Pod>]) -> Option<Vec<Arc<Pod>>> {
        let found = self
            .transaction
            .decide(&self.members[0], self.plan, |_, cycle| cycle.victims_for_admission(self.pods, going));
        found.ok()?
    }

    /// Finds nodes for the unit once `for_admission` have gone, and further victims if it needs them.
    fn clear(&mut self, for_admission: Vec<Arc<Pod>>) -> Option<Clearance> {
        let Clearance { nominees, victims: for_room } = self.place_without(&for_admission)?;
        if for_room.is_empty() {
            return Some(Clearance { nominees, victims: for_admission });
        }
        // Those that make room on the nodes may make room under the limit too, and so spare others.
        if let Some(mut fewer) = self.victims_for_admission(&for_room).filter(|it| it.len() < for_admission.len()) {
            fewer.extend_from_slice(&for_room);
            if let Some(clearance) = self.place_without(&fewer).filter(|it| it.victims.is_empty()) {
                return Some(Clearance { victims: fewer, ..clearance });
            }
        }
        // Each list leaves a gang its minimum, since the second was made with the first gone.
        Some(Clearance { nominees, victims: [for_admission, for_room].concat() })
    }

    /// The unit's nodes if `gone` were, and who else would have to go.
    fn place_without(&mut self, gone: &[Arc<Pod>]) -> Option<Clearance> {
        let start = self.transaction.savepoint();
        gone.iter().for_each(|victim| _ = self.transaction.evict(victim));
        let clearance = if self.is_gang { self.place_gang() } else { self.place_pod() };
        self.transaction.roll_back(start);
        clearance
    }

    fn place_pod(&mut self) -> Option<Clearance> {
        let info = &self.members[0];
        let plan = Some(self.transaction.plan(info)).filter(|plan| plan.refusal.is_none())?;
        let found = self.transaction.decide(info, &plan, |decider, cycle| match decider.choose(cycle).ok()? {
            Some(slot) => Some((slot, Vec::new())),
            None => decider
                .candidates(cycle, 1)
                .pop()
                .filter(|it| cycle.extenders_accept(it.slot))
                .map(|it| (it.slot, it.victims)),
        });
        let (slot, victims) = found.ok()??;
        Some(Clearance { nominees: vec![(Arc::clone(&info.pod), slot)], victims })
    }

    fn place_gang(&mut self) -> Option<Clearance> {
        let needed = Minimum::new(self.members.len(), []);
        let decision = gang::decide(self.transaction, self.members.to_vec(), needed, false);
        let victims = match decision.outcome {
            GangOutcome::Starts => Vec::new(),
            GangOutcome::Preempts(victims) => victims,
            _ => return None,
        };
        Some(Clearance { nominees: decision.placements.into_iter().map(|it| (it.pod, it.slot)).collect(), victims })
    }
}
