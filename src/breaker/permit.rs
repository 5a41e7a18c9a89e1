//! The permit for a call that is made without Tower.

use std::fmt;
use std::sync::Arc;

use super::circuit::Summary;
use super::group::{Group, Report};
use super::guard::CallGuard;
use super::machine::Applicant;
use crate::error::Error;
use crate::error::class::Verdict;
use crate::sync::bounded_map::Key;
use crate::sync::sharded_arc::ShardedArc;

/// Admits one call that is made without Tower. Report its outcome with [`record`](Self::record).
///
/// Dropping the permit releases its probe slot and records a dropped call, or a failure if the
/// thread is panicking. If the breaker has changed state since the permit was acquired, the
/// outcome is ignored.
#[must_use = "call `record` to report the outcome to the breaker"]
pub struct Permit<K: Key = ()>(CallGuard<Arc<Group<K>>>);

impl<K: Key> Permit<K> {
    #[inline]
    pub(super) fn acquire(group: &ShardedArc<Arc<Group<K>>>, key: K) -> Result<Self, Error> {
        let admission = group.admit_call(&key, || Applicant::Permit);
        // Apply `?` after `map`. In the other order the compiler writes the guard byte by byte,
        // which stalls store forwarding.
        let mut guard =
            admission.inspect_err(|_| group.count_rejection(&key)).map(|mut token| {
                // The holder may keep a permit for longer than its call, so no latency is learned.
                token.summary = token.summary.with_flag(Summary::IS_ADAPTIVE, false);
                CallGuard::new(group.clone(), key, (), Some(token))
            })?;
        // A permit is never polled, so the time for `blame_dropped_after` starts now.
        guard.mark_pending();
        Ok(Self(guard))
    }

    /// Records the outcome of the call.
    #[inline]
    pub fn record(mut self, verdict: impl Into<Verdict>) {
        self.0.record_outcome(Report::new(verdict, None));
    }

    /// Returns true if the call is a probe of a half-open breaker. A probe should not be retried.
    pub fn is_probe(&self) -> bool {
        self.0.is_probe()
    }
}

impl<K: Key> Drop for Permit<K> {
    #[inline]
    fn drop(&mut self) {
        if self.0.token.is_some() && std::thread::panicking() {
            self.0.record_panic();
        }
    }
}

impl<K: Key> fmt::Debug for Permit<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("is_probe", &self.is_probe()).finish_non_exhaustive()
    }
}
