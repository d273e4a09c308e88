//! A line on the terminal that shows how far long work has come.

use std::fmt::Display;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget};

use crate::printable;

/// Shows what is being done, once the work has lasted long enough to wonder. The line is erased when this is dropped.
pub struct Progress {
    line: ProgressBar,
    started: Instant,
}

impl Progress {
    const PATIENCE: Duration = Duration::from_millis(400);

    /// On standard error, if that is a terminal.
    pub fn on_terminal() -> Self {
        Self::on(ProgressDrawTarget::stderr())
    }

    /// Nowhere.
    pub fn hidden() -> Self {
        Self::on(ProgressDrawTarget::hidden())
    }

    fn on(target: ProgressDrawTarget) -> Self {
        let line = ProgressBar::new_spinner();
        line.set_draw_target(target);
        Self { line, started: Instant::now() }
    }

    /// Shows `activity` at every 1,024th `count`, so that a hot loop can call it.
    #[inline]
    pub(crate) fn tick(&self, count: usize, activity: impl Display) {
        if count.is_multiple_of(1024) {
            self.show(activity);
        }
    }

    pub(crate) fn show(&self, activity: impl Display) {
        if !self.line.is_hidden() && self.started.elapsed() > Self::PATIENCE {
            self.line.set_message(printable(&activity.to_string()));
            self.line.tick();
        }
    }

    /// Erases the line.
    pub fn clear(&self) {
        self.line.finish_and_clear();
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
