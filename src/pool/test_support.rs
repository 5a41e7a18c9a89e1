//! Helpers for the unit tests of the pool.

use std::time::Duration;

use super::health::CostContext;
use crate::test_support::to_timestamp;
use crate::time::Timestamp;

/// Returns the context `millis` after the start of a test, with a tail latency of 100 ms.
pub(super) fn create_context(millis: u64) -> CostContext {
    CostContext {
        now: to_timestamp(millis),
        tail_latency: Duration::from_millis(100),
        reset_at: Timestamp::MIN,
        is_cautious: false,
    }
}
