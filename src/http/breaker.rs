//! The breaker layer of the HTTP stack. It has one breaker for each origin, and records each
//! outcome at the end of the response body.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::endpoint::KeyBy;
use super::layer_breakers::LayerBreakers;
use super::overrides::Overrides;
use crate::breaker::{BreakerService, CircuitBreakerLayer, Group, HasGroup, Scope};
use crate::error::class::{Class, MIN_COUNTED_TIMEOUT};
use crate::error::{BoxError, Error};
use crate::retry::RetryBudget;
use crate::service::dispatch::opaque_debug;
use crate::sync::reloadable::Reloadable;
use crate::transport::body::ObservedBody;
use crate::transport::classify_eos::{ClassifyEos, ClassifyFuture, EosObserver};
use crate::transport::route::{RequestRoute, TimeWaited};
use crate::transport::status::Head;

/// The breaker part of an [`HttpLayer`](super::HttpLayer), from its `breaker_layer`.
#[derive(Clone, Debug)]
pub struct HttpBreakerLayer(pub(super) CircuitBreakerLayer<dyn Head, RequestKeyScope>);

impl<S: Clone> Layer<S> for HttpBreakerLayer {
    type Service = HttpBreaker<S>;

    fn layer(&self, inner: S) -> HttpBreaker<S> {
        HttpBreaker(self.0.layer(inner))
    }
}

/// The breaker scope that selects a breaker by the key of the request.
#[derive(Clone)]
#[allow(
    unnameable_types,
    reason = "users name it through a public type alias or an associated type"
)]
pub struct RequestKeyScope {
    pub(super) owner: Arc<LayerBreakers>,
    pub(super) key_by: KeyBy,
    pub(super) budget: Arc<Reloadable<RetryBudget>>,
}

opaque_debug!(RequestKeyScope);

impl HasGroup for RequestKeyScope {
    type Key = String;
    type Route = RequestRoute;

    fn group(&self) -> &Group<String> {
        self.owner.breakers.group()
    }
}

impl<B> Scope<Request<B>> for RequestKeyScope {
    fn key(&self, request: &mut Request<B>) -> String {
        self.key_by.get_key(request)
    }

    fn route(&self, request: &Request<B>) -> RequestRoute {
        RequestRoute::from_request(request, false)
    }

    fn get_timeout(&self, request: &Request<B>) -> Duration {
        let overrides: Overrides = request.extensions().get().copied().unwrap_or_default();
        let timeout = overrides.deadline.unwrap_or_else(|| self.budget.get().deadline);
        timeout.min(overrides.get_time_to_deadline().unwrap_or(Duration::MAX))
    }

    fn record_wait(&self, request: &mut Request<B>, waited: Duration) {
        request.extensions_mut().insert(TimeWaited(waited));
    }
}

/// A service inside an [`HttpBreakerLayer`]. It is always ready.
#[derive(Clone)]
pub struct HttpBreaker<S>(BreakerService<S, dyn Head, RequestKeyScope>);

opaque_debug!(HttpBreaker<S>);

impl<S, B, ResBody> Service<Request<B>> for HttpBreaker<S>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static> + Clone,
    B: Body,
    ResBody: Body<Data = Bytes> + 'static,
{
    type Response = Response<ObservedBody<ResBody, HttpEosObserver>>;
    type Error = Error;
    type Future = HttpBreakerFuture<S, B>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let classify_eos = HttpClassifyEos::from_request(&request);
        ClassifyFuture::start(&mut self.0, request, classify_eos)
    }
}

/// The response future of an [`HttpBreaker`].
pub type HttpBreakerFuture<S, B> = ClassifyFuture<S, B, RequestKeyScope, HttpClassifyEos>;

pub(super) type HttpEosObserver = EosObserver<RequestKeyScope, HttpClassifyEos>;

/// Classifies a response body that ends with an error as a failure, unless the caller caused the
/// error.
#[derive(Clone, Copy, Debug)]
#[allow(
    unnameable_types,
    reason = "users name it through a public type alias or an associated type"
)]
pub struct HttpClassifyEos {
    /// True if the request's deadline is below `MIN_COUNTED_TIMEOUT`. With reqwest, that deadline
    /// also aborts the response body.
    has_short_deadline: bool,
    caller_timeout: Option<Duration>,
}

impl ClassifyEos for HttpClassifyEos {
    fn get_caller_timeout(&self) -> Option<Duration> {
        self.caller_timeout
    }

    fn classify_end(&self, is_complete: bool) -> Option<Class> {
        (!is_complete).then_some(if self.has_short_deadline {
            Class::Ignored
        } else {
            Class::Transient
        })
    }
}

impl HttpClassifyEos {
    fn from_request<B>(request: &Request<B>) -> Self {
        let overrides: Overrides = request.extensions().get().copied().unwrap_or_default();
        let timeouts =
            [overrides.deadline, overrides.attempt_timeout, overrides.get_time_to_deadline()];
        Self {
            has_short_deadline: overrides.deadline.is_some_and(|limit| limit < MIN_COUNTED_TIMEOUT),
            caller_timeout: timeouts.into_iter().flatten().min(),
        }
    }
}

impl<S> HttpBreaker<S> {
    /// Returns a reference to the inner service.
    pub fn get_ref(&self) -> &S {
        self.0.get_ref()
    }

    /// Returns a mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        self.0.get_mut()
    }

    /// Consumes this service and returns the inner service.
    pub fn into_inner(self) -> S {
        self.0.into_inner()
    }
}
