//! The retry layer around a channel.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use pin_project_lite::pin_project;
use tonic::Code;
use tonic::body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::deadline::DeadlineBody;
use super::request_policy::{AttemptInfo, GrpcRetryConfig, Replayable};
use super::service_config::Codes;
use super::status::parse_code;
use crate::classify::AsResponse;
use crate::error::{BoxError, Error};
use crate::limit::{Keys, LayerState, LimitService, Selector};
use crate::retry::{Bucket, RetryBudgetLayer, RetryFuture, RetryService, Throttle};
use crate::service::dispatch::opaque_debug;
use crate::sync::sharded_arc::ShardedArc;
use crate::transport::body::{BodyObserver, ObservedBody};
use crate::transport::limit_keys::compute_keys;
use crate::transport::replay::Recorder;
use crate::transport::status::Head;

/// The retry service of a channel. It is always ready, and waits for the channel within the
/// deadline.
#[derive(Clone)]
pub struct GrpcRetry<S> {
    retry: RetryService<Limited<S>, dyn Head, GrpcRetryConfig>,
    recorder: Recorder,
    idle_timeout: Duration,
    /// The service config's throttle.
    throttle: Option<(Throttle, Arc<Bucket>)>,
}

opaque_debug!(GrpcRetry<S>);

/// A channel inside the limiters, which see each attempt.
type Limited<S> = LimitService<Boxing<S>, dyn Head, ByMethodAndCredential>;

/// Gives a channel one concurrency limit, and a quota for each method and credential.
#[derive(Clone, Debug)]
pub struct ByMethodAndCredential;

impl Selector<Replayable> for ByMethodAndCredential {
    fn get_keys(&self, request: &mut Replayable) -> Keys {
        let attempt = request.extensions().get::<AttemptInfo>();
        let is_scheduled = attempt.is_some_and(|attempt| attempt.follows_pushback);
        Keys { is_scheduled, ..compute_keys(request, 0, true) }
    }

    fn describe_key(&self, _: &mut Replayable) -> Option<String> {
        None
    }
}

impl<S: Clone> GrpcRetry<S> {
    /// Wraps `channel` with a new throttle bucket, which no other channel shares.
    pub(super) fn new(
        channel: S,
        layer: &RetryBudgetLayer<dyn Head, GrpcRetryConfig>,
        limits: LayerState<dyn Head, ByMethodAndCredential>,
        recorder: Recorder,
        idle_timeout: Duration,
    ) -> Self {
        let bucket = Arc::<Bucket>::default();
        let limited = LimitService::new(Boxing(channel), ShardedArc::new(limits));
        let retry = layer.with_bucket(bucket.clone()).layer(limited);
        let throttle = retry.clone_strategy().config.throttle.map(|throttle| (throttle, bucket));
        Self { retry, recorder, idle_timeout, throttle }
    }
}

impl<S, B> Service<Request<Body>> for GrpcRetry<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError> + 'static> + Clone,
    B: http_body::Body<Data = Bytes> + 'static,
{
    type Response = Response<ObservedBody<DeadlineBody<B>, ThrottleRecorder>>;
    type Error = Error;
    type Future = GrpcRetryFuture<S>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let mut request = self.recorder.record(request, true);
        let policy = self.retry.clone_strategy().create_policy(&mut request);
        let codes = policy.codes();
        let future = self.retry.call_with_policy(request, policy);
        let throttle_recorder = self.throttle.clone().map(|(throttle, bucket)| ThrottleRecorder {
            throttle,
            bucket,
            codes,
        });
        GrpcRetryFuture { future, throttle_recorder, idle_timeout: self.idle_timeout }
    }
}

pin_project! {
    pub struct GrpcRetryFuture<S>
    where
        S: Service<Request<Body>>,
        S: Clone,
        S::Error: Into<BoxError>,
        S::Error: 'static,
        dyn Head: AsResponse<S::Response>,
    {
        #[pin]
        future: RetryFuture<Limited<S>, Replayable, dyn Head, GrpcRetryConfig>,
        throttle_recorder: Option<ThrottleRecorder>,
        idle_timeout: Duration,
    }
}

opaque_debug!(GrpcRetryFuture<S> where S: Service<Request<Body>, Error: Into<BoxError> + 'static> + Clone, dyn Head: AsResponse<S::Response>);

impl<S, B> Future for GrpcRetryFuture<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError> + 'static> + Clone,
    B: http_body::Body<Data = Bytes> + 'static,
{
    type Output = Result<Response<ObservedBody<DeadlineBody<B>, ThrottleRecorder>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let response = ready!(this.future.as_mut().poll(cx))?;
        let deadline = this.future.deadline();
        // The retry layer has already counted a failure status in the response head, so only OK
        // remains to be counted.
        if let Some(throttle_recorder) = &this.throttle_recorder
            && parse_code(response.headers()) == Some(Code::Ok)
        {
            throttle_recorder.record_code(Code::Ok);
        }
        let throttle_recorder = this.throttle_recorder.take();
        let upload = this.future.request_policy().upload.clone();
        Poll::Ready(Ok(response.map(|body| {
            ObservedBody::new(
                DeadlineBody::new(body, deadline, *this.idle_timeout, upload),
                throttle_recorder,
            )
        })))
    }
}

/// Records the final status of a call in the service config's throttle.
#[derive(Debug)]
pub struct ThrottleRecorder {
    throttle: Throttle,
    bucket: Arc<Bucket>,
    codes: Option<Codes>,
}

impl ThrottleRecorder {
    fn record_code(&self, code: Code) {
        if code == Code::Ok && !self.bucket.is_full() {
            self.bucket.deposit(Some(self.throttle));
        } else if code != Code::Ok && self.codes.is_some_and(|codes| codes.contains(code)) {
            self.bucket.drain(self.throttle);
        }
    }
}

impl BodyObserver for ThrottleRecorder {
    fn on_frame(&mut self, frame: &Frame<Bytes>) {
        if let Some(code) = frame.trailers_ref().and_then(parse_code) {
            self.record_code(code);
        }
    }

    fn on_end(self, _: bool) {}
}

/// An adapter that boxes the `Replay` request body into the `Body` that the channel expects.
#[derive(Clone, Debug)]
pub struct Boxing<S>(S);

impl<S: Service<Request<Body>>> Service<Replayable> for Boxing<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Replayable) -> S::Future {
        self.0.call(request.map(Body::new))
    }
}

impl<S> GrpcRetry<S> {
    /// Returns a reference to the inner service.
    pub fn get_ref(&self) -> &S {
        &self.retry.get_ref().get_ref().0
    }

    /// Returns a mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.retry.get_mut().get_mut().0
    }

    /// Consumes this service and returns the inner service.
    pub fn into_inner(self) -> S {
        self.retry.into_inner().into_inner().0
    }
}
