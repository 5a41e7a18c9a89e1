//! The parts of the mix for HTTP requests: `failsafe` breakers in a `DashMap`, and `tower`'s retry,
//! budget and timeout.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use dashmap::DashMap;
use failsafe::futures::{CircuitBreaker, ResponseFuture};
use futures_util::TryFuture;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use tower::Service;
use tower::retry::budget::{Budget, TpsBudget};
use tower::retry::{Policy, Retry};
use tower::timeout::Timeout;

use crate::mix::{Machine, Rule, create_machine};

pub const TIMEOUT: Duration = Duration::from_secs(30);

/// One breaker for each key. A lookup borrows its key, and allocates nothing.
#[derive(Default)]
pub struct Breakers(DashMap<String, Machine, foldhash::fast::RandomState>);

impl Breakers {
    /// Returns breakers that live until the process exits, so that a call clones no `Arc`.
    pub fn leak() -> &'static Self {
        Box::leak(Box::default())
    }

    /// Passes `request` to `call`, inside the breaker of the key that `get_key` finds in it.
    pub fn call<Req, F: TryFuture>(
        &self,
        request: Req,
        get_key: fn(&Req) -> &str,
        call: impl FnOnce(Req) -> F,
    ) -> ResponseFuture<F, Rule, (), failsafe::Any> {
        let key = get_key(&request);
        let machine = self.0.get(key).unwrap_or_else(|| {
            self.0.entry(key.to_owned()).or_insert_with(create_machine).downgrade()
        });
        machine.call(call(request))
    }
}

/// A service inside [`Breakers`].
pub struct WithBreakers<S, Req> {
    inner: S,
    breakers: &'static Breakers,
    get_key: fn(&Req) -> &str,
}

impl<S, Req> WithBreakers<S, Req> {
    pub fn new(inner: S, get_key: fn(&Req) -> &str) -> Self {
        Self { inner, breakers: Breakers::leak(), get_key }
    }
}

impl<S: Clone, Req> Clone for WithBreakers<S, Req> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), ..*self }
    }
}

impl<S: Service<Req>, Req> Service<Req> for WithBreakers<S, Req> {
    type Response = S::Response;
    type Error = failsafe::Error<S::Error>;
    type Future = ResponseFuture<S::Future, Rule, (), failsafe::Any>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx).map_err(failsafe::Error::Inner)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        self.breakers.call(request, self.get_key, |request| self.inner.call(request))
    }
}

/// A request that `tower`'s retry can repeat, with the type of its response.
pub trait Repeatable<Res>: Sized {
    fn try_clone(&self) -> Option<Self>;
    fn get_status(response: &Res) -> StatusCode;
}

impl<B> Repeatable<Response<B>> for Request<Full<Bytes>> {
    fn try_clone(&self) -> Option<Self> {
        Some(self.clone())
    }

    fn get_status(response: &Response<B>) -> StatusCode {
        response.status()
    }
}

impl Repeatable<reqwest::Response> for reqwest::Request {
    fn try_clone(&self) -> Option<Self> {
        self.try_clone()
    }

    fn get_status(response: &reqwest::Response) -> StatusCode {
        response.status()
    }
}

#[derive(Clone)]
pub struct StatusPolicy {
    attempts_left: u32,
    budget: Arc<TpsBudget>,
}

impl<Req: Repeatable<Res>, Res, E> Policy<Req, Res, E> for StatusPolicy {
    type Future = std::future::Ready<()>;

    fn retry(&mut self, _: &mut Req, result: &mut Result<Res, E>) -> Option<Self::Future> {
        if result.as_ref().is_ok_and(|response| !Req::get_status(response).is_server_error()) {
            self.budget.deposit();
            return None;
        }
        self.attempts_left -= 1;
        (self.attempts_left > 0 && self.budget.withdraw()).then(|| std::future::ready(()))
    }

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        request.try_clone()
    }
}

pub fn wrap_with_retries<S>(inner: S) -> Retry<StatusPolicy, Timeout<S>> {
    let budget = Arc::new(TpsBudget::new(Duration::from_secs(10), 10, 0.25));
    Retry::new(StatusPolicy { attempts_left: 3, budget }, Timeout::new(inner, TIMEOUT))
}
