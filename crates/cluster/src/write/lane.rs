//! A queue of jobs, and as many workers as it needs, up to a limit. An idle lane has no task.
//!
//! A lane's length is bounded by whoever fills it: all but events have at most one job for each pod.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Writers;

pub(super) trait Job: Send + Sized + 'static {
    /// What its workers are called.
    const WORKER: &'static str;

    fn run(self, writers: &Arc<Writers>) -> impl Future<Output = ()> + Send;

    /// Whether one worker must do for now, with `queued` jobs waiting.
    fn yields(_writers: &Writers, _queued: usize) -> bool {
        false
    }
}

pub(super) struct Lane<J> {
    pub(super) width: usize,
    state: Mutex<State<J>>,
}

struct State<J> {
    queue: VecDeque<J>,
    workers: usize,
}

impl<J: Job> Lane<J> {
    pub(super) fn new(width: usize) -> Arc<Self> {
        Arc::new(Self { width, state: Mutex::new(State { queue: VecDeque::new(), workers: 0 }) })
    }

    pub(super) fn push(self: &Arc<Self>, writers: &Arc<Writers>, job: J) {
        self.enqueue(job);
        self.start(writers);
    }

    /// Adds a job, which may wait until [`Lane::start`] is called.
    pub(super) fn enqueue(&self, job: J) {
        self.state.lock().queue.push_back(job);
    }

    /// Starts the workers that are missing.
    pub(super) fn start(self: &Arc<Self>, writers: &Arc<Writers>) {
        let mut state = self.state.lock();
        while state.workers < self.allowed(writers, &state)
            && let Some(first) = state.queue.pop_front()
        {
            state.workers += 1;
            let (lane, shared) = (self.clone(), writers.clone());
            writers.tools.supervisor.spawn(J::WORKER, async move {
                let mut next = Some(first);
                while let Some(job) = next {
                    job.run(&shared).await;
                    next = lane.next_or_retire(&shared);
                }
            });
        }
    }

    /// The jobs that wait or run.
    pub(super) fn load(&self) -> usize {
        let state = self.state.lock();
        state.queue.len() + state.workers
    }

    fn allowed(&self, writers: &Writers, state: &State<J>) -> usize {
        if J::yields(writers, state.queue.len()) { 1 } else { self.width }
    }

    fn next_or_retire(&self, writers: &Writers) -> Option<J> {
        let mut state = self.state.lock();
        let next = if state.workers > self.allowed(writers, &state) { None } else { state.queue.pop_front() };
        if next.is_none() {
            state.workers -= 1;
        }
        if state.workers == 0 {
            state.queue.shrink_to(self.width);
        }
        next
    }
}
