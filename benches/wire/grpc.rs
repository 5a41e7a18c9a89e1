//! A tonic client and server. The health service represents an arbitrary unary method.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio_stream::Empty;
use tonic::body::Body;
use tonic::client::GrpcService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tower::Layer;
use tower_ballast::grpc::GrpcLayer;

use crate::comparison::{compare_throughput, create_workload};

const SLOW: Duration = Duration::from_millis(100);
const CALLER_COUNT: usize = 8;
const CALLS_PER_CALLER: usize = 1000;
const HEDGING: &str = r#"{"methodConfig": [{
    "name": [{"service": "grpc.health.v1.Health"}],
    "hedgingPolicy": {"maxAttempts": 3, "hedgingDelay": "0.005s"}
}]}"#;

struct Backend {
    slow_share: f64,
    rng: Mutex<fastrand::Rng>,
}

#[tonic::async_trait]
impl Health for Backend {
    type WatchStream = Empty<Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        if self.rng.lock().unwrap().f64() < self.slow_share {
            tokio::time::sleep(SLOW).await;
        }
        Ok(Response::new(HealthCheckResponse::default()))
    }

    async fn watch(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        Err(Status::unimplemented("only `check` is measured"))
    }
}

fn serve(slow_share: f64) -> String {
    let backend = Backend { slow_share, rng: fastrand::Rng::with_seed(1).into() };
    let address = crate::serve(async |listener| {
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        Server::builder().serve_with_incoming(HealthServer::new(backend), incoming).await.unwrap();
    });
    format!("http://{address}")
}

async fn connect(url: &str) -> Channel {
    Channel::from_shared(url.to_owned()).unwrap().connect().await.unwrap()
}

/// The payload is sent in the `service` field of the request.
async fn check(channel: impl GrpcService<Body, ResponseBody = Body>, bytes: usize) {
    let request = HealthCheckRequest { service: "x".repeat(bytes) };
    HealthClient::new(channel).check(request).await.unwrap();
}

pub async fn run(size: &str, bytes: usize) {
    let url = serve(0.0);
    let layer = GrpcLayer::new().idempotent("/grpc.health.v1.Health/Check");
    let bare = create_workload(connect(&url).await, move |channel| check(channel, bytes));
    let wrapped =
        create_workload(layer.layer(connect(&url).await), move |channel| check(channel, bytes));
    compare_throughput(&format!("tonic, {size}"), bare, wrapped).await;
}

async fn print_latency_row(
    case: &str,
    channel: impl GrpcService<Body, ResponseBody = Body> + Clone,
) {
    let caller = async |_| {
        let mut times = Vec::new();
        for _ in 0..CALLS_PER_CALLER {
            let start = Instant::now();
            check(channel.clone(), 100).await;
            times.push(start.elapsed());
        }
        times
    };
    let mut times = join_all((0..CALLER_COUNT).map(caller)).await.concat();
    times.sort();
    let [p50, p99] = [50, 99].map(|rank| times[times.len() * rank / 100].as_secs_f64() * 1e3);
    println!("| {case} | {p50:.2} | {p99:.2} |");
}

/// Prints a separate table of tail latencies. Each row uses a new server, so all rows see the same
/// sequence of slow calls.
pub async fn print_tail_latencies() {
    if !crate::matches_filter("tonic, hedging") {
        return;
    }
    println!("\n| 2% of calls take {SLOW:?} | p50, ms | p99, ms |\n|---|--:|--:|");
    print_latency_row("tonic, bare", connect(&serve(0.02)).await).await;
    let layer = GrpcLayer::from_service_config(HEDGING).unwrap();
    print_latency_row("tonic, hedging after 5 ms", layer.layer(connect(&serve(0.02)).await)).await;
}
