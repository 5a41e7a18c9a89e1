//! Admits calls, rejects them, or lets them wait for a recovery.

use std::time::Duration;

use super::Group;
use crate::breaker::circuit::Summary;
use crate::breaker::machine::{Admission, Applicant};
use crate::breaker::token::AdmissionToken;
use crate::error::label::Label;
use crate::error::{Error, ErrorKind};
use crate::event::Count;
use crate::sync::atomic::Ordering;
use crate::sync::bounded_map::Key;
use crate::time::{PackedDuration, Timestamp};

/// The number of waiting calls in a group at which further calls fail immediately.
const MAX_WAITERS: usize = 10_000;

impl<K: Key> Group<K> {
    /// Admits a call for `key`, or returns a `CircuitOpen` error. `get_applicant` is called only if
    /// the breaker is not closed. The caller counts the rejection if it is final.
    #[inline(always)]
    pub(in crate::breaker) fn admit_call<'a>(
        &self,
        key: &K,
        get_applicant: impl FnOnce() -> Applicant<'a>,
    ) -> Result<AdmissionToken, Error> {
        let summary = self.load_summary(key);
        if summary.has_flag(Summary::CLOSED) {
            if summary.has_flag(Summary::COUNT_CALL_STARTS) {
                self.record_call_start(key);
            }
            return Ok(AdmissionToken::new(summary, None));
        }
        let now = Timestamp::now();
        if let Some((label, retry_after)) = self.check_cooldown(key, now) {
            return Err(Error::rejected(ErrorKind::CircuitOpen, label, retry_after));
        }
        // Rebuild the token from its fields. Returning the result as it is would also move the
        // healthy path's token from registers to memory, which stalls store forwarding.
        let AdmissionToken { summary, probe_id, started_at } =
            self.admit_under_lock(key, get_applicant(), summary, now)?;
        Ok(AdmissionToken { summary, probe_id, started_at })
    }

    #[inline]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(in crate::breaker) fn count_rejection(&self, key: &K) {
        self.events.count(Count::RejectedByBreaker);
        #[cfg(feature = "metrics")]
        self.events.count_for_key(key, Count::RejectedByBreaker);
    }

    #[cold]
    fn record_call_start(&self, key: &K) {
        self.with_circuit(key, |circuit| circuit.state.lock().machine.record_call_start());
    }

    /// Returns the label and the remaining cooldown if the call can be rejected without locking.
    #[inline]
    fn check_cooldown(&self, key: &K, now: Timestamp) -> Option<(Label, PackedDuration)> {
        self.with_circuit(key, |circuit| {
            let until = circuit.rejects_until.load();
            (now < until)
                .then(|| (self.get_label(circuit, key).clone(), PackedDuration::until(until, now)))
        })?
    }

    #[cold]
    fn admit_under_lock(
        &self,
        key: &K,
        applicant: Applicant<'_>,
        summary: Summary,
        now: Timestamp,
    ) -> Result<AdmissionToken, Error> {
        let result = self.with_circuit(key, |circuit| {
            let admission = self.update_circuit(circuit, key, None, |state| {
                state.machine.admit_call(applicant, now)
            });
            let Some((admission, summary)) = admission else {
                return Ok(AdmissionToken::new(self.default_summary.load(), None));
            };
            let summary =
                summary.with_flag(Summary::HAS_WAITED, matches!(applicant, Applicant::Waiter(_)));
            match admission {
                Admission::Rejected { retry_after } => {
                    let label = self.get_label(circuit, key).clone();
                    let retry_after = PackedDuration::of(retry_after);
                    Err(Error::rejected(ErrorKind::CircuitOpen, label, retry_after))
                }
                Admission::Probe(id) => Ok(AdmissionToken::new(summary, Some(id))),
                Admission::Call | Admission::ObserveOnly => Ok(AdmissionToken::new(summary, None)),
                Admission::Exempt { may_retry } => {
                    let summary = summary.with_flag(Summary::IS_EXEMPT, true);
                    Ok(AdmissionToken::new(summary.with_flag(Summary::MAY_RETRY, may_retry), None))
                }
            }
        });
        result.unwrap_or_else(|| Ok(AdmissionToken::new(summary, None)))
    }

    /// Returns true if the call with `token` must not make another attempt.
    #[inline(always)]
    pub(in crate::breaker) fn should_halt_retries(&self, key: &K, token: &AdmissionToken) -> bool {
        let is_current = self.epoch.load(Ordering::Acquire) == token.summary.epoch();
        let summary = if is_current { token.summary } else { self.load_summary(key) };
        summary.has_flag(Summary::REJECTING) && !token.summary.has_flag(Summary::MAY_RETRY)
    }

    /// Returns how long a call that was not admitted waits, or `None` if it fails immediately. A
    /// call that waits must call [`end_wait`](Self::end_wait) exactly once.
    #[inline]
    pub(in crate::breaker) fn try_begin_wait(&self, key: &K) -> Option<Duration> {
        let max_wait = self.with_circuit(key, |circuit| {
            let is_adaptive = circuit.summary.load().has_flag(Summary::IS_ADAPTIVE);
            is_adaptive.then(|| circuit.state.lock().machine.plan_wait(Timestamp::now()))?
        })??;
        let increment = |count| (count < MAX_WAITERS).then_some(count + 1);
        self.waiter_count.try_update(Ordering::Relaxed, Ordering::Relaxed, increment).ok()?;
        Some(max_wait)
    }

    /// Ends a wait. Unless the call `was_admitted`, it counts as rejected.
    pub(in crate::breaker) fn end_wait(&self, key: &K, was_admitted: bool) {
        self.waiter_count.fetch_sub(1, Ordering::Relaxed);
        if !was_admitted {
            self.count_rejection(key);
            let now = Timestamp::now();
            self.with_circuit(key, |circuit| circuit.state.lock().machine.record_release(now));
        }
    }

    pub(in crate::breaker) fn get_waiter_count(&self) -> usize {
        self.waiter_count.load(Ordering::Relaxed)
    }

    /// Returns true if the outage of `key` consists of response bodies that stall.
    #[cfg(feature = "http")]
    pub(in crate::breaker) fn is_body_stalling(&self, key: &K) -> bool {
        self.with_circuit(key, |circuit| {
            let state = circuit.state.lock();
            state.machine.get_open_outage().is_some_and(|outage| outage.is_body_stalling())
        })
        .unwrap_or_default()
    }
}
