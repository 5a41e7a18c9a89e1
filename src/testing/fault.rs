//! Injects deterministic faults into a real service.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::step::Fault;
use crate::error::class::Class;
use crate::error::{BoxError, Error};
use crate::service::dispatch::{CallFuture, ReadyService, opaque_debug};
use crate::time::{Timer, Timestamp};

/// Injects errors, hangs, panics and delays into a fraction of calls. The same seed produces the
/// same faults for the same sequence of calls.
///
/// A call that fails, hangs or panics does not reach the inner service.
///
/// ```
/// use tower::{BoxError, ServiceBuilder, ServiceExt};
/// use tower_ballast::testing::FaultLayer;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let service = ServiceBuilder::new()
///     .layer(FaultLayer::new(42).errors(1.0))
///     .service_fn(|()| async { Ok::<_, BoxError>("pong") });
///
/// assert!(service.oneshot(()).await.is_err());
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// The setters panic if a rate is outside `0.0..=1.0`, or if the sum of the error, hang and panic
/// rates exceeds 1.
#[doc(alias = "chaos")]
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct FaultLayer {
    seed: u64,
    error_rate: f64,
    hang_rate: f64,
    panic_rate: f64,
    delay_rate: f64,
    delay: Duration,
}

/// Returns `rate`, or panics with a message that names `field` if `rate` is out of range.
#[track_caller]
fn validate_rate(field: &str, rate: f64) -> f64 {
    assert!((0.0..=1.0).contains(&rate), "invalid `{field}`: must be from 0 to 1, not {rate}");
    rate
}

impl FaultLayer {
    /// Creates a layer with all rates set to 0. `seed` initializes its random number generator.
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// Sets the fraction of calls that fail with a [`Fault`].
    #[track_caller]
    pub fn errors(self, rate: f64) -> Self {
        Self { error_rate: validate_rate("errors", rate), ..self }.validate_total("errors")
    }

    /// Sets the fraction of calls that never complete.
    #[track_caller]
    pub fn hangs(self, rate: f64) -> Self {
        Self { hang_rate: validate_rate("hangs", rate), ..self }.validate_total("hangs")
    }

    /// Sets the fraction of calls that panic.
    #[track_caller]
    pub fn panics(self, rate: f64) -> Self {
        Self { panic_rate: validate_rate("panics", rate), ..self }.validate_total("panics")
    }

    /// Sets the fraction of calls whose response future first waits for `delay`. Delays are
    /// independent of the other faults.
    #[track_caller]
    pub fn delays(self, rate: f64, delay: Duration) -> Self {
        Self { delay_rate: validate_rate("delays", rate), delay, ..self }
    }

    /// Panics with a message that names `field` if the mutually exclusive rates exceed 1 in total.
    #[track_caller]
    fn validate_total(self, field: &str) -> Self {
        const ROUNDING_TOLERANCE: f64 = 1e-9;
        let sum = self.error_rate + self.hang_rate + self.panic_rate;
        assert!(
            sum <= 1.0 + ROUNDING_TOLERANCE,
            "invalid `{field}`: errors, hangs and panics must add up to 1 at most, not {sum}"
        );
        self
    }
}

impl<S> Layer<S> for FaultLayer {
    type Service = FaultService<S>;

    fn layer(&self, inner: S) -> FaultService<S> {
        let sampler = Sampler { rng: fastrand::Rng::with_seed(self.seed), call_count: 0 };
        FaultService {
            inner: ReadyService::new(inner),
            config: *self,
            sampler: Arc::new(Mutex::new(sampler)),
        }
    }
}

/// A service wrapped by a [`FaultLayer`]. Clones share one random number generator.
#[derive(Clone, Debug)]
pub struct FaultService<S> {
    inner: ReadyService<S>,
    config: FaultLayer,
    sampler: Arc<Mutex<Sampler>>,
}

impl<S> FaultService<S> {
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

#[derive(Debug)]
struct Sampler {
    rng: fastrand::Rng,
    call_count: usize,
}

impl<S, Req> Service<Req> for FaultService<S>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = FaultFuture<S, Req>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let mut sampler = self.sampler.lock();
        sampler.call_count += 1;
        let call = sampler.call_count;
        let fault_sample = sampler.rng.f64();
        let delay_sample = sampler.rng.f64();
        drop(sampler);

        // The range of `fault_sample` is partitioned into hangs, panics, errors and normal calls, in
        // that order. The future checks for each fault in the same order.
        let FaultLayer { error_rate, hang_rate, panic_rate, delay_rate, delay, .. } = self.config;
        let future = if fault_sample < hang_rate + panic_rate + error_rate {
            self.inner.reject(Error::from_inner(Fault { call, verdict: Class::Transient.into() }))
        } else {
            self.inner.call(request)
        };
        let wait_until = if fault_sample < hang_rate {
            Some(Timestamp::MAX)
        } else {
            (delay_sample < delay_rate).then(|| Timestamp::now() + delay)
        };
        let should_panic = fault_sample < hang_rate + panic_rate;
        FaultFuture { future, wait_until, should_panic, timer: Timer::default() }
    }
}

pin_project! {
    /// The response future of a [`FaultService`].
    pub struct FaultFuture<S, Req> where S: Service<Req> {
        #[pin]
        future: CallFuture<S, Req>,
        wait_until: Option<Timestamp>,
        should_panic: bool,
        timer: Timer,
    }
}

impl<S, Req> Future for FaultFuture<S, Req>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
{
    type Output = Result<S::Response, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Some(deadline) = *this.wait_until {
            ready!(this.timer.poll_until(deadline, cx));
            *this.wait_until = None;
        }
        assert!(!*this.should_panic, "injected panic");
        this.future.poll(cx)
    }
}

opaque_debug!(FaultFuture<S, Req> where S: Service<Req>);
