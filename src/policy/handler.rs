//! [`FailureHandler`], which locks the state machine, runs hooks and emits events.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, SetOnce};

use super::config::FailurePolicy;
#[cfg(feature = "persist")]
use super::machine::Restarts;
use super::machine::{Phase, PolicySnapshot, PolicyState, StateMachine};
use crate::error::config::ConfigError;
use crate::error::label::Label;
use crate::error::{BoxError, Error, ErrorKind};
use crate::event::{Count, Emitter, Event, EventKind};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::unwind;
use crate::time::{PackedDuration, Timestamp};

/// Applies a [`FailurePolicy`] to one named node or service. All clones of a handler, and all
/// layers that use them, share one state.
///
/// ```
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_ballast::{FailureHandler, FailurePolicy, FailurePolicyLayer, PolicyState};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let handler = FailureHandler::new("motor", FailurePolicy::Fatal)?
///     .on_safe_state(|| println!("brake applied"));
/// let motor = ServiceBuilder::new()
///     .layer(FailurePolicyLayer::new(handler.clone()))
///     .service_fn(|()| async { Err::<(), _>("overcurrent") });
///
/// assert!(motor.oneshot(()).await.is_err());
/// assert_eq!(handler.state(), PolicyState::Stopped);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct FailureHandler(pub(crate) Arc<PolicyCore>);

pub(crate) struct PolicyCore {
    /// The epoch, shifted by [`EPOCH_SHIFT`], and the flags [`RUNNING`] and [`SKIP_SUCCESS`]. A
    /// successful call reads only this word and takes no lock.
    summary: AtomicU64,
    state: Mutex<State>,
    /// The policy set in code, which applies when the settings have no section for this handler.
    #[cfg(feature = "serde")]
    pub(crate) initial_policy: FailurePolicy,
    pub(crate) events: Emitter,
    /// Set after the policy has stopped the service and the safe-state hooks have run.
    safe_state_reached: SetOnce<()>,
    /// Notified when a failure changes the phase, to wake tasks that wait in `poll_ready`.
    pub(super) suspended: Arc<Notify>,
}

/// The phase is [`Phase::Running`].
const RUNNING: u64 = 1;
/// There are no consecutive failures, so a success does not need to be recorded.
const SKIP_SUCCESS: u64 = 2;
const EPOCH_SHIFT: u32 = 2;

pub(super) type InitFuture = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;
pub(super) type InitHook = Arc<dyn Fn() -> InitFuture + Send + Sync>;

pub(super) struct State {
    pub(super) machine: StateMachine,
    /// An initialization whose caller was cancelled, with the remainder of its timeout. The next
    /// call resumes it.
    pub(super) paused_init: Option<(InitFuture, Duration)>,
    pub(super) init_hooks: Vec<InitHook>,
    safe_state_hooks: Vec<Arc<dyn Fn() + Send + Sync>>,
}

/// The decision on a new call. `Restart` admits it after it has run the restart that is due.
pub(super) enum Admission {
    Call { epoch: u64 },
    Restart,
    Rejected(Error),
}

impl FailureHandler {
    /// Creates a handler that initially admits calls. `name` appears in its errors and events.
    ///
    /// # Errors
    ///
    /// Returns an error that names the first setting of `policy` that is out of range.
    pub fn new(
        name: impl Into<String>,
        policy: impl Into<FailurePolicy>,
    ) -> Result<Self, ConfigError> {
        let policy = policy.into();
        policy.check()?;
        let machine = StateMachine::new(policy);
        let state = State {
            machine,
            paused_init: None,
            init_hooks: Vec::new(),
            safe_state_hooks: Vec::new(),
        };
        let core = Arc::new(PolicyCore {
            #[cfg(feature = "serde")]
            initial_policy: policy,
            summary: AtomicU64::new(RUNNING | SKIP_SUCCESS),
            state: Mutex::new(state),
            events: Emitter::new(name),
            safe_state_reached: SetOnce::new(),
            suspended: Arc::default(),
        });
        core.events.attach(Arc::downgrade(&core));
        Ok(Self(core))
    }

