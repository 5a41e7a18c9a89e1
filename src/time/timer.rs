//! A timer that is optimized for deadlines that do not expire.
//!
//! Registering a [`Sleep`] with Tokio and deregistering it acquires the runtime's timer lock twice,
//! which costs more than the rest of a successful call. A completed call therefore returns its
//! `Sleep`, still registered, to a bounded thread-local pool. The next call usually has a later
//! deadline, so it only replaces the waker, and resets the `Sleep` if that fires early.

use std::cell::RefCell;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use tokio::runtime::{self, Handle};
use tokio::task::coop;
use tokio::time::{Sleep, sleep_until};

use super::blocking;
use super::timestamp::Timestamp;
use crate::sync::unwind;

/// The maximum number of idle sleeps per thread. Further sleeps are dropped.
const MAX_POOL_SIZE: usize = 4096;

thread_local! {
    /// The idle sleeps of this thread, which all belong to the same runtime.
    #[expect(clippy::vec_box, reason = "sleeps move in and out as pointers")]
    static POOL: RefCell<Vec<Box<PooledSleep>>> = const { RefCell::new(Vec::new()) };
}

/// Wakes a task at a deadline. A Tokio runtime is required only when a finite deadline is polled.
#[derive(Default)]
pub(crate) struct Timer(Option<Box<PooledSleep>>);

impl Timer {
    /// Returns `Ready` once `deadline` is reached. Each poll may pass a different `deadline`.
    #[inline]
    pub(crate) fn poll_until(&mut self, deadline: Timestamp, cx: &mut Context<'_>) -> Poll<()> {
        if deadline == Timestamp::MAX {
            return Poll::Pending;
        }
        if blocking::is_active() {
            return blocking::poll_until(deadline);
        }
        let sleep = match &mut self.0 {
            Some(sleep) if !sleep.is_on_other_runtime() => sleep,
            slot => slot.insert(PooledSleep::acquire(deadline)),
        };
        sleep.poll_until(deadline, cx)
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        if let Some(sleep) = self.0.take() {
            sleep.return_to_pool();
        }
    }
}

/// A `Sleep` that is reused across calls, with its current deadline and its runtime.
struct PooledSleep {
    sleep: Pin<Box<Sleep>>,
    deadline: Timestamp,
    runtime: runtime::Id,
}

impl PooledSleep {
    /// Takes a sleep from the pool, which keeps its previous deadline, or creates one for
    /// `deadline`.
    fn acquire(deadline: Timestamp) -> Box<Self> {
        let runtime = Handle::current().id();
        match POOL.try_with(|pool| pool.borrow_mut().pop()).ok().flatten() {
            Some(sleep) if sleep.runtime == runtime => sleep,
            other => {
                if other.is_some() {
                    // This thread now runs another runtime. Clear the pool to release the old one.
                    drop(POOL.take());
                }
                let sleep = Box::pin(sleep_until(deadline.to_instant()));
                Box::new(Self { sleep, deadline, runtime })
            }
        }
    }

    /// Returns whether the current runtime differs from the runtime of this sleep. That runtime may
    /// be idle or shut down, so the sleep might never fire.
    fn is_on_other_runtime(&self) -> bool {
        Handle::try_current().is_ok_and(|current| current.id() != self.runtime)
    }

    fn return_to_pool(mut self: Box<Self>) {
        // A runtime that shuts down marks its sleeps as elapsed, and polling them then panics.
        if self.sleep.is_elapsed() || std::thread::panicking() {
            return;
        }
        // Replace the task's waker, which would otherwise keep the task's allocation alive.
        let clear_waker = || self.poll_sleep(&mut Context::from_waker(Waker::noop()));
        if unwind::catch(clear_waker).is_ok_and(|poll| poll.is_pending()) {
            let _ = POOL.try_with(|pool| {
                let mut pool = pool.borrow_mut();
                // Each sleep keeps its runtime's memory and file descriptors alive, so the pool
                // never mixes runtimes.
                let same_runtime = pool.last().is_none_or(|last| last.runtime == self.runtime);
                if same_runtime && pool.len() < MAX_POOL_SIZE {
                    pool.push(self);
                }
            });
        }
    }

