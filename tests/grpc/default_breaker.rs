//! The default breaker: failing methods, caller timeouts and waiting calls.

use futures_util::future::join_all;
use tokio::time::sleep;
use tonic::Code;
use tower_ballast::CircuitState::Closed;
use tower_ballast::grpc::{GrpcLayer, LastGood};

use crate::common::{ms, secs};
use crate::support::*;

/// Calls `GET` sequentially until the breaker opens.
async fn trip_breaker(client: &Client) {
    for _ in 0..100 {
        if client.state() != Closed {
            return;
        }
        client.code(Kind::Unary).await;
    }
    panic!("the breaker is closed after 100 calls");
}

#[tokio::test(start_paused = true)]
async fn a_failing_method_does_not_cover_other_methods() {
    let (server, client) = Server::in_memory(&GrpcLayer::new(), &[fail(Code::Internal).after(20)]);
    trip_breaker(&client).await;
    let coverage = client.channel.breakers().snapshot(&String::new()).coverage;
    assert_eq!(coverage.unwrap().routes(), Some(GET));
    let call_count = server.calls();
    assert_eq!(client.call_unary("/test.Echo/List", "a").await, Err(Code::Internal));
    assert_eq!(server.calls(), call_count + 1);
}

#[tokio::test(start_paused = true)]
async fn a_hang_behind_a_short_grpc_timeout_opens_the_breaker() {
    let (_, client) = Server::in_memory(&GrpcLayer::new(), &[respond().after(20), hang()]);
    let client = client.with_timeout(500);
    for _ in 0..10 {
        client.code(Kind::Unary).await;
    }
    assert_ne!(client.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn streams_that_reach_their_deadline_do_not_open_the_breaker() {
    for timeout in [500, 5000, 20_000] {
        let (_, client) = Server::in_memory(&GrpcLayer::new(), &[respond().after(20), Step::Stall]);
        client.call_unary("/test.Echo/List", "a").await.unwrap();
        for _ in 0..20 {
            assert_ne!(client.with_timeout(timeout).code(Kind::ServerStreaming).await, Code::Ok);
            assert_eq!(client.state(), Closed, "{timeout}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_succeeds_a_day_after_an_outage() {
    let mut script = vec![fail(Code::Internal).after(200); 10];
    script.push(respond().after(20));
    let (server, client) = Server::in_memory(&GrpcLayer::new(), &script);
    while server.calls() < 10 {
        client.code(Kind::Unary).await;
    }
    assert_ne!(client.state(), Closed);
    sleep(secs(86_400)).await;
    assert_eq!(join_all((0..100).map(|_| client.code(Kind::Unary))).await, [Code::Ok; 100]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_at_the_grpc_timeout_and_is_skipped_with_a_stored_response() {
    let with_last_good = GrpcLayer::new().last_good(GET, LastGood::public(secs(3600)));
    for (layer, expected_millis) in [(GrpcLayer::new(), 300..=301), (with_last_good, 0..=20)] {
        let (_, client) = Server::in_memory(&layer, &[respond(), fail(Code::Internal).after(20)]);
        trip_breaker(&client).await;
        sleep(ms(1)).await;
        let client = client.with_timeout(300);
        let outcomes = join_all((0..100).map(|_| client.time_unary_call())).await;
        let max_millis = outcomes.iter().map(|outcome| outcome.1).max().unwrap();
        assert!(expected_millis.contains(&max_millis), "{max_millis}");
    }
}
