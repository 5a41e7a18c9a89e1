//! The other crates.

use std::time::Duration;

use tower::balance::p2c::Balance;
use tower::buffer::Buffer;
use tower::discover::ServiceList;
use tower::load::{CompleteOnResponse, PeakEwmaDiscover};
use tower::{Layer, ServiceExt, service_fn};
use tower_resilience::outlier::{OutlierDetectionLayer, OutlierDetector};

use crate::client::{
    Client, CreateClient, Transport, check_status, create_request, format_replica_origin,
};

/// The peers that use Tokio's clock.
pub const VIRTUAL_TIME_PEERS: [(&str, CreateClient); 2] = [
    ("p2c", create_p2c_client),
    ("p2c, 3 attempts", |transport, count| wrap_with_retries(create_p2c_client(transport, count))),
];

/// The peers that use `std::time::Instant`.
pub const REAL_TIME_PEERS: [(&str, CreateClient); 2] = [
    ("outlier", create_outlier_client),
    ("outlier, 3 attempts", |transport, count| {
        wrap_with_retries(create_outlier_client(transport, count))
    }),
];

/// Returns a client for one replica. An error status is an `Err`, so that the peers count it.
fn create_endpoint(transport: &Transport, index: usize) -> Client {
    let origin = format_replica_origin(index);
    let service = transport.clone().map_request(move |item| create_request(&origin, item));
    Client::new(service.map_result(check_status))
}

/// Balances with `PeakEwma`, with the default RTT and the decay of Linkerd's proxy.
fn balance_endpoints(endpoints: Vec<Client>) -> Client {
    let discover = PeakEwmaDiscover::new::<u64>(
        ServiceList::new::<u64>(endpoints),
        Duration::from_millis(30),
        Duration::from_secs(10),
        CompleteOnResponse::default(),
    );
    Client::new(Buffer::new(Balance::new(discover), 1024))
}

fn create_p2c_client(transport: Transport, replica_count: usize) -> Client {
    balance_endpoints((0..replica_count).map(|index| create_endpoint(&transport, index)).collect())
}

/// Uses the quick start of tower-resilience: backpressure mode under a Tower load balancer.
fn create_outlier_client(transport: Transport, replica_count: usize) -> Client {
    let detector = OutlierDetector::new()
        .max_ejection_percent(50)
        .base_ejection_duration(Duration::from_secs(30));
    let endpoints = (0..replica_count).map(|index| {
        let name = format_replica_origin(index);
        detector.register(&name, 5);
        let builder = OutlierDetectionLayer::builder().detector(detector.clone());
        let layer = builder.instance_name(name).build().unwrap();
        let service = layer.layer(create_endpoint(&transport, index));
        Client::new(service.map_err(|error| error.into_inner().unwrap_or_else(|| "ejected".into())))
    });
    balance_endpoints(endpoints.collect())
}

/// Makes up to three attempts, without backoff, because a backoff would count as latency.
fn wrap_with_retries(client: Client) -> Client {
    Client::new(service_fn(move |item| {
        let client = client.clone();
        async move {
            for _ in 0..2 {
                if client.clone().oneshot(item).await.is_ok() {
                    return Ok(());
                }
            }
            client.oneshot(item).await
        }
    }))
}
