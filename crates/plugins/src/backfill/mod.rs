//! Backfill: a gang or a queued pod that has waited long holds the room that it needs, so that a stream of small jobs
//! cannot keep it from starting. Pods that would not delay it still use that room.
//!
//! `order` says who comes before whom, and `room` finds the nodes.

mod order;
mod room;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ahash::HashMap;
use serde::Deserialize;
use stowage_framework::{Contender, Hold, HoldTrial, Holding, MOST_HOLDS, Plugin, QueueId};
use stowage_model::Pod;
use stowage_model::decode::GoDuration;

use room::Room;

/// The most units that one plan looks for room for.
const MOST_TRIED: usize = 4 * MOST_HOLDS;

/// A unit that did not start when all that it held was free holds nothing for this long. Room is counted by requests,
/// so some other rule must be keeping it out.
const PAUSE_AFTER_HOLDING_IN_VAIN: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Args {
    hold_after: Option<GoDuration>,
    endless_after: Option<GoDuration>,
}

pub(crate) fn plugin(args: Args) -> Result<Plugin, String> {
    let endless_after = args.endless_after.map_or(Duration::from_secs(168 * 3600), |it| it.0);
    Ok(Plugin::new().ignores_annotations().holding(Backfill {
        hold_after: args.hold_after.map_or(Duration::from_secs(600), |it| it.0),
        endless_after: Some(endless_after).filter(|it| !it.is_zero()),
    }))
}

struct Backfill {
    hold_after: Duration,
    endless_after: Option<Duration>,
}

impl Holding for Backfill {
    fn holds_from(&self, unit: &Contender) -> SystemTime {
        // The members that run are wasting their room.
        if unit.has_started { SystemTime::UNIX_EPOCH } else { unit.since + self.hold_after }
    }

    fn plan(&self, trial: &mut dyn HoldTrial) -> Vec<Hold> {
        let earliest_first = order::earliest_first(trial.waiters()).into_iter();
        let hopeful: Vec<_> = earliest_first.filter(|it| may_hold(*it, trial)).take(MOST_TRIED).collect();
        if hopeful.is_empty() {
            return Vec::new();
        }
        let mut room = Room::new(trial, self.endless_after);
        let mut holds = Vec::new();
        let mut held_by_queue: HashMap<QueueId, Vec<Arc<Pod>>> = HashMap::default();
        for waiter in hopeful {
            let unit = &trial.waiters()[waiter];
            // The holders of one queue must fit under its limits together.
            let limited = unit.contender.queue.filter(|_| unit.contender.entitlement.is_limited);
            let together = limited.map(|queue| [&unit.pods[..], held_by_queue.entry(queue).or_default()].concat());
            if together.as_ref().is_some_and(|pods| !trial.admits(pods)) {
                continue;
            }
            if let Some(hold) = room.hold(waiter, trial) {
                holds.push(hold);
                held_by_queue.extend(limited.zip(together));
            }
            if holds.len() == MOST_HOLDS {
                break;
            }
        }
        holds
    }

    #[inline]
    fn binds(&self, hold: &Hold, pod: &Contender, is_known_later: bool, now: SystemTime) -> bool {
        let ends_in_time = || pod.deadline.zip(hold.expected_start).is_some_and(|(runs, start)| now + runs <= start);
        !(order::outranks(pod, &hold.holder)
            || (!is_known_later && order::is_earlier(pod, &hold.holder))
            || order::may_evict(&hold.holder, pod)
            || ends_in_time())
    }
}

fn may_hold(waiter: usize, trial: &dyn HoldTrial) -> bool {
    let (unit, objects) = (&trial.waiters()[waiter], trial.cluster().objects());
    // Held room is counted in requests, and a claim's devices are none.
    let has_claims = unit.pods.iter().any(|pod| !pod.template.device_claims.is_empty());
    !has_claims
        && !unit.contender.entitlement.is_over_limit
        && unit.held_in_vain.is_none_or(|at| at + PAUSE_AFTER_HOLDING_IN_VAIN <= objects.now())
        && (unit.contender.queue.is_some() || trial.admits(&unit.pods))
}
