//! A pipeline that serves the last good value of a key when a call fails.

use std::fmt::Debug;
use std::hash::Hash;
use std::task::{Context, Poll};
use std::time::Duration;

use tower_service::Service;

use super::call::{Call, Target};
use super::error::CallError;
use super::handle::Pipeline;
use super::stack::{Stack, StackFuture};
use crate::error::Error;
use crate::last_good::{Served, SharedLastGood};
use crate::service::dispatch::opaque_debug;
use crate::time::blocking;

/// A [`Pipeline`] with a store of the last good value `T` of each key `K`. Clones share the store.
///
/// ```
/// use std::time::Duration;
/// use tower_ballast::Pipeline;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let prices = Pipeline::new("prices").last_good(Duration::from_secs(60));
/// prices.run("ACME", || async { Ok::<_, &str>(42) }).await?;
///
/// let served = prices.run("ACME", || async { Err("connection reset") }).await?;
/// assert!(served.is_stale());
/// assert_eq!(served.into_inner(), 42);
/// # Ok(()) }
/// ```
pub struct LastGoodPipeline<K, T> {
    pipeline: Pipeline,
    last_good: SharedLastGood<K, T>,
}

impl Pipeline {
    /// Returns a pipeline that shares the state of `self`, and replaces a failure with the last
    /// good value of the same key if that value is younger than `ttl`. It stores up to 10,000 keys.
    pub fn last_good<K: Hash + Eq + Clone + 'static, T>(
        &self,
        ttl: Duration,
    ) -> LastGoodPipeline<K, T> {
        LastGoodPipeline {
            pipeline: self.clone(),
            last_good: SharedLastGood::new(self.emitter().clone(), ttl),
        }
    }
}

impl<K, T> LastGoodPipeline<K, T> {
    /// Returns the underlying pipeline, to register it, subscribe to it or inspect its breaker.
    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }
}

impl<K: Hash + Eq, T: Clone> LastGoodPipeline<K, T> {
    /// Like [`Pipeline::run`], but falls back to the last good value of `key`.
    ///
    /// # Errors
    ///
    /// Fails if the call fails and `key` has no stored value, or if the error is `Declined`.
    pub async fn run<E: Debug + 'static, Fut>(
        &self,
        key: K,
        operation: impl FnMut() -> Fut,
    ) -> Result<Served<T>, CallError<E>>
    where
        Fut: Future<Output = Result<T, E>>,
    {
        let parts = &self.pipeline.0;
        let call = Call::new(parts, operation, |operation, _: Target<()>| operation());
        let future =
            self.last_good.call(&mut StackService { stack: &parts.stack, service: &call }, key);
        future.await.map_err(|error| call.to_call_error(error))
    }

    /// Like [`Pipeline::run_blocking`], but falls back to the last good value of `key`.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub fn run_blocking<E: Debug + 'static>(
        &self,
        key: K,
        mut operation: impl FnMut() -> Result<T, E>,
    ) -> Result<Served<T>, CallError<E>> {
        blocking::block_on(self.run(key, || std::future::ready(blocking::suspend(&mut operation))))
    }
}

impl<K, T> Clone for LastGoodPipeline<K, T> {
    fn clone(&self) -> Self {
        Self { pipeline: self.pipeline.clone(), last_good: self.last_good.clone() }
    }
}

opaque_debug!(LastGoodPipeline<K, T>);

/// The layers of a pipeline around `service`, as a service that ignores its request.
struct StackService<'a, S> {
    stack: &'a Stack,
    service: S,
}

impl<'a, S: Service<Target<()>, Error = Error> + Copy, K> Service<K> for StackService<'a, S> {
    type Response = S::Response;
    type Error = Error;
    type Future = StackFuture<'a, S, ()>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: K) -> Self::Future {
        self.stack.start_call(self.service, None)
    }
}
