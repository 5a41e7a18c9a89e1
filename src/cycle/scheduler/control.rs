//! Controls and observes a scheduler from other tasks and threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use super::tick_sinks::{TickSink, TickSinks};
use crate::cycle::blackbox::{BlackBox, Record};
use crate::cycle::interrupt::Interrupt;
use crate::cycle::summary::CycleFaultSummary;
use crate::event::{Emitter, EventKind};
use crate::time::{AtomicTimestamp, Timestamp};

/// A handle to a [`Scheduler`](crate::cycle::Scheduler), for other tasks and threads.
///
/// ```
/// use tower_ballast::cycle::Scheduler;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let mut scheduler = Scheduler::new();
/// let control = scheduler.control();
///
/// control.emergency_stop();
/// scheduler.tick().await?;
/// assert!(control.is_emergency());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Control(pub(crate) Arc<SchedulerState>);

/// The state that a scheduler shares with its [`Control`] handles.
#[derive(Debug)]
pub(crate) struct SchedulerState {
    is_stopped: AtomicBool,
    emergency: Mutex<EmergencyState>,
    /// When the loop counts as stuck, unless a tick ends before.
    stuck_at: AtomicTimestamp,
    summary: ArcSwapOption<CycleFaultSummary>,
    tick_sinks: TickSinks,
    blackbox: ArcSwapOption<BlackBox>,
    interrupt: Arc<Interrupt>,
    /// Weak, so that a handle does not keep the scheduler's listeners and files alive.
    events: Weak<Emitter>,
}

#[derive(Clone, Copy, Debug, Default)]
struct EmergencyState {
    is_active: bool,
    /// Set by `emergency_stop`. Only a reset clears it.
    is_latched: bool,
    is_reset_requested: bool,
}

impl Control {
    /// Stops the scheduler. The running nodes are cancelled, no later order starts, and all nodes
    /// enter their safe state at once. They are then shut down.
    pub fn stop(&self) {
        self.0.is_stopped.store(true, Ordering::Release);
        self.0.interrupt.raise();
    }

    /// Starts an emergency that only [`reset_emergency`](Self::reset_emergency) ends. All nodes but
    /// the safety nodes are cancelled and enter their safe state.
    ///
    /// During `run` or `tick`, the stop takes effect immediately. Between two calls of `tick`, it
    /// takes effect in the next call.
    pub fn emergency_stop(&self) {
        self.0.emergency_stop();
    }

    /// Ends the current emergency, if any, at the next tick, and resets the safety breakers. The
    /// safety nodes must still pass in that tick.
    pub fn reset_emergency(&self) {
        self.0.reset_emergency();
    }

    /// Returns whether [`stop`](Self::stop) was called, or a node stopped the scheduler.
    pub fn is_stopped(&self) -> bool {
        self.0.is_stopped()
    }

    /// Returns whether the scheduler is in emergency mode.
    pub fn is_emergency(&self) -> bool {
        self.0.is_emergency()
    }

    /// Returns whether a tick is overdue by more than the scheduler's
    /// [`stuck_timeout`](crate::cycle::Scheduler::stuck_timeout).
    pub fn is_stuck(&self) -> bool {
        self.0.is_stuck()
    }

    /// Returns the summary of the last tick.
    pub fn summary(&self) -> Option<Arc<CycleFaultSummary>> {
        self.0.summary()
    }

    /// Returns the anomalies in the black box, oldest first. There are none while it is disabled.
    pub fn anomalies(&self) -> Vec<Record> {
        self.0.blackbox.load_full().map(|blackbox| blackbox.anomalies()).unwrap_or_default()
    }

    pub(super) fn new(events: &Arc<Emitter>, interrupt: Arc<Interrupt>) -> Self {
        let control = Self(Arc::new(SchedulerState {
            is_stopped: false.into(),
            emergency: Mutex::default(),
            stuck_at: AtomicTimestamp::default(),
            summary: ArcSwapOption::empty(),
            tick_sinks: TickSinks::default(),
            blackbox: ArcSwapOption::empty(),
            interrupt,
            events: Arc::downgrade(events),
        }));
        control.set_stuck_at(Timestamp::MAX);
        events.attach(Arc::downgrade(&control.0));
        control
    }

    pub(super) fn interrupt(&self) -> &Interrupt {
        &self.0.interrupt
    }

    pub(super) fn set_stuck_at(&self, moment: Timestamp) {
        self.0.stuck_at.store(moment);
    }

    /// Stores `summary`, and sends it to the registries under the name `scheduler`.
    pub(super) fn publish_summary(&self, scheduler: &str, summary: &Arc<CycleFaultSummary>) {
        self.0.summary.store(Some(summary.clone()));
        self.0.tick_sinks.send_summary(scheduler, summary);
    }

    pub(super) fn set_blackbox(&self, blackbox: Arc<BlackBox>) {
        self.0.blackbox.store(Some(blackbox));
    }

    /// Returns whether the emergency was started by [`emergency_stop`](Self::emergency_stop).
    pub(crate) fn is_emergency_latched(&self) -> bool {
        self.0.emergency.lock().is_latched
    }

    /// Starts an emergency that is not latched, unless one is active.
    pub(crate) fn begin_emergency(&self) {
        let was_active = std::mem::replace(&mut self.0.emergency.lock().is_active, true);
        if !was_active {
            self.0.emit(EventKind::EmergencyBegan);
        }
    }

    /// Returns whether a reset was requested, and then clears the latch.
    pub(super) fn take_reset_request(&self) -> bool {
        let mut emergency = self.0.emergency.lock();
        let is_requested = std::mem::take(&mut emergency.is_reset_requested);
        emergency.is_latched &= !is_requested;
        is_requested
    }

    /// Ends the emergency, unless it is latched. Returns whether it has ended.
    pub(super) fn try_end_emergency(&self) -> bool {
        let mut emergency = self.0.emergency.lock();
        if emergency.is_latched {
            return false;
        }
        *emergency = EmergencyState::default();
        drop(emergency);
        self.0.emit(EventKind::EmergencyEnded);
        true
    }
}

impl SchedulerState {
    /// Sends `sink` the summary of each later tick.
    pub(crate) fn add_tick_sink(&self, sink: Weak<dyn TickSink>) {
        self.tick_sinks.insert(&sink);
    }

    pub(super) fn emergency_stop(&self) {
        let latched =
            EmergencyState { is_active: true, is_latched: true, is_reset_requested: false };
        let previous = std::mem::replace(&mut *self.emergency.lock(), latched);
        self.interrupt.raise();
        if !previous.is_latched {
            self.emit(EventKind::EmergencyBegan);
        }
    }

    pub(super) fn reset_emergency(&self) {
        let mut emergency = self.emergency.lock();
        emergency.is_reset_requested = emergency.is_active;
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Acquire)
    }

    pub(super) fn is_emergency(&self) -> bool {
        self.emergency.lock().is_active
    }

    pub(super) fn is_stuck(&self) -> bool {
        !self.is_stopped() && Timestamp::now() >= self.stuck_at.load()
    }

    pub(super) fn summary(&self) -> Option<Arc<CycleFaultSummary>> {
        self.summary.load_full()
    }

    fn emit(&self, kind: EventKind) {
        if let Some(events) = self.events.upgrade() {
            events.emit(kind, None);
        }
    }
}
