//! The endpoint and the delay of each retry.

use std::collections::HashSet;

use futures_util::future::join_all;
use http::Method;
use tokio::time::timeout;

use crate::clients::{NETWORK_PROTOCOLS, PROTOCOLS};
use crate::common::{ms, secs, three_attempt_budget};
use crate::mock::Behavior::{Dead, Hung};
use crate::mock::Fixture;

#[tokio::test(start_paused = true)]
async fn the_backoff_applies_only_after_every_endpoint_was_tried() {
    for protocol in PROTOCOLS {
        let budget = three_attempt_budget().max_attempts(4).build().unwrap();
        let fixture = Fixture::with_budget(protocol, 3, Some(budget));
        fixture.replicas.set_all_behaviors(Dead);
        assert!(fixture.client.send_read().await.is_err());
        let (indexes, times): (Vec<_>, Vec<_>) =
            fixture.replicas.take_attempts().into_iter().unzip();
        assert_eq!(HashSet::<_>::from_iter(&indexes[..3]).len(), 3);
        assert_eq!([times[1] - times[0], times[2] - times[1]], [ms(1); 2]);
        assert!(times[3] - times[2] >= ms(50), "{times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_reached_an_endpoint_does_not_fail_over() {
    for protocol in NETWORK_PROTOCOLS {
        for behavior in [Dead, Hung] {
            let fixture = Fixture::new(protocol, 3);
            fixture.warm_up().await;
            fixture.replicas.set_all_behaviors(behavior);
            let outcome = timeout(secs(60), fixture.client.send(Method::POST, 0)).await;
            assert_ne!(outcome, Ok(Ok(())));
            assert_eq!((fixture.replicas.take_attempts().len(), fixture.count_in_flight()), (1, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_reads_fails_over_from_a_dead_endpoint() {
    for protocol in PROTOCOLS {
        let fixture = Fixture::new(protocol, 3);
        fixture.warm_up().await;
        fixture.replicas.set_behavior(0, Dead);
        let outcomes = join_all((0..600).map(|_| fixture.client.send_read())).await;
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_err()).count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_releases_all_its_endpoints() {
    for protocol in PROTOCOLS {
        let fixture = Fixture::new(protocol, 3);
        fixture.warm_up().await;
        fixture.replicas.set_all_behaviors(Hung);
        let mut call = fixture.client.send_read();
        assert!(timeout(ms(500), &mut call).await.is_err());
        assert_eq!(fixture.count_in_flight(), 3);
        drop(call);
        assert_eq!(fixture.count_in_flight(), 0);
    }
}
