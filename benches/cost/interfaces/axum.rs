//! `AxumLayer` on a router. It does not retry, so neither does its peer.

use axum::Router;
use axum::body::Body;
use axum::extract::{MatchedPath, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::StatusCode;
use tower::ServiceExt;
use tower::layer::layer_fn;
use tower::timeout::Timeout;
use tower_ballast::http::AxumLayer;

use super::peer::{TIMEOUT, WithBreakers};
use super::shape::{Shape, drain_response};
use super::{BALLAST, BARE};
use crate::cases::Case;
use crate::harness::Candidate;

fn create_candidate(name: &'static str, shape: Shape, wrap: fn(Router) -> Router) -> Candidate {
    Candidate::new(name, move |leaf| {
        let handler =
            async move |body: Body| shape.respond(leaf, body).await.unwrap().map(Body::from);
        // `with_state` applies the layers once, as `axum::serve` does for each connection.
        let router: Router = wrap(Router::new().route("/v1/prices", any(handler))).with_state(());
        router
            .into_service()
            .map_request(move |_| shape.create_request().map(Body::new))
            .then(drain_response)
    })
}

fn get_key(request: &Request) -> &str {
    request.extensions().get().map_or("fallback", MatchedPath::as_str)
}

fn to_response<E>(result: Result<Response, E>) -> Result<Response, E> {
    Ok(result.unwrap_or_else(|_| StatusCode::SERVICE_UNAVAILABLE.into_response()))
}

pub fn create_case(shape: Shape) -> Case {
    let add_mix = |router: Router| {
        router.layer(layer_fn(|route: axum::routing::Route| {
            WithBreakers::new(Timeout::new(route, TIMEOUT), get_key)
                .map_result(to_response)
                .map_err(|_| -> std::convert::Infallible { unreachable!() })
        }))
    };
    let candidates = vec![
        create_candidate(BALLAST, shape, |router| router.layer(AxumLayer::new())),
        create_candidate("mix, no retry", shape, add_mix),
        create_candidate(BARE, shape, |router| router),
    ];
    (format!("axum, {}", shape.name), candidates)
}
