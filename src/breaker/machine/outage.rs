//! The transitions that depend on an [`Outage`], which only the `network()` preset tracks.

use std::time::Duration;

use super::{Admission, Applicant, Machine, Outcome, Transition};
use crate::breaker::outage::{Failure, Outage};
use crate::breaker::route::Route;
use crate::event::Coverage;
use crate::time::Timestamp;

/// The call that follows a probe this slow waits, because rejecting it would speed up its loop.
const SLOW_PROBE: Duration = Duration::from_secs(1);

impl Machine {
    /// Returns the outage of an open breaker. A breaker that only a reset can close has none,
    /// because it rejects all calls regardless of any evidence.
    pub(in crate::breaker) fn get_open_outage(&self) -> Option<&Outage> {
        self.open.as_ref().filter(|open| !open.requires_reset()).and(self.outage.as_deref())
    }

    pub(super) fn is_outage_partial(&self) -> bool {
        self.get_open_outage().is_some_and(Outage::is_partial)
    }

    /// Returns the calls that the breaker rejects, or `None` if it is closed.
    pub(in crate::breaker) fn get_coverage(&self) -> Option<Coverage> {
        let coverage = || self.get_open_outage().map_or(Coverage::ALL, Outage::to_coverage);
        (!self.is_closed()).then(coverage)
    }

    /// Admits a call to an open breaker if the outage does not predict that it fails.
    pub(super) fn admit_exempt_call(
        &self,
        applicant: Applicant<'_>,
        now: Timestamp,
    ) -> Option<Admission> {
        let (route, is_waiter) = match applicant {
            Applicant::Permit => return None,
            Applicant::Call(route) => (route, false),
            Applicant::Waiter(route) => (route, true),
        };
        let outage = self.get_open_outage()?;
        if route.is_some_and(|route| !outage.covers(route, now)) {
            return Some(Admission::Exempt { may_retry: outage.is_partial() });
        }
        // Without pacing, the user has asked for at most `max_probes` calls at a time.
        if self.config.pace_probes.is_none() || now >= self.next_probe_at() {
            return None;
        }
        let open = self.open.as_ref()?;
        // A call that waits loses nothing during the recovery lag.
        let will_wait = is_waiter || outage.is_loop_iteration(open.opened_at, now);
        let is_exempt = outage.has_expired(open.probe_due_at(), now)
            || (!will_wait && fastrand::f64() >= outage.get_rejection_share(now));
        is_exempt.then_some(Admission::Exempt { may_retry: false })
    }

    /// Returns how long a call that was not admitted waits, or `None` if it fails immediately.
    pub(in crate::breaker) fn plan_wait(&mut self, now: Timestamp) -> Option<Duration> {
        let open = self.open.as_ref().filter(|open| !open.requires_reset())?;
        self.outage.as_mut()?.plan_wait(open.opened_at, now)
    }

    pub(in crate::breaker) fn record_release(&mut self, now: Timestamp) {
        if let Some(outage) = &mut self.outage {
            outage.record_release(now);
        }
    }

    /// Adds a failed `outcome` to the outage. The first failure of a streak starts the outage.
    pub(super) fn record_outage_failure(&mut self, outcome: &Outcome<'_>, now: Timestamp) {
        if self.is_closed() && outcome.is_stale {
            return;
        }
        let outage = self.outage.get_or_insert_with(|| Box::new(Outage::new(now)));
        let latency = outcome.latency.unwrap_or_default();
        outage.record_failure(
            Failure {
                route: outcome.route,
                site: outcome.site,
                latency,
                success_latency: outcome.success_latency,
            },
            now,
        );
        if outcome.is_exempt {
            outage.record_exempt_failure();
        } else if outcome.probe_id.is_none() {
            outage.count_call(latency, now);
        }
        if let Some(open) = &mut self.open {
            open.pacer.failure_latency = outage.failure_latency();
            if outcome.has_waited || outcome.probe_id.is_none() || latency >= SLOW_PROBE {
                outage.record_release(now);
            }
        }
    }

