//! A tonic server that handles each call with the next step of its script.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::transport::server::{Connected, TcpIncoming};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status, Streaming};
use tower::service_fn;
use tower_ballast::grpc::GrpcLayer;

use super::Client;
use super::codec::Text;
use crate::common::ms;

#[derive(Clone)]
pub enum Step {
    /// Sends the request's messages, joined, and the call's number: `a+b#1`.
    Respond,
    /// Sends each message back as it arrives.
    Echo,
    TrailersOnly(Status),
    /// Sends one message, and then this code in the trailers.
    FailInTrailers(Code),
    /// Sends one message, and then keeps the stream open.
    Stall,
    Hang,
    After(Duration, Box<Step>),
}

pub fn respond() -> Step {
    Step::Respond
}

pub fn hang() -> Step {
    Step::Hang
}

pub fn fail(code: Code) -> Step {
    Step::TrailersOnly(Status::new(code, "scripted"))
}

pub fn pushback(code: Code, millis: &str) -> Step {
    let mut status = Status::new(code, "scripted");
    status.metadata_mut().insert("grpc-retry-pushback-ms", millis.parse().unwrap());
    Step::TrailersOnly(status)
}

impl Step {
    pub fn after(self, millis: u64) -> Self {
        Self::After(ms(millis), Box::new(self))
    }
}

/// A received call. Times are in milliseconds since the server started.
struct Call {
    metadata: MetadataMap,
    start_time: u128,
    end_time: Option<u128>,
}

#[derive(Clone)]
pub struct Server {
    /// The steps in call order. The last step repeats.
    script: Arc<[Step]>,
    calls: watch::Sender<Vec<Call>>,
    start: Instant,
}

/// Records the end time of the call with this index when it is dropped.
struct CallGuard(Server, usize);

impl Drop for CallGuard {
    fn drop(&mut self) {
        self.0.calls.send_modify(|calls| calls[self.1].end_time = Some(self.0.now()));
    }
}

type ResponseStream = BoxStream<'static, Result<String, Status>>;

impl Server {
    pub fn new(script: impl IntoIterator<Item = Step>) -> Self {
        let calls = watch::Sender::default();
        Self { script: script.into_iter().collect(), calls, start: Instant::now() }
    }

    pub async fn on_loopback(layer: &GrpcLayer, script: &[Step]) -> (Self, Client) {
        let server = Self::new(script.to_vec());
        let client = Client::new(layer, server.listen().await);
        (server, client)
    }

    /// Connects over an in-memory pipe. With a socket, paused time would auto-advance during I/O.
    pub fn in_memory(layer: &GrpcLayer, script: &[Step]) -> (Self, Client) {
        let server = Self::new(script.to_vec());
        let client = Client::new(layer, server.connect_in_memory());
        (server, client)
    }

    pub fn connect_in_memory(&self) -> Channel {
        let (connect, incoming) = mpsc::unbounded_channel();
        self.serve(UnboundedReceiverStream::new(incoming));
        let connector = service_fn(move |_| {
            let (client_end, server_end) = tokio::io::duplex(1 << 16);
            connect.send(Ok(server_end)).unwrap();
            async { io::Result::Ok(TokioIo::new(client_end)) }
        });
        Endpoint::from_static("http://memory").connect_with_connector_lazy(connector)
    }

    pub async fn listen(&self) -> Channel {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let channel = super::raw::create_channel(listener.local_addr().unwrap());
        self.accept(listener);
        channel
    }

    pub fn accept(&self, listener: TcpListener) {
        self.serve(TcpIncoming::from(listener).with_nodelay(Some(true)));
    }

    fn serve<Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static>(
        &self,
        incoming: impl stream::Stream<Item = io::Result<Io>> + Send + 'static,
    ) {
        let server = self.clone();
        let any_method = service_fn(move |request: http::Request<Body>| {
            let server = server.clone();
            let handler = service_fn(move |request| server.clone().handle(request));
            async {
                let mut grpc = tonic::server::Grpc::new(Text);
                Ok::<_, Infallible>(grpc.streaming(handler, request).await)
            }
        });
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(any_method, incoming));
    }

    async fn handle(
        self,
        request: Request<Streaming<String>>,
    ) -> Result<Response<ResponseStream>, Status> {
        let (metadata, _, messages) = request.into_parts();
        let index = self.calls();
        self.calls
            .send_modify(|all| all.push(Call { metadata, start_time: self.now(), end_time: None }));
        let guard = CallGuard(self.clone(), index);
        let mut step = self.script[index.min(self.script.len() - 1)].clone();
        if let Step::After(delay, then) = step {
            sleep(delay).await;
            step = *then;
        }
        if let Step::Echo = step {
            return Ok(Response::new(messages.boxed()));
        }
        let joined = messages.try_collect::<Vec<_>>().await?.join("+");
        let tail = match step {
            Step::TrailersOnly(status) => return Err(status),
            Step::Hang => pending().await,
            Step::FailInTrailers(code) => {
                stream::iter([Err(Status::new(code, "scripted"))]).boxed()
            }
            Step::Stall => stream::pending().boxed(),
            _ => stream::empty().boxed(),
        };
        let responses = stream::iter([Ok(format!("{joined}#{}", index + 1))]).chain(tail);
        Ok(Response::new(responses.inspect(move |_| _ = &guard).boxed()))
    }

    fn now(&self) -> u128 {
        self.start.elapsed().as_millis()
    }

    pub fn calls(&self) -> usize {
        self.calls.borrow().len()
    }

    pub fn start_times(&self) -> Vec<u128> {
        self.calls.borrow().iter().map(|call| call.start_time).collect()
    }

    /// Waits until every call has completed or been cancelled, and returns the end times.
    pub async fn wait_for_end_times(&self) -> Vec<u128> {
        let mut calls = self.calls.subscribe();
        let calls =
            calls.wait_for(|all| all.iter().all(|call| call.end_time.is_some())).await.unwrap();
        calls.iter().filter_map(|call| call.end_time).collect()
    }

    /// Returns the header `name` of each call, with `-` for a missing header.
    pub fn header(&self, name: &str) -> Vec<String> {
        let read = |call: &Call| {
            call.metadata.get(name).map_or("-", |value| value.to_str().unwrap()).into()
        };
        self.calls.borrow().iter().map(read).collect()
    }

    pub fn previous_attempts(&self) -> Vec<String> {
        self.header("grpc-previous-rpc-attempts")
    }
}
