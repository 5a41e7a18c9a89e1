//! The named handle of a pipeline, and its settings.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use super::hooks::Hooks;
use super::stack::Stack;
use crate::breaker::{BreakerConfig, CircuitBreaker};
use crate::error::class::Verdict;
use crate::event::{Emitter, Event};
use crate::limit::{LimitConfig, LimiterSet, RateConfig};
use crate::retry::{RetryBudget, RetryBudgetLayer};

/// Adds a breaker, retries and limiters to calls that are not Tower services. Clones share their
/// state.
///
/// A pipeline retries any closure, so pass only operations that are safe to repeat, or classify
/// their errors as `Permanent`. Call the builder methods before cloning or registering the
/// pipeline: each method replaces one component, and earlier clones keep the previous component.
///
/// ```
/// use tower_ballast::Pipeline;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let pipeline = Pipeline::new("prices");
/// let mut results = [Err("connection reset"), Ok(42)].into_iter();
///
/// // The closure is called once for each attempt.
/// let price = pipeline.run(|| std::future::ready(results.next().unwrap())).await?;
/// assert_eq!(price, 42);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Pipeline(pub(super) Arc<Parts>);

#[derive(Clone)]
pub(super) struct Parts {
    pub(super) events: Emitter,
    pub(super) hooks: Hooks,
    pub(super) stack: Stack,
    breaker: CircuitBreaker,
    retry: RetryBudgetLayer,
    limiters: Arc<LimiterSet>,
}

impl Pipeline {
    /// Creates a pipeline with [`RetryBudget::network`], [`BreakerConfig::network`] and a rate limiter
    /// that learns from `Throttled` errors. `name` appears in errors, events and logs.
    pub fn new(name: impl Into<String>) -> Self {
        let events = Emitter::new(name);
        let breaker = CircuitBreaker::with_emitter(events.clone(), BreakerConfig::network());
        let retry = RetryBudgetLayer::with_emitter(events.clone(), RetryBudget::network());
        let limiters =
            LimiterSet::new(events.clone(), RateConfig::default(), LimitConfig::off()).attach();
        let stack = Stack::new(breaker.clone(), &retry, limiters.clone());
        Self(Arc::new(Parts { events, hooks: Hooks::default(), stack, breaker, retry, limiters }))
    }

    /// Adds a hook that assigns the class of each error of type `E` that a closure returns. Without
    /// a hook, an error is `Transient`.
    pub fn classify<E: 'static, V: Into<Verdict>>(
        self,
        hook: impl Fn(&E) -> V + Send + Sync + 'static,
    ) -> Self {
        self.update_parts(|parts| parts.hooks.add_exact(move |error| hook(error).into()))
    }

    /// Like [`classify`](Self::classify), but also finds an `E` in the source chain of an
    /// `anyhow::Error`, a `BoxError` or an `io::Error`.
    pub fn classify_error<E: StdError + 'static, V: Into<Verdict>>(
        self,
        hook: impl Fn(&E) -> V + Send + Sync + 'static,
    ) -> Self {
        self.update_parts(|parts| parts.hooks.add_in_chain(move |error| hook(error).into()))
    }

    /// Sets the attempt limit, backoff, throttle and deadline.
    #[doc(alias = "timeout")]
    pub fn retry_budget(self, budget: RetryBudget) -> Self {
        self.update_parts(|parts| {
            parts.retry = RetryBudgetLayer::with_emitter(parts.events.clone(), budget)
        })
    }

    /// Sets when the breaker opens and closes.
    pub fn breaker_config(self, config: BreakerConfig) -> Self {
        self.update_parts(|parts| {
            parts.breaker = CircuitBreaker::with_emitter(parts.events.clone(), config)
        })
    }

    /// Configures the rate limiter.
    pub fn rate_limit(self, config: RateConfig) -> Self {
        self.update_parts(|parts| parts.limiters = parts.limiters.with_rate_config(config))
    }

    /// Enables the adaptive concurrency limit, which limits the calls in flight when additional
    /// calls would only queue inside the dependency. It is off by default.
    pub fn adaptive_limit(self, config: LimitConfig) -> Self {
        self.update_parts(|parts| parts.limiters = parts.limiters.with_concurrency_config(config))
    }

    /// Returns the name of the pipeline.
    pub fn name(&self) -> &str {
        self.0.events.label().name()
    }

    /// Returns the breaker, to inspect or control it.
    pub fn breaker(&self) -> &CircuitBreaker {
        &self.0.breaker
    }

    /// Replaces the budget of this pipeline and its clones. The throttle keeps its tokens.
    pub fn set_budget(&self, budget: RetryBudget) {
        self.0.retry.set_budget(budget);
    }

    /// Calls `listener` for each retry, change of state and stale value.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.0.events.subscribe(listener);
    }

    pub(crate) fn emitter(&self) -> &Emitter {
        &self.0.events
    }

    fn update_parts(mut self, update: impl FnOnce(&mut Parts)) -> Self {
        let parts = Arc::make_mut(&mut self.0);
        update(parts);
        parts.stack = Stack::new(parts.breaker.clone(), &parts.retry, parts.limiters.clone());
        self
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("name", &self.name()).finish_non_exhaustive()
    }
}
