//! The retry part of the HTTP stack.

use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use http_body::Body;
use tower_layer::{Identity, Layer};
use tower_service::Service;

use super::endpoint::KeyBy;
use super::exchange::ClientKind;
use super::request_policy::HttpRequestPolicy;
use super::retry_config::HttpRetryConfig;
use crate::error::{BoxError, Error};
use crate::limit::{LayerState, LimitService};
use crate::retry::{Bucket, CloneStrategy, Lookup, RetryBudgetLayer, RetryFuture, RetryService};
use crate::service::dispatch::opaque_debug;
use crate::sync::sharded_arc::ShardedArc;
use crate::transport::replay::Replay;
use crate::transport::status::Head;

/// The retries and limiters of an [`HttpLayer`](super::HttpLayer), from its `retry_layer`. `T` applies the
/// idle timeout for response bodies, if there is one.
///
/// Inner layers receive each attempt, with a [`Replay`] body.
#[derive(Clone)]
pub struct HttpRetryLayer<T = Identity> {
    pub(super) retry: RetryBudgetLayer<dyn Head, HttpRetryConfig>,
    pub(super) limits: ShardedArc<LayerState<dyn Head, KeyBy>>,
    pub(super) body_timeout: T,
}

opaque_debug!(HttpRetryLayer<T>);

/// A client inside the limiters, which see each attempt.
type Limited<S> = LimitService<S, dyn Head, KeyBy>;

impl<S: Clone, T: Layer<HttpRetry<S>>> Layer<S> for HttpRetryLayer<T> {
    type Service = T::Service;

    fn layer(&self, inner: S) -> T::Service {
        let limited = LimitService::new(inner, self.limits.clone());
        self.body_timeout.layer(HttpRetry(self.retry.layer(limited)))
    }
}

/// A service inside an [`HttpRetryLayer`]. It is always ready, and waits for its inner service
/// within the deadline.
#[derive(Clone)]
pub struct HttpRetry<S>(RetryService<Limited<S>, dyn Head, HttpRetryConfig>);

opaque_debug!(HttpRetry<S>);

impl<S, B, ResBody> Service<Request<B>> for HttpRetry<S>
where
    S: Service<Request<Replay<B>>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>
        + Clone,
    B: Body,
    ResBody: 'static,
{
    type Response = S::Response;
    type Error = Error;
    type Future = RetryFuture<Limited<S>, Request<Replay<B>>, dyn Head, HttpRetryConfig>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let strategy = self.0.clone_strategy();
        let client = ClientKind::new::<S::Future>(strategy.may_follow_redirects);
        let policy = HttpRequestPolicy::new(&mut request, strategy, client);
        let request = strategy.recorder.record(request, policy.needs_recording());
        let policy = policy.with_upload(request.body().upload());
        self.0.call_with_policy(request, policy)
    }
}

impl<B> CloneStrategy<Request<Replay<B>>> for HttpRetryConfig {
    type RequestPolicy = HttpRequestPolicy;

    fn clone_request(&self, request: &Request<Replay<B>>) -> Option<Request<Replay<B>>> {
        Some(Replay::rewind(request))
    }

    fn find_bucket(&self, request: &mut Request<Replay<B>>, lookup: Lookup) -> Option<Arc<Bucket>> {
        self.buckets.get(|| self.key_by.get_key(request), lookup)
    }
}

impl<S> HttpRetry<S> {
    /// Returns a reference to the inner service.
    pub fn get_ref(&self) -> &S {
        self.0.get_ref().get_ref()
    }

    /// Returns a mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        self.0.get_mut().get_mut()
    }

    /// Consumes this service and returns the inner service.
    pub fn into_inner(self) -> S {
        self.0.into_inner().into_inner()
    }
}