    fn poll_until(&mut self, deadline: Timestamp, cx: &mut Context<'_>) -> Poll<()> {
        if deadline < self.deadline {
            self.reset(deadline);
        }
        loop {
            ready!(self.poll_sleep(cx));
            if self.deadline == deadline {
                return Poll::Ready(());
            }
            self.reset(deadline);
        }
    }

    fn reset(&mut self, deadline: Timestamp) {
        self.deadline = deadline;
        self.sleep.as_mut().reset(deadline.to_instant());
    }

    /// Polls outside Tokio's cooperative budget, so that a service that exhausts the budget cannot
    /// prevent its deadline from firing.
    fn poll_sleep(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        pin!(coop::unconstrained(self.sleep.as_mut())).poll(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::sync::Arc;
    use std::task::Wake;
    use std::time::Duration;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn build_paused_runtime() -> runtime::Runtime {
        runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
    }

    fn start_timer(timeout: Duration, waker: &Waker) -> Timer {
        let mut timer = Timer::default();
        let poll = timer.poll_until(Timestamp::now() + timeout, &mut Context::from_waker(waker));
        assert!(poll.is_pending());
        timer
    }

    async fn measure_time_to_fire(timeout: Duration) -> Duration {
        let start = Timestamp::now();
        let mut timer = Timer::default();
        poll_fn(|cx| timer.poll_until(start + timeout, cx)).await;
        Timestamp::now() - start
    }

    #[tokio::test(start_paused = true)]
    async fn reused_sleep_fires_on_time_after_an_earlier_or_later_deadline() {
        for previous_timeout in [SECOND, 5 * SECOND, 60 * SECOND] {
            drop(start_timer(previous_timeout, Waker::noop()));
            assert_eq!(measure_time_to_fire(5 * SECOND).await, 5 * SECOND);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn pooled_sleep_holds_no_waker() {
        struct Task;
        #[expect(clippy::manual_noop_waker, reason = "its references are counted")]
        impl Wake for Task {
            fn wake(self: Arc<Self>) {}
        }
        let task = Arc::new(Task);
        let timer = start_timer(SECOND, &task.clone().into());
        assert_eq!(Arc::strong_count(&task), 2);
        drop(timer);
        assert_eq!(Arc::strong_count(&task), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn the_pool_is_bounded() {
        drop(
            (0..3 * MAX_POOL_SIZE).map(|_| start_timer(SECOND, Waker::noop())).collect::<Vec<_>>(),
        );
        assert_eq!(POOL.with_borrow(Vec::len), MAX_POOL_SIZE);
    }

    #[test]
    fn sleeps_are_not_reused_across_runtimes() {
        let idle = build_paused_runtime();
        let busy = build_paused_runtime();
        idle.block_on(async { drop(start_timer(SECOND, Waker::noop())) });
        assert_eq!(busy.block_on(measure_time_to_fire(2 * SECOND)), 2 * SECOND);
    }

    #[tokio::test]
    async fn one_blocking_task_may_use_one_runtime_after_another() {
        let elapsed = tokio::task::spawn_blocking(|| {
            build_paused_runtime().block_on(async { drop(start_timer(SECOND, Waker::noop())) });
            build_paused_runtime().block_on(measure_time_to_fire(2 * SECOND))
        });
        assert_eq!(elapsed.await.unwrap(), 2 * SECOND);
    }

    #[test]
    fn a_timer_may_outlive_its_runtime() {
        let runtime = build_paused_runtime();
        let [retained, pooled] =
            runtime.block_on(async { [(); 2].map(|()| start_timer(SECOND, Waker::noop())) });
        drop(pooled);
        drop(runtime);
        drop(retained);
        assert_eq!(build_paused_runtime().block_on(measure_time_to_fire(SECOND)), SECOND);
    }
}
