//! Times the ticks of a fixed-rate loop.

use std::future::poll_fn;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::time::{Timer, Timestamp};

/// Up to this period, a thread assists Tokio's timer. That timer rounds up to whole milliseconds,
/// which alone loses every second tick at 1 kHz.
const MAX_ASSISTED_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct Pacer {
    period: Duration,
    /// When the current tick was due, or when the next one is.
    due_at: Timestamp,
    missed_tick_count: u64,
    /// Follows paused time, which the thread cannot.
    timer: Timer,
    /// Asks the thread to wake a task after a delay. The thread exits when this is dropped.
    wake_requests: Option<mpsc::Sender<(Duration, Waker)>>,
}

impl Pacer {
    /// The first tick is due at once.
    pub(super) fn new(period: Duration) -> std::io::Result<Self> {
        let wake_requests = (period <= MAX_ASSISTED_PERIOD).then(spawn_timer_thread).transpose()?;
        let (due_at, timer) = (Timestamp::now(), Timer::default());
        Ok(Self { period, due_at, missed_tick_count: 0, timer, wake_requests })
    }

    /// Schedules the tick after one that took `duration`, and returns when it is due. The ticks that
    /// an overrun covers are left out.
    pub(super) fn schedule_next(&mut self, duration: Duration) -> Timestamp {
        let period_count = duration.as_nanos().div_ceil(self.period.as_nanos()).max(1);
        self.missed_tick_count = self.advance(period_count) - 1;
        self.due_at
    }

    /// Waits until the next tick is due. It always yields, so that other tasks can run.
    pub(super) async fn wait(&mut self) {
        if Timestamp::now() >= self.due_at {
            tokio::task::yield_now().await;
        }
        poll_fn(|cx| {
            let remaining = self.due_at - Timestamp::now();
            if remaining.is_zero() {
                return Poll::Ready(());
            }
            if let Some(wake_requests) = &self.wake_requests {
                let _ = wake_requests.send((remaining, cx.waker().clone()));
            }
            self.timer.poll_until(self.due_at, cx)
        })
        .await;
    }

    /// Leaves out the ticks whose whole period has passed, and returns how many were missed in all.
    pub(super) fn take_missed_tick_count(&mut self) -> u64 {
        let late_period_count =
            (Timestamp::now() - self.due_at).as_nanos() / self.period.as_nanos();
        self.advance(late_period_count).saturating_add(std::mem::take(&mut self.missed_tick_count))
    }

    fn advance(&mut self, period_count: u128) -> u64 {
        let nanos = u64::try_from(self.period.as_nanos().saturating_mul(period_count));
        self.due_at = self.due_at + nanos.map_or(Duration::MAX, Duration::from_nanos);
        u64::try_from(period_count).unwrap_or(u64::MAX)
    }
}

/// A new request replaces the pending one.
fn spawn_timer_thread() -> std::io::Result<mpsc::Sender<(Duration, Waker)>> {
    let (sender, requests) = mpsc::channel::<(Duration, Waker)>();
    std::thread::Builder::new().name("ballast-pacer".to_owned()).spawn(move || {
        let mut request = requests.recv().ok();
        while let Some((delay, waker)) = request {
            request = match requests.recv_timeout(delay) {
                Err(RecvTimeoutError::Timeout) => {
                    waker.wake();
                    requests.recv().ok()
                }
                replacement => replacement.ok(),
            };
        }
    })?;
    Ok(sender)
}
