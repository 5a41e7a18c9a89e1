//! Balances gRPC calls over three replicas, while one of them stops and restarts.
//!
//! Run it with `cargo run --example pool --features grpc`.

#[path = "support/health.rs"]
mod health;

use std::collections::BTreeMap;
use std::time::Duration;

use health::{ANY_PORT, HealthServer};
use http::Response;
use tokio::time::{Instant, sleep};
use tonic::body::Body;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::{BoxError, ServiceExt};
use tower_ballast::EndpointPool;
use tower_ballast::grpc::GrpcLayer;

/// A response extension with the name of the replica that responded.
#[derive(Clone)]
struct ReplicaName(&'static str);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (mut servers, mut channels) = (Vec::new(), Vec::new());
    for name in ["a", "b", "c"] {
        let server = HealthServer::start(ANY_PORT.parse()?).await?;
        // Only the output of this example needs the extension. A plain `Channel` works too.
        let channel = server.channel()?.map_response(move |mut response: Response<Body>| {
            response.extensions_mut().insert(ReplicaName(name));
            response
        });
        channels.push((name, channel));
        servers.push(server);
    }

    let pool = EndpointPool::new("health", channels);
    let layer = GrpcLayer::new().idempotent("/grpc.health.v1.Health/Check");
    let mut client = HealthClient::new(layer.layer_pool(pool));

    let mut run_phase = async |description: &str, seconds: u64| {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        let mut response_counts = BTreeMap::<_, u32>::new();
        while Instant::now() < deadline {
            let response = client.check(HealthCheckRequest::default()).await?;
            let ReplicaName(name) = response.extensions().get().ok_or("no `ReplicaName`")?;
            *response_counts.entry(*name).or_default() += 1;
            sleep(Duration::from_millis(5)).await;
        }
        println!("{description}: no call failed, responses by replica: {response_counts:?}");
        Ok::<_, BoxError>(())
    };

    run_phase("All replicas are running", 1).await?;
    let address = servers.remove(1).stop().await?;
    run_phase("Replica b has stopped", 1).await?;
    servers.push(HealthServer::start(address).await?);
    run_phase("Replica b has restarted", 4).await
}
