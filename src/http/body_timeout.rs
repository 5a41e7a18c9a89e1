//! The idle timeout for response bodies.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::Response;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::connection::Connection;
use crate::error::{BoxError, Error};
use crate::service::dispatch::opaque_debug;
use crate::transport::idle_timer::IdleTimer;

/// The type parameter of an [`HttpLayer`](super::HttpLayer) that has a
/// [`body_idle_timeout`](super::HttpLayer::body_idle_timeout).
#[derive(Clone, Copy, Debug)]
pub struct BodyTimeoutLayer(pub(super) Duration);

impl<S> Layer<S> for BodyTimeoutLayer {
    type Service = BodyTimeout<S>;

    fn layer(&self, inner: S) -> BodyTimeout<S> {
        BodyTimeout { inner, timeout: self.0 }
    }
}

/// A service whose response bodies have an idle timeout. It is ready when its inner service is.
#[derive(Clone, Debug)]
pub struct BodyTimeout<S> {
    inner: S,
    timeout: Duration,
}

impl<S: Service<Req, Response = Response<B>>, Req, B> Service<Req> for BodyTimeout<S> {
    type Response = Response<TimeoutBody<B>>;
    type Error = S::Error;
    type Future = BodyTimeoutFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        BodyTimeoutFuture { future: self.inner.call(request), timeout: self.timeout }
    }
}

pin_project! {
    /// The response future of a [`BodyTimeout`].
    pub struct BodyTimeoutFuture<F> {
        #[pin]
        future: F,
        timeout: Duration,
    }
}

opaque_debug!(BodyTimeoutFuture<F>);

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for BodyTimeoutFuture<F> {
    type Output = Result<Response<TimeoutBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut response = ready!(this.future.poll(cx))?;
        let connection = response.extensions_mut().remove();
        let timer = IdleTimer::new(*this.timeout);
        Poll::Ready(Ok(response.map(|body| TimeoutBody { body: Some(body), timer, connection })))
    }
}

pin_project! {
    /// A response body `B` that fails if its reader waits too long for a frame. Its error is an
    /// [`Error`], whose source is the error of `B`, if there is one.
    pub struct TimeoutBody<B> {
        // `None` after the timeout, which closes the connection or resets the stream.
        #[pin]
        body: Option<B>,
        timer: IdleTimer,
        connection: Option<Connection>,
    }
}

opaque_debug!(TimeoutBody<B>);

impl<B: Body<Error: Into<BoxError> + 'static>> Body for TimeoutBody<B> {
    type Data = B::Data;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, Error>>> {
        let mut this = self.project();
        let Some(body) = this.body.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        if let Poll::Ready(frame) = body.poll_frame(cx) {
            this.timer.reset();
            return Poll::Ready(frame.map(|frame| frame.map_err(Error::from_inner)));
        }
        ready!(this.timer.poll_expired(cx));
        this.body.set(None);
        this.connection.iter().for_each(Connection::poison);
        Poll::Ready(Some(Err(this.timer.to_error())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_some_and(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(B::size_hint).unwrap_or_default()
    }
}

impl<S> BodyTimeout<S> {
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
