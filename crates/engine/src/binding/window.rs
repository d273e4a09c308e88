//! How many bindings and reservations may be written at once.
//!
//! A small window keeps decisions fresh, and lets an urgent pod wait behind few others. But behind a slow admission
//! webhook it would set the pace. So it grows while replies are slow and more requests do not make them slower, and
//! shrinks when they do, or when the server asks for a pause. It is judged once a *round*: a window's worth of replies.

use std::time::Duration;

use crate::protocol::Time;

/// With quicker replies than this, the smallest window serves.
const SLOW: Duration = Duration::from_millis(40);

/// After this long with nothing open, what was learnt about the server is dropped.
const IDLE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Window {
    least: usize,
    most: usize,
    size: usize,
    open: usize,
    last_reply: Time,
    /// The mean latency when the window was last at its least, or any lower one since.
    unloaded: Duration,
    /// One round at this size has suggested that more would help. A second must agree, since the first also holds
    /// replies from the size before, and every further slot costs a connection.
    awaits_second_round: bool,
    round: Round,
}

#[derive(Default)]
struct Round {
    replies: u32,
    latencies: Duration,
    was_full: bool,
    was_pushed_back: bool,
}

impl Window {
    pub fn new(least: usize, most: usize) -> Self {
        Self { least, most, size: least, ..Self::default() }
    }

    pub fn free_slots(&self) -> usize {
        self.size.saturating_sub(self.open)
    }

    pub fn take_slot(&mut self, now: Time) {
        if self.open == 0 && now > self.last_reply + IDLE {
            *self = Self::new(self.least, self.most);
        }
        self.open += 1;
        self.round.was_full |= self.open >= self.size;
    }

    pub fn free_slot(&mut self, now: Time) {
        self.open -= 1;
        self.last_reply = now;
    }

    /// Learns from the reply to a binding. `is_pushback` says that the server was overloaded, or did not answer.
    pub fn observe(&mut self, latency: Duration, is_pushback: bool) {
        if is_pushback && !std::mem::replace(&mut self.round.was_pushed_back, true) {
            self.size = (self.size / 2).max(self.least);
        }
        self.round.replies = self.round.replies.saturating_add(1);
        self.round.latencies = self.round.latencies.saturating_add(latency);
        if self.round.replies as usize >= self.size {
            self.end_round();
        }
    }

    fn end_round(&mut self) {
        let Round { replies, latencies, was_full, was_pushed_back } = std::mem::take(&mut self.round);
        let latency = latencies / replies;
        self.unloaded = if self.size == self.least { latency } else { self.unloaded.min(latency) };
        // It never stands still, so a server that has become slower for good is measured anew at the least size.
        let more_would_help =
            was_full && !was_pushed_back && (SLOW..=self.unloaded + self.unloaded / 4).contains(&latency);
        self.awaits_second_round = more_would_help && !self.awaits_second_round;
        let size = match (more_would_help, self.awaits_second_round) {
            (true, true) => self.size,
            (true, false) => self.size.saturating_mul(2),
            (false, _) => self.size - self.size / 4,
        };
        self.size = size.clamp(self.least, self.most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps the window full for some rounds against a server whose latency, in milliseconds, follows from the open
    /// requests. Above `most_open` it pushes back. Returns the window's largest size in the later rounds.
    fn settle(window: &mut Window, latency: impl Fn(u64) -> u64, most_open: usize) -> usize {
        let sizes = (0..40).map(|_| {
            let open = window.free_slots();
            (0..open).for_each(|_| window.take_slot(Time::ZERO));
            for number in 0..open {
                window.free_slot(Time::ZERO);
                window.observe(Duration::from_millis(latency(open as u64)), number >= most_open);
            }
            open
        });
        sizes.skip(20).max().unwrap()
    }

    #[test]
    fn it_grows_only_while_that_gets_more_through() {
        let settled = |latency: fn(u64) -> u64| settle(&mut Window::new(16, 256), latency, usize::MAX);
        assert_eq!(settled(|_| 5), 16, "a quick server");
        assert_eq!(settled(|_| 100), 256, "a slow webhook");
        assert!(settled(|open| 3 * open) <= 40, "a server that is short of CPU");
    }

    #[test]
    fn one_slow_round_does_not_make_it_grow() {
        let mut window = Window::new(16, 256);
        for millis in [150, 20, 20, 60, 20] {
            (0..16).for_each(|_| window.take_slot(Time::ZERO));
            for _ in 0..16 {
                window.free_slot(Time::ZERO);
                window.observe(Duration::from_millis(millis), false);
            }
            assert_eq!(window.free_slots(), 16, "after a round of {millis} ms");
        }
    }

    #[test]
    fn it_shrinks_for_pushback_for_a_quick_server_and_after_a_rest() {
        let mut window = Window::new(16, 256);
        assert!(settle(&mut window, |_| 100, 40) < 128);
        assert_eq!(settle(&mut window, |_| 100, usize::MAX), 256);
        assert_eq!(settle(&mut window, |_| 5, usize::MAX), 16);

        assert_eq!(settle(&mut window, |_| 100, usize::MAX), 256);
        window.take_slot(2 * IDLE);
        assert_eq!(window.free_slots(), 15);
    }
}
