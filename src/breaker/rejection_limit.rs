//! Decides which calls at an open breaker fail immediately, and which wait for a recovery.
//!
//! In a closed loop, such as a batch, each rejection releases the next call. Immediate rejections
//! would then fail the whole batch within milliseconds. Independent callers do not speed up, so they
//! stay within the limit and fail immediately.

use std::time::Duration;

use crate::time::Timestamp;

/// Immediate rejections are limited to this multiple of the call rate before the trip.
const RATE_FACTOR: f32 = 1.5;
/// The burst that the limit allows: this many calls, and those that arrive in `BURST_PERIOD`.
const BURST_CALLS: u32 = 2;
const BURST_PERIOD: Duration = Duration::from_millis(20);
/// The shortest period in which a call can follow a release. It is the resolution of Tokio's timer.
const MIN_SUCCESSION_PERIOD: Duration = Duration::from_millis(1);

/// A rate limit on immediate rejections, which uses the generic cell rate algorithm.
#[derive(Debug, Default)]
pub(super) struct RejectionLimit {
    /// The time at which the rejections so far would have ended at the limit's rate.
    scheduled_until: Timestamp,
    /// The number of calls that have just failed, and whose callers may call again immediately.
    released_count: u32,
    released_at: Timestamp,
}

impl RejectionLimit {
    /// Returns true if a call that arrives `now` must wait. `call_interval` is the mean time
    /// between calls before the trip.
    pub(super) fn must_wait(&mut self, call_interval: Duration, now: Timestamp) -> bool {
        // A call that immediately follows a release is the next iteration of its loop. It waits
        // although the limit has room, so a loop spends the burst at most once.
        if self.follows_release(call_interval, now) {
            self.released_count -= 1;
            return true;
        }
        self.released_count = 0;
        let step = call_interval.div_f32(RATE_FACTOR);
        if self.scheduled_until > now + step * BURST_CALLS + BURST_PERIOD {
            return true;
        }
        self.scheduled_until = self.scheduled_until.max(now) + step;
        false
    }

    /// Returns true if a call that arrives `now` immediately follows a release.
    pub(super) fn follows_release(&self, call_interval: Duration, now: Timestamp) -> bool {
        self.released_count > 0
            && now - self.released_at <= (call_interval / 4).max(MIN_SUCCESSION_PERIOD)
    }

    /// Records that a call has failed after some time, which releases its caller.
    pub(super) fn record_release(&mut self, now: Timestamp) {
        self.released_count = self.released_count.saturating_add(1);
        self.released_at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_makes_one_call_wait() {
        let (mut limit, now) = (RejectionLimit::default(), Timestamp::MIN);
        limit.record_release(now);
        limit.record_release(now);
        assert_eq!(
            [(); 3].map(|()| limit.must_wait(Duration::from_secs(1), now)),
            [true, true, false]
        );
    }

    #[test]
    fn calls_beyond_the_burst_wait() {
        let (mut limit, call_interval) = (RejectionLimit::default(), Duration::from_millis(12));
        // At 8 ms for each rejection, the burst is the first call, `BURST_CALLS`, and 2 in 20 ms.
        assert_eq!((0..100).filter(|_| !limit.must_wait(call_interval, Timestamp::MIN)).count(), 5);
    }

    #[test]
    fn a_call_follows_a_release_for_a_quarter_of_the_call_interval() {
        let mut limit = RejectionLimit::default();
        limit.record_release(Timestamp::MIN);
        let times = [250, 251].map(|millis| Timestamp::MIN + Duration::from_millis(millis));
        assert_eq!(
            times.map(|now| limit.follows_release(Duration::from_secs(1), now)),
            [true, false]
        );
    }
}