    /// Adds an initialization step to each restart. The first call after the backoff delay runs the
    /// steps in order, and other calls are rejected in the meantime. A step that fails, panics or
    /// times out counts as a failed restart.
    pub fn on_restart<F>(self, init: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.0.state.lock().init_hooks.push(Arc::new(move || Box::pin(init())));
        self
    }

    /// Adds a hook that runs once, when the policy stops the service, before the failed call
    /// returns. It is synchronous, so that no caller can cancel it.
    pub fn on_safe_state(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.0.state.lock().safe_state_hooks.push(Arc::new(hook));
        self
    }

    /// Returns the handler's name.
    pub fn name(&self) -> &str {
        self.label().name()
    }

    /// Returns the current state without changing it.
    pub fn state(&self) -> PolicyState {
        self.snapshot().state
    }

    /// Returns the current state and counters.
    pub fn snapshot(&self) -> PolicySnapshot {
        self.0.take_snapshot()
    }

    /// Returns whether a new call would reach the service, after a restart if one is due.
    pub fn should_allow(&self) -> bool {
        let now = Timestamp::now();
        self.0.state.lock().is_call_allowed(now)
    }

    /// Completes once the policy has stopped the service and the safe-state hooks have run.
    pub async fn stopped(&self) {
        self.0.safe_state_reached.wait().await;
    }

    /// Replaces the policy, starting with the next failure. The counters, a cooldown or backoff in
    /// progress, and a stop are not affected.
    ///
    /// # Errors
    ///
    /// Returns an error that names the first setting that is out of range. The policy is then
    /// unchanged.
    pub fn set_policy(&self, policy: impl Into<FailurePolicy>) -> Result<(), ConfigError> {
        let policy = policy.into();
        policy.check()?;
        self.0.state.lock().machine.policy = policy;
        Ok(())
    }

