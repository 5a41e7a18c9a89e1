//! What the breaker of the `network()` preset learns from the failures of one streak or outage.
//!
//! An open breaker rejects a call only if recent failures predict that this call would fail too.

use std::time::Duration;

use super::failed_routes::FailedRoutes;
use super::rejection_limit::RejectionLimit;
use super::route::Route;
use crate::event::Coverage;
use crate::time::Timestamp;

/// The time, beyond the one that probes take to fail, for which a failure justifies rejections.
const EVIDENCE_TTL: Duration = Duration::from_millis(50);
/// The same for one route. It is longer, because the failing routes share the probes.
const ROUTE_EVIDENCE_TTL: Duration = Duration::from_secs(5);
/// Rejections reach their full share after this many times the recovery lag. The calls that the lag
/// costs are then at most 4% of those that the outage has failed.
const RAMP_FACTOR: u32 = 25;
/// The number of consecutive failures of exempt calls after which an outage is no longer partial.
const HEALTHY_ROUTE_CREDIT: u32 = 20;
/// The shortest time for which a call waits for a recovery.
const MIN_WAIT: Duration = Duration::from_secs(1);
/// The most that the latency of one failure counts as.
const MAX_FAILURE_LATENCY: Duration = Duration::from_secs(30);
/// The call interval that is assumed if the failures do not show it.
const MIN_CALL_INTERVAL: Duration = Duration::from_micros(20);

/// The part of a dependency that a failure is evidence against.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(not(feature = "http"), expect(dead_code))]
pub(crate) enum FailureSite {
    /// The route of the call, if it has one, and otherwise the whole dependency.
    #[default]
    Route,
    /// The route's response body, which stalled after a successful head.
    Body,
    /// The whole dependency, as after a connection failure.
    Dependency,
}

/// One failed call.
#[derive(Clone, Copy)]
pub(super) struct Failure<'a> {
    pub(super) route: Option<Route<'a>>,
    pub(super) site: FailureSite,
    pub(super) latency: Duration,
    /// The mean latency of a success on this route, or zero if it is unknown.
    pub(super) success_latency: Duration,
}

/// The evidence from the first failure of a streak until a success ends it or closes the breaker.
#[derive(Debug)]
pub(super) struct Outage {
    routes: FailedRoutes,
    /// The site of the last failure.
    site: FailureSite,
    /// The number of further exempt calls that must fail before no route counts as healthy.
    healthy_route_credit: u32,
    /// When the first of the failed calls started.
    started_at: Timestamp,
    /// The number of failed calls that started before the trip.
    call_count: u32,
    last_failure_at: Timestamp,
    /// The latency of the recent failures. It rises immediately and falls slowly.
    failure_latency: Duration,
    success_latency: Duration,
    rejection_limit: RejectionLimit,
}

impl Outage {
    /// Creates an outage that covers all calls, until a failure shows otherwise.
    pub(super) fn new(now: Timestamp) -> Self {
        Self {
            routes: FailedRoutes::default(),
            site: FailureSite::Dependency,
            healthy_route_credit: 0,
            started_at: now,
            call_count: 0,
            last_failure_at: now,
            failure_latency: Duration::ZERO,
            success_latency: Duration::ZERO,
            rejection_limit: RejectionLimit::default(),
        }
    }

    pub(super) fn record_failure(&mut self, failure: Failure<'_>, now: Timestamp) {
        let latency = failure.latency.min(MAX_FAILURE_LATENCY);
        self.failure_latency = latency.max(self.failure_latency * 7 / 8);
        self.last_failure_at = now;
        self.success_latency = failure.success_latency;
        self.site = match failure.route {
            Some(route) if failure.site != FailureSite::Dependency => {
                self.routes.record_failure(route, now);
                failure.site
            }
            _ => FailureSite::Dependency,
        };
    }

    /// Adds a failed call that started before the trip to the estimate of the call rate.
    pub(super) fn count_call(&mut self, latency: Duration, now: Timestamp) {
        self.started_at = self.started_at.min(now.earlier_by(latency));
        self.call_count = self.call_count.saturating_add(1);
    }

    /// Records the success of a `route` that the outage does not cover.
    pub(super) fn record_healthy_route(&mut self, route: Route<'_>) {
        self.routes.record_success(route);
        self.healthy_route_credit = HEALTHY_ROUTE_CREDIT;
    }

    pub(super) fn record_exempt_failure(&mut self) {
        self.healthy_route_credit = self.healthy_route_credit.saturating_sub(1);
    }

    pub(super) fn covers(&self, route: Route<'_>, now: Timestamp) -> bool {
        self.site == FailureSite::Dependency || self.routes.covers(route, self.get_horizon(now))
    }

    /// Returns the time before which the failure of a route is too old to count at `now`.
    fn get_horizon(&self, now: Timestamp) -> Timestamp {
        now.earlier_by(ROUTE_EVIDENCE_TTL + self.failure_latency * 2)
    }

    /// Returns true if a probe that was due at `probe_due_at` would have failed by `now`, and none
    /// has. Either no call has arrived, or the probes are on their way to a slow success.
    pub(super) fn has_expired(&self, probe_due_at: Timestamp, now: Timestamp) -> bool {
        now > probe_due_at.max(self.last_failure_at) + self.failure_latency * 2 + EVIDENCE_TTL
    }

    /// Returns the share of the calls that are rejected, which rises slowly for a slow dependency.
    ///
    /// A recovery is noticed only when a probe has succeeded, or has outlasted the failures. The calls
    /// that are rejected during this lag are lost, which a short outage does not justify.
    pub(super) fn get_rejection_share(&self, now: Timestamp) -> f64 {
        let lag = self.success_latency.saturating_sub(EVIDENCE_TTL).min(self.failure_latency * 2);
        let (age, ramp) = (now - self.started_at, lag * RAMP_FACTOR);
        if age >= ramp { 1.0 } else { age.div_duration_f64(ramp) }
    }

