//! The peak heap of `HttpLayer` stays at its caps, however much passes through.
//!
//! Allocations are counted on one thread, so client and server share a current-thread runtime. Over
//! loopback, the layer's part is what it adds to the same run with the bare client.
#![cfg(feature = "http")]

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use allocation_counter::measure;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response, StatusCode};
use http_body::{Body, Frame};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Barrier;
use tokio::task::JoinSet;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ballast::http::{HttpLayer, LastGood, ReplayLimits};
use tower_ballast::{BreakerConfig, CircuitBreakers, RetryBudget};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
/// The default caps of both replay and last-good: for one body, and for all.
const BODY_CAP: usize = MIB;
const TOTAL_CAP: usize = 64 * MIB;
/// What a request in flight may take beside its body.
const PER_REQUEST: usize = 3 * KIB;
/// The default number of keys.
const KEYS: usize = 10_000;

fn runtime(paused: bool) -> Runtime {
    Builder::new_current_thread().enable_all().start_paused(paused).build().unwrap()
}

fn peak_heap(paused: bool, work: impl Future<Output = ()>) -> usize {
    let runtime = runtime(paused);
    let bounded = async {
        // A paused clock would jump to the limit.
        let limit = if paused { Duration::MAX } else { Duration::from_secs(300) };
        tokio::time::timeout(limit, work).await.expect("the load stalled");
    };
    measure(|| runtime.block_on(bounded)).bytes_max as usize
}

fn assert_within(what: &str, bytes: usize, cap: usize) {
    println!("{what}: {} KiB of {} KiB", bytes / KIB, cap / KIB);
    assert!(bytes <= cap, "{what}: {bytes} bytes, above {cap}");
}

fn last_good() -> LastGood {
    LastGood::public(Duration::from_secs(3600))
}

/// The default caps, with time enough for a slow machine.
fn create_long_timeout_layer() -> HttpLayer {
    let long = Duration::from_secs(300);
    let budget = RetryBudget::network().to_builder().deadline(long).attempt_timeout(long);
    HttpLayer::new().retry_budget(budget.build().unwrap()).last_good(last_good())
}

type Stream = BoxBody<Bytes, Infallible>;

/// A body of unknown length. Each frame is a new allocation, so that keeping it shows.
fn generate(bytes: usize, frame: usize) -> Stream {
    let frames = (0..bytes / frame).map(move |_| Ok(Frame::data(vec![0; frame].into())));
    BodyExt::boxed(StreamBody::new(stream::iter(frames)))
}

/// A body that takes no heap, so that what the server queues cannot hide what the client keeps.
fn create_static_body(bytes: usize) -> Stream {
    static FRAME: [u8; 16 * KIB] = [0; _];
    let frames = (0..bytes / FRAME.len()).map(|_| Ok(Frame::data(Bytes::from_static(&FRAME))));
    BodyExt::boxed(StreamBody::new(stream::iter(frames)))
}

async fn drain(body: impl Body<Data = Bytes, Error: std::fmt::Debug>) -> usize {
    let (mut body, mut bytes) = (std::pin::pin!(body), 0);
    while let Some(frame) = body.frame().await {
        bytes += frame.unwrap().data_ref().map_or(0, Bytes::len);
    }
    bytes
}

/// Requests that are all in flight at once, with the bytes that each sends and receives.
#[derive(Clone, Copy)]
struct Load {
    http2: bool,
    requests: usize,
    up: usize,
    down: usize,
}

