//! `GrpcLayer` around an in-memory channel, with the method declared idempotent.
//!
//! The peer reads no trailers and sends no `grpc-timeout`. A request without a body stands for a
//! unary call here, so it has an empty message.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use http_body_util::{BodyExt, Either, Full};
use tonic::Status;
use tonic::body::Body;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::grpc::GrpcLayer;

use super::peer::wrap_with_retries;
use super::shape::{Shape, collect_body, drain_response};
use super::{BALLAST, BARE};
use crate::cases::Case;
use crate::harness::Candidate;
use crate::leaf::{Leaf, LeafError};
use crate::mix::{Failsafe, create_machine};

const METHOD: &str = "/prices.Prices/Get";
const EMPTY_MESSAGE: Bytes = Bytes::from_static(&[0; 5]);

fn create_request(shape: Shape) -> Request<Body> {
    let mut request = Request::new(Body::new(match shape.get_method() {
        Method::GET => Either::Left(Full::new(EMPTY_MESSAGE)),
        _ => shape.create_body(),
    }));
    *request.method_mut() = Method::POST;
    *request.uri_mut() = Uri::from_static(METHOD);
    *request.headers_mut() = shape.create_headers();
    request
}

async fn send_request(
    shape: Shape,
    leaf: Leaf,
    request: Request<Body>,
) -> Result<Response<Body>, LeafError> {
    let response = shape.respond(leaf, request.into_body()).await?;
    let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
    let trailers = std::future::ready(Some(Ok(trailers)));
    Ok(response.map(|data| Body::new(Full::new(data).with_trailers(trailers))))
}

pub fn create_case(shape: Shape) -> Case {
    // tonic's channel boxes its future too.
    let create_channel =
        move |leaf| service_fn(move |request| Box::pin(send_request(shape, leaf, request)));
    let ballast = Candidate::new(BALLAST, move |leaf| {
        let channel = GrpcLayer::new().idempotent(METHOD).layer(create_channel(leaf));
        channel.map_request(move |_| create_request(shape)).then(drain_response)
    });
    let peer = Candidate::new("mix", move |leaf| {
        let channel = create_channel(leaf)
            .map_request(|request: Request<Full<Bytes>>| request.map(Body::new));
        Failsafe(create_machine(), wrap_with_retries(channel))
            .map_request(move |_| create_request(shape).map(collect_body))
            .then(drain_response)
    });
    let bare = Candidate::new(BARE, move |leaf| {
        create_channel(leaf).map_request(move |_| create_request(shape)).then(drain_response)
    });
    (format!("tonic, {}", shape.name), vec![ballast, peer, bare])
}
