//! The two limiters that one name has.

use std::sync::Arc;

use super::algorithm::Tracking;
use super::concurrency::Concurrency;
use super::config::{LimitConfig, RateConfig};
use super::limiter::Limiter;
use super::quota::Quota;
use crate::event::Emitter;
use crate::service::dispatch::opaque_debug;

/// A rate limiter and a concurrency limiter, which a call passes in that order. A limiter that is
/// not needed is off.
pub(crate) struct LimiterSet {
    pub(super) rate: Limiter<Quota>,
    pub(super) concurrency: Limiter<Concurrency>,
    pub(crate) events: Emitter,
    /// True if the user created the limiter, as opposed to a protocol's layer.
    pub(super) is_standalone: bool,
}

impl LimiterSet {
    pub(crate) fn new(events: Emitter, rate: RateConfig, concurrency: LimitConfig) -> Self {
        Self {
            rate: Limiter::new(rate, events.clone()),
            concurrency: Limiter::new(concurrency, events.clone()),
            events,
            is_standalone: false,
        }
    }

    pub(super) fn standalone(
        name: String,
        rate: RateConfig,
        concurrency: LimitConfig,
    ) -> Arc<Self> {
        Self { is_standalone: true, ..Self::new(Emitter::new(name), rate, concurrency) }.attach()
    }

    /// Returns true if neither limiter would use the keys of a call.
    #[inline]
    pub(super) fn is_off(&self) -> bool {
        self.rate.get_tracking() == Tracking::Never
            && self.concurrency.get_tracking() == Tracking::Never
    }

    /// Returns a new set with `config` for its rate limiter.
    pub(crate) fn with_rate_config(&self, config: RateConfig) -> Arc<Self> {
        Self::new(self.events.clone(), config, self.concurrency.config.first).attach()
    }

    /// Returns a new set with `config` for its concurrency limiter.
    pub(crate) fn with_concurrency_config(&self, config: LimitConfig) -> Arc<Self> {
        Self::new(self.events.clone(), self.rate.config.first, config).attach()
    }

    /// Moves the set into an `Arc` and attaches it to its emitter, so that registries find it.
    pub(crate) fn attach(self) -> Arc<Self> {
        let set = Arc::new(self);
        set.events.attach(Arc::downgrade(&set));
        set
    }
}

opaque_debug!(LimiterSet);