impl Load {
    /// Responds only after it has read every request completely.
    async fn serve(self, listener: TcpListener) {
        let all_arrived = Arc::new(Barrier::new(self.requests));
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let all_arrived = all_arrived.clone();
            async move {
                assert_eq!(drain(request).await, self.up);
                all_arrived.wait().await;
                Ok::<_, Infallible>(Response::new(create_static_body(self.down)))
            }
        });
        loop {
            let (socket, service) = (listener.accept().await.unwrap().0, service.clone());
            socket.set_nodelay(true).unwrap();
            tokio::spawn(async move {
                let mut server = auto::Builder::new(TokioExecutor::new());
                server.http2().max_concurrent_streams(None);
                server.serve_connection(TokioIo::new(socket), service).await
            });
        }
    }

    fn client<B: Body<Data: Send> + Send>(self) -> Client<HttpConnector, B> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Client::builder(TokioExecutor::new()).http2_only(self.http2).build(connector)
    }

    async fn run<S, B>(self, client: S)
    where
        S: Service<Request<Stream>, Response = Response<B>> + Clone + Send + 'static,
        S: Service<Request<Stream>, Error: std::fmt::Debug, Future: Send>,
        B: Body<Data = Bytes, Error: std::fmt::Debug> + Send,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(self.serve(listener));
        let mut calls = JoinSet::new();
        for n in 0..self.requests {
            let url = format!("http://{address}/{n}");
            let request = match self.up {
                0 => Request::get(url).body(Stream::default()),
                up => Request::put(url).body(generate(up, 16 * KIB)),
            };
            let call = client.clone().oneshot(request.unwrap());
            calls.spawn(async move {
                let response = call.await.unwrap();
                assert_eq!(drain(response).await, self.down);
            });
            // Lets the first request connect, so that the others share its connection.
            tokio::task::yield_now().await;
        }
        calls.join_all().await;
    }

    fn assert_layer_adds_at_most(self, what: &str, cap: usize) {
        let bare = peak_heap(false, async { self.run(self.client()).await });
        let layered = peak_heap(false, async {
            self.run(create_long_timeout_layer().layer(self.client())).await
        });
        let what = format!("{what}, HTTP/2 {}, above {} KiB bare", self.http2, bare / KIB);
        assert_within(&what, layered.saturating_sub(bare), cap);
    }
}

/// Allows for the empty store, and for socket buffers that fill differently from run to run.
const SLACK: usize = MIB;

#[test]
#[ignore = "takes long"]
fn an_upload_of_a_gibibyte_takes_the_cap_of_one_body() {
    for http2 in [false, true] {
        let load = Load { http2, requests: 1, up: GIB, down: 0 };
        load.assert_layer_adds_at_most("1 GiB up", BODY_CAP + SLACK);
    }
}

#[test]
#[ignore = "takes long"]
fn a_download_of_a_gibibyte_takes_the_cap_of_one_body() {
    for http2 in [false, true] {
        let load = Load { http2, requests: 1, up: 0, down: GIB };
        // While the copy grows, its old buffer and its new one both count.
        load.assert_layer_adds_at_most("1 GiB down", 2 * BODY_CAP + SLACK);
    }
}

#[test]
#[ignore = "takes long"]
fn ten_thousand_concurrent_uploads_take_the_total_cap() {
    let load = Load { http2: true, requests: 10_000, up: 32 * KIB, down: 0 };
    load.assert_layer_adds_at_most("10,000 uploads", TOTAL_CAP + load.requests * PER_REQUEST);
}

#[test]
#[ignore = "takes long"]
fn ten_thousand_concurrent_downloads_take_the_total_cap_twice() {
    let load = Load { http2: true, requests: 10_000, up: 0, down: 32 * KIB };
    // The limit applies once to the stored responses, and once to those being received.
    let cap = 2 * TOTAL_CAP + load.requests * PER_REQUEST;
    load.assert_layer_adds_at_most("10,000 downloads", cap);
}

#[test]
fn half_read_responses_take_no_more_than_the_total_cap() {
    let (requests, cap) = (100, 8 * MIB);
    let peak = peak_heap(true, async {
        let origin = service_fn(async |_| {
            Response::builder().version(http::Version::HTTP_2).body(generate(MIB, 16 * KIB))
        });
        let client = HttpLayer::new().last_good(last_good().max_total_bytes(cap)).layer(origin);
        let mut half_read = Vec::new();
        for n in 0..requests {
            let request = Request::get(format!("/{n}")).body(Empty::<Bytes>::new()).unwrap();
            let mut response = client.clone().oneshot(request).await.unwrap();
            // Just above a power of two, a growing buffer has the most spare capacity.
            for _ in 0..17 {
                response.frame().await.unwrap().unwrap();
            }
            half_read.push(response);
        }
    });
    assert_within("half-read answers", peak, cap + requests * PER_REQUEST + SLACK);
}

#[test]
fn pending_uploads_take_no_more_than_the_total_cap() {
    let (requests, total) = (100, 8 * MIB);
    let peak = peak_heap(true, async {
        let all_arrived = &Barrier::new(requests);
        let origin = service_fn(|request| async move {
            assert_eq!(drain(request).await, BODY_CAP / 2);
            all_arrived.wait().await;
            io::Result::Ok(Response::new(Stream::default()))
        });
        let limits = ReplayLimits { total, ..ReplayLimits::default() };
        let client = HttpLayer::new().replay_limits(limits).layer(origin);
        let upload = |_| {
            client.clone().oneshot(Request::put("/").body(generate(BODY_CAP / 2, KIB)).unwrap())
        };
        futures_util::future::try_join_all((0..requests).map(upload)).await.unwrap();
    });
    assert_within("unanswered uploads", peak, total + requests * PER_REQUEST + SLACK);
}

