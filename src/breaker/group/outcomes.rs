//! Records the outcomes of admitted calls.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use super::{Group, Trigger};
use crate::breaker::circuit::{Circuit, Summary};
use crate::breaker::config::BreakerConfig;
use crate::breaker::latency::Phase;
use crate::breaker::machine::Outcome;
use crate::breaker::machine::open_state::ProbeId;
use crate::breaker::outage::FailureSite;
use crate::breaker::route::{AsRoute, Route};
use crate::breaker::token::AdmissionToken;
use crate::error::Error;
use crate::error::class::{Class, Verdict};
use crate::event::{Cause, Count};
use crate::sync::bounded_map::Key;
use crate::time::Timestamp;

/// How a call ended.
#[derive(Clone, Copy)]
pub(in crate::breaker) struct Report<'a> {
    pub(in crate::breaker) verdict: Verdict,
    /// The error that is attached to the event of a resulting transition.
    pub(in crate::breaker) error: Option<&'a Error>,
    /// The cause of a failure that has no `error`.
    pub(in crate::breaker) cause: Option<Cause<'static>>,
    pub(in crate::breaker) site: FailureSite,
}

impl<'a> Report<'a> {
    #[inline]
    pub(in crate::breaker) fn new(verdict: impl Into<Verdict>, error: Option<&'a Error>) -> Self {
        Self { verdict: verdict.into(), error, cause: None, site: FailureSite::Route }
    }

    /// Creates the report of a call that has neither a response nor an error.
    pub(in crate::breaker) fn from_text(class: Class, text: &'static str) -> Self {
        Self { cause: Some(Cause::Text(text)), ..Self::new(class, None) }
    }

    /// Creates the report of a call that was dropped before its response arrived.
    pub(in crate::breaker) fn from_cancellation(class: Class) -> Self {
        Self::from_text(class, "the call was cancelled while it waited for a response")
    }
}

impl<K: Key> Group<K> {
    #[inline(always)]
    pub(in crate::breaker) fn record_outcome(
        &self,
        key: &K,
        route: &impl AsRoute,
        token: AdmissionToken,
        report: Report<'_>,
    ) {
        let class = report.verdict.class;
        let count = match class {
            class if class.is_healthy() => Count::Success,
            class if class.is_failure() => Count::Failure,
            _ => Count::NoVerdict,
        };
        self.events.count(count);
        #[cfg(feature = "metrics")]
        self.events.count_for_key(key, count);
        // Pass the fields separately. Passing the token would copy it to memory on the healthy path
        // too, which stalls store forwarding.
        let AdmissionToken { summary, probe_id, started_at } = token;
        if summary.has_flag(Summary::IS_SAMPLED) && class == Class::Success {
            self.record_latency(key, route.as_route(), Phase::Response, started_at);
        }
        #[cfg(feature = "redis")]
        if let Some(successes) = self.recent_successes.get()
            && class.is_healthy()
            && summary.has_flag(Summary::CLOSED)
        {
            successes.record_success(key);
        }
        let can_skip = class.is_healthy()
            && !summary.has_flag(Summary::TIMED)
            && self.load_summary(key).has_flag(Summary::SKIP_SUCCESS);
        if !can_skip {
            self.record_under_lock(key, route.as_route(), summary, probe_id, started_at, report);
        }
    }

    /// Records that `phase` of a sampled call, which began at `started_at`, has succeeded.
    #[cold]
    pub(in crate::breaker) fn record_latency(
        &self,
        key: &K,
        route: Option<Route<'_>>,
        phase: Phase,
        started_at: Timestamp,
    ) {
        let now = Timestamp::now();
        self.latencies.record_sample(key, route, phase, now - started_at, now);
    }

    fn record_under_lock(
        &self,
        key: &K,
        route: Option<Route<'_>>,
        summary: Summary,
        probe_id: Option<ProbeId>,
        started_at: Timestamp,
        Report { verdict, error, cause, site }: Report<'_>,
    ) {
        let class = verdict.class;
        let cached_now = LazyCell::new(Timestamp::now);
        let now = || *cached_now;
        let is_adaptive_failure = class.is_failure() && summary.has_flag(Summary::IS_ADAPTIVE);
        let is_timed =
            summary.has_flag(Summary::TIMED) || probe_id.is_some() || is_adaptive_failure;
        let token = AdmissionToken { summary, probe_id, started_at };
        let success_latency =
            is_adaptive_failure.then(|| self.latencies.get_mean(key, route, Phase::Response));
        let outcome = Outcome {
            verdict,
            latency: if is_timed { token.elapsed(now) } else { None },
            probe_id,
            is_stale: false,
            is_exempt: summary.has_flag(Summary::IS_EXEMPT),
            has_waited: summary.has_flag(Summary::HAS_WAITED),
            route,
            site,
            success_latency: success_latency.flatten().unwrap_or_default(),
        };
        // A healthy outcome can open the breaker too, but then its status is not the cause.
        let cause = match (class.is_healthy(), probe_id) {
            (false, _) => cause,
            (true, Some(_)) => Some(Cause::Text("the probe was a slow call")),
            (true, None) => Some(Cause::Text("the rate of failed or slow calls reached its limit")),
        };
        let record = |circuit: &Circuit| {
            self.update_circuit(circuit, key, Some(Trigger::Call { error, cause }), |state| {
                let is_stale = summary.epoch() < circuit.summary.load().epoch();
                ((), state.machine.record_outcome(Outcome { is_stale, ..outcome }, now))
            })
        };
        if class.is_failure() || class.is_healthy() {
            self.with_circuit_or_insert(key, false, record);
        } else if probe_id.is_some()
            || outcome.has_waited
            || summary.has_flag(Summary::COUNT_CALL_STARTS)
        {
            self.with_circuit(key, record);
        }
    }

    /// Returns the class of a call that its caller cancelled, by a drop or a timeout, after it had
    /// `waited` for `phase`. Returns `None` if the breaker does not learn the latency of successes.
    pub(in crate::breaker) fn classify_cancellation(
        &self,
        key: &K,
        route: Option<Route<'_>>,
        phase: Phase,
        waited: Duration,
    ) -> Option<Class> {
        self.get_config(key).learns_latency.then(|| {
            let is_overdue = self.latencies.is_overdue(key, route, phase, waited);
            if is_overdue { Class::Transient } else { Class::Ignored }
        })
    }

    /// Records a dropped call. A call of a layer is classified as a cancellation if possible.
    /// Otherwise it is a failure if it has waited for `blame_dropped_after`.
    pub(in crate::breaker) fn record_dropped_call(
        &self,
        key: &K,
        route: &impl AsRoute,
        token: AdmissionToken,
    ) {
        let classify = |waited| {
            let is_of_layer = token.summary.has_flag(Summary::IS_ADAPTIVE);
            let classify =
                || self.classify_cancellation(key, route.as_route(), Phase::Response, waited);
            is_of_layer.then(classify).flatten().or_else(|| {
                let min_wait = self.get_config(key).blame_dropped_after?;
                (waited >= min_wait).then_some(Class::Transient)
            })
        };
        let class = token.elapsed(Timestamp::now).and_then(classify).unwrap_or(Class::Ignored);
        self.record_outcome(key, route, token, Report::from_cancellation(class));
    }

    fn get_config(&self, key: &K) -> Arc<BreakerConfig> {
        self.with_circuit(key, |circuit| circuit.state.lock().machine.config.clone())
            .unwrap_or_else(|| self.config.lock().clone())
    }
}
