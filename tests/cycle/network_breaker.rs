//! A node with the `network()` breaker.

use tokio::time::Instant;
use tower_ballast::cycle::SkipReason;
use tower_ballast::{BreakerConfig, Tier};

use crate::common::ms;
use crate::support::{Fixture, node};

#[tokio::test(start_paused = true)]
async fn a_node_does_not_wait_at_an_open_breaker() {
    let mut fixture = Fixture::new();
    let builder = fixture.add_scripted(node("it", "F")).tier(Tier::Knowledge);
    builder.breaker_config(BreakerConfig::network()).done().unwrap();
    let mut skip_count = 0;
    for index in 0..200 {
        // The ticks after the first 30 have no interval, like the calls of a batch.
        tokio::time::advance(ms(if index < 30 { 20 } else { 0 })).await;
        let start = Instant::now();
        if fixture.run_ticks(1).await.skipped.get("it") == Some(&SkipReason::CircuitOpen) {
            skip_count += 1;
            assert_eq!(start.elapsed(), ms(0));
        }
    }
    assert!(skip_count > 100, "{skip_count}");
}
