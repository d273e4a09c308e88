//! The units that are ready to be tried, in one line for each of a plugin's queues and one for the rest.

use stowage_framework::QueueId;

use super::Order;
use super::line::Line;

#[derive(Default)]
struct QueueLine {
    units: Line,
    is_touched: bool,
}

#[derive(Default)]
pub(super) struct ActiveUnits {
    unqueued: Line,
    lines: Vec<QueueLine>,
    /// The queues whose first unit may have changed.
    touched: Vec<QueueId>,
    len: usize,
}

impl ActiveUnits {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn reserve(&mut self, more: usize) {
        self.unqueued.reserve(more);
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The unit must not be active.
    pub fn insert(&mut self, order: Order) {
        self.line_mut(order.queue).insert(order);
        self.len += 1;
    }

    pub fn remove(&mut self, order: &Order) -> bool {
        let was_there = self.line_mut(order.queue).remove(order);
        self.len -= usize::from(was_there);
        was_there
    }

    pub fn first_of(&self, queue: QueueId) -> Option<Order> {
        self.lines.get(queue.0 as usize)?.units.first()
    }

    /// Takes the first unit of the queue that was `picked`, or the first that is in no queue if that is earlier.
    pub fn pop(&mut self, picked: Option<QueueId>) -> Option<Order> {
        let is_any_queued = self.len > self.unqueued.len();
        // A unit must not be stranded by a plugin that picks badly, or by a queue that has gone while it backed off.
        let any = || self.lines.iter().filter_map(|line| line.units.first()).min();
        let queued = is_any_queued.then(|| picked.and_then(|queue| self.first_of(queue)).or_else(any)).flatten();
        let queue =
            queued.filter(|queued| self.unqueued.first().is_none_or(|other| *queued < other)).and_then(|it| it.queue);
        let first = self.line_mut(queue).pop_first()?;
        self.len -= 1;
        Some(first)
    }

    /// A queue whose first unit may have changed since it was last given.
    pub fn take_touched(&mut self) -> Option<QueueId> {
        let queue = self.touched.pop()?;
        self.lines[queue.0 as usize].is_touched = false;
        Some(queue)
    }

    #[inline]
    fn line_mut(&mut self, queue: Option<QueueId>) -> &mut Line {
        let Some(queue) = queue else { return &mut self.unqueued };
        let at = queue.0 as usize;
        if self.lines.len() <= at {
            self.lines.resize_with(at + 1, QueueLine::default);
        }
        if !std::mem::replace(&mut self.lines[at].is_touched, true) {
            self.touched.push(queue);
        }
        &mut self.lines[at].units
    }
}
