use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::decision::{Decision, get_cause};
use super::options::{LastResort, LastResortFuture};
use super::served::Served;
use super::shard::SequenceNumber;
use super::state::SharedState;
use crate::error::class::Class;
use crate::error::{BoxError, Error, ErrorKind};
use crate::event::EventKind;
use crate::service::dispatch::{POLLED_AFTER_COMPLETION, opaque_debug};
use crate::service::wait_signal::poll_with_fallback;
use crate::sync::sharded_arc::ShardedArc;
use crate::time::Timestamp;

pin_project! {
    /// The response future of a [`LastGoodService`](super::LastGoodService).
    pub struct LastGoodFuture<S, Req, K = ()> where S: Service<Req> {
        // The future of the inner service, or `None` once it has completed.
        #[pin]
        future: Option<S::Future>,
        state: ShardedArc<SharedState<Req, K, S::Response>>,
        key: Option<K>,
        sequence: SequenceNumber,
        // A clone of the request, if the last resort is a service.
        request: Option<Req>,
        last_resort_call: Option<Box<LastResortCall<S::Response>>>,
    }
}

/// An in-flight call to the last-resort service.
struct LastResortCall<Res> {
    future: LastResortFuture<Res>,
    /// The result of the inner service, which is returned if `future` also fails.
    failure: Result<Res, Error>,
}

type ServedResult<Res> = Result<Served<Res>, Error>;

impl<S, Req, K> LastGoodFuture<S, Req, K>
where
    S: Service<Req, Response: Clone, Error: Into<BoxError> + 'static>,
    K: Hash + Eq,
{
    /// Extracts the key from `request`, and calls `inner`, which must be ready.
    #[inline(always)]
    pub(super) fn new(
        state: ShardedArc<SharedState<Req, K, S::Response>>,
        inner: &mut S,
        request: Req,
    ) -> Self {
        let key = (state.options.extract_key)(&request);
        let request_clone = match state.options.last_resort.as_deref() {
            Some(LastResort::Service { clone_request, .. }) => Some(clone_request(&request)),
            _ => None,
        };
        let sequence = if state.store.is_enabled() { state.store.begin_call() } else { 0 };
        Self {
            future: Some(inner.call(request)),
            state,
            key: Some(key),
            sequence,
            request: request_clone,
            last_resort_call: None,
        }
    }

    /// Applies `decision` to a result that is not stored. For a fallback, tries the store and
    /// then the last resort. Returns `failure` if neither provides a value.
    #[cold]
    fn handle_failure(
        mut self: Pin<&mut Self>,
        key: &K,
        decision: Decision,
        failure: Result<S::Response, Error>,
        cx: &mut Context<'_>,
    ) -> Poll<ServedResult<S::Response>> {
        let SharedState { options, store, store_handle } = &*self.state;
        let error = failure.as_ref().err();
        let fallback = match decision {
            Decision::FallBack(fallback)
                if !options.only_while_open || fallback.cause == ErrorKind::CircuitOpen =>
            {
                fallback
            }
            Decision::Invalidate if store.is_enabled() => {
                store.invalidate_at(key, self.sequence);
                return Poll::Ready(failure.map(Served::fresh));
            }
            _ => return Poll::Ready(failure.map(Served::fresh)),
        };
        let look_up = |cause| {
            let (value, age) = store.get(key, store_handle.ttl.get(), Timestamp::now())?;
            Some((Served::stored(value, age, cause), age))
        };
        if let Some(served) = fallback.serve_stored(&options.events, error, None, look_up) {
            return Poll::Ready(Ok(served));
        }
        let this = self.as_mut().project();
        match (this.state.options.last_resort.as_deref(), this.request.take()) {
            (Some(LastResort::Function(create_response)), _) => {
                Poll::Ready(Ok(this.state.serve_last_resort(create_response(key), &failure)))
            }
            (Some(LastResort::Service { call, .. }), Some(request)) => {
                let future = call(request);
                *this.last_resort_call = Some(Box::new(LastResortCall { future, failure }));
                self.poll_last_resort(cx)
            }
            _ => Poll::Ready(failure.map(Served::fresh)),
        }
    }

    fn poll_last_resort(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<ServedResult<S::Response>> {
        let this = self.project();
        let call = this.last_resort_call.as_mut().expect(POLLED_AFTER_COMPLETION);
        let mut result = ready!(call.future.as_mut().poll(cx));
        let failure = this.last_resort_call.take().expect(POLLED_AFTER_COMPLETION).failure;
        let class = this.state.options.classifier.classify_result(&mut result).class;
        Poll::Ready(match (class, result) {
            (Class::Success, Ok(value)) => Ok(this.state.serve_last_resort(value, &failure)),
            _ => failure.map(Served::fresh),
        })
    }
}

impl<Req, K: Hash + Eq, Res: Clone> SharedState<Req, K, Res> {
    /// Returns whether a stored value or the last resort would replace a failure for `key`.
    #[cold]
    fn has_fallback(&self, key: &K) -> bool {
        self.options.last_resort.is_some()
            || self.store.get(key, self.store_handle.ttl.get(), Timestamp::now()).is_some()
    }

    /// Emits `ServedLastResort`, and marks `value` as the last resort for `failure`.
    fn serve_last_resort(&self, value: Res, failure: &Result<Res, Error>) -> Served<Res> {
        self.options.events.emit(EventKind::ServedLastResort, failure.as_ref().err());
        Served::last_resort(value, get_cause(failure.as_ref().err()))
    }
}

impl<S, Req, K> Future for LastGoodFuture<S, Req, K>
where
    S: Service<Req, Response: Clone, Error: Into<BoxError> + 'static>,
    K: Hash + Eq,
{
    type Output = Result<Served<S::Response>, Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.as_mut().project();
        let Some(mut future) = this.future.as_mut().as_pin_mut() else {
            return self.poll_last_resort(cx);
        };
        let find_fallback = || this.key.as_ref().is_some_and(|key| this.state.has_fallback(key));
        let result = ready!(poll_with_fallback(|| future.as_mut().poll(cx), find_fallback));
        let result = result.map_err(Error::from_inner);
        this.future.set(None);
        let key = this.key.take().expect(POLLED_AFTER_COMPLETION);
        let SharedState { options, store, .. } = &**this.state;
        let value = match result {
            Ok(value) => value,
            Err(error) => {
                let error = options.classifier.classify_owned_error(error);
                let decision = Decision::from_outcome(error.class(), Some(&error));
                return self.handle_failure(&key, decision, Err(error), cx);
            }
        };
        let class = options.classifier.classify_response_value(&value).class;
        let decision = Decision::from_outcome(class, None);
        if !matches!(decision, Decision::Store) {
            return self.handle_failure(&key, decision, Ok(value), cx);
        }
        if store.is_enabled() {
            store.put(key, value.clone(), *this.sequence, Timestamp::now());
        }
        Poll::Ready(Ok(Served::fresh(value)))
    }
}

opaque_debug!(LastGoodFuture<S, Req, K> where S: Service<Req>);
