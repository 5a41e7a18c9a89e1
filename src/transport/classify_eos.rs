//! End-of-stream classification for breakers. The outcome of a call is recorded when its response
//! body ends, and failures that the caller caused are recorded as `Ignored`.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::body::{BodyObserver, ObservedBody};
use super::failure::locate_failure;
use super::status::Head;
use super::upload::Upload;
use crate::breaker::{
    BreakerFuture, BreakerService, FailureSite, HasGroup, HeadOutcome, Phase, Scope,
    StreamingCallGuard,
};
use crate::error::class::Class;
use crate::error::{BoxError, Error};
use crate::event::Cause;
use crate::service::dispatch::opaque_debug;

/// The protocol-specific rules that refine the class of a response head. One value holds the state
/// of one call.
#[allow(unnameable_types, reason = "the trait is sealed")]
pub trait ClassifyEos: Clone {
    /// Returns the [`Upload`] that will track the request body, or `None` if the body is empty.
    fn track_upload<B: Body>(request: &mut Request<B>) -> Option<Arc<Upload>> {
        Upload::attach(request)
    }

    /// Returns the class of a call that is dropped before its response head arrives. `None` selects
    /// the breaker's rule for dropped calls.
    fn classify_drop(&self) -> Option<Class> {
        None
    }

    /// Returns the class to record for `outcome`, given the `class` from the classifier.
    fn classify_head<B: Body>(&self, _outcome: &Result<Response<B>, Error>, class: Class) -> Class {
        class
    }

    /// Returns the status of `response`, for events.
    fn get_status<B>(response: &Response<B>) -> Cause<'static> {
        Cause::HttpStatus(response.status())
    }

    /// Returns the status in the trailers, for events.
    fn get_trailer_status(&self) -> Option<Cause<'static>> {
        None
    }

    /// Returns the timeout that the caller has set for this call.
    fn get_caller_timeout(&self) -> Option<Duration>;

    /// Returns whether `outcome` reports that a timeout expired.
    fn is_timeout<B>(outcome: &Result<Response<B>, Error>) -> bool {
        outcome.as_ref().is_err_and(Error::is_timeout)
    }

    /// Returns whether the last frame reported that the deadline of the call has passed.
    fn has_deadline_trailer(&self) -> bool {
        false
    }

    /// Returns whether the body of `response` can still change the class.
    fn has_body<B: Body>(response: &Response<B>) -> bool {
        !response.body().is_end_stream()
    }

    /// Inspects a response frame. A returned class is recorded if the caller drops the body after
    /// this frame.
    fn on_frame(&mut self, _frame: &Frame<Bytes>) -> Option<Class> {
        None
    }

    /// Returns the class at the end of the stream, or `None` to keep the current class.
    /// `is_complete` is false if the body ended with an error.
    fn classify_end(&self, is_complete: bool) -> Option<Class>;
}

pin_project! {
    /// The response future of a breaker for HTTP or gRPC.
    pub struct ClassifyFuture<S, B, C, P> where S: Service<Request<B>>, C: HasGroup, P: ClassifyEos {
        #[pin]
        future: BreakerFuture<S, Request<B>, dyn Head, C>,
        upload: Option<Arc<Upload>>,
        classify_eos: P,
    }

    impl<S, B, C, P> PinnedDrop for ClassifyFuture<S, B, C, P> where S: Service<Request<B>>, C: HasGroup, P: ClassifyEos {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            let is_caller_cancellation = || this.upload.as_ref().is_some_and(|upload| upload.is_caller_cancellation());
            this.future.record_before_drop(|| match this.classify_eos.classify_drop() {
                Some(class) if !is_blocked_on_caller(this.upload) => Some(class),
                _ => is_caller_cancellation().then_some(Class::Ignored),
            });
        }
    }
}

opaque_debug!(ClassifyFuture<S, B, C, P> where S: Service<Request<B>>, C: HasGroup, P: ClassifyEos);

