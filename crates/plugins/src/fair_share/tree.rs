//! The queues as a tree.

use std::collections::BTreeSet;
use std::time::Duration;

use ahash::HashMap;
use smallvec::SmallVec;
use stowage_model::{Name, Queue, QueueSpec, Quota, Resources};

/// Stands for the whole cluster. It is the parent of the queues that name none, and holds the pods that are in no queue.
pub(super) const ROOT: usize = 0;

/// The most levels of queues.
const MOST_LEVELS: usize = 16;

#[derive(Default)]
pub(super) struct Branch {
    pub name: Name,
    pub spec: QueueSpec,
    /// The queues from the top down to this one. It is empty for the root, and for a queue with a `fault`.
    pub path: SmallVec<[usize; 4]>,
    pub children: Vec<usize>,
    /// Its own, raised to the sum of its children's, and without zeros.
    pub guarantee: Quota,
    /// The longest on its path.
    pub min_runtime: Duration,
    /// Some queue on its path has a limit.
    pub is_limited: bool,
    /// Why it is not part of the tree.
    pub fault: Option<String>,
}

pub(super) struct Tree {
    branches: Vec<Branch>,
    by_name: HashMap<Name, usize>,
    /// Each distinct `minRuntime` but 0.
    min_runtimes: BTreeSet<Duration>,
    counts_pods: bool,
}

impl Tree {
    pub fn new(queues: &[&Queue]) -> Self {
        let branch = |it: &&Queue| Branch { name: it.meta.name.clone(), spec: it.spec.clone(), ..Branch::default() };
        let branches: Vec<_> = std::iter::once(Branch::default()).chain(queues.iter().map(branch)).collect();
        let mut quotas = queues.iter().flat_map(|queue| queue.spec.limit.iter().chain(&queue.spec.guarantee));
        let mut tree = Self {
            by_name: branches.iter().enumerate().skip(1).map(|(at, branch)| (branch.name.clone(), at)).collect(),
            min_runtimes: queues.iter().map(|it| it.spec.min_runtime).filter(|it| !it.is_zero()).collect(),
            counts_pods: quotas.any(|(resource, _)| resource.as_str() == "pods"),
            branches,
        };
        for queue in 1..tree.len() {
            match tree.find_path(queue) {
                Ok(path) => tree.attach(queue, path),
                Err(fault) => tree.branches[queue].fault = Some(fault),
            }
        }
        tree.raise_guarantee(ROOT);
        tree
    }

    /// How many queues there are, with the root.
    pub fn len(&self) -> usize {
        self.branches.len()
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn parent(&self, queue: usize) -> usize {
        self[queue].path.iter().rev().nth(1).copied().unwrap_or(ROOT)
    }

    pub fn siblings(&self, queue: usize) -> impl Iterator<Item = usize> {
        self[self.parent(queue)].children.iter().copied().filter(move |other| *other != queue)
    }

    /// A queue and its descendants, each parent before its children.
    pub fn subtree(&self, queue: usize) -> impl Iterator<Item = usize> {
        let mut stack: SmallVec<[usize; 8]> = smallvec::smallvec![queue];
        std::iter::from_fn(move || stack.pop().inspect(|next| stack.extend(self[*next].children.iter().rev().copied())))
    }

    /// Every queue: the tree, and then those that are not part of it.
    pub fn listed(&self) -> impl Iterator<Item = usize> {
        self.subtree(ROOT).skip(1).chain((1..self.len()).filter(|queue| self[*queue].fault.is_some()))
    }

    pub fn min_runtimes(&self) -> impl Iterator<Item = Duration> {
        self.min_runtimes.iter().copied()
    }

    /// Whether some guarantee or limit is on the number of pods.
    pub fn counts_pods(&self) -> bool {
        self.counts_pods
    }

    fn find_path(&self, queue: usize) -> Result<SmallVec<[usize; 4]>, String> {
        let mut path: SmallVec<[usize; 4]> = smallvec::smallvec![queue];
        while let Some(name) = &self[path[0]].spec.parent {
            let parent = self.find(name).ok_or_else(|| format!("its ancestor {name} does not exist"))?;
            if path.contains(&parent) {
                return Err(format!("its ancestors form a cycle through {name}"));
            } else if path.len() == MOST_LEVELS {
                return Err(format!("it is more than {MOST_LEVELS} levels deep"));
            }
            path.insert(0, parent);
        }
        Ok(path)
    }

    fn attach(&mut self, queue: usize, path: SmallVec<[usize; 4]>) {
        self.branches[queue].min_runtime = path.iter().map(|it| self[*it].spec.min_runtime).max().unwrap_or_default();
        self.branches[queue].is_limited = path.iter().any(|it| !self[*it].spec.limit.is_empty());
        self.branches[queue].path = path;
        let parent = self.parent(queue);
        self.branches[parent].children.push(queue);
    }

    fn raise_guarantee(&mut self, queue: usize) -> Resources {
        let mut raised = Resources::default();
        for child in self[queue].children.clone() {
            raised += &self.raise_guarantee(child);
        }
        for (resource, own) in &self[queue].spec.guarantee {
            raised.raise(resource, *own);
        }
        self.branches[queue].guarantee = raised.iter().collect();
        raised
    }
}

impl std::ops::Index<usize> for Tree {
    type Output = Branch;

    fn index(&self, queue: usize) -> &Branch {
        &self.branches[queue]
    }
}
