//! Using a breaker with no Tokio runtime.

use std::time::Duration;

use futures_util::FutureExt;
use tower_ballast::CircuitState::{Closed, HalfOpen, Open};
use tower_ballast::{Class, ErrorKind};

use crate::common::{call, secs, threshold_3_config};
use crate::support::Fixture;

#[test]
fn permits_open_it() {
    let breaker = Fixture::new(threshold_3_config().cooldown(secs(3600))).breaker;
    for state in [Closed, Closed, Open] {
        let permit = breaker.try_acquire().unwrap();
        assert!(!permit.is_probe());
        permit.record(Class::Transient);
        assert_eq!(breaker.state(), state);
    }
    assert_eq!(breaker.try_acquire().unwrap_err().kind(), ErrorKind::CircuitOpen);
}

#[test]
fn the_real_clock_ends_the_cooldown_and_a_permit_probes() {
    let config = threshold_3_config().failure_threshold(1).cooldown(Duration::from_nanos(1));
    let breaker = Fixture::new(config).breaker;
    breaker.try_acquire().unwrap().record(Class::Permanent);
    std::thread::sleep(Duration::from_micros(1));
    assert_eq!(breaker.state(), HalfOpen);

    let dropped = breaker.try_acquire().unwrap();
    assert!(dropped.is_probe());
    breaker.try_acquire().unwrap_err();
    drop(dropped);
    breaker.try_acquire().unwrap().record(Class::Success);
    assert_eq!(breaker.state(), Closed);
}

#[test]
fn the_layer_needs_no_runtime_either() {
    let fixture = Fixture::new(threshold_3_config().cooldown(secs(3600)));
    let kinds =
        [(); 4].map(|()| call(&fixture.service).now_or_never().unwrap().unwrap_err().kind());
    assert_eq!(kinds[2..], [ErrorKind::Inner, ErrorKind::CircuitOpen]);
}
