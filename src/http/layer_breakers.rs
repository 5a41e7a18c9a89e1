//! The breakers of an [`HttpLayer`](super::HttpLayer), and how its builder methods reconfigure
//! them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::breaker::{BreakerConfig, CircuitBreakers};
use crate::event::Emitter;
use crate::transport::config::BreakerSource;

/// The breakers that a layer, its clones and its services share through an `Arc`.
#[derive(Debug)]
pub(super) struct LayerBreakers {
    pub(super) breakers: CircuitBreakers<String>,
    /// True if the user supplied the breakers through `with_breakers`.
    is_user_supplied: bool,
    /// Keeps the layer's listeners alive, because user-supplied breakers forward their events to
    /// them.
    _events: Emitter,
    /// True if the layer has returned `breakers` to the user, who may hold a handle to them.
    is_exposed: AtomicBool,
}

impl LayerBreakers {
    pub(super) fn new(events: &Emitter, source: &BreakerSource) -> Arc<Self> {
        Arc::new(Self {
            breakers: source.get_or_create_breakers(events),
            is_user_supplied: source.get_user_breakers().is_some(),
            _events: events.clone(),
            is_exposed: AtomicBool::new(false),
        })
    }

    pub(super) fn expose(&self) -> &CircuitBreakers<String> {
        self.is_exposed.store(true, Relaxed);
        &self.breakers
    }

    /// Returns breakers from `source` with the name of `events`. User-supplied breakers keep their
    /// name.
    pub(super) fn rename(self: Arc<Self>, events: &Emitter, source: &BreakerSource) -> Arc<Self> {
        if self.is_user_supplied { self } else { self.update_or_replace(events, None, source) }
    }

    /// Returns breakers with the name of `events` and with `config`.
    pub(super) fn reconfigure(
        self: Arc<Self>,
        events: &Emitter,
        config: BreakerConfig,
    ) -> Arc<Self> {
        self.update_or_replace(events, Some(config), &BreakerSource::Config(Box::new(config)))
    }

    /// Applies `events` and `new_config` to exposed breakers in place, so that existing handles stay
    /// valid. If another layer or a service shares them, creates breakers from `source` instead,
    /// because a builder method affects only the value that it is called on.
    fn update_or_replace(
        mut self: Arc<Self>,
        events: &Emitter,
        new_config: Option<BreakerConfig>,
        source: &BreakerSource,
    ) -> Arc<Self> {
        let is_reusable =
            |this: &&mut Self| !this.is_user_supplied && this.is_exposed.load(Relaxed);
        if let Some(this) = Arc::get_mut(&mut self).filter(is_reusable) {
            this.breakers.0.reconfigure(events.clone(), new_config);
            return self;
        }
        // Release the name in the state file or fleet before the new breakers claim it.
        drop(self);
        Self::new(events, source)
    }
}
