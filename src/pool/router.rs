//! Selects the endpoint of each attempt of one call, and records how the attempt ended.

use std::sync::Arc;
use std::time::Duration;

use super::handle::EndpointPool;
use super::health::{AttemptEnd, CostContext};
use super::members::{Candidate, Member};
use super::state::{Members, PoolState};
use crate::error::class::Class;
use crate::error::{Error, ErrorKind};
use crate::event::EventKind;
use crate::retry::Router;
use crate::service::dispatch::opaque_debug;
use crate::time::{PackedDuration, Timestamp};

/// A hedge that must go to a backup waits this many tail latencies, so that a working primary
/// endpoint almost never causes one.
const BACKUP_HEDGE_FACTOR: u32 = 4;
/// An endpoint that has not responded for this many tail latencies is hung. Leaving it is a failover,
/// which the retry throttle limits but the hedge budget does not.
const HANG_FACTOR: u32 = 10;
/// The number of attempts from which a call prefers a backup to a further primary endpoint.
const MAX_PRIMARY_ATTEMPTS: usize = 2;

/// The attempts of one call. Those that are still running when it is dropped count as cancelled.
pub(crate) struct PoolRouter<E> {
    pool: Arc<PoolState<E>>,
    attempts: Vec<RoutedAttempt<E>>,
    is_repeatable: bool,
}

struct RoutedAttempt<E> {
    member: Arc<Member<E>>,
    /// The generation of the members from which `member` was selected.
    generation: u64,
    started_at: Timestamp,
    is_running: bool,
}

impl<E> PoolRouter<E> {
    /// `is_repeatable` is false if a failed attempt may end the call.
    pub(crate) fn new(pool: &EndpointPool<E>, is_repeatable: bool) -> Self {
        Self { pool: pool.0.clone(), attempts: Vec::new(), is_repeatable }
    }

    /// Returns the endpoint of the latest attempt.
    pub(crate) fn get_selected(&self) -> Option<&Arc<Member<E>>> {
        self.attempts.last().map(|attempt| &attempt.member)
    }

    fn was_tried(&self, member: &Member<E>) -> bool {
        self.attempts.iter().any(|attempt| Arc::ptr_eq(&attempt.member.health, &member.health))
    }

    /// Prefers an endpoint that has not been tried, then one that is not failing, then a primary one.
    fn find_endpoint(&self, members: &Members<E>, context: &CostContext) -> Option<Arc<Member<E>>> {
        let is_untried = |member: &Member<E>| !self.was_tried(member);
        let primary = members.primaries.select(context, is_untried);
        let is_serving = |candidate: &&Candidate<'_, E>| !candidate.is_failing;
        let working_primary = primary.as_ref().filter(is_serving);
        if let Some(primary) =
            working_primary.filter(|_| self.attempts.len() < MAX_PRIMARY_ATTEMPTS)
        {
            return Some(primary.member.clone());
        }
        let backup = members.backups.select(context, is_untried);
        if let Some(working) = backup.as_ref().filter(is_serving).or(working_primary) {
            return Some(working.member.clone());
        }
        let last_successful =
            members.last_successful.lock().upgrade().filter(|member| is_untried(member));
        let last_successful =
            last_successful.as_ref().map(|member| Candidate::evaluate(member, context));
        let best =
            Candidate::find_cheapest([primary, backup, last_successful].into_iter().flatten());
        let select_any = || {
            let candidates =
                [&members.primaries, &members.backups].map(|group| group.select(context, |_| true));
            Candidate::find_cheapest(candidates.into_iter().flatten())
        };
        best.or_else(select_any).map(|candidate| candidate.member.clone())
    }