    /// Calls `listener` for each failure and each change of state.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.0.events.subscribe(listener);
    }

    pub(super) fn label(&self) -> &Label {
        self.0.events.label()
    }

    /// Returns the current epoch if the phase is `Running`.
    #[inline]
    pub(crate) fn running_epoch(&self) -> Option<u64> {
        let summary = self.0.summary.load(Ordering::Acquire);
        (summary & RUNNING != 0).then_some(summary >> EPOCH_SHIFT)
    }

    #[inline]
    pub(super) fn admit(&self) -> Admission {
        self.running_epoch()
            .map_or_else(|| self.admit_with_lock(), |epoch| Admission::Call { epoch })
    }

    fn admit_with_lock(&self) -> Admission {
        let now = Timestamp::now();
        let mut resumed = None;
        let admission = self.update_state(|state| {
            if !state.is_call_allowed(now) {
                self.0.events.count(Count::RejectedByPolicy);
                return Admission::Rejected(self.create_rejection(&state.machine, now));
            }
            match state.machine.phase {
                Phase::Running => {}
                Phase::Skipping { .. } => resumed = Some(state.machine.resume()),
                _ => return Admission::Restart,
            }
            Admission::Call { epoch: state.machine.epoch }
        });
        if let Some(kind) = resumed {
            self.0.events.emit(kind, None);
        }
        admission
    }

    pub(super) fn create_rejection(&self, machine: &StateMachine, now: Timestamp) -> Error {
        let is_stopped = machine.phase == Phase::Stopped;
        let kind = if is_stopped { ErrorKind::Stopped } else { ErrorKind::Suppressed };
        Error::rejected(kind, self.label().clone(), PackedDuration::of(machine.retry_after(now)))
    }

    #[inline]
    pub(super) fn record_success(&self, epoch: u64) {
        if self.0.summary.load(Ordering::Acquire) & SKIP_SUCCESS == 0 {
            self.update_state(|state| state.machine.record_success(epoch));
        }
    }

    /// Records a failure from `epoch`, runs the safe-state hooks if it stops the service, and emits
    /// the events. Returns the error with which a new call would be rejected.
    pub(super) fn record_failure(&self, epoch: u64, error: Option<&Error>) -> Error {
        let now = Timestamp::now();
        let (transition, hooks, abandoned, rejection) = self.update_state(|state| {
            let transition = state.machine.record_failure(epoch, now);
            let is_stopping = transition == Some(EventKind::Stopped);
            let hooks = is_stopping.then(|| std::mem::take(&mut state.safe_state_hooks));
            // One call can pause an initialization just as another call records its timeout.
            let abandoned = state.paused_init.take_if(|_| transition.is_some());
            (transition, hooks, abandoned, self.create_rejection(&state.machine, now))
        });
        drop(unwind::catch(|| drop(abandoned)));
        if let Some(hooks) = hooks {
            hooks.iter().for_each(|hook| drop(unwind::catch(|| hook())));
            let _ = self.0.safe_state_reached.set(());
        }
        if transition.is_some() {
            self.0.suspended.notify_waiters();
        }
        for kind in [EventKind::Failed].into_iter().chain(transition) {
            self.0.events.emit(kind, error);
        }
        rejection
    }

    /// Returns the rejection error for the current phase.
    pub(crate) fn create_current_rejection(&self) -> Error {
        let now = Timestamp::now();
        self.create_rejection(&self.0.state.lock().machine, now)
    }

    pub(super) fn has_restart_policy(&self) -> bool {
        matches!(self.0.state.lock().machine.policy, FailurePolicy::Restart(_))
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.running_epoch().is_none() && self.0.state.lock().machine.phase == Phase::Stopped
    }

    /// Drops a paused initialization, and makes its restart due again without incrementing the
    /// restart count.
    #[cfg(feature = "cycle")]
    pub(crate) fn abandon_restart(&self) {
        let now = Timestamp::now();
        let abandoned = self.update_state(|State { machine, paused_init, .. }| {
            if paused_init.is_some() {
                machine.epoch += 1;
                machine.phase = match machine.policy {
                    FailurePolicy::Restart(restart) => {
                        Phase::AwaitingRestart { until: now, init_timeout: restart.init_timeout }
                    }
                    _ => Phase::Running,
                };
            }
            paused_init.take()
        });
        drop(unwind::catch(|| drop(abandoned)));
    }

    /// Runs `update` under the lock, and then updates `summary` to match the state.
    pub(super) fn update_state<T>(&self, update: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.state.lock();
        let result = update(&mut state);
        let StateMachine { phase, epoch, consecutive_failures, .. } = state.machine;
        let running = if phase == Phase::Running { RUNNING } else { 0 };
        let skip_success = if consecutive_failures == 0 { SKIP_SUCCESS } else { 0 };
        self.0.summary.store(epoch << EPOCH_SHIFT | running | skip_success, Ordering::Release);
        result
    }
}

#[cfg(feature = "persist")]
impl FailureHandler {
    /// Returns the restarts to persist, or `None` if the restart count is 0.
    pub(crate) fn restarts(&self) -> Option<Restarts> {
        let now = Timestamp::now();
        self.0.state.lock().machine.export_restarts(now)
    }

    /// Restores the restarts that an earlier process saved.
    pub(crate) fn restore_restarts(&self, saved: Restarts) {
        let now = Timestamp::now();
        self.update_state(|state| state.machine.import_restarts(saved, now));
    }
}

impl State {
    pub(super) fn is_call_allowed(&self, now: Timestamp) -> bool {
        match self.machine.phase {
            Phase::Running => true,
            Phase::Skipping { until } | Phase::AwaitingRestart { until, .. } => now >= until,
            // After `deadline`, the call that owns the initialization is not polling it. Admit
            // another call, which records the timeout.
            Phase::Initializing { deadline } => self.paused_init.is_some() || now >= deadline,
            Phase::Stopped => false,
        }
    }
}

impl fmt::Debug for FailureHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FailureHandler").field(&self.name()).field(&self.state()).finish()
    }
}

impl PolicyCore {
    pub(super) fn take_snapshot(&self) -> PolicySnapshot {
        let now = Timestamp::now();
        self.state.lock().machine.snapshot(now)
    }
}
