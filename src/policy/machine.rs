//! The failure policy's state machine. The caller passes in the current time, and nothing here does
//! I/O.

use std::time::Duration;

use super::config::{FailurePolicy, Restart};
use crate::event::EventKind;
use crate::time::Timestamp;

/// The state of a [`FailureHandler`](super::FailureHandler).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PolicyState {
    /// `Ignore` or `Skip`: calls are admitted.
    Active,
    /// `Skip`: calls are rejected until the cooldown ends.
    Suppressed,
    /// `Fatal`: calls are admitted, and none has failed.
    Armed,
    /// `Restart`: calls are admitted, and the restart count is 0.
    Healthy,
    /// `Restart`: the service has failed and has not been reinitialized yet.
    Backoff,
    /// `Restart`: calls are admitted after a restart.
    Recovered,
    /// `Fatal` or `Restart`: the service is stopped permanently.
    Stopped,
}

impl PolicyState {
    /// Returns the name of the variant in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Suppressed => "suppressed",
            Self::Armed => "armed",
            Self::Healthy => "healthy",
            Self::Backoff => "backoff",
            Self::Recovered => "recovered",
            Self::Stopped => "stopped",
        }
    }
}

/// The state and counters of a [`FailureHandler`](super::FailureHandler) at one point in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PolicySnapshot {
    /// The handler's state.
    pub state: PolicyState,
    /// The number of consecutive failures since the last success or suspension.
    pub failure_count: u32,
    /// The total number of recorded failures.
    pub total_failures: u64,
    /// The number of restarts that count toward `max_restarts`.
    pub restart_count: u32,
    /// The remaining cooldown or backoff delay, if one is in progress.
    pub retry_after: Option<Duration>,
}

/// The number of restarts that count toward `max_restarts`, and the time until it resets.
#[cfg(feature = "persist")]
#[derive(Clone, Copy)]
pub(crate) struct Restarts {
    pub(crate) count: u32,
    pub(crate) expires_in: Duration,
}

#[derive(Debug)]
pub(super) struct StateMachine {
    pub(super) policy: FailurePolicy,
    pub(super) phase: Phase,
    /// The number of phase changes. An outcome from an earlier epoch does not change the phase.
    pub(super) epoch: u64,
    pub(super) consecutive_failures: u32,
    total_failures: u64,
    restart_count: u32,
    /// The time at which `restart_count` resets to 0.
    restarts_expire_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Running,
    Skipping { until: Timestamp },
    AwaitingRestart { until: Timestamp, init_timeout: Duration },
    Initializing { deadline: Timestamp },
    Stopped,
}

impl StateMachine {
    pub(super) fn new(policy: FailurePolicy) -> Self {
        Self {
            policy,
            phase: Phase::Running,
            epoch: 0,
            consecutive_failures: 0,
            total_failures: 0,
            restart_count: 0,
            restarts_expire_at: Timestamp::MIN,
        }
    }

    fn enter_phase(&mut self, phase: Phase) {
        self.phase = phase;
        self.epoch += 1;
    }

    pub(super) fn resume(&mut self) -> EventKind {
        self.enter_phase(Phase::Running);
        EventKind::Resumed
    }

    pub(super) fn begin_init(&mut self, deadline: Timestamp, now: Timestamp) {
        self.restart_count = self.get_restart_count(now);
        self.enter_phase(Phase::Initializing { deadline });
    }

    pub(super) fn record_success(&mut self, epoch: u64) {
        if epoch == self.epoch {
            self.consecutive_failures = 0;
        }
    }