    /// Ends the attempt at `index`. `class` is `None` if it was cancelled.
    fn end_attempt(&mut self, index: usize, class: Option<Class>) {
        let Some(attempt) = self.attempts.get_mut(index).filter(|attempt| attempt.is_running)
        else {
            return;
        };
        attempt.is_running = false;
        let now = Timestamp::now();
        let latency = now - attempt.started_at;
        let members = self.pool.members.load();
        let endpoint_count = members.count_active();
        let mut statistics = self.pool.statistics.lock();
        let tail_latency = statistics.get_tail_latency();
        let end = match class {
            Some(Class::Success) => {
                AttemptEnd::Success(statistics.record_success(latency, endpoint_count, now))
            }
            // A refusal is often much faster than real work, so it must not attract traffic.
            Some(Class::Declined) => AttemptEnd::Success(0.0),
            Some(Class::Transient | Class::Permanent | Class::Throttled) => {
                statistics.record_failure();
                AttemptEnd::Failure
            }
            _ if latency >= tail_latency => {
                AttemptEnd::Overdue(statistics.compare_latency(latency))
            }
            _ => AttemptEnd::Inconclusive,
        };
        let context =
            CostContext { now, tail_latency, reset_at: statistics.reset_at, is_cautious: false };
        drop(statistics);

        let member = &attempt.member;
        let mut health = member.health.lock();
        let was_failing = health.is_failing;
        health.end_attempt(end, &context);
        let is_failing = health.is_failing;
        drop(health);
        // A member of an earlier generation may have been removed or drained.
        if class == Some(Class::Success) && attempt.generation == members.generation {
            *members.last_successful.lock() = Arc::downgrade(member);
        }
        if is_failing != was_failing {
            let kind =
                if is_failing { EventKind::EndpointFailing } else { EventKind::EndpointRecovered };
            let events = &self.pool.events;
            events.emit_for(&events.label().with_key(&member.name), kind, None, None);
        }
    }
}

impl<E> Router for PoolRouter<E> {
    fn select_endpoint(&mut self) -> Result<(), Error> {
        let now = Timestamp::now();
        let mut statistics = self.pool.statistics.lock();
        if self.attempts.is_empty() {
            statistics.deposit_hedge_share();
        }
        let context = CostContext {
            now,
            tail_latency: statistics.get_tail_latency(),
            reset_at: statistics.reset_at,
            is_cautious: !self.is_repeatable || !self.attempts.is_empty(),
        };
        drop(statistics);
        let members = self.pool.members.load();
        let Some(member) = self.find_endpoint(&members, &context) else {
            let label = self.pool.events.label().clone();
            return Err(Error::rejected(ErrorKind::NoEndpoint, label, PackedDuration::NONE));
        };
        member.health.lock().begin_attempt(now);
        self.attempts.push(RoutedAttempt {
            member,
            generation: members.generation,
            started_at: now,
            is_running: true,
        });
        Ok(())
    }

    fn get_endpoint_name(&self) -> Option<&str> {
        self.get_selected().map(|member| member.name.as_str())
    }

    fn record_outcome(&mut self, number: u32, class: Class) {
        self.end_attempt(number as usize - 1, Some(class));
    }

    fn end_attempts(&mut self, class: Option<Class>) {
        (0..self.attempts.len()).for_each(|index| self.end_attempt(index, class));
    }

    fn has_untried_endpoint(&self) -> bool {
        let members = self.pool.members.load();
        let mut active = members.primaries.active.iter().chain(&members.backups.active);
        active.any(|member| !self.was_tried(member))
    }

    fn get_hedge_delay(&self) -> Option<Duration> {
        let members = self.pool.members.load();
        let tail_latency = self.pool.statistics.lock().get_tail_latency();
        let has_primary = members.primaries.active.iter().any(|member| !self.was_tried(member));
        match has_primary
            && (self.attempts.len() < MAX_PRIMARY_ATTEMPTS || members.backups.active.is_empty())
        {
            true => Some(tail_latency),
            false => self.has_untried_endpoint().then(|| tail_latency * BACKUP_HEDGE_FACTOR),
        }
    }

    fn try_withdraw_hedge(&mut self, now: Timestamp) -> Result<(), Duration> {
        let Some(attempt) = self.attempts.last() else { return Ok(()) };
        let elapsed = now - attempt.started_at;
        let silence = attempt.member.health.lock().get_silence(now).min(elapsed);
        let mut statistics = self.pool.statistics.lock();
        let is_hung = silence >= statistics.get_tail_latency() * HANG_FACTOR;
        // Doubling the wait bounds the number of timers of a long call.
        if is_hung || statistics.try_withdraw_hedge() { Ok(()) } else { Err(elapsed) }
    }
}

impl<E> Drop for PoolRouter<E> {
    fn drop(&mut self) {
        self.end_attempts(None);
    }
}

