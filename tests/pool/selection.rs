//! The distribution of traffic over good, bad and backup endpoints.

use tokio::time::sleep;

use crate::clients::PROTOCOLS;
use crate::common::{ms, secs};
use crate::mock::Behavior::{Dead, Flaky, Healthy, Hung, Slow, Throttling};
use crate::mock::Fixture;

#[tokio::test(start_paused = true)]
async fn a_bad_endpoint_loses_its_traffic_and_regains_it() {
    let mut violations = Vec::new();
    for protocol in PROTOCOLS {
        for behavior in [Dead, Hung, Slow(ms(200)), Flaky, Throttling] {
            let fixture = Fixture::new(protocol, 3);
            fixture.warm_up().await;
            fixture.replicas.set_behavior(0, behavior);
            let failure_count = fixture.run_load(10).await;
            let bad_share = fixture.replicas.take_share(0);
            fixture.replicas.set_behavior(0, Healthy);
            fixture.run_load(30).await;
            fixture.replicas.take_attempts();
            fixture.run_load(5).await;
            let recovered_share = fixture.replicas.take_share(0);
            if failure_count > 0 || bad_share > 0.05 || recovered_share < 0.15 {
                violations.push((protocol, behavior, failure_count, bad_share, recovered_share));
            }
        }
    }
    assert_eq!(violations, []);
}

#[tokio::test(start_paused = true)]
async fn the_best_endpoint_is_tried_when_all_are_bad() {
    for protocol in PROTOCOLS {
        let fixture = Fixture::new(protocol, 3);
        fixture.replicas.set_all_behaviors(Dead);
        assert!(fixture.client.send_read().await.is_err());
        assert_eq!(fixture.replicas.take_attempts().len(), 3);
        fixture.replicas.set_behavior(0, Flaky);
        assert!(fixture.run_load(5).await < 250);
        let share = fixture.replicas.take_share(0);
        assert!(share > 1.0 / 3.0, "share = {share}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_backup_receives_traffic_only_while_the_primaries_fail() {
    for protocol in PROTOCOLS {
        for behavior in [Dead, Hung] {
            let fixture = Fixture::new(protocol, 3);
            fixture.set_members(&[0, 1], &[2]);
            fixture.warm_up().await;
            for (primaries, expected_share) in [
                ([Healthy, Healthy], 0.0..=0.0),
                ([behavior, Healthy], 0.0..=0.0),
                ([behavior, behavior], 0.8..=1.0),
                ([Healthy, Healthy], 0.0..=0.0),
            ] {
                fixture.replicas.set_behavior(0, primaries[0]);
                fixture.replicas.set_behavior(1, primaries[1]);
                assert_eq!(fixture.run_load(15).await, 0, "{primaries:?}");
                fixture.replicas.take_attempts();
                assert_eq!(fixture.run_load(3).await, 0, "{primaries:?}");
                let share = fixture.replicas.take_share(2);
                assert!(expected_share.contains(&share), "{primaries:?}: share = {share}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_slow_write_does_not_move_the_traffic_to_a_backup() {
    let fixture = Fixture::new(PROTOCOLS[0], 2);
    fixture.set_members(&[0], &[1]);
    fixture.warm_up().await;
    fixture.replicas.set_behavior(0, Slow(secs(5)));
    let write = tokio::spawn(fixture.client.send(http::Method::POST, 0));
    sleep(ms(200)).await;
    fixture.replicas.set_behavior(0, Healthy);
    while !write.is_finished() {
        fixture.client.send_read().await.unwrap();
    }
    let share = fixture.replicas.take_share(1);
    assert!(share < 0.5, "share = {share}");
}
