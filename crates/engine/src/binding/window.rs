//! How many bindings and reservations may be written at once.
//!
//! A small window keeps decisions fresh, and lets an urgent pod wait behind few others. But behind a slow admission
//! webhook it would set the pace. So while replies are slow, the window takes the size at which requests just begin
//! to queue in the server. It is judged once a *round*: a window's worth of replies.

use std::time::Duration;

use crate::protocol::Time;

/// At this latency the smallest window keeps a server busy.
const QUICK: Duration = Duration::from_millis(10);

/// The smallest window serves until the mean reply takes this long, or even the fastest takes half as long.
const SLOW: Duration = Duration::from_millis(40);

/// The mean latency that is aimed at, as a multiple of the unloaded one. Some requests must queue, or the server idles.
const QUEUEING: f64 = 1.5;

/// While the mean latency is below this multiple of the unloaded one, hardly any request queues, and the window doubles.
const HARDLY_QUEUEING: f64 = 1.25;

/// The first growth is a leap, but only as far as replies would take this long if no further slot helped.
const RISKED_LATENCY: Duration = Duration::from_secs(1);

/// After this long with nothing open, what was learnt about the server is dropped.
const IDLE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Window {
    least: usize,
    most: usize,
    size: usize,
    open: usize,
    last_reply: Time,
    /// The lowest mean latency of any round since the last two at the least size.
    unloaded: Duration,
    /// The mean latency of the round before this one.
    last_latency: Duration,
    /// The first round at a new size is not judged: it holds replies from the size before, and opens connections.
    has_grown: bool,
    /// The window has not grown yet, nor has the server pushed back.
    may_leap: bool,
    round: Round,
}

#[derive(Default)]
struct Round {
    replies: u32,
    latencies: Duration,
    fastest: Option<Duration>,
    was_full: bool,
    was_pushed_back: bool,
}

impl Window {
    pub fn new(least: usize, most: usize) -> Self {
        Self { least, most, size: least, has_grown: true, may_leap: true, ..Self::default() }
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
        self.may_leap &= !is_pushback;
        if is_pushback && !std::mem::replace(&mut self.round.was_pushed_back, true) {
            self.size = (self.size / 2).max(self.least);
        }
        self.round.replies = self.round.replies.saturating_add(1);
        self.round.latencies = self.round.latencies.saturating_add(latency);
        self.round.fastest = Some(self.round.fastest.map_or(latency, |fastest| fastest.min(latency)));
        if self.round.replies as usize >= self.size {
            self.end_round();
        }
    }

    fn end_round(&mut self) {
        let Round { replies, latencies, fastest, was_full, was_pushed_back } = std::mem::take(&mut self.round);
        let (latency, fastest) = (latencies / replies, fastest.unwrap_or_default());
        // A server that has become slower for good drives the window to its least size, and is measured anew there.
        let before = std::mem::replace(&mut self.last_latency, latency);
        self.unloaded = latency.min(if self.size == self.least { before } else { self.unloaded });
        if std::mem::take(&mut self.has_grown) {
            return;
        }
        let is_slow = self.unloaded >= SLOW || self.unloaded.min(fastest) >= SLOW / 2;
        let factor = if was_full && is_slow && !was_pushed_back { self.growth(latency, fastest) } else { 0.75 };
        let size = ((self.size as f64 * factor).round() as usize).clamp(self.least, self.most);
        self.has_grown = size > self.size;
        self.may_leap &= !self.has_grown;
        self.size = size;
    }

    /// What to multiply the size by, after a full round with this mean latency and this fastest reply.
    fn growth(&self, latency: Duration, fastest: Duration) -> f64 {
        let headroom = QUEUEING * self.unloaded.div_duration_f64(latency);
        if self.may_leap && headroom >= 1.0 {
            // Every round is slow here, so small steps would take most of a backlog to reach a useful size.
            fastest.div_duration_f64(QUICK).min(RISKED_LATENCY.div_duration_f64(latency)).max(2.0)
        } else if latency < self.unloaded.mul_f64(HARDLY_QUEUEING) {
            2.0
        } else {
            headroom.max(0.5)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fills the window once, and returns its size. `latency` gives the milliseconds of a reply, from its number and
    /// that of the open requests. Above `most_open` the server pushes back.
    fn round(window: &mut Window, latency: impl Fn(u64, u64) -> u64, most_open: usize) -> usize {
        let open = window.free_slots();
        (0..open).for_each(|_| window.take_slot(Time::ZERO));
        for number in 0..open {
            window.free_slot(Time::ZERO);
            window.observe(Duration::from_millis(latency(number as u64, open as u64)), number >= most_open);
        }
        open
    }

    /// The window's largest size in the later of many rounds, where latency follows from the open requests.
    fn settle(window: &mut Window, latency: impl Fn(u64) -> u64, most_open: usize) -> usize {
        (0..40).map(|_| round(window, |_, open| latency(open), most_open)).skip(20).max().unwrap()
    }

    fn first_sizes<const N: usize>(latency: fn(u64, u64) -> u64) -> [usize; N] {
        let mut window = Window::new(16, 256);
        std::array::from_fn(|_| round(&mut window, latency, usize::MAX))
    }

    #[test]
    fn it_grows_only_while_that_gets_more_through() {
        let settled = |latency: fn(u64) -> u64| settle(&mut Window::new(16, 256), latency, usize::MAX);
        assert_eq!(settled(|_| 5), 16, "a quick server");
        assert_eq!(settled(|_| 100), 256, "a slow webhook");
        assert!(settled(|open| 3 * open) <= 40, "a server that is short of CPU");
        assert!((60..=100).contains(&settled(|open| 50.max(open))), "a slow webhook, and 1,000 writes a second");
    }

    #[test]
    fn the_first_growth_is_a_leap_that_risks_a_second_of_latency_at_most() {
        assert_eq!(first_sizes(|_, _| 100), [16, 16, 160, 160]);
        assert_eq!(
            first_sizes(|number, _| 100 * (number + 1)),
            [16, 16, 32, 32],
            "a webhook that serves one at a time"
        );
        assert_eq!(first_sizes(|_, _| 2000), [16, 16, 32, 32]);
        assert_eq!(first_sizes(|_, open| 20 * open), [16, 16, 50, 50, 25], "a queue that never empties");
    }

    #[test]
    fn after_the_leap_it_doubles_until_requests_queue() {
        assert_eq!(first_sizes(|_, open| 40.max(open / 3)), [16, 16, 64, 64, 128, 128, 256, 256, 181]);
    }

    #[test]
    fn it_grows_behind_a_webhook_whose_replies_vary() {
        let dice = std::cell::RefCell::new(fastrand::Rng::with_seed(1));
        let varied = |millis: std::ops::Range<u64>| {
            settle(&mut Window::new(16, 256), |_| dice.borrow_mut().u64(millis.clone()), usize::MAX)
        };
        assert_eq!([varied(3..200), varied(25..35), varied(3..50)], [256, 256, 16]);
    }

    #[test]
    fn it_follows_a_server_that_has_become_slower() {
        let mut window = Window::new(16, 256);
        for (millis, size) in [(5, 16), (100, 256), (400, 256)] {
            assert_eq!(settle(&mut window, |_| millis, usize::MAX), size, "at {millis} ms");
        }
    }

    #[test]
    fn one_slow_round_does_not_make_it_grow() {
        let mut window = Window::new(16, 256);
        for millis in [150, 15, 15, 60, 15] {
            round(&mut window, |_, _| millis, usize::MAX);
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
