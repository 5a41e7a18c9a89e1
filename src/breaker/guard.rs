//! The guard that records the outcome of an admitted call exactly once.

use super::circuit::Summary;
use super::group::{HasGroup, Report};
use super::token::AdmissionToken;
use crate::error::Error;
use crate::error::class::Class;
use crate::sync::sharded_arc::ShardedArc;
use crate::time::Timestamp;

/// An admitted call. If the guard is dropped before an outcome is recorded, it records a dropped
/// call.
///
/// It is generic over the owner of the group, so that a response future needs only one reference
/// count for both the layer's state and the breaker.
pub(super) struct CallGuard<H: HasGroup> {
    pub(super) owner: ShardedArc<H>,
    pub(super) key: H::Key,
    pub(super) route: H::Route,
    /// `None` before the call is admitted, and after its outcome is recorded.
    pub(super) token: Option<AdmissionToken>,
}

impl<H: HasGroup> CallGuard<H> {
    #[inline(always)]
    pub(super) fn new(
        owner: ShardedArc<H>,
        key: H::Key,
        route: H::Route,
        token: Option<AdmissionToken>,
    ) -> Self {
        Self { owner, key, route, token }
    }

    pub(super) fn is_probe(&self) -> bool {
        self.token.is_some_and(|token| token.probe_id.is_some())
    }

    /// Returns true if the call must not make another attempt.
    #[inline(always)]
    pub(super) fn should_halt_retries(&self) -> bool {
        let group = self.owner.group();
        self.token.as_ref().is_some_and(|token| group.should_halt_retries(&self.key, token))
    }

    /// Starts timing the call in case it is cancelled, unless it is already timed.
    #[inline(always)]
    pub(super) fn mark_pending(&mut self) {
        if let Some(token) = &mut self.token
            && token.summary.has_flag(Summary::TIMED_IF_PENDING | Summary::TIMED)
            && token.started_at == Timestamp::MAX
        {
            token.started_at = Timestamp::now();
            // The latency of a call during an outage is not the normal one.
            if token.summary.has_flag(Summary::IS_ADAPTIVE)
                && token.summary.has_flag(Summary::CLOSED | Summary::MAY_RETRY)
                && self.owner.group().latencies.try_begin_sample(token.started_at)
            {
                token.summary = token.summary.with_flag(Summary::IS_SAMPLED, true);
            }
        }
    }

    /// Discards the time so far, which the call has not spent waiting for the dependency.
    #[cold]
    pub(super) fn stop_timing(&mut self) {
        if let Some(token) = &mut self.token {
            token.started_at = Timestamp::MAX;
            let summary = token.summary.with_flag(Summary::IS_SAMPLED, false);
            token.summary = summary.with_flag(Summary::WAS_DELAYED, true);
        }
    }

    /// Records the outcome. Later calls have no effect.
    #[inline(always)]
    pub(super) fn record_outcome(&mut self, report: Report<'_>) {
        if let Some(token) = self.token.take() {
            self.owner.group().record_outcome(&self.key, &self.route, token, report);
        }
    }

    /// Records a panic of the inner service as a failure. The panic still reaches the caller.
    #[cold]
    pub(super) fn record_panic(&mut self) {
        self.record_outcome(Report::from_text(Class::Permanent, "the call panicked"));
    }

    /// Records the verdict of `error`, and returns `error`.
    #[inline(never)]
    pub(super) fn record_error(&mut self, error: Error) -> Error {
        self.record_outcome(Report::new(error.verdict(), Some(&error)));
        error
    }
}

impl<H: HasGroup> Drop for CallGuard<H> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(token) = self.token {
            self.owner.group().record_dropped_call(&self.key, &self.route, token);
        }
    }
}
