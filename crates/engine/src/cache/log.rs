//! Which nodes changed, so that a column can catch up by visiting only those.

use stowage_framework::Slot;
use stowage_framework::facet::Mask;

/// How many changes there had been at some moment.
pub(crate) type Cursor = u64;

/// The latest changes: at least one for each slot, and at most twice that or 8,192.
#[derive(Debug, Default)]
pub(crate) struct ChangeLog {
    entries: Vec<(u32, Mask)>,
    dropped: Cursor,
    /// Where the log ended after each facet's last change.
    latest: [Cursor; Mask::COUNT],
    /// Where it ended after the last change on so many nodes that they were not listed, and all facets that had one.
    widespread: (Cursor, Mask),
}

impl ChangeLog {
    pub fn end(&self) -> Cursor {
        self.dropped + self.entries.len() as Cursor
    }

    pub fn record(&mut self, slot: Slot, facets: Mask, slots: usize) {
        let keep = slots.max(4096);
        if self.entries.len() >= 2 * keep {
            self.dropped += self.entries.drain(..keep).len() as Cursor;
        }
        self.entries.push((slot as u32, facets));
        let end = self.end();
        facets.numbers().for_each(|facet| self.latest[facet] = end);
    }

    /// Records that `facets` may have changed on any node.
    pub fn record_widespread(&mut self, facets: Mask, slots: usize) {
        self.record(0, facets, slots);
        self.widespread = (self.end(), self.widespread.1 | facets);
    }

    /// Whether none of `facets` has changed on any node since `cursor`.
    #[inline]
    pub fn is_quiet(&self, cursor: Cursor, facets: Mask) -> bool {
        facets.numbers().all(|facet| self.latest[facet] <= cursor)
    }

    /// The slots where one of `facets` changed since `cursor`, some perhaps twice; or `None` if they are more than
    /// `most`, or no longer known.
    pub fn since(&self, cursor: Cursor, facets: Mask, most: usize) -> Option<impl Iterator<Item = Slot>> {
        if cursor < self.widespread.0 && facets.meets(self.widespread.1) {
            return None;
        }
        let entries = &self.entries[cursor.checked_sub(self.dropped)? as usize..];
        let slots = entries.iter().filter(move |(_, changed)| changed.meets(facets)).map(|(slot, _)| *slot as Slot);
        (entries.len() <= most || slots.clone().count() <= most).then_some(slots)
    }
}

#[cfg(test)]
mod tests {
    use stowage_framework::Facets;
    use stowage_framework::facet::{Labels, Usage};

    use super::*;

    #[test]
    fn a_reader_sees_only_its_facets_until_it_falls_behind() {
        let mut log = ChangeLog::default();
        log.record(3, Labels::MASK, 10);
        log.record(4, Usage::MASK, 10);
        assert_eq!(log.since(0, Labels::MASK, 1).map(Iterator::collect), Some(vec![3]));
        assert!(log.since(0, Mask::ALL, 1).is_none());

        (0..10_000).for_each(|_| log.record(4, Usage::MASK, 10));
        assert!(log.since(0, Labels::MASK, usize::MAX).is_none());
        assert!(log.is_quiet(1, Labels::MASK) && !log.is_quiet(1, Usage::MASK));

        let before = log.end();
        log.record_widespread(Labels::MASK, 10);
        assert!(log.since(before, Labels::MASK, usize::MAX).is_none() && !log.is_quiet(before, Labels::MASK));
        assert_eq!(log.since(before, Usage::MASK, 1).map(Iterator::count), Some(0));
    }
}
