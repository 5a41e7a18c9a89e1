use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::cache::{Cache, CacheKey, OriginKind, get_resource};
use super::capture::{CacheRead, Capture, Redirected};
use super::rules::{changes_cookies, is_cacheable_request};
use super::write::CacheWrite;
use crate::classify::Classifier;
use crate::error::{BoxError, Error, ErrorKind};
use crate::event::{Cause, Count, Emitter};
use crate::http::overrides::ClientHints;
use crate::last_good::Decision;
use crate::service::dispatch::opaque_debug;
use crate::service::wait_signal::poll_with_fallback;
use crate::sync::sharded_arc::ShardedArc;
use crate::transport::body::ObservedBody;
use crate::transport::last_good::{LastGood, Partition};
use crate::transport::status::Head;

/// The last-good part of an [`HttpLayer`](crate::http::HttpLayer), from its `last_good_layer`.
#[derive(Clone)]
pub struct HttpLastGoodLayer {
    /// `None` if last-good is off.
    setup: Option<ShardedArc<Setup>>,
    /// True if all services share the cache of `setup` instead of creating one each.
    one_store: bool,
}

#[derive(Clone)]
struct Setup {
    cache: Arc<Cache>,
    classifier: Classifier<dyn Head>,
    events: Emitter,
}

impl Setup {
    fn new(
        settings: LastGood,
        classifier: Classifier<dyn Head>,
        events: Emitter,
        origin_kind: OriginKind,
    ) -> ShardedArc<Self> {
        ShardedArc::new(Self {
            cache: Arc::new(Cache::new(settings, &events, origin_kind)),
            classifier,
            events,
        })
    }
}

impl HttpLastGoodLayer {
    pub(in crate::http) fn new(
        settings: Option<LastGood>,
        classifier: Classifier<dyn Head>,
        events: Emitter,
        origin_kind: OriginKind,
    ) -> Self {
        Self {
            setup: settings.map(|settings| Setup::new(settings, classifier, events, origin_kind)),
            one_store: false,
        }
    }

    /// Makes all services that this layer and its clones wrap share one cache. The services must
    /// send the same credentials, and must resolve each URI to the same resource.
    #[must_use]
    pub fn one_store(self) -> Self {
        Self { one_store: true, ..self }
    }
}

impl<S> Layer<S> for HttpLastGoodLayer {
    type Service = HttpLastGood<S>;

    fn layer(&self, inner: S) -> HttpLastGood<S> {
        let setup = self.setup.as_ref().map(|setup| match self.one_store {
            true => setup.clone(),
            false => Setup::new(
                setup.cache.settings.clone(),
                setup.classifier.clone(),
                setup.events.clone(),
                setup.cache.origin_kind,
            ),
        });
        HttpLastGood { inner, setup }
    }
}

impl fmt::Debug for HttpLastGoodLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HttpLastGoodLayer")
            .field(&self.setup.as_ref().map(|setup| &setup.cache.settings))
            .finish()
    }
}

/// A service inside an [`HttpLastGoodLayer`]. It is ready when its inner service is.
#[derive(Clone)]
pub struct HttpLastGood<S> {
    inner: S,
    setup: Option<ShardedArc<Setup>>,
}

opaque_debug!(HttpLastGood<S>);

impl<S, B, ResBody> Service<Request<B>> for HttpLastGood<S>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>,
    B: Body,
    ResBody: Body<Data = Bytes> + 'static,
{
    type Response = Response<ObservedBody<ResBody, Capture>>;
    type Error = Error;
    type Future = HttpLastGoodFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::from_inner)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Some(setup) = &self.setup else {
            return HttpLastGoodFuture { future: self.inner.call(request), call: None };
        };
        let (parts, body) = request.into_parts();
        let call = Some(Box::new(Call::begin(setup, &parts, body.is_end_stream())));
        HttpLastGoodFuture { future: self.inner.call(Request::from_parts(parts, body)), call }
    }
}

/// A request extension with the original URI, set when a router has stripped a prefix.
#[derive(Clone)]
pub(crate) struct FullUri(pub(crate) http::Uri);

/// The pending cache updates of one request.
struct Call {
    setup: ShardedArc<Setup>,
    /// `None` if the request bypasses the store.
    role: Option<Role>,
    /// The partition to evict if the response may have changed the user of a cookie jar.
    cookie_partition: Option<Partition>,
}

enum Role {
    CacheRead(CacheRead),
    CacheWrite(CacheWrite),
}

