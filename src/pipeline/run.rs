//! The methods that run a closure through a pipeline.

use std::fmt::Debug;
use std::future::ready;

use super::call::{Call, Target};
use super::error::CallError;
use super::handle::Pipeline;
use crate::pool::EndpointPool;
use crate::time::blocking;

impl Pipeline {
    /// Calls `operation` for each attempt, and awaits the future that it returns. The closure may
    /// borrow local data.
    ///
    /// # Errors
    ///
    /// Returns the reason that no attempt succeeded, with the last error of `operation`.
    pub async fn run<T, E: Debug + 'static, Fut>(
        &self,
        operation: impl FnMut() -> Fut,
    ) -> Result<T, CallError<E>>
    where
        Fut: Future<Output = Result<T, E>>,
    {
        let call = Call::new(&self.0, operation, |operation, _: Target<()>| operation());
        self.0.stack.start_call(&call, None).await.map_err(|error| call.to_call_error(error))
    }

    /// Like [`run`](Self::run), but passes each attempt a mutable reference to `state`, such as a
    /// connection.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
    /// use tokio::io::AsyncWriteExt;
    ///
    /// let (mut output, text) = (Vec::new(), "hello");
    /// let pipeline = tower_ballast::Pipeline::new("output");
    /// pipeline.run_with(&mut output, async |output| output.write_all(text.as_bytes()).await).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub async fn run_with<S: ?Sized, T, E: Debug + 'static>(
        &self,
        state: &mut S,
        operation: impl AsyncFnOnce(&mut S) -> Result<T, E> + Clone,
    ) -> Result<T, CallError<E>> {
        let state = &tokio::sync::Mutex::new(state);
        self.run(move || {
            let operation = operation.clone();
            async move { operation(&mut **state.lock().await).await }
        })
        .await
    }

    /// Like [`run`](Self::run), but passes each attempt a clone of an endpoint of `pool`. A retry goes
    /// immediately to another endpoint.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub async fn run_on<P: Clone, T, E: Debug + 'static, Fut>(
        &self,
        pool: &EndpointPool<P>,
        operation: impl FnMut(P) -> Fut,
    ) -> Result<T, CallError<E>>
    where
        Fut: Future<Output = Result<T, E>>,
    {
        let call = Call::new(&self.0, operation, |operation, target: Target<P>| {
            operation(target.expect("`prepare_attempt` sets the endpoint").value.clone())
        });
        self.0.stack.start_call(&call, Some(pool)).await.map_err(|error| call.to_call_error(error))
    }

    /// Calls the blocking `operation` for each attempt, and blocks the thread between attempts. It
    /// needs no runtime. It cannot interrupt `operation`, so the deadline bounds only the retries.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub fn run_blocking<T, E: Debug + 'static>(
        &self,
        mut operation: impl FnMut() -> Result<T, E>,
    ) -> Result<T, CallError<E>> {
        blocking::block_on(self.run(|| ready(blocking::suspend(&mut operation))))
    }
}
