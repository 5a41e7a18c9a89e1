//! `HttpLayer`, as it wraps hyper's client.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::uri::Authority;
use http::{Request, Response};
use http_body::Body;
use http_body_util::Full;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::http::HttpLayer;

use super::peer::{WithBreakers, wrap_with_retries};
use super::shape::{Shape, buffer_body, drain_response};
use super::{BALLAST, BARE};
use crate::cases::Case;
use crate::harness::Candidate;
use crate::leaf::{Leaf, LeafError};

/// Returns a boxed future, as hyper's client does.
fn send_request(
    shape: Shape,
    leaf: Leaf,
    request: Request<impl Body<Data: Send, Error: Send> + Send + 'static>,
) -> BoxFuture<'static, Result<Response<Full<Bytes>>, LeafError>> {
    Box::pin(async move { Ok(shape.respond(leaf, request.into_body()).await?.map(Full::new)) })
}

pub fn create_case(shape: Shape) -> Case {
    let ballast = Candidate::new(BALLAST, move |leaf| {
        let client = service_fn(move |request| send_request(shape, leaf, request));
        HttpLayer::new()
            .layer(client)
            .map_request(move |_| shape.create_request())
            .then(drain_response)
    });
    let peer = Candidate::new("mix", move |leaf| {
        let client = service_fn(move |request| send_request(shape, leaf, request));
        let get_key: fn(&Request<_>) -> &str =
            |request| request.uri().authority().map_or("", Authority::as_str);
        WithBreakers::new(wrap_with_retries(client), get_key)
            .map_request(move |_| shape.create_request().map(buffer_body))
            .then(drain_response)
    });
    let bare = Candidate::new(BARE, move |leaf| {
        service_fn(move |_| send_request(shape, leaf, shape.create_request())).then(drain_response)
    });
    (format!("hyper, {}", shape.name), vec![ballast, peer, bare])
}
