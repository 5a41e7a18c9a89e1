//! One call's closure as a Tower service.
//!
//! The `Service` and `Future` impls use function pointers instead of trait bounds. The compiler erases
//! lifetimes when it checks that a spawned task is `Send`. It then cannot prove a bound such as
//! `F: FnMut() -> Fut`, and would reject every closure that borrows data.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::error::CallError;
use super::handle::Parts;
use crate::error::Error;
use crate::pool::Member;

/// The request of one attempt: its endpoint, if the call goes to a pool.
pub(super) type Target<P> = Option<Arc<Member<P>>>;

type PollFn<Fut, T, E> = fn(Pin<&mut Fut>, &mut Context<'_>) -> Poll<Result<T, E>>;

/// The closure of one call, and its last error. The mutexes are never contended: they provide interior
/// mutability and keep `&Call` `Send`, which a `RefCell` would not.
pub(super) struct Call<'a, F, P, Fut, T, E> {
    operation: Mutex<F>,
    start_attempt: fn(&mut F, Target<P>) -> Fut,
    outcomes: Outcomes<'a, Fut, T, E>,
}

/// Polls the attempts and stores the last error. `Error` cannot hold it, because `E` may not be `Send`.
struct Outcomes<'a, Fut, T, E> {
    parts: &'a Parts,
    poll_attempt: PollFn<Fut, T, E>,
    convert_error: fn(&Parts, &E) -> Error,
    last_error: Mutex<Option<E>>,
}

impl<'a, F, P, Fut, T, E> Call<'a, F, P, Fut, T, E>
where
    Fut: Future<Output = Result<T, E>>,
    E: Debug + 'static,
{
    #[inline]
    pub(super) fn new(
        parts: &'a Parts,
        operation: F,
        start_attempt: fn(&mut F, Target<P>) -> Fut,
    ) -> Self {
        let outcomes = Outcomes {
            parts,
            poll_attempt: Fut::poll,
            convert_error: |parts, error| {
                parts.hooks.convert_error(error, parts.events.label().name())
            },
            last_error: Mutex::new(None),
        };
        Self { operation: operation.into(), start_attempt, outcomes }
    }

    /// Combines the `error` of the layers with the last error of the closure.
    #[cold]
    pub(super) fn to_call_error(&self, error: Error) -> CallError<E> {
        let inner = self.outcomes.last_error.lock().take();
        let cast = inner.as_ref().and_then(|inner| self.outcomes.parts.hooks.find_cast(inner));
        CallError::new(error, inner, cast)
    }
}

impl<'a, 'b, F, P, Fut, T, E> Service<Target<P>> for &'a Call<'b, F, P, Fut, T, E> {
    type Response = T;
    type Error = Error;
    type Future = AttemptFuture<'a, 'b, Fut, T, E>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, target: Target<P>) -> Self::Future {
        let future = (self.start_attempt)(&mut self.operation.lock(), target);
        AttemptFuture { future, outcomes: &self.outcomes }
    }
}

pin_project! {
    pub(super) struct AttemptFuture<'a, 'b, Fut, T, E> {
        #[pin]
        future: Fut,
        outcomes: &'a Outcomes<'b, Fut, T, E>,
    }
}

impl<Fut, T, E> Future for AttemptFuture<'_, '_, Fut, T, E> {
    type Output = Result<T, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let outcomes = *this.outcomes;
        Poll::Ready(ready!((outcomes.poll_attempt)(this.future, cx)).map_err(|error| {
            let converted = (outcomes.convert_error)(outcomes.parts, &error);
            *outcomes.last_error.lock() = Some(error);
            converted
        }))
    }
}
