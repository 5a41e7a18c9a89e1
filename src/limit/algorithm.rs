//! The interface between a limiter's queue and the state machine that decides its limit.

use std::time::Duration;

use super::config::QueueConfig;
use crate::error::class::Verdict;
use crate::event::Count;
use crate::time::Timestamp;

/// The data that an admitted call keeps until its outcome is recorded.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    /// The number of calls that the key had admitted before this one.
    pub(super) sequence: u64,
    pub(super) admitted_at: Timestamp,
}

/// The state of the queue from which a call asks for admission.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Demand {
    /// No call is waiting.
    Met,
    Waiting,
    /// More calls arrive than can be served.
    Overflow,
}

/// Which calls of a limiter need the state of their key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tracking {
    Never,
    /// Only calls for a key that has had a `Throttled` outcome.
    AfterThrottle,
    Always,
}

/// The limit of one key. It takes the current time as a parameter and performs no I/O.
pub(super) trait Algorithm: Sized {
    type Config: Copy;
    /// The counter of the calls that the limiter rejects.
    const REJECTIONS: Count;

    fn get_tracking(config: &Self::Config) -> Tracking;

    fn get_queue_config(config: &Self::Config) -> QueueConfig;

    fn new(now: Timestamp) -> Self;

    /// Admits one call if the limit has room for it.
    fn try_admit(
        &mut self,
        config: &Self::Config,
        demand: Demand,
        now: Timestamp,
    ) -> Option<Ticket>;

    /// Reverses the admission of a call that was cancelled before it started.
    fn refund(&mut self, config: &Self::Config);

    /// Records the end of a call. `ticket` is `None` if the key was not tracked when the call
    /// started, and `verdict` is `None` if the call was cancelled.
    fn record_outcome(
        &mut self,
        config: &Self::Config,
        ticket: Option<Ticket>,
        verdict: Option<Verdict>,
        now: Timestamp,
    );

    /// Returns false if `record_outcome` may be skipped for an outcome that is not `Throttled`.
    fn needs_outcomes(&self, _config: &Self::Config) -> bool {
        true
    }

    /// Returns when the limit has room again, or `None` if that depends on a call in flight.
    fn next_admission_at(&self) -> Option<Timestamp>;

    /// Returns the number of calls in flight, if the limit depends on it.
    fn count_in_flight(&self) -> usize {
        0
    }

    /// Returns the wait after which a call is rejected if the queue overflows.
    fn get_shedding_age(&self) -> Option<Duration> {
        None
    }

    /// Returns the limit that was learned, or `None` while there is none.
    fn get_learned_limit(&self) -> Option<f64>;

    /// Returns true if a new state would serve as well as this one.
    fn is_expired(&self, now: Timestamp) -> bool;
}
