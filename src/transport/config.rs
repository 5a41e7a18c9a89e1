//! The configuration that the HTTP and gRPC layers have in common.

use std::error::Error as StdError;
use std::sync::Arc;

use http::HeaderMap;

use super::last_good::LastGood;
use super::replay::{Recorder, ReplayLimits};
use crate::breaker::{BreakerConfig, CircuitBreakers};
use crate::classify::Classifier;
use crate::error::chain;
use crate::error::class::Verdict;
use crate::event::Emitter;
use crate::limit::{LimitConfig, LimiterSet, RateConfig};
use crate::retry::{RetryBudget, RetryBudgetLayer};

/// The settings of a stack. `Status` is the protocol's status type. `Caching` holds the last-good
/// settings: one [`LastGood`] for HTTP, and one for each method for gRPC.
#[derive(Clone)]
pub(crate) struct StackConfig<Status, Caching = LastGood> {
    pub(crate) retry: RetryBudgetLayer,
    pub(crate) recorder: Recorder,
    pub(crate) class_overrides: ClassOverrides<Status>,
    pub(crate) breaker_source: BreakerSource,
    pub(crate) rate_limit: RateConfig,
    pub(crate) adaptive_limit: LimitConfig,
    /// `None` if last-good is disabled.
    pub(crate) last_good: Option<Caching>,
}

impl<Status, Caching> StackConfig<Status, Caching> {
    pub(crate) fn new(events: &Emitter, budget: RetryBudget) -> Self {
        Self {
            retry: RetryBudgetLayer::with_emitter(events.clone(), budget),
            recorder: Recorder::new(ReplayLimits::default()),
            class_overrides: ClassOverrides::default(),
            breaker_source: BreakerSource::Config(Box::new(BreakerConfig::network())),
            rate_limit: RateConfig::default(),
            adaptive_limit: LimitConfig::off(),
            last_good: None,
        }
    }

    /// Creates limiters with these settings, which emit to `events`.
    pub(crate) fn create_limiters(&self, events: &Emitter) -> Arc<LimiterSet> {
        LimiterSet::new(events.clone(), self.rate_limit, self.adaptive_limit).attach()
    }

    /// Makes the stack use `breakers`, and forwards their events to `events`.
    pub(crate) fn set_user_breakers(
        &mut self,
        events: &Emitter,
        breakers: CircuitBreakers<String>,
    ) {
        events.add_child(&breakers.0.events);
        self.breaker_source = BreakerSource::User(breakers);
    }

    /// Replaces the retry layer, so that clones of this configuration keep their own budget.
    pub(crate) fn replace_retry_layer(&mut self, events: &Emitter, budget: RetryBudget) {
        self.retry = RetryBudgetLayer::with_emitter(events.clone(), budget);
    }

    pub(crate) fn set_replay_limits(&mut self, limits: ReplayLimits) {
        self.recorder = Recorder::new(limits);
    }
}

/// Determines where a stack gets its breakers.
#[derive(Clone)]
pub(crate) enum BreakerSource {
    /// The stack creates them with this configuration.
    Config(Box<BreakerConfig>),
    /// The user supplied them through `with_breakers`.
    User(CircuitBreakers<String>),
}

impl BreakerSource {
    /// Returns the user's breakers, or new breakers that emit to `events`.
    pub(crate) fn get_or_create_breakers(&self, events: &Emitter) -> CircuitBreakers<String> {
        match self {
            Self::Config(config) => CircuitBreakers::with_emitter(events.clone(), **config),
            Self::User(breakers) => breakers.clone(),
        }
    }

    /// Returns the breakers from `with_breakers`, if any.
    pub(crate) fn get_user_breakers(&self) -> Option<&CircuitBreakers<String>> {
        match self {
            Self::Config(_) => None,
            Self::User(breakers) => Some(breakers),
        }
    }
}

/// The user's hooks that override the default classes.
#[derive(Clone)]
pub(crate) struct ClassOverrides<Status> {
    errors: Classifier,
    pub(crate) response: ResponseHook<Status>,
}

impl<Status> ClassOverrides<Status> {
    /// Replaces the response hook.
    pub(crate) fn set_response_hook<V: Into<Verdict>>(
        &mut self,
        hook: impl Fn(Status, &HeaderMap) -> Option<V> + Send + Sync + 'static,
    ) {
        self.response = ResponseHook(Some(Arc::new(move |status, fields| {
            hook(status, fields).map(Into::into)
        })));
    }

    /// Adds a hook for errors that have an `E` in their source chain.
    pub(crate) fn add_error_hook<E: StdError + 'static, V: Into<Verdict>>(
        &mut self,
        hook: impl Fn(&E) -> V + Send + Sync + 'static,
    ) {
        self.errors = std::mem::take(&mut self.errors).error(hook);
    }

    /// Returns the verdict for the first error in the source chain of `error` that has a hook.
    pub(crate) fn classify_error(&self, error: &(dyn StdError + 'static)) -> Option<Verdict> {
        chain(error).find_map(|cause| self.errors.run_error_hooks(cause))
    }
}

impl<Status> Default for ClassOverrides<Status> {
    fn default() -> Self {
        Self { errors: Classifier::new(), response: ResponseHook::default() }
    }
}

type ResponseFn<Status> = dyn Fn(Status, &HeaderMap) -> Option<Verdict> + Send + Sync;

/// The hook from `classify_response`, if one is set.
#[derive(Clone)]
pub(crate) struct ResponseHook<Status>(Option<Arc<ResponseFn<Status>>>);

impl<Status> ResponseHook<Status> {
    /// Returns the hook's verdict, or `None` if the default class applies.
    pub(crate) fn classify(&self, status: Status, fields: &HeaderMap) -> Option<Verdict> {
        self.0.as_ref()?(status, fields)
    }
}

impl<Status> Default for ResponseHook<Status> {
    fn default() -> Self {
        Self(None)
    }
}

impl<Status> std::fmt::Debug for ResponseHook<Status> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.0.is_some() { "custom" } else { "default" })
    }
}
