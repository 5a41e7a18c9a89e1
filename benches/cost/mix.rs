//! The fastest known combination of other crates: `failsafe` or `recloser` around `tower`'s retry,
//! budget and timeout.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use dashmap::DashMap;
use failsafe::futures::CircuitBreaker as _;
use failsafe::{StateMachine, backoff, failure_policy};
use recloser::{AnyError, AsyncRecloser, RecloserFuture};
use tower::retry::budget::{Budget, TpsBudget};
use tower::retry::{Policy, Retry};
use tower::timeout::Timeout;
use tower::{BoxError, Service, ServiceExt};

pub type Rule = failure_policy::ConsecutiveFailures<backoff::Constant>;
pub type Machine = StateMachine<Rule, ()>;

pub fn create_machine() -> Machine {
    create_machine_with_threshold(5)
}

pub fn create_machine_with_threshold(failures: u32) -> Machine {
    let hour = backoff::constant(Duration::from_secs(3600));
    let rule = failure_policy::consecutive_failures(failures, hour);
    failsafe::Config::new().failure_policy(rule).build()
}

pub fn create_open_machine() -> Machine {
    let machine = create_machine();
    (0..5).for_each(|_| machine.on_error());
    machine
}

#[derive(Clone)]
pub struct Failsafe<S>(pub Machine, pub S);

impl<S: Service<Req>, Req> Service<Req> for Failsafe<S> {
    type Response = S::Response;
    type Error = failsafe::Error<S::Error>;
    type Future = failsafe::futures::ResponseFuture<S::Future, Rule, (), failsafe::Any>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.1.poll_ready(cx).map_err(failsafe::Error::Inner)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        self.0.call(self.1.call(request))
    }
}

/// One `failsafe` breaker per key. The key is the request modulo `key_count`.
#[derive(Clone)]
pub struct Keyed<S> {
    machines: Arc<DashMap<u64, Machine, foldhash::fast::RandomState>>,
    key_count: u64,
    inner: S,
}

impl<S> Keyed<S> {
    pub fn new(key_count: u64, inner: S) -> Self {
        Self { machines: Arc::default(), key_count, inner }
    }
}

impl<S: Service<u64>> Service<u64> for Keyed<S> {
    type Response = S::Response;
    type Error = failsafe::Error<S::Error>;
    type Future = <Failsafe<S> as Service<u64>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx).map_err(failsafe::Error::Inner)
    }

    fn call(&mut self, request: u64) -> Self::Future {
        let (key, call) = (request % self.key_count, self.inner.call(request));
        match self.machines.get(&key) {
            Some(known) => known.call(call),
            None => self.machines.entry(key).or_insert_with(create_machine).call(call),
        }
    }
}

#[derive(Clone)]
pub struct Recloser<S>(AsyncRecloser, S);

impl<S> Recloser<S> {
    /// Creates a breaker that opens when 90% of the last 100 calls have failed.
    pub fn new(open: bool, inner: S) -> Self {
        let breaker = recloser::Recloser::custom()
            .error_rate(0.9)
            .open_wait(Duration::from_secs(3600))
            .build();
        (0..if open { 200 } else { 0 }).for_each(|_| _ = breaker.call(|| Err::<(), ()>(())));
        Self(breaker.into(), inner)
    }
}

impl<S: Service<u64>> Service<u64> for Recloser<S> {
    type Response = S::Response;
    type Error = recloser::Error<S::Error>;
    type Future = RecloserFuture<S::Future, AnyError>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.1.poll_ready(cx).map_err(recloser::Error::Inner)
    }

    fn call(&mut self, request: u64) -> Self::Future {
        self.0.call(self.1.call(request))
    }
}

#[derive(Clone)]
pub struct BudgetPolicy {
    attempts_left: u32,
    budget: Arc<TpsBudget>,
}

impl Policy<u64, u64, BoxError> for BudgetPolicy {
    type Future = std::future::Ready<()>;

    fn retry(&mut self, _: &mut u64, result: &mut Result<u64, BoxError>) -> Option<Self::Future> {
        if result.is_ok() {
            self.budget.deposit();
            return None;
        }
        self.attempts_left -= 1;
        (self.attempts_left > 0 && self.budget.withdraw()).then(|| std::future::ready(()))
    }

    fn clone_request(&mut self, request: &u64) -> Option<u64> {
        Some(*request)
    }
}

pub fn create_retry<S>(inner: S) -> Retry<BudgetPolicy, Timeout<S>> {
    let budget = Arc::new(TpsBudget::new(Duration::from_secs(10), 10, 0.25));
    Retry::new(
        BudgetPolicy { attempts_left: 3, budget },
        Timeout::new(inner, Duration::from_secs(1)),
    )
}

pub fn with_fallback<S>(inner: S) -> impl Service<u64, Future: Send> + Clone + Send
where
    S: Service<u64, Response = u64, Future: Send> + Clone + Send,
{
    inner.map_result(|result| Ok::<_, S::Error>(result.unwrap_or(0)))
}
