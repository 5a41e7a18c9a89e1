//! `ReqwestLayer`, as a Tower layer and as middleware.

use std::sync::LazyLock;

use http::Extensions;
use http_body_util::Either;
use reqwest::{Body, Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{ClientBuilder, Error, Middleware, Next};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::http::ReqwestLayer;

use super::peer::{Breakers, TIMEOUT, WithBreakers, wrap_with_retries};
use super::shape::{Shape, URL, buffer_body};
use super::{BALLAST, BARE};
use crate::cases::Case;
use crate::harness::Candidate;
use crate::leaf::{Leaf, LeafError};

/// The peers cannot retry a stream, so with `must_buffer` the body is always in memory.
fn create_request(shape: Shape, must_buffer: bool) -> Request {
    static PARSED_URL: LazyLock<Url> = LazyLock::new(|| URL.parse().unwrap());
    let mut request = Request::new(shape.get_method(), PARSED_URL.clone());
    *request.headers_mut() = shape.create_headers();
    *request.body_mut() = match shape.create_body() {
        Either::Right(stream) if !must_buffer => Some(Body::wrap(stream)),
        body => buffer_body(body).into_inner().map(Body::from),
    };
    request
}

async fn send_request(
    shape: Shape,
    leaf: Leaf,
    mut request: Request,
) -> Result<Response, LeafError> {
    let body =
        shape.respond(leaf, request.body_mut().take().unwrap_or_default()).await?.into_body();
    Ok(http::Response::builder().url(request.url().clone()).body(body).unwrap().into())
}

async fn drain_response<E>(result: Result<Response, E>) -> Result<(), E> {
    let mut response = result.ok().expect("every call succeeds");
    while response.chunk().await.unwrap().is_some() {}
    Ok(())
}

fn get_key(request: &Request) -> &str {
    request.url().authority()
}

pub fn create_service_case(shape: Shape) -> Case {
    // reqwest's client boxes its future too.
    let create_client =
        move |leaf| service_fn(move |request| Box::pin(send_request(shape, leaf, request)));
    let ballast = Candidate::new(BALLAST, move |leaf| {
        let client = ReqwestLayer::new().layer(create_client(leaf));
        client.map_request(move |_| create_request(shape, false)).then(drain_response)
    });
    let peer = Candidate::new("mix", move |leaf| {
        let client = WithBreakers::new(wrap_with_retries(create_client(leaf)), get_key);
        client.map_request(move |_| create_request(shape, true)).then(drain_response)
    });
    let bare = Candidate::new(BARE, move |leaf| {
        create_client(leaf).map_request(move |_| create_request(shape, false)).then(drain_response)
    });
    (format!("reqwest service, {}", shape.name), vec![ballast, peer, bare])
}

/// The last middleware, which responds in place of the network.
struct Transport(Shape, Leaf);

#[async_trait::async_trait]
impl Middleware for Transport {
    async fn handle(
        &self,
        request: Request,
        _: &mut Extensions,
        _: Next<'_>,
    ) -> Result<Response, Error> {
        send_request(self.0, self.1, request).await.map_err(Error::middleware)
    }
}

/// The breakers of the mix and a timeout, in one middleware.
#[derive(Default)]
struct BreakersAndTimeout(Breakers);

#[async_trait::async_trait]
impl Middleware for BreakersAndTimeout {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let response = self.0.call(request, get_key, |request| next.run(request, extensions));
        let result = tokio::time::timeout(TIMEOUT, response).await.map_err(Error::middleware)?;
        result.map_err(Error::middleware)
    }
}

fn create_middleware_candidate(
    name: &'static str,
    shape: Shape,
    must_buffer: bool,
    add_middleware: fn(ClientBuilder) -> ClientBuilder,
) -> Candidate {
    Candidate::new(name, move |leaf| {
        let builder = add_middleware(ClientBuilder::new(reqwest::Client::new()));
        let client = builder.with(Transport(shape, leaf)).build();
        client.map_request(move |_| create_request(shape, must_buffer)).then(drain_response)
    })
}

fn add_retries(builder: ClientBuilder) -> ClientBuilder {
    let policy = ExponentialBackoff::builder().build_with_max_retries(2);
    builder.with(RetryTransientMiddleware::new_with_policy(policy))
}

pub fn create_middleware_case(shape: Shape) -> Case {
    let candidates = vec![
        create_middleware_candidate(BALLAST, shape, false, |builder| {
            builder.with(ReqwestLayer::new())
        }),
        create_middleware_candidate("reqwest-retry, breakers, timeout", shape, true, |builder| {
            add_retries(builder.with(BreakersAndTimeout::default()))
        }),
        create_middleware_candidate("reqwest-retry alone", shape, true, add_retries),
        create_middleware_candidate(BARE, shape, false, |builder| builder),
    ];
    (format!("reqwest middleware, {}", shape.name), candidates)
}