    /// Records the failure of a call or restart that began in `epoch`. Returns the event of the
    /// resulting phase change, if there is one.
    pub(super) fn record_failure(&mut self, epoch: u64, now: Timestamp) -> Option<EventKind> {
        self.total_failures += 1;
        if epoch != self.epoch {
            return None;
        }
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        let (phase, event) = match self.policy {
            FailurePolicy::Skip { max_failures, cooldown }
                if self.consecutive_failures >= max_failures =>
            {
                (
                    Phase::Skipping { until: now + cooldown },
                    EventKind::Suppressed { hold: cooldown },
                )
            }
            FailurePolicy::Restart(restart)
                if self.get_restart_count(now) < restart.max_restarts =>
            {
                self.plan_restart(restart, now)
            }
            FailurePolicy::Restart(_) | FailurePolicy::Fatal => {
                (Phase::Stopped, EventKind::Stopped)
            }
            FailurePolicy::Ignore | FailurePolicy::Skip { .. } if self.phase == Phase::Running => {
                return None;
            }
            // The policy was replaced during a restart.
            FailurePolicy::Ignore | FailurePolicy::Skip { .. } => return Some(self.resume()),
        };
        self.consecutive_failures = 0;
        self.enter_phase(phase);
        Some(event)
    }

    fn plan_restart(&mut self, restart: Restart, now: Timestamp) -> (Phase, EventKind) {
        self.restart_count = self.get_restart_count(now) + 1;
        let hold = restart.get_hold(self.restart_count);
        // If `hold` is at least `forgive_after`, it alone would reset the restart count. In that
        // case, measure `forgive_after` from the end of the hold.
        let expiry_start = if hold < restart.forgive_after { now } else { now + hold };
        self.restarts_expire_at = expiry_start + restart.forgive_after;
        let phase =
            Phase::AwaitingRestart { until: now + hold, init_timeout: restart.init_timeout };
        (phase, EventKind::Restarting { restart: self.restart_count, hold })
    }

    fn get_restart_count(&self, now: Timestamp) -> u32 {
        // The restart count must not expire while an initialization hangs.
        let is_expiry_paused = matches!(self.phase, Phase::Initializing { .. } | Phase::Stopped);
        if is_expiry_paused || now < self.restarts_expire_at { self.restart_count } else { 0 }
    }

    /// Returns the remaining cooldown or backoff delay, if one is in progress.
    pub(super) fn retry_after(&self, now: Timestamp) -> Option<Duration> {
        match self.phase {
            Phase::Skipping { until } | Phase::AwaitingRestart { until, .. } if now < until => {
                Some(until - now)
            }
            _ => None,
        }
    }

    pub(super) fn snapshot(&self, now: Timestamp) -> PolicySnapshot {
        let retry_after = self.retry_after(now);
        let restart_count = self.get_restart_count(now);
        let state = match (self.phase, self.policy) {
            (Phase::Stopped, _) => PolicyState::Stopped,
            (Phase::AwaitingRestart { .. } | Phase::Initializing { .. }, _) => PolicyState::Backoff,
            _ if retry_after.is_some() => PolicyState::Suppressed,
            (_, FailurePolicy::Fatal) => PolicyState::Armed,
            (_, FailurePolicy::Restart(_)) if restart_count > 0 => PolicyState::Recovered,
            (_, FailurePolicy::Restart(_)) => PolicyState::Healthy,
            (_, FailurePolicy::Ignore | FailurePolicy::Skip { .. }) => PolicyState::Active,
        };
        PolicySnapshot {
            state,
            failure_count: self.consecutive_failures,
            total_failures: self.total_failures,
            restart_count,
            retry_after,
        }
    }
}

#[cfg(feature = "persist")]
impl StateMachine {
    /// Returns the restarts to persist, or `None` if the restart count is 0.
    pub(super) fn export_restarts(&self, now: Timestamp) -> Option<Restarts> {
        let count = self.get_restart_count(now);
        let expires_in = self.restarts_expire_at.remaining(now).unwrap_or(Duration::MAX);
        (count > 0).then_some(Restarts { count, expires_in })
    }

    /// Restores the `saved` restarts, unless they have expired or the current count is as high.
    pub(super) fn import_restarts(&mut self, saved: Restarts, now: Timestamp) {
        if let FailurePolicy::Restart(restart) = self.policy
            && saved.count > self.get_restart_count(now)
            && !saved.expires_in.is_zero()
        {
            self.restart_count = saved.count;
            self.restarts_expire_at = now + saved.expires_in.min(restart.forgive_after);
        }
    }
}