impl Role {
    fn from_request(cache: &Arc<Cache>, request: &Parts, has_empty_body: bool) -> Option<Self> {
        let uri = request.extensions.get().map_or(&request.uri, |FullUri(uri)| uri);
        if !request.method.is_safe() {
            return Some(Self::CacheWrite(CacheWrite::begin(
                cache.clone(),
                get_resource(uri, &request.headers),
                request,
            )));
        }
        let has_empty_body = has_empty_body
            && request.extensions.get::<ClientHints>().is_none_or(|hints| hints.body_bytes == 0);
        if !has_empty_body || !is_cacheable_request(request) {
            return None;
        }
        let partition = cache.settings.get_partition(request)?;
        Some(Self::CacheRead(CacheRead {
            cache: cache.clone(),
            cache_key: Arc::new(CacheKey::new(request, uri, partition)),
            headers: request.headers.clone(),
            call: cache.begin_call(),
        }))
    }
}

impl Call {
    fn begin(setup: &ShardedArc<Setup>, request: &Parts, has_empty_body: bool) -> Self {
        let cache = &setup.cache;
        let cookie_partition = if cache.origin_kind == OriginKind::Handler {
            None
        } else {
            cache.settings.get_cookie_partition(request)
        };
        let role = Role::from_request(cache, request, has_empty_body);
        if role.is_none() {
            setup.events.count(Count::LastGoodBypass);
        }
        Self { setup: setup.clone(), role, cookie_partition }
    }

    /// Returns whether a stored response would replace a rejection.
    fn has_fallback(&self) -> bool {
        let Some(Role::CacheRead(read)) = &self.role else { return false };
        read.get_stale_response(ErrorKind::CircuitOpen).is_some()
    }

    /// Updates the store, and returns `outcome` or a stored response in its place.
    fn finish<B: Body<Data = Bytes> + 'static>(
        self,
        mut outcome: Result<Response<B>, Error>,
    ) -> Result<Response<ObservedBody<B, Capture>>, Error> {
        let Setup { cache, classifier, events } = &*self.setup;
        let class = classifier.classify_result(&mut outcome).class;
        let is_redirected = outcome
            .as_ref()
            .is_ok_and(|response| response.extensions().get::<Redirected>().is_some());
        // A load balancer's error page often sets a cookie too, but does not change the user.
        let sets_cookie = class.is_healthy()
            && outcome.as_ref().is_ok_and(|response| changes_cookies(response.headers()));
        let may_hide_cookie =
            is_redirected && cache.origin_kind == OriginKind::ClientWithHiddenCookies;
        if let Some(partition) = self.cookie_partition.filter(|_| sets_cookie || may_hide_cookie) {
            cache.evict_partition(&partition);
        }
        let mut capture = None;
        match self.role {
            Some(Role::CacheRead(read)) if is_redirected => read.evict(),
            Some(Role::CacheRead(read)) => {
                let (response, error) = (outcome.as_ref().ok(), outcome.as_ref().err());
                match Decision::from_outcome(class, error) {
                    Decision::Store => {
                        capture = response.and_then(|response| read.on_success(response))
                    }
                    Decision::Invalidate => read.on_declined(response.map(Response::status)),
                    Decision::FallBack(fallback) => {
                        let look_up = |cause| read.get_stale_response(cause);
                        let status = response.map(|response| Cause::HttpStatus(response.status()));
                        if let Some(stale) = fallback.serve_stored(events, error, status, look_up) {
                            return Ok(stale.map(ObservedBody::from_buffered));
                        }
                    }
                    Decision::PassOn => {}
                }
            }
            Some(Role::CacheWrite(mut write)) => {
                write.is_unprocessed = outcome.as_ref().is_err_and(Error::is_unprocessed);
            }
            None => {}
        }
        outcome.map(|response| response.map(|body| ObservedBody::new(body, capture)))
    }
}

pin_project! {
    /// The response future of an [`HttpLastGood`].
    pub struct HttpLastGoodFuture<F> {
        #[pin]
        future: F,
        call: Option<Box<Call>>,
    }
}

opaque_debug!(HttpLastGoodFuture<F>);

impl<F, B, E> Future for HttpLastGoodFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body<Data = Bytes> + 'static,
    E: Into<BoxError> + 'static,
{
    type Output = Result<Response<ObservedBody<B, Capture>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let find_fallback = || this.call.as_ref().is_some_and(|call| call.has_fallback());
        let outcome = ready!(poll_with_fallback(|| this.future.as_mut().poll(cx), find_fallback));
        let outcome = outcome.map_err(Error::from_inner);
        Poll::Ready(match this.call.take() {
            Some(call) => call.finish(outcome),
            None => outcome.map(|response| response.map(|body| ObservedBody::new(body, None))),
        })
    }
}

impl<S> HttpLastGood<S> {
    /// Returns a reference to the inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Returns a mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Consumes this service and returns the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}
