//! Amounts over time.

use stowage_model::Resource;

use super::figures::in_units;
use super::history::PodHistory;

/// The mean of a sum of amounts in each of some equal steps of time, from time 0.
pub struct Timeline {
    step: i64,
    /// What the spans that cover whole steps add from each step on.
    changes: Vec<f64>,
    /// What the spans that begin or end within each step add to it alone.
    parts: Vec<f64>,
}

impl Timeline {
    pub fn new(step: i64, steps: usize) -> Self {
        Self { step, changes: vec![0.0; steps], parts: vec![0.0; steps] }
    }

    /// Adds `amount` from `start` until `end`, or for ever.
    pub fn add(&mut self, amount: f64, start: i64, end: Option<i64>) {
        self.add_from(amount, start.max(0));
        if let Some(end) = end {
            self.add_from(-amount, end.max(start).max(0));
        }
    }

    fn add_from(&mut self, amount: f64, time: i64) {
        let index = (time / self.step) as usize;
        if index < self.changes.len() {
            self.changes[index] += amount;
            self.parts[index] -= amount * (time % self.step) as f64 / self.step as f64;
        }
    }

    pub fn means(&self) -> impl Iterator<Item = f64> {
        let mut sum = 0.0;
        self.changes.iter().zip(&self.parts).map(move |(change, part)| {
            sum += change;
            (sum + part).max(0.0)
        })
    }
}

/// The mean use of `resource` in the time up to `end` during which some pod waited that started in the end.
/// It is none if none did.
pub fn use_while_waiting(pods: &[PodHistory], resource: &Resource, end: i64) -> Option<f64> {
    // Each is a time, a change in use, and a change in the number of pods that wait.
    let mut changes: Vec<(i64, f64, i64)> = Vec::new();
    for history in pods {
        let amount = in_units(resource, history.request(resource));
        for run in &history.runs {
            changes.extend([(run.start, amount, 0), (run.end.unwrap_or(end).max(run.start), -amount, 0)]);
        }
        for (from, to) in history.waits() {
            changes.extend(to.into_iter().flat_map(|to| [(from, 0.0, 1), (to, 0.0, -1)]));
        }
    }
    changes.sort_unstable_by_key(|(time, ..)| *time);
    let (mut used, mut waiting) = (0.0, 0);
    let (mut work, mut seconds) = (0.0, 0);
    for [(time, more_used, more_waiting), (next, ..)] in changes.array_windows() {
        used += more_used;
        waiting += more_waiting;
        if waiting > 0 {
            work += used * (next - time) as f64;
            seconds += next - time;
        }
    }
    (seconds > 0).then(|| work / seconds as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_means_are_those_of_counting_each_second() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut timeline = Timeline::new(7, 10);
        let mut by_second = [0.0; 70];
        for _ in 0..200 {
            let (amount, start) = (f64::from(random.u8(..9)), random.i64(-20..80));
            let end = random.bool().then(|| start + random.i64(0..30));
            timeline.add(amount, start, end);
            (start.max(0)..end.unwrap_or(70).min(70)).for_each(|second| by_second[second as usize] += amount);
        }
        for (mean, seconds) in timeline.means().zip(by_second.chunks(7)) {
            assert!((mean - seconds.iter().sum::<f64>() / 7.0).abs() < 1e-9);
        }
    }
}
