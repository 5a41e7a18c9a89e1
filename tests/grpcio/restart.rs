//! The Python server is killed, and another takes its port.

use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::sleep;
use tonic::Code;
use tower_ballast::grpc::GrpcLayer;
use tower_ballast::{BreakerConfig, EventKind, RetryBudget};

use crate::support::{Client, Port, Server, await_with_timeout};

const PAUSE: Duration = Duration::from_millis(50);

/// A client that had a connection to the server when that was killed, and its events.
async fn connect_and_kill_server(
    layer: GrpcLayer,
    port: &Port,
) -> (Client, UnboundedReceiver<EventKind>) {
    let layer = layer.idempotent("/grpc.health.v1.Health/Check");
    let (sender, events) = unbounded_channel();
    layer.subscribe(move |event| _ = sender.send(event.kind));
    let (server, mut client) = (Server::start(port).await, Client::new(&layer, port));
    assert_eq!(client.call(0, "OK").await, Code::Ok);
    server.kill().await;
    (client, events)
}

#[tokio::test]
#[ignore = "needs Python's grpcio"]
async fn a_call_survives_a_restart() {
    let port = Port::reserve();
    let patient = RetryBudget::network().to_builder().max_attempts(1000).backoff(PAUSE);
    let layer = GrpcLayer::new().retry_budget(patient.throttle(None).build().unwrap());
    let (mut client, mut events) = connect_and_kill_server(layer, &port).await;

    let restart = async {
        for attempt in 0..3 {
            let event = await_with_timeout(events.recv()).await.unwrap();
            assert!(matches!(event, EventKind::Retrying { .. }), "after {attempt}: {event:?}");
        }
        Server::start(&port).await
    };
    let (code, server) = tokio::join!(client.call(0, "OK"), restart);

    assert_eq!(code, Code::Ok);
    assert_eq!(server.finish(1).await[0].split_whitespace().count(), 1, "it ran once");
}

#[tokio::test]
#[ignore = "needs Python's grpcio"]
async fn the_breaker_opens_in_an_outage_and_closes_after_the_restart() {
    let port = Port::reserve();
    let eager = BreakerConfig::builder().failure_threshold(2).success_threshold(1).cooldown(PAUSE);
    let layer = GrpcLayer::new().breaker_config(eager.build().unwrap());
    let (mut client, mut events) = connect_and_kill_server(layer, &port).await;
    let mut last_event = || std::iter::from_fn(|| events.try_recv().ok()).last();

    for _ in 0..2 {
        assert_eq!(client.call(0, "OK").await, Code::Unavailable);
    }
    assert_eq!(last_event(), Some(EventKind::Opened { failures: 2, cooldown: Some(PAUSE) }));

    let server = Server::start(&port).await;
    await_with_timeout(async {
        while client.call(0, "OK").await != Code::Ok {
            sleep(PAUSE).await;
        }
    })
    .await;
    assert!(matches!(last_event(), Some(EventKind::Closed { probe_successes: 1, .. })));
    assert_eq!(client.call(1, "OK").await, Code::Ok);
    assert_eq!(server.finish(2).await[1], "-");
}
