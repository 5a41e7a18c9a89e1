//! Admits and ends the calls of one limiter. The gates of all keys are behind one lock.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::algorithm::{Algorithm, Ticket, Tracking};
use super::gate::{Gate, WaiterId};
use super::table::{SWEEP_INTERVAL, Table, UpdateContext};
use crate::error::class::{Class, Verdict};
use crate::error::{Error, ErrorKind};
use crate::event::Emitter;
use crate::sync::bounded_map::DEFAULT_CAPACITY;
use crate::sync::reloadable::Reloadable;
use crate::time::{PackedDuration, Timestamp};

/// The `retry_after` of a rejection if the time of the next admission is unknown.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Limiter<A: Algorithm> {
    pub(super) config: Reloadable<A::Config>,
    /// False while there is no gate, so that the calls of an inert limiter skip the lock.
    has_gates: AtomicBool,
    /// False while no gate needs outcomes, so that a call under a fixed rate ends without the lock.
    /// Only a sweep clears it.
    needs_outcomes: AtomicBool,
    /// Padded, so that a write to the lock does not invalidate the fields that every call reads.
    table: CachePadded<Mutex<Table<A>>>,
    events: Emitter,
}

/// The position of one call at one limiter.
#[derive(Clone, Copy, Debug)]
pub(super) enum Position {
    /// The call has not been admitted, and is not in the queue yet.
    Outside,
    Waiting {
        id: WaiterId,
        deadline: Timestamp,
    },
    /// The call was admitted, with a ticket if its key is tracked.
    Admitted(Option<Ticket>),
}

/// The result of polling for admission.
pub(super) enum Progress {
    Admitted,
    Rejected(Error),
    /// The call must poll again at `poll_at`, and cannot be admitted before `ready_at`.
    Waiting {
        poll_at: Timestamp,
        ready_at: Timestamp,
    },
}

/// The figures of a limiter for metrics and the health page.
#[derive(Default)]
pub(super) struct Summary {
    pub(super) limited_key_count: usize,
    pub(super) lowest_limit: Option<f64>,
    pub(super) waiter_count: usize,
}

impl<A: Algorithm> Limiter<A> {
    pub(super) fn new(config: A::Config, events: Emitter) -> Self {
        Self {
            config: Reloadable::new(config),
            has_gates: false.into(),
            needs_outcomes: false.into(),
            table: CachePadded::new(Table::new().into()),
            events,
        }
    }

    #[inline]
    pub(super) fn get_tracking(&self) -> Tracking {
        A::get_tracking(&self.config.get())
    }

    /// Admits a call for `key` if that needs no wait. `describe_key` is called once for each gate.
    #[inline]
    pub(super) fn try_admit(
        &self,
        key: u64,
        describe_key: impl FnOnce() -> Option<String>,
    ) -> Position {
        let tracking = self.get_tracking();
        if tracking == Tracking::Never
            || (tracking == Tracking::AfterThrottle && !self.has_gates.load(Relaxed))
        {
            return Position::Admitted(None);
        }
        let result = self.update_gate(key, tracking == Tracking::Always, |gate, config, _, now| {
            (gate.try_admit(config, now), gate.label.is_some())
        });
        let Some((ticket, has_label)) = result else { return Position::Admitted(None) };
        if !has_label {
            let name = self.events.label();
            let label = describe_key().map_or_else(|| name.clone(), |key| name.with_key(&key));
            self.update_gate(key, false, |gate, _, _, _| gate.label = Some(label));
        }
        ticket.map_or(Position::Outside, |ticket| Position::Admitted(Some(ticket)))
    }

