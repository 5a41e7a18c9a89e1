//! Helpers for the unit tests of all modules.

use std::time::Duration;

use crate::time::Timestamp;

/// Returns the time `millis` after the start of a test.
pub(crate) fn to_timestamp(millis: u64) -> Timestamp {
    Timestamp::MIN + Duration::from_hours(1) + Duration::from_millis(millis)
}

#[track_caller]
pub(crate) fn assert_close(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= 1e-6 * expected.abs(), "{actual} is not {expected}");
}