    /// Records the success of a call that `admit_exempt_call` admitted.
    ///
    /// On a covered route it counts as a probe. On another route it does so only if a probe is
    /// overdue, because no call then needs the breaker to stay open.
    pub(super) fn record_exempt_success(
        &mut self,
        route: Option<Route<'_>>,
        now: Timestamp,
    ) -> Transition {
        let open = self.open.as_ref().filter(|open| !open.requires_reset())?;
        let is_probe_overdue = now > self.next_probe_at() + open.cooldown;
        let outage = self.outage.as_mut()?;
        match route {
            Some(route) if !is_probe_overdue && !outage.covers(route, now) => {
                outage.record_healthy_route(route);
                None
            }
            _ => self.record_probe_success(now),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::breaker::machine::open_state::ProbeId;
    use crate::breaker::outage::FailureSite;
    use crate::test_support::to_timestamp;
    use crate::{BreakerConfig, Class};

    const ROUTE: Route<'_> = Route { method: "GET", path: "/users", query: None, is_static: false };

    /// Returns the outcome of a call that took 500 ms, at a dependency whose successes take 1 s.
    fn create_outcome(class: Class) -> Outcome<'static> {
        Outcome {
            verdict: class.into(),
            latency: Some(Duration::from_millis(500)),
            probe_id: None,
            is_stale: false,
            is_exempt: false,
            has_waited: false,
            route: Some(ROUTE),
            site: FailureSite::Route,
            success_latency: Duration::from_secs(1),
        }
    }

    /// Fails a call every 100 ms until the breaker opens. Returns the breaker and the time.
    fn create_open_machine() -> (Machine, Timestamp) {
        let mut machine = Machine::new(Arc::new(BreakerConfig::network()));
        let mut times = (0..100).map(|index| to_timestamp(100 * index));
        let failure = create_outcome(Class::Transient);
        let opened_at = times.find(|&now| machine.record_outcome(failure, || now).is_some());
        (machine, opened_at.unwrap())
    }

    #[test]
    fn a_streak_must_outlast_the_successes_that_started_with_it() {
        // 1.5 times the latency of a success, minus that of a failure, is 10 intervals.
        assert_eq!(create_open_machine().0.stats.streak_length, 11);
    }

    #[test]
    fn the_success_of_a_call_from_before_the_trip_does_not_close_the_breaker() {
        let (mut machine, now) = create_open_machine();
        let outcome = Outcome { is_stale: true, ..create_outcome(Class::Success) };
        assert_eq!(machine.record_outcome(outcome, || now), None);
    }

    #[test]
    fn only_an_adaptive_config_keeps_the_outage() {
        for (config, is_kept) in
            [(BreakerConfig::network(), true), (BreakerConfig::default(), false)]
        {
            let (mut machine, now) = create_open_machine();
            machine.set_config(Arc::new(config), now);
            assert_eq!(machine.get_open_outage().is_some(), is_kept);
        }
    }

    #[test]
    fn the_rejection_ramp_admits_no_call_that_would_wait() {
        let (mut machine, now) = create_open_machine();
        let is_ever_exempt = |machine: &Machine, applicant| {
            (0..100).any(|_| machine.admit_exempt_call(applicant, now).is_some())
        };
        assert!(is_ever_exempt(&machine, Applicant::Call(Some(ROUTE))));
        assert!(!is_ever_exempt(&machine, Applicant::Waiter(Some(ROUTE))));
        machine.record_release(now);
        assert!(!is_ever_exempt(&machine, Applicant::Call(Some(ROUTE))));
    }

    #[test]
    fn the_call_after_a_delayed_failure_waits() {
        let failure = Outcome { is_stale: true, ..create_outcome(Class::Transient) };
        let probe = Outcome { probe_id: Some(ProbeId::MIN), ..failure };
        let waiter = Outcome { has_waited: true, ..failure };
        let cases = [
            (failure, true),
            (probe, false),
            (Outcome { latency: Some(SLOW_PROBE), ..probe }, true),
            (Outcome { has_waited: true, ..probe }, true),
            (Outcome { verdict: Class::Ignored.into(), ..waiter }, true),
            (Outcome { verdict: Class::Success.into(), ..waiter }, false),
        ];
        for (index, (outcome, must_wait)) in cases.into_iter().enumerate() {
            let (mut machine, now) = create_open_machine();
            machine.record_outcome(outcome, || now);
            assert_eq!(machine.plan_wait(now).is_some(), must_wait, "case {index}");
        }
    }

    #[test]
    fn a_success_on_another_route_closes_the_breaker_only_if_a_probe_is_overdue() {
        let (mut machine, opened_at) = create_open_machine();
        let overdue_at = machine.next_probe_at() + (machine.next_probe_at() - opened_at);
        let route = Some(Route { path: "/orders", ..ROUTE });
        machine.record_exempt_success(route, overdue_at);
        assert!(!machine.is_closed());
        machine.record_exempt_success(route, overdue_at + Duration::from_nanos(1));
        assert!(machine.is_closed());
    }

    #[test]
    fn only_a_call_that_has_not_waited_is_a_sample_of_the_call_interval() {
        for (applicant, is_sample) in
            [(Applicant::Call(None), true), (Applicant::Waiter(None), false)]
        {
            let (mut machine, now) = create_open_machine();
            let cooldown = machine.open.as_ref().unwrap().pacer.cooldown();
            machine.admit_call(applicant, now + Duration::from_secs(2));
            assert_eq!(machine.open.unwrap().pacer.cooldown() > cooldown, is_sample);
        }
    }

    #[test]
    fn a_covered_call_is_never_exempt_without_pacing() {
        let (mut machine, now) = create_open_machine();
        let config = BreakerConfig::network().to_builder().pace_probes(None).build().unwrap();
        machine.set_config(Arc::new(config), now);
        assert!(
            (0..100)
                .all(|_| machine.admit_exempt_call(Applicant::Call(Some(ROUTE)), now).is_none())
        );
    }

    #[test]
    fn a_success_on_another_route_makes_the_outage_partial() {
        let (mut machine, now) = create_open_machine();
        assert!(!machine.is_outage_partial());
        machine.record_exempt_success(Some(Route { path: "/orders", ..ROUTE }), now);
        assert!(machine.is_outage_partial());
    }
}
