//! The breaker, retry and limiter layers of a pipeline, around a service that lives for one call.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tower_layer::Layer;
use tower_service::Service;

use super::call::Target;
use crate::breaker::{
    BreakerFuture, CircuitBreaker, CircuitBreakerLayer, Group, HasGroup, OpenMode, Scope,
};
use crate::classify::{AnyResponse, Classifier};
use crate::error::Error;
use crate::limit::{LayerState, LimitService, LimiterSet, Unkeyed};
use crate::pool::{EndpointPool, PoolRouter};
use crate::retry::{
    Attempt, CloneStrategy, RequestPolicy, RetryBudget, RetryBudgetLayer, RetryFuture, Router,
};
use crate::sync::reloadable::Reloadable;
use crate::sync::sharded_arc::ShardedArc;

#[derive(Clone)]
pub(super) struct Stack {
    breaker: CircuitBreakerLayer<AnyResponse, WithinDeadline>,
    retry: RetryBudgetLayer<AnyResponse, CloneTarget>,
    limits: ShardedArc<LayerState<AnyResponse, Unkeyed>>,
}

/// The breaker layer's request type: the time spent waiting for admission, which the retry layer
/// subtracts from the deadline.
type TimeWaited = Duration;

pub(super) type StackFuture<'a, S, P> =
    BreakerFuture<Retries<'a, S, P>, TimeWaited, AnyResponse, WithinDeadline>;

impl Stack {
    pub(super) fn new(
        breaker: CircuitBreaker,
        retry: &RetryBudgetLayer,
        limiters: Arc<LimiterSet>,
    ) -> Self {
        let scope = WithinDeadline { breaker, budget: retry.get_shared_budget() };
        Self {
            breaker: CircuitBreakerLayer::from_parts(
                scope,
                Classifier::new(),
                OpenMode::WaitOrReject,
            ),
            retry: retry.with_clone_strategy(CloneTarget),
            limits: ShardedArc::new(LayerState {
                limiters,
                classifier: Classifier::new(),
                selector: Unkeyed,
            }),
        }
    }

    /// Starts a call whose attempts go to `service`, each with an endpoint of `pool` if there is one.
    #[inline]
    pub(super) fn start_call<'a, S, P>(
        &'a self,
        service: S,
        pool: Option<&'a EndpointPool<P>>,
    ) -> StackFuture<'a, S, P>
    where
        S: Service<Target<P>, Error = Error> + Copy,
    {
        self.breaker.layer(Retries { stack: self, service, pool }).call(Duration::ZERO)
    }
}

/// The breaker scope of a pipeline. It limits the wait at an open breaker to the call's deadline.
#[derive(Clone)]
pub(super) struct WithinDeadline {
    breaker: CircuitBreaker,
    budget: Arc<Reloadable<RetryBudget>>,
}

impl HasGroup for WithinDeadline {
    type Key = ();
    type Route = ();

    #[inline]
    fn group(&self) -> &Group<()> {
        self.breaker.group()
    }
}

impl Scope<TimeWaited> for WithinDeadline {
    #[inline]
    fn key(&self, _: &mut TimeWaited) {}

    #[inline]
    fn route(&self, _: &TimeWaited) {}

    fn get_timeout(&self, _: &TimeWaited) -> Duration {
        self.budget.get().deadline
    }

    fn record_wait(&self, request: &mut TimeWaited, waited: Duration) {
        *request = waited;
    }
}

/// The retry layer and the limiters around `service`.
pub(super) struct Retries<'a, S, P> {
    stack: &'a Stack,
    service: S,
    pool: Option<&'a EndpointPool<P>>,
}

impl<S: Copy, P> Clone for Retries<'_, S, P> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<S: Service<Target<P>, Error = Error> + Copy, P> Service<TimeWaited> for Retries<'_, S, P> {
    type Response = S::Response;
    type Error = Error;
    type Future = RetryFuture<LimitService<S>, Target<P>, AnyResponse, CloneTarget>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, time_waited: TimeWaited) -> Self::Future {
        let router = self.pool.map(|pool| PoolRouter::new(pool, true));
        let limited = LimitService::new(self.service, self.stack.limits.clone());
        self.stack.retry.layer(limited).call_with_policy(None, CallPolicy { router, time_waited })
    }
}

/// Gives each retry an empty `Target`, which `CallPolicy::prepare_attempt` fills.
#[derive(Clone)]
pub(super) struct CloneTarget;

impl<P> CloneStrategy<Target<P>> for CloneTarget {
    type RequestPolicy = CallPolicy<P>;

    #[inline]
    fn clone_request(&self, _: &Target<P>) -> Option<Target<P>> {
        Some(None)
    }
}

pub(super) struct CallPolicy<P> {
    router: Option<PoolRouter<P>>,
    time_waited: TimeWaited,
}

impl<P, Res> RequestPolicy<Target<P>, Res> for CallPolicy<P> {
    #[inline]
    fn router(&mut self) -> Option<&mut dyn Router> {
        self.router.as_mut().map(|router| router as _)
    }

    #[inline]
    fn get_time_waited(&self) -> Duration {
        self.time_waited
    }

    #[inline]
    fn prepare_attempt(&mut self, target: &mut Target<P>, _: Attempt) {
        *target = self.router.as_ref().and_then(PoolRouter::get_selected).cloned();
    }
}
