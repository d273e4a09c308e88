//! A queue of jobs, and as many workers as it needs, up to a limit. An idle queue has no task.
//!
//! A queue's length is bounded by whoever fills it: all but events have at most one job for each pod.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::supervisor::Supervisor;

/// How many requests a queue has in flight at most, unless it says otherwise.
pub(super) const WORKERS: usize = 8;

pub(super) trait Job: Send + Sized + 'static {
    /// What all jobs of this type share.
    type Context: Send + Sync + 'static;

    /// The name of its workers, for the message if one panics.
    const WORKER: &'static str;

    fn run(self, context: &Arc<Self::Context>) -> impl Future<Output = ()> + Send;

    /// Whether the queue should use only one worker for now, to leave the server to more urgent jobs.
    fn yields(_context: &Self::Context, _queued: usize) -> bool {
        false
    }
}

pub(super) struct WorkQueue<J> {
    max_workers: usize,
    supervisor: Supervisor,
    state: Mutex<State<J>>,
}

struct State<J> {
    jobs: VecDeque<J>,
    workers: usize,
}

impl<J: Job> WorkQueue<J> {
    pub(super) fn new(max_workers: usize, supervisor: &Supervisor) -> Arc<Self> {
        Arc::new(Self {
            max_workers,
            supervisor: supervisor.clone(),
            state: Mutex::new(State { jobs: VecDeque::new(), workers: 0 }),
        })
    }

    pub(super) fn push(self: &Arc<Self>, context: &Arc<J::Context>, job: J) {
        self.enqueue(job);
        self.start(context);
    }

    /// Adds a job, which may wait until [`WorkQueue::start`] is called.
    pub(super) fn enqueue(&self, job: J) {
        self.state.lock().jobs.push_back(job);
    }

    /// Starts the workers that are missing.
    pub(super) fn start(self: &Arc<Self>, context: &Arc<J::Context>) {
        let mut state = self.state.lock();
        while state.workers < self.allowed(context, &state)
            && let Some(first) = state.jobs.pop_front()
        {
            state.workers += 1;
            let queue = self.clone();
            let context = context.clone();
            self.supervisor.spawn(J::WORKER, async move {
                let mut next = Some(first);
                while let Some(job) = next {
                    job.run(&context).await;
                    next = queue.next_or_retire(&context);
                }
            });
        }
    }

    /// How many jobs wait or run.
    pub(super) fn load(&self) -> usize {
        let state = self.state.lock();
        state.jobs.len() + state.workers
    }

    fn allowed(&self, context: &J::Context, state: &State<J>) -> usize {
        if J::yields(context, state.jobs.len()) { 1 } else { self.max_workers }
    }

    fn next_or_retire(&self, context: &J::Context) -> Option<J> {
        let mut state = self.state.lock();
        let next = if state.workers > self.allowed(context, &state) { None } else { state.jobs.pop_front() };
        if next.is_none() {
            state.workers -= 1;
        }
        if state.workers == 0 {
            state.jobs.shrink_to(2 * WORKERS);
        }
        next
    }
}