    /// Adds the call to the queue if necessary, and checks for its admission. With `must_leave`, a
    /// call that is not admitted now is rejected.
    #[cold]
    pub(super) fn poll_admission(
        &self,
        key: u64,
        position: &mut Position,
        waker: &Waker,
        must_leave: bool,
    ) -> Progress {
        let progress = self.update_gate(key, false, |gate, config, context, now| {
            let queue = A::get_queue_config(config);
            let is_full = context.waiter_count >= queue.max_waiters as usize;
            let (id, deadline) = match *position {
                Position::Waiting { id, deadline } => (id, deadline),
                _ if is_full => (gate.enqueue(now), now),
                _ => (gate.enqueue(now), now + queue.max_wait),
            };
            context.needs_timer |= gate.dispatch(config, &mut context.wakers, now);
            let next_admission_at = gate.algorithm.next_admission_at();
            let ready_at = next_admission_at.unwrap_or(now);
            match gate.take_result(id, waker) {
                Some(Some(ticket)) => {
                    *position = Position::Admitted(Some(ticket));
                    return Progress::Admitted;
                }
                None if !must_leave && now < deadline && ready_at <= deadline => {
                    *position = Position::Waiting { id, deadline };
                    // Every waiter polls now and then, in case the settings have changed, or the
                    // next waiter is not being polled.
                    let is_next = gate.find_next(now) == Some(id);
                    let poll_at = next_admission_at
                        .filter(|_| is_next)
                        .unwrap_or(Timestamp::MAX)
                        .min(now + SWEEP_INTERVAL);
                    return Progress::Waiting { poll_at: poll_at.min(deadline), ready_at };
                }
                _ => {}
            }
            *position = Position::Outside;
            gate.cancel(id, config, now);
            context.needs_timer = true;
            let retry_after = next_admission_at.map_or(DEFAULT_RETRY_AFTER, |time| time - now);
            let label = gate.label.as_ref().unwrap_or(self.events.label()).clone();
            self.events.count(A::REJECTIONS);
            Progress::Rejected(Error::rejected(
                ErrorKind::Overloaded,
                label,
                PackedDuration::of(Some(retry_after)),
            ))
        });
        progress.unwrap_or_else(|| {
            *position = Position::Admitted(None);
            Progress::Admitted
        })
    }

    /// Records the end of a call at `position`. `verdict` is `None` if the call was cancelled.
    #[inline]
    pub(super) fn finish_call(
        &self,
        key: u64,
        position: Position,
        verdict: Option<Verdict>,
        has_waited: bool,
    ) {
        let is_throttled = verdict.is_some_and(|verdict| verdict.class == Class::Throttled);
        match position {
            Position::Outside => {}
            Position::Admitted(None) if !is_throttled && !self.has_gates.load(Relaxed) => {}
            Position::Admitted(Some(_))
                if !is_throttled && !has_waited && !self.needs_outcomes.load(Relaxed) => {}
            _ => self.finish_under_lock(key, position, verdict, has_waited, is_throttled),
        }
    }

    fn finish_under_lock(
        &self,
        key: u64,
        position: Position,
        verdict: Option<Verdict>,
        has_waited: bool,
        is_throttled: bool,
    ) {
        let may_insert = is_throttled && self.get_tracking() != Tracking::Never;
        self.update_gate(key, may_insert, |gate, config, context, now| {
            match position {
                Position::Outside => {}
                Position::Waiting { id, .. } => gate.cancel(id, config, now),
                Position::Admitted(ticket) => {
                    gate.algorithm.record_outcome(config, ticket, verdict, now)
                }
            }
            // The wait may have used up the caller's timeout.
            if has_waited && verdict.is_none() {
                gate.backlog.record_loss(now);
            }
            gate.dispatch(config, &mut context.wakers, now);
            context.needs_timer = is_throttled || verdict.is_none() || !context.wakers.is_empty();
        });
    }

    pub(super) fn summarize(&self) -> Summary {
        let now = Timestamp::now();
        let table = self.table.lock();
        let gates = table.gates.values().filter(|gate| !gate.is_expired(now));
        let limits: Vec<f64> =
            gates.filter_map(|gate| gate.algorithm.get_learned_limit()).collect();
        Summary {
            limited_key_count: limits.len(),
            lowest_limit: limits.into_iter().reduce(f64::min),
            waiter_count: table.waiter_count,
        }
    }

