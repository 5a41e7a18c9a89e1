//! The requests of the benchmark, and the in-memory transport that responds to them.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri, Version};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Either, Full, StreamBody};
use tower::ServiceExt;

use crate::leaf::{Leaf, LeafError};

pub const URL: &str = "http://prices.example.com:8080/v1/prices";
static DATA: [u8; 1 << 20] = [0; 1 << 20];

#[derive(Clone, Copy)]
pub struct Shape {
    pub name: &'static str,
    header_count: usize,
    /// A body of several frames is a stream of unknown length. Any other body is in memory.
    frame_count: usize,
    frame_bytes: usize,
    response_version: Version,
}

const GET: Shape = Shape {
    name: "GET",
    header_count: 3,
    frame_count: 0,
    frame_bytes: 0,
    response_version: Version::HTTP_11,
};

pub const SHAPES: [Shape; 5] = [
    GET,
    Shape { name: "30 headers", header_count: 30, ..GET },
    Shape { name: "PUT 100 B", frame_count: 1, frame_bytes: 100, ..GET },
    Shape { name: "PUT 100 frames", frame_count: 100, frame_bytes: 10, ..GET },
    Shape { name: "PUT 1 MiB", frame_count: 1, frame_bytes: DATA.len(), ..GET },
];

pub const HTTP_2: Shape = Shape { name: "HTTP/2", response_version: Version::HTTP_2, ..GET };

type Frames =
    std::iter::Map<std::iter::RepeatN<Bytes>, fn(Bytes) -> Result<Frame<Bytes>, Infallible>>;
pub type RequestBody = Either<Full<Bytes>, StreamBody<stream::Iter<Frames>>>;

impl Shape {
    pub fn get_method(self) -> Method {
        if self.frame_count == 0 { Method::GET } else { Method::PUT }
    }

    pub fn create_headers(self) -> HeaderMap {
        static FIELDS: LazyLock<Vec<(HeaderName, HeaderValue)>> = LazyLock::new(|| {
            let common = ["accept", "user-agent", "authorization"].map(String::from);
            let names = common.into_iter().chain((3..30).map(|index| format!("x-field-{index}")));
            let value = HeaderValue::from_static("0123456789abcdef0123456789abcdef");
            names.map(|name| (HeaderName::from_static(name.leak()), value.clone())).collect()
        });
        FIELDS[..self.header_count].iter().cloned().collect()
    }

    pub fn create_body(self) -> RequestBody {
        let data = Bytes::from_static(&DATA[..self.frame_bytes]);
        if self.frame_count <= 1 {
            return Either::Left(Full::new(data));
        }
        let to_frame: fn(_) -> _ = |data| Ok(Frame::data(data));
        let frames = std::iter::repeat_n(data, self.frame_count).map(to_frame);
        Either::Right(StreamBody::new(stream::iter(frames)))
    }

    pub fn create_request(self) -> Request<RequestBody> {
        static URI: LazyLock<Uri> = LazyLock::new(|| Uri::from_static(URL));
        let mut request = Request::new(self.create_body());
        *request.method_mut() = self.get_method();
        *request.uri_mut() = URI.clone();
        *request.headers_mut() = self.create_headers();
        request
    }

    /// Reads `body`, waits for `leaf`, and returns a response of 100 bytes.
    pub async fn respond(self, leaf: Leaf, body: impl Body) -> Result<Response<Bytes>, LeafError> {
        drain_body(body).await;
        leaf.oneshot(1).await?;
        let mut response = Response::new(Bytes::from_static(&DATA[..100]));
        *response.version_mut() = self.response_version;
        Ok(response)
    }
}

/// Returns `body` in one piece, which `tower`'s retry needs before the first attempt.
pub fn buffer_body(body: RequestBody) -> Full<Bytes> {
    match body {
        Either::Left(body) => body,
        Either::Right(stream) => collect_body(stream),
    }
}

pub fn collect_body(body: impl Body<Error: std::fmt::Debug>) -> Full<Bytes> {
    Full::new(body.collect().now_or_never().expect("the body is never pending").unwrap().to_bytes())
}

/// Reads `body` as hyper does, which stops polling as soon as `is_end_stream` is true.
pub async fn drain_body(body: impl Body) {
    let mut body = pin!(body);
    while !body.is_end_stream()
        && let Some(frame) = body.frame().await
    {
        assert!(std::hint::black_box(frame).is_ok());
    }
}

/// Reads the body of a response, which must be successful.
pub async fn drain_response<B: Body, E>(result: Result<Response<B>, E>) -> Result<(), E> {
    let response = result.ok().filter(|response| response.status().is_success());
    drain_body(response.expect("every call succeeds").into_body()).await;
    Ok(())
}
