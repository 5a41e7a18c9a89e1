//! Applies `GrpcLayer` to a tonic channel whose server has a short outage and then a long one.
//!
//! Run it with `cargo run --example grpc_client --features grpc`.

#[path = "support/health.rs"]
mod health;

use std::error::Error as _;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use health::{ANY_PORT, HealthServer};
use tokio::time::sleep;
use tonic::transport::Channel;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::{BoxError, ServiceBuilder};
use tower_ballast::grpc::{GrpcLayer, GrpcService};
use tower_ballast::{BreakerConfig, Error, ErrorKind, Event, EventKind};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // The preset opens after ten failures. A threshold of two keeps the example short.
    let breaker = BreakerConfig::builder()
        .failure_threshold(2)
        .cooldown(Duration::from_secs(2))
        .success_threshold(1);
    let layer = GrpcLayer::new()
        .idempotent("/grpc.health.v1.Health/Check")
        .breaker_config(breaker.build()?);
    layer.subscribe(print_event);

    let server = HealthServer::start(ANY_PORT.parse()?).await?;
    let channel = ServiceBuilder::new().layer(layer).service(server.channel()?);
    tokio::select! {
        ended = simulate_outages(server) => ended,
        never = call_repeatedly(HealthClient::new(channel)) => never,
    }
}

async fn simulate_outages(mut server: HealthServer) -> Result<(), BoxError> {
    for (down, up) in [(200, 1000), (2000, 1500)] {
        sleep(Duration::from_millis(500)).await;
        let address = server.stop().await?;
        print_line(&format!("server   down for {down} ms"));
        sleep(Duration::from_millis(down)).await;
        server = HealthServer::start(address).await?;
        print_line("server   up");
        sleep(Duration::from_millis(up)).await;
    }
    Ok(())
}

/// Calls the server repeatedly, and prints the result whenever it changes.
async fn call_repeatedly(mut client: HealthClient<GrpcService<Channel>>) -> ! {
    let mut before = String::new();
    loop {
        let now = match client.check(HealthCheckRequest::default()).await {
            Ok(answer) => format!("{:?}", answer.get_ref().status()),
            Err(status) => {
                match status.source().and_then(|source| source.downcast_ref()).map(Error::kind) {
                    Some(ErrorKind::CircuitOpen) => format!("{:?}, at once", status.code()),
                    _ => format!("{:?}: {}", status.code(), status.message()),
                }
            }
        };
        if now != before {
            print_line(&format!("caller   {now}"));
            before = now;
        }
        sleep(Duration::from_millis(50)).await;
    }
}

fn print_event(event: &Event<'_>) {
    match event.kind {
        EventKind::Retrying { delay, .. } => {
            print_line(&format!("retry    in {} ms", delay.as_millis()))
        }
        EventKind::Opened { failures, .. } => {
            print_line(&format!("breaker  open: {failures} calls failed"))
        }
        EventKind::Probing { .. } => print_line("breaker  lets one call through"),
        EventKind::Reopened { .. } => print_line("breaker  open again"),
        EventKind::Closed { .. } => print_line("breaker  closed"),
        _ => {}
    }
}

fn print_line(line: &str) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    println!("{:4.1} s  {line}", START.elapsed().as_secs_f64());
}
