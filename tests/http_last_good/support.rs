//! A client and a mock origin that returns the `Reply` in each request's extensions.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, Iter};
use http::request::Builder;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Version};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::time::sleep;
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::http::{HttpLayer, LastGood, Replay, ResponseBody, Stale};
use tower_ballast::{BreakerConfig, Error, RetryBudget};

use crate::common::secs;

pub const URL: &str = "http://example.com/prices";
pub const TTL: Duration = secs(60);

pub fn get() -> Builder {
    Request::get(URL)
}

/// Creates a request from the user `name`, for a client that uses [`partition_by_user`].
pub fn get_as_user(name: &str) -> Builder {
    get().header("x-user", name)
}

pub fn partition_by_user() -> LastGood {
    LastGood::partitioned(TTL, |request| request.headers.get("x-user").cloned())
}

/// Creates a layer with one attempt and a breaker that stays closed.
pub fn create_layer(last_good: LastGood) -> HttpLayer {
    HttpLayer::new()
        .retry_budget(RetryBudget::builder().max_attempts(1).deadline(secs(30)).build().unwrap())
        .breaker_config(BreakerConfig::builder().failure_threshold(1000).build().unwrap())
        .last_good(last_good.allow_extension::<Reply>())
}

#[derive(Clone, Default)]
pub struct Reply {
    /// `None` simulates a connection reset.
    status: Option<u16>,
    headers: HeaderMap,
    body: Bytes,
    trailers: Option<HeaderMap>,
    truncated: bool,
    delay: Duration,
}

pub fn ok(body: impl Into<Bytes>) -> Reply {
    Reply { body: body.into(), ..status(200) }
}

pub fn status(status: u16) -> Reply {
    Reply { status: Some(status), ..Reply::default() }
}

pub fn connection_reset() -> Reply {
    Reply::default()
}

type MockBody = StreamBody<Iter<std::vec::IntoIter<io::Result<Frame<Bytes>>>>>;

impl Reply {
    pub fn header(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.headers.append(name, HeaderValue::from_bytes(value.as_ref()).unwrap());
        self
    }

    pub fn trailer(mut self, name: &'static str, value: &'static str) -> Self {
        let name = HeaderName::from_static(name);
        self.trailers.get_or_insert_default().append(name, HeaderValue::from_static(value));
        self
    }

    pub fn truncated(self) -> Self {
        Self { truncated: true, ..self }
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    async fn into_response(self) -> io::Result<Response<MockBody>> {
        sleep(self.delay).await;
        let status = self.status.ok_or(io::ErrorKind::ConnectionReset)?;
        let data = self.body.chunks(4096).map(|chunk| Ok(Frame::data(self.body.slice_ref(chunk))));
        let trailers = self.trailers.map(|trailers| Ok(Frame::trailers(trailers)));
        let error = self.truncated.then(|| Err(io::ErrorKind::UnexpectedEof.into()));
        let frames: Vec<_> = data.chain(trailers).chain(error).collect();
        let body = StreamBody::new(stream::iter(frames));
        let mut response =
            Response::builder().version(Version::HTTP_2).status(status).body(body).unwrap();
        *response.headers_mut() = self.headers;
        Ok(response)
    }
}

pub type ClientResponse = Response<ResponseBody<MockBody>>;

#[derive(Clone)]
pub struct Client(pub BoxCloneSyncService<Request<Full<Bytes>>, ClientResponse, Error>);

impl Client {
    pub fn with_layer(layer: &HttpLayer) -> Self {
        let origin = service_fn(|mut request: Request<Replay<Full<Bytes>>>| {
            request.extensions_mut().remove::<Reply>().unwrap().into_response()
        });
        Self(BoxCloneSyncService::new(layer.layer(origin)))
    }

    pub fn new(last_good: LastGood) -> Self {
        Self::with_layer(&create_layer(last_good))
    }

    pub fn public() -> Self {
        Self::new(LastGood::public(TTL))
    }

    /// Sends `request` and returns the response without reading its body.
    pub async fn send(&self, request: Builder, reply: Reply) -> Result<ClientResponse, Error> {
        self.0.clone().oneshot(request.extension(reply).body(Full::default()).unwrap()).await
    }

    /// Sends `request`, reads the whole response, and asserts that it equals `reply`.
    pub async fn assert_passthrough(&self, request: Builder, reply: Reply) {
        let (head, body) = self.send(request, reply.clone()).await.unwrap().into_parts();
        assert_eq!((Some(head.status.as_u16()), head.headers), (reply.status, reply.headers));
        assert_eq!(head.extensions.get::<Stale>(), None);
        let body =
            body.collect().await.ok().map(|body| (body.trailers().cloned(), body.to_bytes()));
        assert!(body == (!reply.truncated).then_some((reply.trailers, reply.body)), "body changed");
    }

    /// Sends `request` to an origin that returns 503. Returns the stale body, if one is served.
    pub async fn get_fallback(&self, request: Builder) -> Option<String> {
        let response = self.send(request, status(503)).await.unwrap();
        let stale = response.extensions().get::<Stale>().is_some();
        assert_eq!(response.status(), if stale { 200 } else { 503 });
        stale.then_some(read_text(response).await)
    }
}

pub async fn read_text(response: Response<impl Body<Error: std::fmt::Debug>>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}
