//! A hand-written equivalent of a generated tonic client.

use futures_util::{Stream, TryStreamExt, stream};
use http::uri::PathAndQuery;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status, Streaming};
use tower::Layer;
use tower_ballast::CircuitState;
use tower_ballast::grpc::{GrpcLayer, GrpcService};

use super::codec::Text;
use crate::common::ms;

pub const GET: &str = "/test.Echo/Get";

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Unary,
    ClientStreaming,
    ServerStreaming,
    Bidirectional,
}

pub const KINDS: [Kind; 4] =
    [Kind::Unary, Kind::ClientStreaming, Kind::ServerStreaming, Kind::Bidirectional];

impl Kind {
    /// Returns the request messages of this kind of call, joined as the server joins them.
    pub fn joined_messages(self) -> &'static str {
        if matches!(self, Self::Unary | Self::ServerStreaming) { "a" } else { "a+b" }
    }
}

/// Creates a request with an optional `grpc-timeout`, in milliseconds.
pub fn request<T>(message: T, timeout: Option<u64>) -> Request<T> {
    let mut request = Request::new(message);
    timeout.into_iter().for_each(|timeout| request.set_timeout(ms(timeout)));
    request
}

pub struct Client<S = Channel> {
    pub channel: GrpcService<S>,
    timeout: Option<u64>,
}

impl<S, B> Client<S>
where
    S: tower::Service<http::Request<Body>, Response = http::Response<B>> + Clone,
    S::Error: Into<tower::BoxError> + 'static,
    B: http_body::Body<Data = bytes::Bytes, Error: Into<tower::BoxError>> + Send + 'static,
{
    pub fn new(layer: &GrpcLayer, channel: S) -> Self {
        Self { channel: layer.layer(channel), timeout: None }
    }

    /// Returns a client on the same channel that sets a `grpc-timeout` of `millis` on each call.
    pub fn with_timeout(&self, millis: u64) -> Self {
        Self { channel: self.channel.clone(), timeout: Some(millis) }
    }

    async fn ready(&self) -> Grpc<GrpcService<S>> {
        let mut grpc = Grpc::new(self.channel.clone());
        grpc.ready().await.unwrap();
        grpc
    }

    pub async fn unary(
        &self,
        path: &'static str,
        request: Request<String>,
    ) -> Result<Response<String>, Status> {
        self.ready().await.unary(request, PathAndQuery::from_static(path), Text).await
    }

    pub async fn call_unary(&self, path: &'static str, message: &str) -> Result<String, Code> {
        let outcome = self.unary(path, request(message.into(), self.timeout)).await;
        outcome.map(Response::into_inner).map_err(|status| status.code())
    }

    pub async fn open_stream(
        &self,
        messages: impl Stream<Item = String> + Send + 'static,
    ) -> Result<Streaming<String>, Status> {
        let (request, path) = (request(messages, self.timeout), PathAndQuery::from_static(GET));
        Ok(self.ready().await.streaming(request, path, Text).await?.into_inner())
    }

    /// Makes a complete call of `kind`, and returns the response messages joined by spaces.
    pub async fn call(&self, kind: Kind) -> Result<String, Status> {
        let (mut grpc, path) = (self.ready().await, PathAndQuery::from_static(GET));
        let (one, two) =
            (request("a".into(), self.timeout), stream::iter(["a".into(), "b".into()]));
        let responses = match kind {
            Kind::Unary => return Ok(self.unary(GET, one).await?.into_inner()),
            Kind::ClientStreaming => {
                let two = request(two, self.timeout);
                return Ok(grpc.client_streaming(two, path, Text).await?.into_inner());
            }
            Kind::ServerStreaming => grpc.server_streaming(one, path, Text).await?.into_inner(),
            Kind::Bidirectional => self.open_stream(two).await?,
        };
        Ok(responses.try_collect::<Vec<_>>().await?.join(" "))
    }

    pub async fn code(&self, kind: Kind) -> Code {
        self.call(kind).await.map_or_else(|status| status.code(), |_| Code::Ok)
    }

    /// Makes a unary call, and returns its status code and its duration in milliseconds.
    pub async fn time_unary_call(&self) -> (Code, u128) {
        let start = Instant::now();
        (self.code(Kind::Unary).await, start.elapsed().as_millis())
    }

    pub fn state(&self) -> CircuitState {
        self.channel.breakers().state(&String::new())
    }

    /// Returns the number of consecutive failures of the channel's breaker.
    pub fn failure_count(&self) -> u32 {
        self.channel.breakers().snapshot(&String::new()).failure_count
    }
}
