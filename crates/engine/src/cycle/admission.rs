//! An attempt at a unit that its queue refuses. Room under a limit can be taken back, as room on a node can.

use std::rc::Rc;
use std::sync::Arc;

use stowage_framework::Refusal;
use stowage_model::Reason;

use super::{SchedulingCycle, result_of};
use crate::admission::{self, Clearance, Clearing};
use crate::equivalence::ClassKey;
use crate::pending::Notice;
use crate::pod_info::PodInfo;
use crate::queue::{Key, Sample, Unit, WakeOn};
use crate::stats::AttemptResult;
use crate::transaction::Transaction;

/// The pods that are refused together.
pub(super) struct Applicant {
    pub unit: Unit,
    /// The most important first.
    pub members: Vec<PodInfo>,
    pub refusal: Refusal,
}

impl SchedulingCycle<'_> {
    /// Evicts for a unit if that gets it admitted and placed, and parks it until the accounts change.
    pub(super) fn wait_for_admission(&mut self, Applicant { unit, members, refusal }: Applicant) -> AttemptResult {
        let handle = &mut self.handle;
        let plan = handle.evaluator.plan(&members[0]);
        let pods: Vec<_> = members.iter().map(|info| Arc::clone(&info.pod)).collect();
        let mut transaction = Transaction::begin(handle.evaluator, handle.now);
        let clearing = admission::clear(&mut transaction, &members, unit.gang().is_some());
        drop(transaction);
        let is_nominated = handle.cache().is_nominated(&pods[0].uid);
        let awaits_victims = is_nominated && matches!(clearing, Clearing::UnderWay);
        // No change in the cluster would tell us that an extender or an uncached filter has changed its mind.
        let needs_timer = matches!(clearing, Clearing::NoRoom)
            && (plan.has_uncached_filter || members.iter().any(|info| !info.answers.is_empty()));
        let clearance = if let Clearing::Evicts(clearance) = clearing { Some(clearance) } else { None };

        let ids = handle.pods.pods_of(unit);
        let mut has_new_nomination = false;
        for &id in ids.iter().filter(|_| !awaits_victims) {
            let uid = &handle.pods.pod(id).uid;
            let slot = clearance.iter().flat_map(|it| &it.nominees).find(|(pod, _)| pod.uid == *uid).map(|it| it.1);
            if slot.is_some() || handle.cache().is_nominated(uid) {
                has_new_nomination |= handle.nominate(id, slot);
                handle.pods.forget_message(id);
            }
        }
        let notice = Notice::for_refusal(&refusal, handle.evaluator);
        let result = result_of(notice.as_ref());
        if needs_timer {
            ids.iter().for_each(|id| handle.retry_later(*id, notice.clone()));
            return result;
        }
        let key = match unit {
            Unit::Gang(gang) => Key::Gang(handle.pods.gang_key(gang).clone(), Some(Reason::SchedulerError)),
            Unit::Pod(_) if awaits_victims || clearance.is_some() => Key::Alone(pods[0].uid.clone()),
            Unit::Pod(_) => {
                Key::Alike(Box::new(ClassKey::of(&pods[0], &plan, handle.cache()).refused(refusal.clone())))
            }
        };
        let sample = Sample::new(Arc::clone(&pods[0]), Rc::clone(&plan), handle.cache().version());
        let class = handle.pods.class_for(key, WakeOn::Admission { refusal, members: pods, sample });
        handle.park(unit, class, plan.reads(), notice);
        if let Some(Clearance { nominees, victims }) = clearance {
            self.evictions.count_preemption_attempt();
            self.evictions.evict_for(&nominees, has_new_nomination, &victims, handle);
        }
        result
    }
}
