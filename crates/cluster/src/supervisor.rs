//! Owns every task of a runtime, so that none outlives a stop and no panic goes unseen.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

/// Starts and stops tasks. Clones are the same supervisor.
#[derive(Clone)]
pub(crate) struct Supervisor(Arc<Shared>);

struct Shared {
    /// None once stopped, so that no task can be added to a set that is being stopped.
    tasks: Mutex<Option<JoinSet<()>>>,
    panicked: watch::Sender<Option<&'static str>>,
}

impl Supervisor {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Shared { tasks: Mutex::new(Some(JoinSet::new())), panicked: watch::Sender::new(None) }))
    }

    /// Starts `task` on the current runtime, unless [`Supervisor::stop`] has been called.
    pub(crate) fn spawn(
        &self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Option<AbortHandle> {
        let shared = self.0.clone();
        let guarded = AssertUnwindSafe(task).catch_unwind().map(move |result| {
            if result.is_err() {
                shared.panicked.send_replace(Some(name));
            }
        });
        let mut tasks = self.0.tasks.lock();
        let tasks = tasks.as_mut()?;
        while tasks.try_join_next().is_some() {}
        Some(tasks.spawn(guarded))
    }

    /// Waits for a task to panic, and returns its name.
    pub(crate) async fn panic(&self) -> &'static str {
        let mut panicked = self.0.panicked.subscribe();
        let name = panicked.wait_for(Option::is_some).await.ok().and_then(|name| *name);
        name.expect("the sender lives as long as the supervisor")
    }

    /// Cancels every task, and goes on taking new ones. On a runtime of one thread, none of them runs again.
    pub(crate) fn cancel_all(&self) {
        if let Some(tasks) = &mut *self.0.tasks.lock() {
            tasks.abort_all();
        }
    }

    /// Cancels every task and waits until each has been dropped.
    pub(crate) async fn stop(&self) {
        let tasks = self.0.tasks.lock().take();
        if let Some(mut tasks) = tasks {
            tasks.shutdown().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use futures::future::BoxFuture;

    use super::*;

    #[derive(Default)]
    struct TaskCounts {
        started: AtomicUsize,
        running: AtomicUsize,
    }

    struct Running(Arc<TaskCounts>);

    impl Drop for Running {
        fn drop(&mut self) {
            self.0.running.fetch_sub(1, SeqCst);
        }
    }

    /// A task that starts its successor and then never ends.
    fn chain_of_tasks(supervisor: Supervisor, counts: Arc<TaskCounts>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            counts.started.fetch_add(1, SeqCst);
            counts.running.fetch_add(1, SeqCst);
            let _running = Running(counts.clone());
            supervisor.spawn("link", chain_of_tasks(supervisor.clone(), counts));
            std::future::pending().await
        })
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 3)]
    async fn no_task_outlives_a_stop_that_races_with_spawning() {
        let mut finished = Vec::new();
        for round in 0..3000 {
            let (supervisor, counts) = (Supervisor::new(), Arc::<TaskCounts>::default());
            let (ours, counted) = (supervisor.clone(), counts.clone());
            let stopper = tokio::spawn(async move {
                for _ in 0..3 {
                    ours.spawn("link", chain_of_tasks(ours.clone(), counted.clone()));
                }
                while counted.started.load(SeqCst) < round % 8 {
                    tokio::task::yield_now().await;
                }
                ours.stop().await;
                (counted.running.load(SeqCst), counted.started.load(SeqCst))
            });
            let (running, started) = stopper.await.unwrap();
            assert_eq!(running, 0, "in round {round}");
            assert!(supervisor.spawn("late", async {}).is_none());
            finished.push((started, counts));
        }
        for (started, counts) in finished {
            assert_eq!(counts.started.load(SeqCst), started, "a task started after the stop");
        }
    }

    #[tokio::test]
    async fn a_panic_is_reported_by_name() {
        let supervisor = Supervisor::new();
        supervisor.spawn("calm", async {});
        supervisor.spawn("faulty", async { panic!("on purpose") });
        assert_eq!(supervisor.panic().await, "faulty");
    }
}
