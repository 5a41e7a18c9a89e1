//! A pool of Tower services as one service.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::handle::EndpointPool;
use super::members::Member;
use super::router::PoolRouter;
use crate::classify::{AnyResponse, AsResponse};
use crate::error::{BoxError, Error};
use crate::retry::{
    Attempt, CloneStrategy, RequestPolicy, RetryBudget, RetryBudgetLayer, RetryFuture,
    RetryService, Router,
};
use crate::service::dispatch::{CallFuture, opaque_debug};

/// A pool of services with retries across them. It is always ready, and each attempt waits for the
/// readiness of its endpoint.
///
/// Like a plain retry layer, it retries any request, so send only requests that are safe to repeat.
pub struct PoolService<S, R: ?Sized = AnyResponse> {
    pool: EndpointPool<S>,
    retry: RetryService<Dispatch, R, CloneRouted>,
    is_hedged: bool,
}

impl<S> EndpointPool<S> {
    /// Returns a service that calls the endpoints with [`RetryBudget::network`]. Create it once, and
    /// clone it, because its clones share a throttle.
    pub fn service(&self) -> PoolService<S> {
        self.service_with(&RetryBudgetLayer::with_emitter(
            self.emitter().clone(),
            RetryBudget::network(),
        ))
    }

    /// Returns a service that calls the endpoints with the budget and the classifier of `retry`.
    pub fn service_with<R: ?Sized>(&self, retry: &RetryBudgetLayer<R>) -> PoolService<S, R> {
        let retry = retry.with_clone_strategy(CloneRouted).layer(Dispatch);
        PoolService { pool: self.clone(), retry, is_hedged: false }
    }
}

impl<S, R: ?Sized> PoolService<S, R> {
    /// Declares that a request may run twice at the same time. A call that takes longer than 99% of
    /// the pool's calls then starts a second attempt on another endpoint.
    #[must_use]
    pub fn hedged(self) -> Self {
        Self { is_hedged: true, ..self }
    }

    /// Returns the pool.
    pub fn pool(&self) -> &EndpointPool<S> {
        &self.pool
    }
}

impl<S, Req, R> Service<Req> for PoolService<S, R>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    Req: Clone,
    R: AsResponse<S::Response> + ?Sized,
{
    type Response = S::Response;
    type Error = Error;
    type Future = PoolFuture<S, Req, R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let policy =
            PoolPolicy { router: PoolRouter::new(&self.pool, true), is_hedged: self.is_hedged };
        PoolFuture { future: self.retry.call_with_policy(Routed { request, member: None }, policy) }
    }
}

impl<S, R: ?Sized> Clone for PoolService<S, R> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), retry: self.retry.clone(), is_hedged: self.is_hedged }
    }
}

opaque_debug!(PoolService<S, R> where R: ?Sized);

pin_project! {
    /// The response future of a [`PoolService`].
    pub struct PoolFuture<S, Req, R: ?Sized = AnyResponse>
    where
        S: Service<Req>,
        S: Clone,
        S::Error: Into<BoxError>,
        S::Error: 'static,
        Req: Clone,
    {
        #[pin]
        future: RetryFuture<Dispatch, Routed<S, Req>, R, CloneRouted>,
    }
}

impl<S, Req, R> Future for PoolFuture<S, Req, R>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    Req: Clone,
    R: AsResponse<S::Response> + ?Sized,
{
    type Output = Result<S::Response, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().future.poll(cx)
    }
}

opaque_debug!(PoolFuture<S, Req, R> where S: Service<Req, Error: Into<BoxError> + 'static> + Clone, Req: Clone, R: ?Sized);

/// A request with the endpoint of its attempt.
struct Routed<S, Req> {
    request: Req,
    member: Option<Arc<Member<S>>>,
}

/// Sends a request to its endpoint.
#[derive(Clone)]
struct Dispatch;

impl<S, Req> Service<Routed<S, Req>> for Dispatch
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = CallFuture<S, Req>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, Routed { request, member }: Routed<S, Req>) -> Self::Future {
        let member = member.expect("`prepare_attempt` sets the endpoint");
        CallFuture::when_ready(member.value.clone(), request)
    }
}

#[derive(Clone)]
struct CloneRouted;

impl<S, Req: Clone> CloneStrategy<Routed<S, Req>> for CloneRouted {
    type RequestPolicy = PoolPolicy<S>;

    fn clone_request(&self, routed: &Routed<S, Req>) -> Option<Routed<S, Req>> {
        Some(Routed { request: routed.request.clone(), member: None })
    }
}

struct PoolPolicy<S> {
    router: PoolRouter<S>,
    is_hedged: bool,
}

impl<S, Req, Res> RequestPolicy<Routed<S, Req>, Res> for PoolPolicy<S> {
    fn router(&mut self) -> Option<&mut dyn Router> {
        Some(&mut self.router)
    }

    fn is_safe_to_hedge(&self) -> bool {
        self.is_hedged
    }

    fn prepare_attempt(&mut self, routed: &mut Routed<S, Req>, _: Attempt) {
        routed.member = self.router.get_selected().cloned();
    }
}
