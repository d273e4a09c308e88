//! The time, as something that plugins read.

use std::cell::Cell;
use std::time::Duration;

/// The engine's time, and the earliest deadline that a plugin is waiting for. Both count from the Unix epoch.
///
/// Later deadlines are not kept. When the alarm rings, all who were waiting are asked again, and name theirs anew.
#[derive(Debug, Default)]
pub struct Clock {
    now: Duration,
    alarm: Cell<Option<Duration>>,
}

impl Clock {
    /// The time.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// When the alarm rings.
    pub fn alarm(&self) -> Option<Duration> {
        self.alarm.get()
    }

    /// Puts the alarm back as it was before a question from outside.
    pub fn restore_alarm(&self, alarm: Option<Duration>) {
        self.alarm.set(alarm);
    }

    /// Sets the time, and returns whether the alarm has rung.
    pub fn advance(&mut self, now: Duration) -> bool {
        self.now = now;
        self.alarm.get_mut().take_if(|alarm| *alarm <= now).is_some()
    }

    /// Has the alarm ring at `deadline`, if not before.
    pub(crate) fn ring_by(&self, deadline: Duration) {
        self.alarm.set(Some(self.alarm.get().map_or(deadline, |alarm| alarm.min(deadline))));
    }
}
