//! One interface for the clients of all protocols.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{Method, Request, Response};
use tower::{BoxError, Service, ServiceExt};

pub const ORIGIN: &str = "http://prices";
pub const READ_PATH: &str = "/test.Prices/Get";
const WRITE_PATH: &str = "/test.Prices/Order";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Hyper,
    Reqwest,
    Middleware,
    Grpc,
    Plain,
}

/// The protocols that distinguish reads from writes.
pub const NETWORK_PROTOCOLS: [Protocol; 4] =
    [Protocol::Hyper, Protocol::Reqwest, Protocol::Middleware, Protocol::Grpc];
pub const PROTOCOLS: [Protocol; 5] =
    [Protocol::Hyper, Protocol::Reqwest, Protocol::Middleware, Protocol::Grpc, Protocol::Plain];

pub type Outcome = Result<(), String>;

/// Makes a call with a method and a request ID. For gRPC, `GET` selects the idempotent method.
#[derive(Clone)]
pub struct Client(Arc<dyn Fn(Method, u64) -> BoxFuture<'static, Outcome> + Send + Sync>);

impl Client {
    /// The bounds also assert that each pooled service is `Clone + Send + Sync`.
    pub fn new<S, Req>(
        service: S,
        create_request: impl Fn(Method, u64) -> Req + Send + Sync + 'static,
        check_response: fn(S::Response) -> Outcome,
    ) -> Self
    where
        S: Service<Req, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
        Req: Send + 'static,
    {
        Self(Arc::new(move |method, id| {
            let future = service.clone().oneshot(create_request(method, id));
            Box::pin(async move {
                check_response(future.await.map_err(|error| error.into().to_string())?)
            })
        }))
    }

    pub fn from_reqwest<S>(service: S) -> Self
    where
        S: Service<reqwest::Request, Response = reqwest::Response>,
        S: Clone + Send + Sync + 'static,
        S::Future: Send,
        S::Error: Into<BoxError>,
    {
        Self::new(
            service,
            |method, id| create_http_request::<String>(ORIGIN, method, id).try_into().unwrap(),
            |response| check_response(Response::from(response)),
        )
    }

    pub fn send(&self, method: Method, id: u64) -> BoxFuture<'static, Outcome> {
        self.0(method, id)
    }

    pub fn send_read(&self) -> BoxFuture<'static, Outcome> {
        self.send(Method::GET, 0)
    }
}

pub fn create_http_request<B: Default>(origin: &str, method: Method, id: u64) -> Request<B> {
    let path = if method == Method::GET { READ_PATH } else { WRITE_PATH };
    let builder = Request::builder().method(method).uri(format!("{origin}{path}"));
    builder.header("request-id", id).body(B::default()).unwrap()
}

pub fn create_grpc_request(method: Method, id: u64) -> Request<tonic::body::Body> {
    let mut request = create_http_request("", method, id);
    *request.method_mut() = Method::POST;
    *request.version_mut() = http::Version::HTTP_2;
    request.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
    request
}

pub fn check_response<B>(response: Response<B>) -> Outcome {
    let is_grpc_ok = response.headers().get("grpc-status").is_none_or(|code| code == "0");
    match response.status().is_success() && is_grpc_ok {
        true => Ok(()),
        false => Err(format!("{} {:?}", response.status(), response.headers())),
    }
}
