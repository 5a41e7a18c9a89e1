//! The credentials layer around a reqwest client, as a Tower service and as middleware.

use std::task::{Context, Poll};

use http::{Extensions, HeaderMap, StatusCode};
use parking_lot::Mutex;
use reqwest::{Request, Response};
use reqwest_middleware::{Error as MiddlewareError, Middleware, Next};
use tower::ServiceExt;
use tower_service::Service;

use super::exchange::{Repeatable, send_authorized};
use super::handle::BoxFuture;
use super::http::{CredentialsLayer, CredentialsService};
use crate::error::{BoxError, Error};
use crate::http::insert_extension;
use crate::transport::limit_keys::AccountId;

impl Repeatable<Response> for Request {
    fn split(self) -> (Self, Option<Self>) {
        let copy = self.try_clone();
        (self, copy)
    }

    fn get_headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn with_account(self, id: AccountId) -> Self {
        insert_extension(self, id)
    }

    fn is_token_rejected(response: &Response) -> bool {
        response.status() == StatusCode::UNAUTHORIZED
    }

    fn try_claim(&self, response: &Response) -> bool {
        // A write that was redirected has been processed. A pool changes the origin, and may add a
        // prefix to the path.
        let (url, final_url) = (self.url(), response.url());
        let has_same_path = match final_url.origin() == url.origin() {
            true => final_url.path() == url.path(),
            false => final_url.path().ends_with(url.path()),
        };
        self.method().is_safe() || (has_same_path && final_url.query() == url.query())
    }
}

impl CredentialsLayer {
    fn applies_to_request(&self, request: &Request) -> bool {
        let origin = request.url().origin().ascii_serialization();
        origin.parse().is_ok_and(|uri| self.applies_to(&uri))
    }
}

impl<S> Service<Request> for CredentialsService<S>
where
    S: Service<Request, Response = Response, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
{
    type Response = Response;
    type Error = Error;
    type Future = BoxFuture<Result<Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let inner = self.inner.clone().map_err(Error::from_inner);
        if !self.layer.applies_to_request(&request) {
            return Box::pin(inner.oneshot(request));
        }
        let credentials = self.layer.credentials.clone();
        let send = move |request| inner.clone().oneshot(request);
        Box::pin(
            async move { send_authorized(&credentials, request, send, Error::from_inner).await },
        )
    }
}

#[async_trait::async_trait]
impl Middleware for CredentialsLayer {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, MiddlewareError> {
        if !self.applies_to_request(&request) {
            return next.run(request, extensions).await;
        }
        let initial_extensions = extensions.clone();
        let last_extensions = &Mutex::new(extensions);
        let send = |request| {
            let (next, mut extensions) = (next.clone(), initial_extensions.clone());
            async move {
                let outcome = next.run(request, &mut extensions).await;
                **last_extensions.lock() = extensions;
                outcome
            }
        };
        send_authorized(&self.credentials, request, send, MiddlewareError::middleware).await
    }
}
