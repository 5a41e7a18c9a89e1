//! The breaker layer of the gRPC stack. It classifies a call by the `grpc-status` in the response
//! headers or trailers.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame};
use tonic::Code;
use tower_layer::Layer;
use tower_service::Service;

use super::methods::{get_method_path, get_service_path};
use super::request_policy::AttemptInfo;
use super::service_config::ServiceConfig;
use super::status::{self, get_trailer_override, is_tonic_timeout, parse_code};
use super::timeout;
use crate::breaker::{
    BreakerService, CircuitBreaker, CircuitBreakerLayer, CircuitBreakers, Group, HasGroup,
    OpenMode, Scope,
};
use crate::error::class::{Class, MIN_COUNTED_TIMEOUT, Verdict};
use crate::error::{BoxError, Error};
use crate::event::Cause;
use crate::retry::RetryBudget;
use crate::service::dispatch::opaque_debug;
use crate::sync::reloadable::Reloadable;
use crate::time::Timestamp;
use crate::transport::body::ObservedBody;
use crate::transport::classify_eos::{ClassifyEos, ClassifyFuture, EosObserver};
use crate::transport::config::{ClassOverrides, ResponseHook};
use crate::transport::route::{RequestRoute, TimeWaited};
use crate::transport::status::Head;
use crate::transport::upload::Upload;

/// The flag byte of the frame in which gRPC-Web sends trailers.
const GRPC_WEB_TRAILERS: u8 = 0x80;

/// A breaker for one endpoint under `tower::balance`. `poll_ready` is pending while the breaker
/// would reject calls, so the balancer selects another endpoint.
///
/// Wrap the balancer in a [`GrpcLayer`](super::GrpcLayer), so that a retry can reach another
/// endpoint.
///
/// ```no_run
/// use tonic::transport::Channel;
/// use tower::Layer;
/// use tower_ballast::{BreakerConfig, CircuitBreaker, grpc::GrpcBreakerLayer};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let endpoints = ["http://localhost:50051", "http://localhost:50052"].map(|uri| {
///     let breaker = CircuitBreaker::new(uri, BreakerConfig::network());
///     GrpcBreakerLayer::new(breaker).layer(Channel::from_static(uri).connect_lazy())
/// });
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct GrpcBreakerLayer {
    breaker: CircuitBreaker,
    class_overrides: ClassOverrides<Code>,
}

impl GrpcBreakerLayer {
    /// Creates a layer that sends every call through `breaker`.
    pub fn new(breaker: CircuitBreaker) -> Self {
        Self { breaker, class_overrides: ClassOverrides::default() }
    }

    /// Overrides the class of a `grpc-status` for this breaker. `hook` receives the code and the
    /// headers or trailers that contain it. If it returns `None`, the default class applies.
    ///
    /// The hook of an outer [`GrpcLayer`](super::GrpcLayer) does not apply to this breaker, so pass
    /// the same `hook` to both layers.
    #[must_use]
    pub fn classify_response<V: Into<Verdict>>(
        mut self,
        hook: impl Fn(Code, &HeaderMap) -> Option<V> + Send + Sync + 'static,
    ) -> Self {
        self.class_overrides.set_response_hook(hook);
        self
    }

    /// Overrides the class of channel errors that have an `E` in their source chain. The error
    /// keeps that class in outer layers.
    #[must_use]
    pub fn classify_error<E: StdError + 'static, V: Into<Verdict>>(
        mut self,
        hook: impl Fn(&E) -> V + Send + Sync + 'static,
    ) -> Self {
        self.class_overrides.add_error_hook(hook);
        self
    }
}

impl fmt::Debug for GrpcBreakerLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcBreakerLayer").field("breaker", &self.breaker).finish_non_exhaustive()
    }
}

impl<S: Clone> Layer<S> for GrpcBreakerLayer {
    type Service = GrpcBreaker<S>;

    fn layer(&self, channel: S) -> GrpcBreaker<S> {
        let classifier = status::build_classifier(&self.class_overrides);
        let layer =
            CircuitBreakerLayer::from_parts(self.breaker.clone(), classifier, OpenMode::Gate);
        GrpcBreaker { inner: layer.layer(channel), hook: self.class_overrides.response.clone() }
    }
}

/// A channel inside a [`GrpcBreakerLayer`].
#[derive(Clone)]
pub struct GrpcBreaker<S> {
    inner: BreakerService<S, dyn Head>,
    hook: ResponseHook<Code>,
}

opaque_debug!(GrpcBreaker<S>);