/// One-byte frames that are slices of 8 KiB buffers, as hyper's server yields them.
fn generate_slices(frame_count: usize) -> Stream {
    let frames =
        (0..frame_count).map(|_| Ok(Frame::data(Bytes::from(vec![0; 8 * KIB]).slice(..1))));
    BodyExt::boxed(StreamBody::new(stream::iter(frames)))
}

#[test]
fn recorded_frames_do_not_keep_their_read_buffers_alive() {
    for (method, cap) in [("PUT", BODY_CAP), ("POST", 16 * KIB)] {
        let peak = peak_heap(true, async {
            let origin = service_fn(async |request| {
                assert_eq!(drain(request).await, 16_000);
                io::Result::Ok(Response::new(Stream::default()))
            });
            let request = Request::builder().method(method).body(generate_slices(16_000));
            HttpLayer::new().layer(origin).oneshot(request.unwrap()).await.unwrap();
        });
        let empty_layer = measure(|| drop(HttpLayer::new().layer(()))).bytes_max as usize;
        assert_within(method, peak - empty_layer, cap);
    }
}

#[cfg(feature = "axum")]
#[test]
fn a_server_records_no_upload() {
    let measure_upload = |frame_count| {
        peak_heap(true, async move {
            let handler = async |body: axum::body::Body| drain(body).await.to_string();
            let app =
                axum::Router::new().fallback(handler).layer(tower_ballast::http::AxumLayer::new());
            app.oneshot(Request::put("/").body(generate_slices(frame_count)).unwrap())
                .await
                .unwrap();
        })
    };
    assert_within("16,000 frames", measure_upload(16_000), measure_upload(1) + 8 * KIB);
}

#[test]
fn sharing_breakers_with_many_layers_leaks_nothing() {
    let (shared, base) =
        (CircuitBreakers::new("hosts", BreakerConfig::network()), HttpLayer::new());
    let share = |count| {
        for _ in 0..count {
            drop(HttpLayer::new().with_breakers(shared.clone()));
            drop(base.clone().with_breakers(shared.clone()));
        }
    };
    share(10);
    assert_within("10,000 layers", measure(|| share(5_000)).bytes_current.max(0) as usize, KIB);
}

/// One GET each to a million origins. A `status` of `None` is a broken connection.
fn assert_flat_over_origins(what: &str, status: fn(usize) -> Option<StatusCode>) {
    const HALF: usize = 500_000;
    let calls = &AtomicUsize::new(0);
    let origin = service_fn(|request: Request<_>| async move {
        calls.fetch_add(1, Relaxed);
        let status = request.extensions().get().copied().and_then(status);
        let response = Response::builder().status(status.ok_or(io::ErrorKind::BrokenPipe)?);
        io::Result::Ok(response.header("content-length", 100).body(generate(100, 100)).unwrap())
    });
    let layer = HttpLayer::new().last_good(last_good().allow_extension::<usize>());
    let client = layer.layer(origin);
    let visit = async |n: usize| {
        let request = Request::get(format!("http://host-{n}.example/")).extension(n);
        let outcome = client.clone().oneshot(request.body(Empty::<Bytes>::new()).unwrap()).await;
        assert_eq!(outcome.as_ref().ok().map(Response::status), status(n));
        if let Ok(response) = outcome {
            assert_eq!(drain(response).await, 100);
        }
    };
    // The first half fills every table, the memory of evicted keys included.
    let runtime = runtime(true);
    let [first, second] = [0..HALF, HALF..2 * HALF].map(|origins| {
        measure(|| runtime.block_on(stream::iter(origins).for_each_concurrent(100, &visit)))
    });
    assert!(calls.load(Relaxed) >= 2 * HALF);
    assert!(layer.breakers().len() <= KEYS);
    let peak = first.bytes_max.max(second.bytes_max.saturating_add_signed(first.bytes_current));
    assert_within(&format!("1,000,000 {what} origins"), peak as usize, KEYS * 2 * KIB);
    assert_within("growth over the second half", (peak - first.bytes_max) as usize, SLACK);
}

#[test]
#[ignore = "takes long"]
fn a_million_healthy_origins_take_the_memory_of_ten_thousand() {
    assert_flat_over_origins("healthy", |_| Some(StatusCode::OK));
}

#[test]
#[ignore = "takes long"]
fn a_million_failing_origins_take_the_memory_of_ten_thousand() {
    let failures = |n| [None, Some(StatusCode::BAD_GATEWAY), Some(StatusCode::NOT_FOUND)][n % 3];
    assert_flat_over_origins("failing", failures);
}
