//! Changes of the endpoints, and empty pools.

use tokio::time::sleep;

use crate::clients::{PROTOCOLS, Protocol};
use crate::common::{assert_contains_all, ms, secs};
use crate::mock::Behavior::{Dead, Slow};
use crate::mock::Fixture;

#[tokio::test(start_paused = true)]
async fn calls_in_flight_complete_and_new_calls_use_the_new_endpoints() {
    for protocol in PROTOCOLS {
        let fixture = Fixture::new(protocol, 2);
        fixture.set_members(&[0], &[]);
        let call = tokio::spawn(fixture.client.send_read());
        sleep(ms(1)).await;
        fixture.set_members(&[0], &[]);
        assert_eq!(fixture.count_in_flight(), 1, "a retained name keeps its state");
        fixture.set_members(&[1], &[]);
        fixture.client.send_read().await.unwrap();
        call.await.unwrap().unwrap();
        assert_eq!(fixture.replicas.take_indexes(), [0, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_pool_returns_an_error_and_serves_as_soon_as_it_has_an_endpoint() {
    for protocol in PROTOCOLS {
        let fixture = Fixture::new(protocol, 1);
        fixture.set_members(&[], &[]);
        for _ in 0..50 {
            let error = fixture.client.send_read().await.unwrap_err();
            assert_contains_all(error.replace("%20", " "), &["prices", "has no endpoint"]);
        }
        fixture.set_members(&[0], &[]);
        fixture.client.send_read().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_removed_endpoint_receives_no_new_attempt() {
    let fixture = Fixture::new(Protocol::Hyper, 2);
    fixture.set_members(&[0], &[]);
    for latency in [secs(5), ms(10)] {
        fixture.replicas.set_behavior(0, Slow(latency));
        tokio::spawn(fixture.client.send_read());
        sleep(ms(1)).await;
    }
    fixture.set_members(&[1], &[]);
    fixture.replicas.set_behavior(1, Dead);
    // One call on the removed endpoint succeeds, and the other stays in flight.
    sleep(ms(20)).await;
    fixture.replicas.take_attempts();
    _ = fixture.client.send_read().await;
    assert_eq!(fixture.replicas.take_indexes(), [1, 1, 1]);
}