impl<S, B, ResBody> Service<Request<B>> for GrpcBreaker<S>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static> + Clone,
    B: Body,
    ResBody: Body<Data = Bytes> + 'static,
{
    type Response = Response<ObservedBody<ResBody, EosObserver<CircuitBreaker, GrpcClassifyEos>>>;
    type Error = Error;
    type Future = ClassifyFuture<S, B, CircuitBreaker, GrpcClassifyEos>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let classify_eos = GrpcClassifyEos::from_request(&request, self.hook.clone());
        ClassifyFuture::start(&mut self.inner, request, classify_eos)
    }
}

/// The breakers of one channel.
#[derive(Clone)]
pub struct ChannelBreakers {
    pub(super) breakers: CircuitBreakers<String>,
    scope: BreakerScope,
    timeouts: Arc<Timeouts>,
}

opaque_debug!(ChannelBreakers);

/// The sources of a call's timeout, other than its `grpc-timeout` header.
pub(super) struct Timeouts {
    pub(super) budget: Arc<Reloadable<RetryBudget>>,
    pub(super) service_config: ServiceConfig,
}

impl ChannelBreakers {
    pub(super) fn new(
        breakers: CircuitBreakers<String>,
        scope: BreakerScope,
        timeouts: Timeouts,
    ) -> Self {
        *breakers.group().sole_key.lock() =
            (scope == BreakerScope::Channel).then(|| BreakerKey::Channel.into());
        Self { breakers, scope, timeouts: Arc::new(timeouts) }
    }
}

impl HasGroup for ChannelBreakers {
    type Key = String;
    type Route = RequestRoute;

    fn group(&self) -> &Group<String> {
        self.breakers.group()
    }
}

impl<B> Scope<Request<B>> for ChannelBreakers {
    fn key(&self, request: &mut Request<B>) -> String {
        BreakerKey::from_path(request.uri().path(), self.scope).into()
    }

    fn route(&self, request: &Request<B>) -> RequestRoute {
        RequestRoute::from_request(request, true)
    }

    fn get_timeout(&self, request: &Request<B>) -> Duration {
        let method = self.timeouts.service_config.methods.get(request.uri().path());
        let configured = method.and_then(|method| method.timeout);
        let configured = configured.unwrap_or_else(|| self.timeouts.budget.get().deadline);
        configured.min(timeout::read_header(request.headers()).unwrap_or(Duration::MAX))
    }

    fn record_wait(&self, request: &mut Request<B>, waited: Duration) {
        request.extensions_mut().insert(TimeWaited(waited));
    }
}

/// Identifies one breaker of a channel.
enum BreakerKey<'a> {
    /// The channel's only breaker, which has no name of its own.
    Channel,
    /// The breaker of `package.Service`.
    Service(&'a str),
    /// The breaker of `/package.Service/Method`.
    Method(&'a str),
}

impl<'a> BreakerKey<'a> {
    fn from_path(path: &'a str, scope: BreakerScope) -> Self {
        match scope {
            BreakerScope::Channel => Self::Channel,
            BreakerScope::Service => {
                Self::Service(get_service_path(get_method_path(path)).trim_matches('/'))
            }
            BreakerScope::Method => Self::Method(get_method_path(path)),
        }
    }
}

/// Encodes the key as [`BreakerScope`] documents it. State files and fleets store this form.
impl From<BreakerKey<'_>> for String {
    fn from(key: BreakerKey<'_>) -> Self {
        match key {
            BreakerKey::Channel => Self::new(),
            BreakerKey::Service(name) | BreakerKey::Method(name) => name.to_owned(),
        }
    }
}

/// Extracts and classifies the status of one gRPC call.
#[derive(Clone, Debug)]
#[allow(
    unnameable_types,
    reason = "users name it through a public type alias or an associated type"
)]
pub struct GrpcClassifyEos {
    /// True if the call's timeout is below `MIN_COUNTED_TIMEOUT`, so that exceeding it is
    /// `Ignored`.
    has_short_deadline: bool,
    caller_timeout: Option<Duration>,
    /// The time at which the outer retry layer cancels the attempt.
    deadline: Timestamp,
    hook: ResponseHook<Code>,
    /// The class that `hook` returned for the status in the trailers.
    trailer_class_override: Option<Class>,
    trailer_code: Option<Code>,
    has_data: bool,
}

