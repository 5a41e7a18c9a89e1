//! One replica of the dependency, whose latency rises with its load.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tower::Service;

use crate::common::ms;
use crate::dependency::{self, Fault, FaultProfile, Request, Response};

/// The number of attempts in flight that adds 1 ms to the latency.
const ATTEMPTS_PER_MILLI: u64 = 4;

#[derive(Clone)]
pub struct Replica {
    /// True if every attempt of a fault phase fails, hangs or panics.
    pub is_broken: bool,
    /// All replicas share this `Arc`, and each attempt in flight holds a `Weak` of it.
    pub load: Arc<()>,
}

impl Service<Request> for Replica {
    type Response = Response;
    type Error = Fault;
    type Future = BoxFuture<'static, Result<Response, Fault>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        if let FaultProfile::Random { percent, .. } = &mut request.fault_profile
            && self.is_broken
        {
            *percent = 100;
        }
        let in_flight_guard = Arc::downgrade(&self.load);
        let queue_delay = ms(in_flight_guard.weak_count() as u64 / ATTEMPTS_PER_MILLI);
        let future = dependency::call(request);
        Box::pin(async move {
            let _guard = in_flight_guard;
            if !queue_delay.is_zero() {
                tokio::time::sleep(queue_delay).await;
            }
            future.await
        })
    }
}
