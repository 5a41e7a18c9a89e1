//! Detects whether a queue is a passing burst or a lasting overflow.
//!
//! A queue serves its oldest call first, so that a burst or a closed loop starves no call. If more
//! calls arrive than can ever be served, that order makes every call late. The newest call is
//! therefore served first while the queue grows, and while calls give up waiting.

use std::time::Duration;

use crate::time::Timestamp;

/// Growth is counted at most once in this period.
const GROWTH_PERIOD: Duration = Duration::from_millis(250);
/// The number of periods with growth that indicate an overflow.
const OVERFLOW_PERIOD_COUNT: u32 = 3;
/// How long a call that was not served indicates an overflow.
const LOSS_PERIOD: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// The highest number of waiting and running calls since the queue was last empty.
    peak_count: usize,
    growth_period_count: u32,
    growth_period_ends_at: Timestamp,
    grew_at: Timestamp,
    lost_at: Timestamp,
}

impl Backlog {
    /// Records a call that joins the queue. `call_count` includes the running calls, so that a lower
    /// limit does not count as growth.
    pub(super) fn record_arrival(&mut self, is_first: bool, call_count: usize, now: Timestamp) {
        if is_first {
            *self = Self { lost_at: self.lost_at, ..Self::default() };
        }
        if call_count > self.peak_count {
            self.peak_count = call_count;
            self.grew_at = now;
            if now >= self.growth_period_ends_at {
                self.growth_period_count = self.growth_period_count.saturating_add(1);
                self.growth_period_ends_at = now + GROWTH_PERIOD;
            }
        }
    }

    /// Records a call that was rejected or cancelled because of its wait.
    pub(super) fn record_loss(&mut self, now: Timestamp) {
        self.lost_at = now;
    }

    pub(super) fn is_overflowing(&self, now: Timestamp) -> bool {
        now - self.lost_at < LOSS_PERIOD
            || (self.growth_period_count >= OVERFLOW_PERIOD_COUNT && self.is_growing(now))
    }

    pub(super) fn should_serve_newest(&self, now: Timestamp) -> bool {
        self.is_overflowing(now) || self.is_growing(now)
    }

    /// A burst that arrives within one period is not growth.
    fn is_growing(&self, now: Timestamp) -> bool {
        self.growth_period_count > 1 && now - self.grew_at < GROWTH_PERIOD
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::to_timestamp;

    /// Returns a queue after `arrivals`, which are pairs of a time in ms and a `call_count`.
    fn create_backlog(arrivals: &[(u64, usize)]) -> Backlog {
        let mut backlog = Backlog::default();
        for (index, &(millis, call_count)) in arrivals.iter().enumerate() {
            backlog.record_arrival(index == 0, call_count, to_timestamp(millis));
        }
        backlog
    }

    #[test]
    fn a_burst_or_a_constant_queue_is_served_in_order() {
        assert!(
            !create_backlog(&[(0, 1), (1, 2), (249, 3)]).should_serve_newest(to_timestamp(249))
        );
        assert!(
            !create_backlog(&[(0, 5), (250, 5), (500, 5)]).should_serve_newest(to_timestamp(500))
        );
    }

    #[test]
    fn growth_in_two_periods_reverses_the_order_without_an_overflow() {
        let backlog = create_backlog(&[(0, 1), (250, 2)]);
        assert!(backlog.should_serve_newest(to_timestamp(250)));
        assert!(!backlog.is_overflowing(to_timestamp(250)));
    }

    #[test]
    fn growth_in_three_periods_overflows_until_it_stops_or_the_queue_empties() {
        let mut backlog = create_backlog(&[(0, 1), (250, 2), (500, 3)]);
        assert!(backlog.is_overflowing(to_timestamp(749)));
        assert!(!backlog.is_overflowing(to_timestamp(750)));
        backlog.record_arrival(true, 4, to_timestamp(501));
        assert!(!backlog.should_serve_newest(to_timestamp(501)));
    }

    #[test]
    fn a_lost_call_is_an_overflow_for_one_second_even_if_the_queue_empties() {
        let mut backlog = Backlog::default();
        backlog.record_loss(to_timestamp(0));
        backlog.record_arrival(true, 1, to_timestamp(1));
        assert!(backlog.should_serve_newest(to_timestamp(999)));
        assert!(!backlog.should_serve_newest(to_timestamp(1000)));
    }
}
