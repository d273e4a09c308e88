//! Units that must wait for a change, and the messages that their pods get.

use stowage_framework::GangKey;
use stowage_framework::host::Read;

use super::{Notice, PendingPods};
use crate::cache::SchedulerCache;
use crate::outbox::Outbox;
use crate::protocol::Time;
use crate::queue::{ClassId, Key, PodId, Unit, WakeOn};

/// Where a unit is parked, and what it waits for besides the changes that wake its class.
pub(crate) struct Parking<'a> {
    pub unit: Unit,
    pub class: ClassId,
    pub reads: &'a [Read],
}

impl PendingPods {
    /// The parked class for `key`, a new one if need be, which from now on wakes as `wake_on` says.
    pub fn class_for(&mut self, key: Key, wake_on: WakeOn) -> ClassId {
        self.queue.class_for(key, wake_on)
    }

    /// Whether a pod that is going to `class` needs a fresh message: it has none from this class, or that one is due.
    pub fn needs_message(&self, id: PodId, class: ClassId, now: Time) -> bool {
        let class = self.queue.class(class);
        self.entry(id).told_by != Some(class.serial()) || class.is_message_due(now)
    }

    /// The same for several pods, and a class that may not exist yet.
    pub fn any_needs_message(&self, ids: &[PodId], key: &Key, now: Time) -> bool {
        self.queue.find_class(key).is_none_or(|class| ids.iter().any(|id| self.needs_message(*id, class, now)))
    }

    /// Has the pod get the next message of its class, even if it is not due.
    pub fn forget_message(&mut self, id: PodId) {
        self.entry_mut(id).told_by = None;
    }

    /// Parks a unit. With a `notice`, its pods are told unless they have had a recent one from this class; and if the
    /// class's message is due, so are all its other pods. Without one, the class wakes when its message is due.
    ///
    /// Returns whether the class's message changed.
    pub fn park(
        &mut self,
        Parking { unit, class, reads }: Parking<'_>,
        notice: Option<Notice>,
        now: Time,
        cache: &SchedulerCache,
        outbox: &mut Outbox,
    ) -> bool {
        let mut pods = self.pods_of(unit);
        pods.iter().for_each(|id| self.forget_answers(*id));
        pods.retain(|id| self.needs_message(*id, class, now));
        self.queue.park(self.order_of(unit, cache), class, reads);

        let parked = self.queue.class(class);
        let Some(notice) = notice else {
            if !matches!(parked.wake_on(), WakeOn::Nothing) {
                self.queue.outdate(class);
            }
            return false;
        };
        let (serial, is_due) = (parked.serial(), parked.is_message_due(now));
        let is_news = parked.last_message() != Some(&notice.condition);
        if is_due {
            pods = parked.members().flat_map(|unit| self.pods_of(unit)).collect();
        }
        for &id in &pods {
            self.entry_mut(id).told_by = Some(serial);
            let nominated = cache.nominations().node_of(&self.pod(id).uid).cloned();
            self.report(id, Some(notice.clone()), nominated, outbox);
        }
        if is_due {
            // All waiting pods share one rate of rewrites, whether they wait singly or in gangs.
            let waiting = self.queue.parked() + self.pods_in_gangs;
            self.queue.note_message(class, notice.condition, now, waiting);
        } else if is_news {
            self.queue.outdate(class);
        }
        is_due && is_news
    }

    /// Parks what is left of a gang's unit until its other members come back, and keeps what extenders have said.
    pub fn wait_for_members(&mut self, key: &GangKey, reads: &[Read], cache: &SchedulerCache) {
        if let Some(gang) = self.gangs.id(key) {
            let class = self.queue.class_for(Key::Gang(key.clone(), None), WakeOn::Nothing);
            self.queue.park(self.order_of(Unit::Gang(gang), cache), class, reads);
        }
    }

    /// Has a parked class try again now.
    pub fn wake(&mut self, class: ClassId) {
        self.queue.wake(class);
    }

    /// Has it try again at `time`, if not before.
    pub fn wake_by(&mut self, class: ClassId, time: Time) {
        self.queue.wake_by(class, time);
    }

    /// Notes that its message may be out of date.
    pub fn outdate(&mut self, class: ClassId, now: Time) {
        self.queue.outdate_in_turn(class, now);
    }

    /// Activates the units for which `read` was made.
    pub fn read_changed(&mut self, read: Read) {
        self.queue.dissolve_readers(read);
    }

    /// Activates the units whose time has come.
    pub fn tick(&mut self, now: Time) {
        self.queue.tick(now);
    }

    /// Drops the classes that have no unit, without waiting for their time.
    pub fn drop_empty_classes(&mut self) {
        self.queue.drop_empty_classes();
    }
}
