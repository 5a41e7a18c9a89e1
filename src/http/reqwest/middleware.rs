//! The stack as middleware for `reqwest-middleware`.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use http::Extensions;
use parking_lot::Mutex;
use reqwest::{Request, Response, Url};
use reqwest_middleware::{Error as MiddlewareError, Middleware, Next};
use tower_layer::Layer;
use tower_service::Service;

use super::convert::Client;
use super::layer::{ReqwestLayer, ReqwestService};
use super::wrap_error::into_reqwest_error;
use crate::error::{BoxError, Error, ErrorKind};
use crate::http::Attempt;
use crate::http::repeatability::Repeatability;

#[async_trait::async_trait]
impl Middleware for ReqwestLayer {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, MiddlewareError> {
        let stack = self.middleware.get_or_init(|| {
            let (last_good, breaker, retry) = self.layer.build_stack();
            (last_good.one_store(), breaker, retry)
        });
        let is_conditional = Repeatability::new(request.method(), request.headers()).is_conditional;
        let history = Mutex::default();
        let (outcome, origin) = {
            let rest = NextService { next, initial_extensions: extensions, history: &history };
            let stack = stack.layer(Client::new(rest));
            let mut future = pin!(ReqwestService { stack }.send(request, Some(extensions)));
            (future.as_mut().await, future.get_url().map(Url::origin))
        };
        if let Some(last_extensions) = history.into_inner().last_extensions {
            *extensions = last_extensions;
        }
        outcome.map_err(|error| {
            let attempt_count = error.attempts();
            match to_middleware_error(error, is_conditional) {
                MiddlewareError::Reqwest(error) => {
                    let origin = origin.map(|origin| origin.ascii_serialization());
                    annotate_error(error, &origin.unwrap_or_default(), attempt_count).into()
                }
                other => other,
            }
        })
    }
}

/// The state that the attempts of one call share.
#[derive(Default)]
struct History {
    attempt_count: u32,
    /// The extensions after the last attempt, which are returned to the outer middleware.
    last_extensions: Option<Extensions>,
}

/// A service that runs the remaining middleware and the client.
#[derive(Clone)]
struct NextService<'a> {
    next: Next<'a>,
    /// The extensions that each attempt starts with a copy of.
    initial_extensions: &'a Extensions,
    history: &'a Mutex<History>,
}

impl<'a> Service<Request> for NextService<'a> {
    type Response = Response;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Response, BoxError>> + Send + 'a>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let Self { next, initial_extensions, history } = self.clone();
        let mut extensions = initial_extensions.clone();
        history.lock().attempt_count += 1;
        Attempt::insert_if_retry(&mut extensions, history.lock().attempt_count);
        Box::pin(async move {
            let outcome = next.run(request, &mut extensions).await;
            // The caller may use the same extensions for its next request.
            extensions.remove::<Attempt>();
            history.lock().last_extensions = Some(extensions);
            outcome.map_err(Into::into)
        })
    }
}

/// Adds `attempt_count` to the URL of `error`, which defaults to `origin`. The URL is the only part
/// of a `reqwest::Error` that can be changed without losing its kind.
fn annotate_error(error: reqwest::Error, origin: &str, attempt_count: u32) -> reqwest::Error {
    let Some(mut url) = error.url().cloned().or_else(|| Url::parse(origin).ok()) else {
        return error;
    };
    url.set_fragment(Some(&format!("attempts={attempt_count}")));
    error.with_url(url)
}

/// Converts `error` for the middleware chain. A `reqwest::Error` source is returned directly, so
/// that `is_connect` and similar methods work. The exception is a write that `is_conditional` and
/// has lost its response: its error reports that the outcome is unknown.
fn to_middleware_error(error: Error, is_conditional: bool) -> MiddlewareError {
    let is_passed_on = matches!(error.kind(), ErrorKind::Inner | ErrorKind::Exhausted);
    let is_complete = |reqwest_error: &reqwest::Error| match error.is_layer_timeout() {
        // After a timeout of the layer, the source may be the error of an earlier attempt.
        true => reqwest_error.is_timeout(),
        false => is_passed_on,
    };
    let reqwest_error = std::error::Error::source(&error).and_then(|source| source.downcast_ref());
    let is_lost_response = is_conditional
        && error.is_outcome_unknown()
        && !reqwest_error.is_some_and(reqwest::Error::is_connect);
    if reqwest_error.is_some_and(is_complete) && !is_lost_response {
        let reqwest_error = error.into_source().and_then(|source| source.downcast().ok());
        return MiddlewareError::Reqwest(
            *reqwest_error.expect("the type of the source was checked"),
        );
    }
    if !error.is_timeout() {
        return MiddlewareError::middleware(error);
    }
    // `is_timeout` is true only for a `reqwest::Error` with this kind in its source chain.
    let error = error.map_source(|source| {
        Box::new(match source {
            Some(source) => io::Error::new(io::ErrorKind::TimedOut, source),
            None => io::ErrorKind::TimedOut.into(),
        })
    });
    MiddlewareError::Reqwest(into_reqwest_error(error))
}