opaque_debug!(PoolRouter<E>);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::component::Component;

    fn create_pool(names: &[&str]) -> EndpointPool<()> {
        EndpointPool::new("test", names.iter().map(|name| (*name, ())))
    }

    /// Makes a call with one attempt, which ends as `class` after `latency`.
    async fn run_call(pool: &EndpointPool<()>, class: Class, latency: Duration) {
        let mut router = PoolRouter::new(pool, true);
        router.select_endpoint().unwrap();
        tokio::time::advance(latency).await;
        router.record_outcome(1, class);
    }

    #[test]
    fn the_third_attempt_goes_to_a_backup_and_its_hedge_waits_longer() {
        let pool = create_pool(&["a", "b", "c"]).with_backups([("backup", ())]);
        assert_eq!(pool.0.members.load().count_active(), 4);
        let mut router = PoolRouter::new(&pool, true);
        let attempts = [(); 4].map(|()| {
            router.select_endpoint().unwrap();
            let is_backup = router.get_endpoint_name() == Some("backup");
            (is_backup, router.get_hedge_delay().map(|delay| delay.as_secs()))
        });
        assert_eq!(attempts, [(false, Some(1)), (false, Some(4)), (true, Some(4)), (false, None)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_declined_call_ends_a_streak_and_does_not_count_as_fast() {
        let pool = create_pool(&["a"]);
        run_call(&pool, Class::Success, Duration::from_millis(100)).await;
        for class in [Class::Transient, Class::Transient, Class::Declined, Class::Transient] {
            run_call(&pool, class, Duration::ZERO).await;
        }
        let endpoint = &pool.snapshot()[0];
        assert_eq!((endpoint.state.name(), endpoint.slowdown), ("healthy", 1.0));
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_success_sets_the_last_successful_endpoint() {
        let pool = create_pool(&["a"]);
        for (class, is_set) in [(Class::Transient, false), (Class::Success, true)] {
            run_call(&pool, class, Duration::ZERO).await;
            assert_eq!(pool.0.members.load().last_successful.lock().upgrade().is_some(), is_set);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_status_shows_the_slowdown_with_one_decimal() {
        let pool = create_pool(&["a"]);
        run_call(&pool, Class::Success, Duration::from_millis(9)).await;
        // This is 100 times the first latency, and 10 times the new mean: 10^0.15 is 1.41.
        run_call(&pool, Class::Success, Duration::from_millis(999)).await;
        assert_eq!(pool.0.snapshot_keys()[0].1.values["slowdown"], 1.4);
    }

    #[test]
    fn a_drained_endpoint_is_not_selected_until_it_is_undrained() {
        let pool = create_pool(&["a"]);
        assert!(pool.drain("a") && !pool.drain("b"));
        let error = PoolRouter::new(&pool, true).select_endpoint().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoEndpoint);
        assert!(pool.undrain("a") && !pool.undrain("b"));
        PoolRouter::new(&pool, true).select_endpoint().unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn an_attempt_without_a_verdict_is_slow_only_beyond_the_tail_latency() {
        for (latency_millis, is_slow) in [(390, false), (410, true)] {
            let pool = create_pool(&["a"]);
            run_call(&pool, Class::Success, Duration::from_millis(99)).await;
            run_call(&pool, Class::Ignored, Duration::from_millis(latency_millis)).await;
            assert_eq!(pool.snapshot()[0].slowdown > 1.0, is_slow);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_change_of_state_is_an_event() {
        let (pool, (sender, receiver)) = (create_pool(&["a"]), std::sync::mpsc::channel());
        pool.subscribe(move |event| sender.send(event.kind).unwrap());
        for class in [[Class::Transient; 20], [Class::Success; 20]].concat() {
            run_call(&pool, class, Duration::ZERO).await;
        }
        assert_eq!(
            Vec::from_iter(receiver.try_iter()),
            [EventKind::EndpointFailing, EventKind::EndpointRecovered]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_repeatable_call_tests_an_endpoint_that_has_failed_recently() {
        let pool = create_pool(&["a"]);
        for _ in 0..3 {
            run_call(&pool, Class::Transient, Duration::ZERO).await;
        }
        pool.set_backups([("backup", ())]);
        tokio::time::advance(Duration::from_secs(9)).await;
        for (is_repeatable, expected) in [(true, "a"), (false, "backup")] {
            let mut router = PoolRouter::new(&pool, is_repeatable);
            router.select_endpoint().unwrap();
            assert_eq!(router.get_endpoint_name(), Some(expected));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn without_a_hedge_budget_a_call_leaves_only_a_hung_endpoint() {
        let (mut router, now) =
            (PoolRouter::new(&create_pool(&["a", "b"]), true), Timestamp::now());
        router.select_endpoint().unwrap();
        assert_eq!((0..100).filter(|_| router.try_withdraw_hedge(now).is_ok()).count(), 50);
        let [slow, hung] = [9, 10].map(Duration::from_secs);
        assert_eq!(router.try_withdraw_hedge(now + slow), Err(slow));
        assert_eq!(router.try_withdraw_hedge(now + hung), Ok(()));
    }
}
