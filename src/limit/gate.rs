//! The limit of one key, and the calls that wait for it.
//!
//! No task runs the queue. Every arrival, poll and recorded outcome admits as many waiters as the
//! limit allows, and the waiter that is next in order sets a timer for the time of its admission.

use std::collections::BTreeMap;
use std::task::Waker;

use super::algorithm::{Algorithm, Demand, Ticket};
use super::backlog::Backlog;
use crate::error::label::Label;
use crate::time::Timestamp;

/// Identifies a waiter. Later waiters have greater IDs.
pub(super) type WaiterId = u64;

pub(super) struct Gate<A> {
    pub(super) algorithm: A,
    pub(super) backlog: Backlog,
    /// The name and key for errors and events, which the first tracked call provides.
    pub(super) label: Option<Label>,
    /// True if the last event reported a limit.
    pub(super) is_reported_limiting: bool,
    waiters: BTreeMap<WaiterId, Waiter>,
    /// The waiters that have left the queue and have not been polled since. `None` is a rejection.
    results: BTreeMap<WaiterId, Option<Ticket>>,
    next_id: WaiterId,
}

struct Waiter {
    waker: Waker,
    enqueued_at: Timestamp,
}

impl<A: Algorithm> Gate<A> {
    pub(super) fn new(now: Timestamp) -> Self {
        Self {
            algorithm: A::new(now),
            backlog: Backlog::default(),
            label: None,
            is_reported_limiting: false,
            waiters: BTreeMap::new(),
            results: BTreeMap::new(),
            next_id: 0,
        }
    }

    pub(super) fn count_waiters(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn is_expired(&self, now: Timestamp) -> bool {
        self.waiters.is_empty() && self.results.is_empty() && self.algorithm.is_expired(now)
    }

    /// Returns true if removing the gate would change nothing for the next call.
    pub(super) fn is_idle(&self, now: Timestamp) -> bool {
        self.waiters.len() + self.results.len() + self.algorithm.count_in_flight() == 0
            && self.algorithm.get_learned_limit().is_none()
            && self.algorithm.next_admission_at().is_none_or(|time| time <= now)
    }

    /// Admits a new call, unless other calls are waiting.
    pub(super) fn try_admit(&mut self, config: &A::Config, now: Timestamp) -> Option<Ticket> {
        self.waiters.is_empty().then(|| self.algorithm.try_admit(config, Demand::Met, now))?
    }

    pub(super) fn enqueue(&mut self, now: Timestamp) -> WaiterId {
        let call_count = self.waiters.len() + self.algorithm.count_in_flight() + 1;
        self.backlog.record_arrival(self.waiters.is_empty(), call_count, now);
        self.next_id += 1;
        self.waiters
            .insert(self.next_id, Waiter { waker: Waker::noop().clone(), enqueued_at: now });
        self.next_id
    }

    /// Returns the result of a waiter that has left the queue. Otherwise stores its `waker`.
    pub(super) fn take_result(&mut self, id: WaiterId, waker: &Waker) -> Option<Option<Ticket>> {
        if let Some(waiter) = self.waiters.get_mut(&id) {
            waiter.waker.clone_from(waker);
        }
        self.results.remove(&id)
    }

    /// Removes a waiter that no longer waits, and passes on its admission if it had one.
    pub(super) fn cancel(&mut self, id: WaiterId, config: &A::Config, now: Timestamp) {
        self.waiters.remove(&id);
        if self.results.remove(&id).flatten().is_some() {
            self.algorithm.refund(config);
        }
        self.backlog.record_loss(now);
    }

    /// Returns the waiter that is admitted next.
    pub(super) fn find_next(&self, now: Timestamp) -> Option<WaiterId> {
        let mut ids = self.waiters.keys().copied();
        if self.backlog.should_serve_newest(now) { ids.next_back() } else { ids.next() }
    }

    /// Admits and sheds waiters, and adds their wakers to `wakers`. Returns true if any has left.
    pub(super) fn dispatch(
        &mut self,
        config: &A::Config,
        wakers: &mut Vec<Waker>,
        now: Timestamp,
    ) -> bool {
        let waiter_count = self.waiters.len();
        let demand =
            if self.backlog.is_overflowing(now) { Demand::Overflow } else { Demand::Waiting };
        while let Some(id) = self.find_next(now)
            && let Some(ticket) = self.algorithm.try_admit(config, demand, now)
        {
            self.resolve(id, Some(ticket), wakers);
        }
        while let Some((&id, oldest)) = self.waiters.first_key_value()
            && self.backlog.is_overflowing(now)
            && self.algorithm.get_shedding_age().is_some_and(|age| now - oldest.enqueued_at > age)
        {
            self.backlog.record_loss(now);
            self.resolve(id, None, wakers);
        }
        self.waiters.len() < waiter_count
    }

    /// Returns the waker of the next waiter if it must set a timer for its admission.
    pub(super) fn get_timer_waker(&self, now: Timestamp) -> Option<Waker> {
        self.algorithm.next_admission_at()?;
        Some(self.waiters.get(&self.find_next(now)?)?.waker.clone())
    }

    fn resolve(&mut self, id: WaiterId, ticket: Option<Ticket>, wakers: &mut Vec<Waker>) {
        wakers.extend(self.waiters.remove(&id).map(|waiter| waiter.waker));
        self.results.insert(id, ticket);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::concurrency::Concurrency;
    use crate::limit::quota::Quota;
    use crate::limit::{LimitConfig, RateConfig};
    use crate::test_support::to_timestamp;

    #[test]
    fn a_gate_with_a_call_in_flight_is_not_idle() {
        let now = to_timestamp(0);
        let mut gate = Gate::<Concurrency>::new(now);
        assert!(gate.is_idle(now));
        gate.try_admit(&LimitConfig::default(), now).unwrap();
        assert!(!gate.is_idle(now));
    }

    #[test]
    fn a_gate_is_not_idle_until_its_waiter_has_its_result_and_the_interval_has_passed() {
        let config = RateConfig::builder().max_rate(10.0).build().unwrap();
        let (now, next_admission_at) = (to_timestamp(0), to_timestamp(100));
        let mut gate = Gate::<Quota>::new(now);
        let id = gate.enqueue(now);
        assert!(!gate.is_idle(next_admission_at));
        assert!(gate.dispatch(&config, &mut Vec::new(), now));
        assert!(!gate.is_idle(next_admission_at));
        assert!(gate.take_result(id, Waker::noop()).flatten().is_some());
        assert!(!gate.is_idle(now) && gate.is_idle(next_admission_at));
    }

    #[test]
    fn a_growing_queue_serves_its_newest_waiter() {
        let mut gate = Gate::<Quota>::new(to_timestamp(0));
        let ids = [0, 250].map(|millis| gate.enqueue(to_timestamp(millis)));
        assert_eq!(gate.find_next(to_timestamp(250)), Some(ids[1]));
    }
}
