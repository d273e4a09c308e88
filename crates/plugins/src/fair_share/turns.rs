//! Which queue goes next: from the top of the tree down, the one whose next unit would leave it with the lowest share.

use stowage_framework::Head;
use stowage_model::{Pod, Resources, Uid};

use super::books::Books;
use super::tree::{ROOT, Tree};

/// The unit that is next in a queue or its descendants.
#[derive(Clone, Copy)]
struct Next {
    /// The queue that it is in.
    leaf: usize,
    /// The share that it would leave this queue with.
    share: f64,
    arrival: u64,
}

#[derive(Default)]
struct Turn {
    /// For a queue without children, the most important pod of its first unit, and that unit's arrival.
    head: Option<(Uid, u64)>,
    /// What that unit asks for.
    wanted: Resources,
    next: Option<Next>,
    /// How many queues have a head, of this one and its descendants.
    heads: usize,
    /// The books' version when `next` was found, or 0 if a head has changed since.
    version: u64,
}

/// By queue. A placement changes the queues on one path, and only those are compared with their siblings again.
pub(super) struct Turns(Vec<Turn>);

impl Turns {
    pub fn new(tree: &Tree) -> Self {
        Self((0..tree.len()).map(|_| Turn::default()).collect())
    }

    pub fn set_head(&mut self, queue: usize, head: Option<Head<'_>>, books: &Books) {
        let Some(turn) = self.0.get_mut(queue).filter(|_| books.tree()[queue].children.is_empty()) else { return };
        let old = std::mem::replace(&mut turn.head, head.map(|head| (head.pod.uid.clone(), head.arrival)));
        for &queue in books.tree()[queue].path.iter().chain(&[ROOT]) {
            self.0[queue].heads = self.0[queue].heads + usize::from(head.is_some()) - usize::from(old.is_some());
            self.0[queue].version = 0;
        }
    }

    pub fn pick(&mut self, books: &Books) -> Option<usize> {
        self.next_among_children(ROOT, books).map(|next| next.leaf)
    }

    fn next_among_children(&mut self, queue: usize, books: &Books) -> Option<Next> {
        if self.0[queue].heads == 0 {
            return None;
        }
        let candidates = books.tree()[queue].children.iter().filter_map(|child| self.next_in(*child, books));
        candidates.min_by(|a, b| a.share.total_cmp(&b.share).then(a.arrival.cmp(&b.arrival)))
    }

    #[inline]
    fn next_in(&mut self, queue: usize, books: &Books) -> Option<Next> {
        let turn = &self.0[queue];
        if turn.heads == 0 {
            return None;
        } else if turn.version < books.account(queue).changed.max(books.scarcity_changed()) {
            self.0[queue].next = self.find_next(queue, books);
            self.0[queue].version = books.version();
        }
        self.0[queue].next
    }

    fn find_next(&mut self, queue: usize, books: &Books) -> Option<Next> {
        let turn = &mut self.0[queue];
        let next = match &turn.head {
            Some((uid, arrival)) => {
                turn.wanted = books.entry_of(uid).map(|entry| books.wanted_by(entry).into_owned()).unwrap_or_default();
                Next { leaf: queue, share: f64::INFINITY, arrival: *arrival }
            }
            None => self.next_among_children(queue, books)?,
        };
        let share = if next.share == 0.0 { 0.0 } else { books.share_with(queue, &self.0[next.leaf].wanted) };
        Some(Next { share, ..next })
    }
}

/// See [`Accounts::starting_order`](stowage_framework::Accounts::starting_order).
pub(super) fn starting_order(units: &[&Pod], books: &Books) -> Vec<usize> {
    let tree = books.tree();
    // For each queue, its units and its descendants', each with the share that it would leave the queue with.
    let mut lists: Vec<Vec<(f64, usize)>> = vec![Vec::new(); tree.len()];
    for (at, pod) in units.iter().enumerate() {
        lists[books.queue_of(pod)].push((f64::INFINITY, at));
    }
    let top_down: Vec<_> = tree.subtree(ROOT).collect();
    for &queue in top_down.iter().rev() {
        lists[queue].sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        if queue == ROOT {
            break;
        }
        let mut more = Resources::default();
        for (share, at) in std::mem::take(&mut lists[queue]) {
            if let Some(entry) = books.entry(units[at]) {
                more += &*books.wanted_by(entry);
            }
            lists[tree.parent(queue)].push((if share == 0.0 { 0.0 } else { books.share_with(queue, &more) }, at));
        }
    }
    lists[ROOT].iter().map(|(_, at)| *at).collect()
}
