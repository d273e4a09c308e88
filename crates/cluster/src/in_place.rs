//! Lets the thread that ends a task's wait carry that task on, in place of waking the task's own thread.
//!
//! On a busy machine a thread that has just run may wait milliseconds for its next turn. If the engine's thread handed a
//! ruling back to the webhook's thread to be sent, the review would suffer that wait.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::coop::unconstrained;

tokio::task_local! {
    static IN_PLACE: Waker;
}

struct SharedTask {
    /// It is gone once it has ended or was cancelled.
    future: Mutex<Option<BoxFuture<'static, ()>>>,
    /// The ordinary waker, which schedules the task on its own runtime. Every wait outside [`resume_in_place`] uses it.
    at_home: Waker,
    runtime: Handle,
}

impl SharedTask {
    fn poll(&self, future: &mut Option<BoxFuture<'static, ()>>) -> Poll<()> {
        if let Some(running) = future {
            // A timer that it sets must not depend on the runtime of the thread that happens to poll it.
            let _entered = self.runtime.enter();
            ready!(running.poll_unpin(&mut Context::from_waker(&self.at_home)));
            *future = None;
        }
        Poll::Ready(())
    }
}

impl Wake for SharedTask {
    fn wake(self: Arc<Self>) {
        let is_pending = self.future.try_lock().is_some_and(|mut future| {
            // Otherwise it would draw on the waking task's cooperative budget, and tokio would put it off once that is spent.
            unconstrained(poll_fn(|_| self.poll(&mut future))).now_or_never().is_none()
        });
        if !is_pending {
            self.at_home.wake_by_ref();
        }
    }
}

/// The future holds a waker that holds the future, so it must be dropped by hand.
struct CancelOnDrop(Arc<SharedTask>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.future.lock().take();
    }
}

/// Runs `future`, within which [`resume_in_place`] takes effect.
///
/// Spawn this directly: it takes the task's waker once, so it must not be polled with another later.
pub(crate) async fn allow_resuming_in_place(future: impl Future<Output = ()> + Send + 'static) {
    let at_home = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let task = Arc::new(SharedTask { future: Mutex::default(), at_home, runtime: Handle::current() });
    let _cancel = CancelOnDrop(task.clone());
    *task.future.lock() = Some(IN_PLACE.scope(task.clone().into(), future).boxed());
    poll_fn(|_| task.poll(&mut task.future.lock())).await;
}

/// Waits for `event`. Whoever causes it then runs this task as far as its next wait, so that stretch must be short.
pub(crate) async fn resume_in_place<F: Future + Unpin>(event: F) -> F::Output {
    // Once a task's budget is spent, tokio calls its waker from inside the scheduler, where polling the task could panic.
    let mut event = unconstrained(event);
    poll_fn(|cx| {
        let waker = IN_PLACE.try_get().unwrap_or_else(|_| cx.waker().clone());
        event.poll_unpin(&mut Context::from_waker(&waker))
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use tokio::sync::oneshot;
    use tokio::task::coop::{consume_budget, has_budget_remaining};
    use tokio::task::yield_now;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_waking_thread_runs_the_task_as_far_as_its_next_wait() {
        for waits_again in [false, true] {
            let ((send, event), (report, threads)) = (oneshot::channel(), std::sync::mpsc::channel());
            let task = tokio::spawn(allow_resuming_in_place(async move {
                resume_in_place(event).await.unwrap();
                report.send(thread::current().id()).unwrap();
                if waits_again {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    report.send(thread::current().id()).unwrap();
                }
            }));
            yield_now().await;
            let waking = thread::spawn(|| send.send(()).map(|()| thread::current().id())).join().unwrap().unwrap();
            task.await.unwrap();
            let own = waits_again.then(|| thread::current().id());
            assert_eq!((threads.recv().ok(), threads.recv().ok()), (Some(waking), own));
        }
    }

    #[tokio::test]
    async fn a_waking_task_that_has_spent_its_budget_still_runs_it() {
        let ((send, event), (report, reports)) = (oneshot::channel(), std::sync::mpsc::channel());
        tokio::spawn(allow_resuming_in_place(resume_in_place(event).map(move |it| report.send(it).unwrap())));
        yield_now().await;
        while has_budget_remaining() {
            consume_budget().await;
        }
        send.send(7).unwrap();
        assert_eq!(reports.try_recv(), Ok(Ok(7)));
    }

    #[tokio::test]
    async fn an_event_that_comes_while_the_task_runs_is_not_lost() {
        let (send, event) = oneshot::channel();
        let task = allow_resuming_in_place(async {
            assert_eq!(tokio::join!(biased; resume_in_place(event), async { send.send(7) }), (Ok(7), Ok(())));
        });
        tokio::spawn(task).await.unwrap();
    }

    #[tokio::test]
    async fn a_cancelled_task_lets_go_of_what_it_holds() {
        let (send, event) = oneshot::channel::<()>();
        let task = tokio::spawn(allow_resuming_in_place(resume_in_place(event).map(drop)));
        yield_now().await;
        task.abort();
        assert!(task.await.is_err() && send.is_closed());
    }
}