impl<S, B, ResBody, C, P> ClassifyFuture<S, B, C, P>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static> + Clone,
    B: Body,
    ResBody: 'static,
    C: Scope<Request<B>>,
    P: ClassifyEos,
{
    pub(crate) fn start(
        breaker: &mut BreakerService<S, dyn Head, C>,
        mut request: Request<B>,
        classify_eos: P,
    ) -> Self {
        let upload = P::track_upload(&mut request);
        let mut future = breaker.call(request);
        future.start_timing();
        Self { classify_eos, future, upload }
    }
}

impl<S, B, ResBody, C, P> Future for ClassifyFuture<S, B, C, P>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>,
    ResBody: Body<Data = Bytes> + 'static,
    C: HasGroup,
    P: ClassifyEos,
{
    type Output = Result<Response<ObservedBody<ResBody, EosObserver<C, P>>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let inspect = |outcome: &Result<Response<ResBody>, Error>, class| {
            let class = this.classify_eos.classify_head(outcome, class);
            let is_server_timeout = || {
                P::is_timeout(outcome)
                    && outcome.as_ref().err().is_none_or(|error| error.attempts() > 0)
                    && !is_blocked_on_caller(this.upload)
            };
            let body = outcome.as_ref().ok().filter(|response| P::has_body(response));
            HeadOutcome {
                class: ignore_if_caller_error(class, this.upload),
                site: outcome.as_ref().err().map_or(FailureSite::Route, locate_failure),
                status: outcome.as_ref().ok().map(P::get_status),
                expired_timeout: this
                    .classify_eos
                    .get_caller_timeout()
                    .filter(|_| is_server_timeout()),
                body: body.map(|response| match response.body().size_hint().exact() {
                    Some(_) => Phase::FiniteBody,
                    None => Phase::Body,
                }),
            }
        };
        let (response, streaming_guard) = ready!(this.future.poll_streaming(cx, inspect))?;
        let observer = streaming_guard.map(|call| {
            let classify_eos = this.classify_eos.clone();
            EosObserver { call, upload: this.upload.take(), classify_eos }
        });
        Poll::Ready(Ok(response.map(|body| ObservedBody::new(body, observer))))
    }
}

fn is_blocked_on_caller(upload: &Option<Arc<Upload>>) -> bool {
    upload.as_ref().is_some_and(|upload| upload.is_blocked_on_caller())
}

/// Returns `Ignored` if `class` is a failure and the request body returned an error. Otherwise
/// returns `class`.
fn ignore_if_caller_error(class: Class, upload: &Option<Arc<Upload>>) -> Class {
    let is_caller_error =
        class.is_failure() && upload.as_ref().is_some_and(|upload| upload.has_failed());
    if is_caller_error { Class::Ignored } else { class }
}

/// A body observer that records the outcome in the breaker when the response body ends.
#[allow(
    unnameable_types,
    reason = "users name it through a public type alias or an associated type"
)]
pub struct EosObserver<C: HasGroup, P> {
    call: Box<StreamingCallGuard<dyn Head, C>>,
    upload: Option<Arc<Upload>>,
    classify_eos: P,
}

impl<C: HasGroup, P: ClassifyEos> BodyObserver for EosObserver<C, P> {
    fn on_frame(&mut self, frame: &Frame<Bytes>) {
        if frame.is_data() {
            self.call.record_data();
        }
        if let Some(class) = self.classify_eos.on_frame(frame) {
            self.call.set_class(class);
        }
    }

    fn on_pending(&mut self) {
        // The server may be waiting for the rest of the request.
        if !self.upload.as_ref().is_some_and(|upload| upload.is_waiting_for_source.get()) {
            self.call.record_pending();
        }
    }

    fn on_end(mut self, is_complete: bool) {
        let class = self.classify_eos.classify_end(is_complete);
        let caller_timeout = self.classify_eos.get_caller_timeout().filter(|_| !is_complete);
        let has_timed_out = self.classify_eos.has_deadline_trailer()
            || caller_timeout.is_some_and(|timeout| self.call.has_reached(timeout));
        let class = class.map(|class| ignore_if_caller_error(class, &self.upload));
        self.call.end_body(class, self.classify_eos.get_trailer_status(), has_timed_out);
    }
}

opaque_debug!(EosObserver<C, P> where C: HasGroup);