impl GrpcClassifyEos {
    pub(super) fn from_request<B>(request: &Request<B>, hook: ResponseHook<Code>) -> Self {
        let attempt_info = request.extensions().get::<AttemptInfo>();
        let caller_timeout = match attempt_info {
            Some(attempt) => attempt.caller_timeout,
            None => timeout::read_header(request.headers()),
        };
        let is_short = caller_timeout.is_some_and(|timeout| timeout < MIN_COUNTED_TIMEOUT);
        let has_short_deadline =
            attempt_info.map_or(is_short, |attempt| attempt.has_short_deadline);
        let deadline = attempt_info.map_or(Timestamp::MAX, |attempt| attempt.deadline);
        Self {
            has_short_deadline,
            caller_timeout,
            deadline,
            hook,
            trailer_class_override: None,
            trailer_code: None,
            has_data: false,
        }
    }
}

impl ClassifyEos for GrpcClassifyEos {
    fn track_upload<B: Body>(request: &mut Request<B>) -> Option<Arc<Upload>> {
        match request.extensions().get::<AttemptInfo>() {
            Some(attempt) => attempt.upload.clone(),
            None => Upload::attach(request),
        }
    }

    fn classify_drop(&self) -> Option<Class> {
        (!self.has_short_deadline && Timestamp::now() >= self.deadline).then_some(Class::Transient)
    }

    fn classify_head<B: Body>(&self, outcome: &Result<Response<B>, Error>, class: Class) -> Class {
        match outcome.as_ref().map(|response| (parse_code(response.headers()), response.body())) {
            Ok((Some(Code::DeadlineExceeded), _)) if self.has_short_deadline => Class::Ignored,
            Ok((None, body)) if class == Class::Success && body.is_end_stream() => Class::Transient,
            Err(error) if self.has_short_deadline && is_tonic_timeout(error) => Class::Ignored,
            _ => class,
        }
    }

    fn get_status<B>(response: &Response<B>) -> Cause<'static> {
        status::get_response_status(response)
    }

    fn get_trailer_status(&self) -> Option<Cause<'static>> {
        self.trailer_code.map(Cause::GrpcStatus)
    }

    fn get_caller_timeout(&self) -> Option<Duration> {
        self.caller_timeout
    }

    fn is_timeout<B>(outcome: &Result<Response<B>, Error>) -> bool {
        match outcome {
            Ok(response) => parse_code(response.headers()) == Some(Code::DeadlineExceeded),
            Err(error) => error.is_timeout() || is_tonic_timeout(error),
        }
    }

    fn has_deadline_trailer(&self) -> bool {
        self.trailer_code == Some(Code::DeadlineExceeded) && self.trailer_class_override.is_none()
    }

    fn has_body<B: Body>(response: &Response<B>) -> bool {
        response.status() == http::StatusCode::OK && parse_code(response.headers()).is_none()
    }

    fn on_frame(&mut self, frame: &Frame<Bytes>) -> Option<Class> {
        self.trailer_code = frame.trailers_ref().and_then(parse_code);
        self.trailer_class_override =
            frame.trailers_ref().and_then(|trailers| get_trailer_override(&self.hook, trailers));
        // A message begins with a flag byte. tonic drops a body that begins with text, such as a page
        // without a `content-type`.
        let first_byte = *frame.data_ref()?.first()?;
        let is_first = !std::mem::replace(&mut self.has_data, true);
        (is_first && !matches!(first_byte, 0 | 1 | GRPC_WEB_TRAILERS)).then_some(Class::Transient)
    }

    fn classify_end(&self, is_complete: bool) -> Option<Class> {
        Some(match self.trailer_code {
            Some(Code::DeadlineExceeded) if self.has_short_deadline => Class::Ignored,
            Some(code) => {
                self.trailer_class_override.unwrap_or_else(|| status::classify_code(code))
            }
            // Servers reset a stream when its deadline expires.
            None if self.has_short_deadline && !is_complete => Class::Ignored,
            None => Class::Transient,
        })
    }
}

/// Selects which calls of a channel share a breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum BreakerScope {
    /// All calls share one breaker, whose key is the empty string.
    #[default]
    Channel,
    /// The calls of each service share a breaker, whose key is `package.Service`.
    Service,
    /// The calls of each method share a breaker, whose key is `/package.Service/Method`.
    Method,
}

impl<S> GrpcBreaker<S> {
    /// Returns a reference to the inner service.
    pub fn get_ref(&self) -> &S {
        self.inner.get_ref()
    }

    /// Returns a mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        self.inner.get_mut()
    }

    /// Consumes this service and returns the inner service.
    pub fn into_inner(self) -> S {
        self.inner.into_inner()
    }
}