    /// Returns how long a call that cannot be admitted waits, or `None` if it fails immediately.
    ///
    /// The wait is longer than a failure takes, so a loop fails fewer calls than without a breaker.
    pub(super) fn plan_wait(&mut self, opened_at: Timestamp, now: Timestamp) -> Option<Duration> {
        let must_wait = self.rejection_limit.must_wait(self.get_call_interval(opened_at), now);
        must_wait.then(|| MIN_WAIT.max(self.failure_latency * 2))
    }

    /// Returns true if a call that arrives `now` is probably the next iteration of a loop.
    pub(super) fn is_loop_iteration(&self, opened_at: Timestamp, now: Timestamp) -> bool {
        self.rejection_limit.follows_release(self.get_call_interval(opened_at), now)
    }

    /// Returns the mean time between calls before the trip.
    fn get_call_interval(&self, opened_at: Timestamp) -> Duration {
        let call_interval = (opened_at - self.started_at).checked_div(self.call_count);
        call_interval.unwrap_or_default().max(MIN_CALL_INTERVAL)
    }

    pub(super) fn record_release(&mut self, now: Timestamp) {
        self.rejection_limit.record_release(now);
    }

    pub(super) fn failure_latency(&self) -> Duration {
        self.failure_latency
    }

    /// Returns true if other routes are known to be healthy.
    pub(super) fn is_partial(&self) -> bool {
        self.healthy_route_credit > 0 && self.site != FailureSite::Dependency
    }

    #[cfg(feature = "http")]
    pub(super) fn is_body_stalling(&self) -> bool {
        self.site == FailureSite::Body
    }

    pub(super) fn to_coverage(&self) -> Coverage {
        match self.site {
            FailureSite::Dependency => Coverage::ALL,
            FailureSite::Route | FailureSite::Body => {
                self.routes.to_coverage(self.get_horizon(self.last_failure_at))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::to_timestamp;

    const ROUTE: Route<'_> = Route { method: "GET", path: "/users", query: None, is_static: false };
    const FAST_FAILURE: Failure<'_> = Failure {
        route: Some(ROUTE),
        site: FailureSite::Route,
        latency: Duration::ZERO,
        success_latency: Duration::ZERO,
    };

    /// Returns an outage in which calls to `ROUTE` have failed at time 0, each after 2 s.
    fn create_outage(site: FailureSite) -> Outage {
        let mut outage = Outage::new(to_timestamp(0));
        let latency = Duration::from_secs(2);
        let failure = Failure { site, latency, ..FAST_FAILURE };
        (0..4).for_each(|_| outage.record_failure(failure, to_timestamp(0)));
        outage
    }

    #[test]
    fn evidence_expires_after_its_ttl_and_twice_the_failure_latency() {
        let outage = create_outage(FailureSite::Route);
        assert!(
            outage.covers(ROUTE, to_timestamp(9000)) && !outage.covers(ROUTE, to_timestamp(9001))
        );
        assert!(!outage.has_expired(to_timestamp(100), to_timestamp(4150)));
        assert!(outage.has_expired(to_timestamp(100), to_timestamp(4151)));
    }

    #[test]
    fn a_call_after_a_release_waits_for_twice_the_failure_latency() {
        let (mut outage, now) = (create_outage(FailureSite::Route), to_timestamp(0));
        assert!(!outage.is_loop_iteration(now, now));
        outage.record_release(now);
        assert!(outage.is_loop_iteration(now, now));
        assert_eq!(outage.plan_wait(now, now), Some(Duration::from_secs(4)));
    }

    #[test]
    fn a_healthy_route_makes_an_outage_of_routes_partial_until_20_exempt_calls_fail() {
        for (site, expected_count) in [(FailureSite::Route, 20), (FailureSite::Dependency, 0)] {
            let mut outage = create_outage(site);
            outage.record_healthy_route(Route { path: "/orders", ..ROUTE });
            for _ in 0..expected_count {
                assert!(outage.is_partial());
                outage.record_exempt_failure();
            }
            assert!(!outage.is_partial());
        }
    }

    #[cfg(feature = "http")]
    #[test]
    fn only_a_failure_in_the_body_is_a_stalling_body() {
        assert!(create_outage(FailureSite::Body).is_body_stalling());
        assert!(!create_outage(FailureSite::Route).is_body_stalling());
    }

    #[test]
    fn the_failure_latency_falls_slowly() {
        let mut outage = create_outage(FailureSite::Route);
        outage.record_failure(FAST_FAILURE, to_timestamp(0));
        assert_eq!(outage.failure_latency(), Duration::from_millis(1750));
    }

    #[test]
    fn a_failure_of_the_dependency_is_no_evidence_against_its_route() {
        let mut outage = create_outage(FailureSite::Dependency);
        let route = Some(Route { path: "/orders", ..ROUTE });
        outage.record_failure(Failure { route, ..FAST_FAILURE }, to_timestamp(0));
        assert!(!outage.covers(ROUTE, to_timestamp(0)));
    }

    #[test]
    fn the_recovery_lag_is_at_most_twice_the_failure_latency() {
        let outage = Outage {
            success_latency: Duration::from_secs(10),
            ..create_outage(FailureSite::Route)
        };
        let shares =
            [25_000, 100_000].map(|millis| outage.get_rejection_share(to_timestamp(millis)));
        assert_eq!(shares, [0.25, 1.0]);
    }
}