    /// Runs `update` on the gate of `key` under the lock. Wakes tasks and emits events afterwards.
    ///
    /// Returns `None` if the key has no gate, and `may_insert` is false or the table is full.
    fn update_gate<T>(
        &self,
        key: u64,
        may_insert: bool,
        update: impl FnOnce(&mut Gate<A>, &A::Config, &mut UpdateContext, Timestamp) -> T,
    ) -> Option<T> {
        let config = self.config.get();
        let mut context = UpdateContext::default();
        // Read the clock outside the lock, which is contended. The gates need a monotonic time.
        let now = Timestamp::now();
        let mut table = self.table.lock();
        let now = now.max(table.updated_at);
        table.updated_at = now;
        if now >= table.next_sweep_at {
            table.remove_expired(&mut context, now);
            let is_needed = table.gates.values().any(|gate| gate.algorithm.needs_outcomes(&config));
            self.needs_outcomes.store(is_needed, Relaxed);
        }
        if may_insert && table.gates.len() >= DEFAULT_CAPACITY {
            table.remove_idle(now);
        }
        let Table { gates, waiter_count, .. } = &mut *table;
        let gate = match may_insert && gates.len() < DEFAULT_CAPACITY {
            true => Some(gates.entry(key).or_insert_with(|| Gate::new(now))),
            false => gates.get_mut(&key),
        };
        let result = gate.map(|gate| {
            context.waiter_count = *waiter_count;
            *waiter_count -= gate.count_waiters();
            let result = update(gate, &config, &mut context, now);
            *waiter_count += gate.count_waiters();
            context.collect_changes(gate, now);
            if !self.needs_outcomes.load(Relaxed) && gate.algorithm.needs_outcomes(&config) {
                self.needs_outcomes.store(true, Relaxed);
            }
            result
        });
        if self.has_gates.load(Relaxed) == gates.is_empty() {
            self.has_gates.store(!gates.is_empty(), Relaxed);
        }
        drop(table);

        context.wakers.into_iter().for_each(Waker::wake);
        for (label, kind) in context.events {
            self.events.emit_for(label.as_ref().unwrap_or(self.events.label()), kind, None, None);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::concurrency::Concurrency;
    use crate::limit::quota::Quota;
    use crate::limit::table::SPARE_GATE_COUNT;
    use crate::limit::{LimitConfig, RateConfig};

    #[tokio::test(start_paused = true)]
    async fn a_sweep_releases_the_memory_of_expired_gates() {
        let limiter = Limiter::<Concurrency>::new(LimitConfig::default(), Emitter::new("test"));
        let run_call = |key| limiter.finish_call(key, limiter.try_admit(key, || None), None, false);
        (0..1000).for_each(run_call);
        tokio::time::advance(Duration::from_mins(1)).await;
        run_call(0);
        assert!(limiter.table.lock().gates.capacity() <= 2 * SPARE_GATE_COUNT);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_is_not_tracked_while_the_table_is_full_of_busy_gates() {
        let limiter = Limiter::<Concurrency>::new(LimitConfig::default(), Emitter::new("test"));
        let is_tracked =
            |key: &u64| matches!(limiter.try_admit(*key, || None), Position::Admitted(Some(_)));
        assert_eq!((0..=DEFAULT_CAPACITY as u64).filter(is_tracked).count(), DEFAULT_CAPACITY);
    }

    /// Runs `call_count` calls that end with `class`. Returns whether the last took the lock to end.
    async fn run_calls(limiter: &Limiter<Quota>, class: Class, call_count: usize) -> bool {
        for _ in 0..call_count {
            let position = limiter.try_admit(0, || None);
            tokio::time::advance(SWEEP_INTERVAL).await;
            limiter.finish_call(0, position, Some(class.into()), false);
        }
        limiter.table.lock().updated_at == Timestamp::now()
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_under_a_fixed_rate_ends_without_the_lock_unless_its_outcome_is_needed() {
        let builder = RateConfig::builder().max_rate(10.0);
        let limiter = Limiter::new(builder.build().unwrap(), Emitter::new("test"));
        assert!(run_calls(&limiter, Class::Transient, 2).await);
        assert!(!run_calls(&limiter, Class::Success, 3).await);
        assert!(run_calls(&limiter, Class::Throttled, 1).await);
        assert!(run_calls(&limiter, Class::Success, 3).await);
        assert!(!run_calls(&limiter, Class::Success, 18).await);

        let limiter = Limiter::new(builder.adaptive(false).build().unwrap(), Emitter::new("test"));
        assert!(!run_calls(&limiter, Class::Success, 1).await);
    }

    #[tokio::test(start_paused = true)]
    async fn untracked_outcomes_change_the_rate_unless_the_limiter_is_off() {
        for (config, gate_count) in [(RateConfig::default(), 1), (RateConfig::off(), 0)] {
            let limiter = Limiter::<Quota>::new(config, Emitter::new("test"));
            let finish_call =
                |verdict| limiter.finish_call(0, Position::Admitted(None), Some(verdict), false);
            finish_call(Class::Throttled.after(Duration::from_secs(1)));
            assert_eq!(limiter.table.lock().gates.len(), gate_count);
            assert_eq!(limiter.summarize().limited_key_count, gate_count);
            finish_call(Class::Success.into());
            assert_eq!(limiter.summarize().limited_key_count, 0);
        }
    }
}
