//! What a call keeps of its request for the breaker, and the time that it has waited there.

use std::time::Duration;

use http::uri::PathAndQuery;
use http::{Method, Request};

use crate::breaker::{AsRoute, Route};

/// The method and target of a request. The target shares the memory of the request's URI.
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
#[derive(Debug)]
pub struct RequestRoute {
    method: Method,
    target: Option<PathAndQuery>,
    /// True if the target is the name of a gRPC method.
    is_static: bool,
}

impl RequestRoute {
    pub(crate) fn from_request<B>(request: &Request<B>, is_static: bool) -> Self {
        let target = request.uri().path_and_query().cloned();
        Self { method: request.method().clone(), target, is_static }
    }
}

impl AsRoute for RequestRoute {
    fn as_route(&self) -> Option<Route<'_>> {
        self.target.as_ref().map(|target| Route {
            method: self.method.as_str(),
            path: target.path(),
            query: target.query(),
            is_static: self.is_static,
        })
    }
}

/// A request extension with the time that the call has waited at an open breaker. The retry layer
/// subtracts it from the timeout of the call.
#[derive(Clone, Copy)]
pub(crate) struct TimeWaited(pub(crate) Duration);

impl TimeWaited {
    /// Removes the extension from `request`, and returns its value or zero.
    pub(crate) fn take<B>(request: &mut Request<B>) -> Duration {
        request.extensions_mut().remove().map_or(Duration::ZERO, |Self(waited)| waited)
    }
}
