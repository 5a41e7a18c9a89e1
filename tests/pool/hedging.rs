//! The calls that are hedged, and the hedge budget.

use futures_util::future::join_all;
use http::Method;
use tower_ballast::RetryBudget;

use crate::clients::{NETWORK_PROTOCOLS, PROTOCOLS};
use crate::common::{ms, secs, three_attempt_budget};
use crate::mock::Behavior::{Hung, Slow};
use crate::mock::{Fixture, LATENCY};

#[tokio::test(start_paused = true)]
async fn a_slow_read_is_hedged_on_another_endpoint_at_the_tail_latency() {
    for protocol in PROTOCOLS {
        let fixture = Fixture::new(protocol, 2);
        fixture.warm_up().await;
        fixture.replicas.set_all_behaviors(Slow(secs(1)));
        fixture.client.send_read().await.unwrap();
        let [first, hedge] = fixture.replicas.take_attempts().try_into().unwrap();
        assert_ne!(first.0, hedge.0);
        assert!((LATENCY..LATENCY * 5).contains(&(hedge.1 - first.1)), "{first:?} {hedge:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_never_hedged() {
    let fixed_delay = three_attempt_budget().hedge_after(ms(50)).build().unwrap();
    for protocol in NETWORK_PROTOCOLS {
        for budget in [None, Some(fixed_delay)] {
            let fixture = Fixture::with_budget(protocol, 3, budget);
            fixture.warm_up().await;
            fixture.replicas.set_all_behaviors(Slow(secs(1)));
            fixture.client.send(Method::POST, 0).await.unwrap();
            assert_eq!(fixture.replicas.take_attempts().len(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_budget_limits_hedges_when_all_endpoints_are_slow() {
    let builder = || RetryBudget::network().to_builder().throttle(None);
    for protocol in PROTOCOLS {
        for budget in [builder(), builder().hedge_after(ms(50))] {
            let fixture = Fixture::with_budget(protocol, 3, Some(budget.build().unwrap()));
            fixture.warm_up().await;
            fixture.replicas.set_all_behaviors(Slow(ms(500)));
            assert_eq!(fixture.run_load(20).await, 0);
            // The budget is 50 hedges plus 10% of the 1,000 calls.
            let hedge_count = fixture.replicas.take_attempts().len() - 1000;
            assert!((1..=150).contains(&hedge_count), "hedge_count = {hedge_count}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_leaves_a_hung_endpoint_although_the_hedge_budget_is_empty() {
    let fixture = Fixture::new(PROTOCOLS[0], 3);
    fixture.warm_up().await;
    fixture.replicas.set_behavior(0, Hung);
    let outcomes = join_all((0..210).map(|_| fixture.client.send_read())).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_err()).count(), 0);
}
