//! Loom models of calls that read summaries concurrently with updates under a circuit's lock.

use std::sync::Arc;
use std::time::Duration;

use super::circuit::{Circuit, Summary};
use super::config::{BreakerConfig, BreakerConfigBuilder};
use super::group::{Group, Report};
use super::machine::Applicant;
use super::snapshot::CircuitState;
use super::window::Window;
use crate::error::class::Class;
use crate::event::Emitter;
use crate::sync::model::{check, race};
use crate::time::Timestamp;

const HOUR: Duration = Duration::from_hours(1);
const SINGLE: Option<usize> = None;
const KEYED: Option<usize> = Some(8);

fn build_threshold_config(failures: u32) -> BreakerConfigBuilder {
    BreakerConfig::builder().failure_threshold(failures).cooldown(HOUR).success_threshold(1)
}

fn create_group(config: BreakerConfigBuilder, capacity: Option<usize>) -> Arc<Group<u8>> {
    Arc::new(Group::new(Emitter::new("model"), config.build().unwrap(), capacity))
}

fn run_call(group: &Group<u8>, key: u8, class: Class) {
    if let Ok(token) = group.admit_call(&key, || Applicant::Permit) {
        group.record_outcome(&key, &(), token, Report::new(class, None));
    }
}

fn record_failure(group: &Group<u8>) {
    run_call(group, 0, Class::Transient);
}

fn record_success(group: &Group<u8>) {
    run_call(group, 0, Class::Success);
}

/// Runs a model with one circuit, and with a circuit for each key.
fn check_single_and_keyed(model: fn(Option<usize>)) {
    for capacity in [SINGLE, KEYED] {
        check(move || model(capacity));
    }
}

#[test]
fn call_admitted_during_trip_halts_retries() {
    check_single_and_keyed(|capacity| {
        let group = create_group(build_threshold_config(1), capacity);
        if let ((), Ok(token)) =
            race(&group, record_failure, |group| group.admit_call(&0, || Applicant::Permit))
        {
            assert!(group.should_halt_retries(&0, &token));
        }
        assert!(group.admit_call(&0, || Applicant::Permit).is_err());
    });
}

#[test]
fn disabling_observe_only_halts_retries() {
    check(|| {
        let group = create_group(build_threshold_config(1).observe_only(true), KEYED);
        record_failure(&group);
        let enforce_config =
            |group: &Group<u8>| group.set_config(build_threshold_config(1).build().unwrap());
        if let ((), Ok(token)) =
            race(&group, enforce_config, |group| group.admit_call(&0, || Applicant::Permit))
        {
            assert!(group.should_halt_retries(&0, &token));
        }
    });
}

#[test]
fn rejects_until_is_visible_with_rejecting_flag() {
    check(|| {
        let circuit = Arc::new(Circuit::new(Arc::new(BreakerConfig::default())));
        let open = |circuit: &Circuit| {
            let mut state = circuit.state.lock();
            state.machine.force_open(Timestamp::now());
            circuit.publish_state(&state, Some(1));
        };
        race(&circuit, open, |circuit| {
            if circuit.summary.load().has_flag(Summary::REJECTING) {
                assert_eq!(circuit.rejects_until.load(), Timestamp::MAX);
            }
        });
    });
}

#[test]
fn no_call_is_rejected_after_one_was_admitted_by_a_reset() {
    check_single_and_keyed(|capacity| {
        let group = create_group(build_threshold_config(1), capacity);
        record_failure(&group);
        let (_, [first, second]) = race(
            &group,
            |group| group.reset(&0),
            |group| [(); 2].map(|()| group.admit_call(&0, || Applicant::Permit).is_ok()),
        );
        assert!(second || !first);
        assert!(group.admit_call(&0, || Applicant::Permit).is_ok());
    });
}

#[test]
fn failure_admitted_before_trip_and_reset_is_ignored() {
    check_single_and_keyed(|capacity| {
        let group = create_group(build_threshold_config(1), capacity);
        let stale_token = group.admit_call(&0, || Applicant::Permit).unwrap();
        let open_and_reset = |group: &Group<u8>| (group.force_open(&0), group.reset(&0));
        race(&group, open_and_reset, move |group| {
            group.record_outcome(&0, &(), stale_token, Report::new(Class::Transient, None))
        });
        assert_eq!(group.snapshot(&0).state, CircuitState::Closed);
    });
}

/// Single breakers only: a keyed breaker may treat a call that is admitted during the reset as stale.
#[test]
fn a_failure_of_a_call_that_was_admitted_during_a_reset_counts() {
    check(|| {
        let group = create_group(build_threshold_config(1), SINGLE);
        record_failure(&group);
        if let ((), Ok(token)) = race(
            &group,
            |group| group.reset(&0),
            |group| group.admit_call(&0, || Applicant::Permit),
        ) {
            group.record_outcome(&0, &(), token, Report::new(Class::Transient, None));
            assert_eq!(group.snapshot(&0).state, CircuitState::Open);
        }
    });
}

#[test]
fn concurrent_first_failures_share_one_circuit() {
    check_single_and_keyed(|capacity| {
        let group = create_group(build_threshold_config(2), capacity);
        race(&group, record_failure, record_failure);
        assert!(group.admit_call(&0, || Applicant::Permit).is_err());
    });
}

#[test]
fn success_ends_previously_observed_streak() {
    check_single_and_keyed(|capacity| {
        let group = create_group(build_threshold_config(3), capacity);
        let ((), observed_count) = race(&group, record_failure, |group| {
            let observed_count = group.snapshot(&0).failure_count;
            record_success(group);
            observed_count
        });
        assert!(observed_count == 0 || group.snapshot(&0).failure_count == 0);
    });
}

#[test]
fn time_window_counts_concurrent_success_once() {
    check(|| {
        let config = BreakerConfig::builder().failure_rate(0.5, Window::Time(Duration::MAX), 1);
        let group = create_group(config, SINGLE);
        (0..2).for_each(|_| record_success(&group));
        race(&group, record_success, record_failure);
        for expected in [CircuitState::Closed, CircuitState::Open] {
            record_failure(&group);
            assert_eq!(group.snapshot(&0).state, expected);
        }
    });
}

#[test]
fn concurrent_success_and_failure_reach_minimum_and_trip() {
    check(|| {
        let group =
            create_group(BreakerConfig::builder().failure_rate(0.5, Window::Calls(8), 4), SINGLE);
        record_failure(&group);
        record_success(&group);
        race(&group, record_success, record_failure);
        assert!(group.admit_call(&0, || Applicant::Permit).is_err());
    });
}

#[test]
fn one_of_two_calls_gets_the_probe_slot() {
    check_single_and_keyed(|capacity| {
        let group =
            create_group(build_threshold_config(1).cooldown(Duration::from_nanos(1)), capacity);
        record_failure(&group);
        let try_probe = |group: &Group<u8>| {
            group.admit_call(&0, || Applicant::Permit).map(|token| token.probe_id.is_some()).ok()
        };
        let outcomes = race(&group, try_probe, try_probe);
        assert!(matches!(outcomes, (Some(true), None) | (None, Some(true))), "{outcomes:?}");
    });
}

#[test]
fn reset_of_one_key_preserves_concurrent_trip_of_another() {
    check(|| {
        let group = create_group(build_threshold_config(1), KEYED);
        record_failure(&group);
        race(&group, |group| group.reset(&0), |group| run_call(group, 1, Class::Transient));
        assert!(
            group.admit_call(&0, || Applicant::Permit).is_ok()
                && group.admit_call(&1, || Applicant::Permit).is_err()
        );
    });
}

#[test]
fn eviction_preserves_concurrent_force_open() {
    check(|| {
        let group = create_group(build_threshold_config(2), Some(1));
        record_failure(&group);
        race(&group, |group| group.force_open(&0), |group| run_call(group, 1, Class::Transient));
        assert!(group.admit_call(&0, || Applicant::Permit).is_err());
    });
}

#[test]
fn new_key_receives_concurrent_config_change() {
    check(|| {
        let group = create_group(build_threshold_config(9), KEYED);
        race(
            &group,
            |group| group.set_config(build_threshold_config(2).build().unwrap()),
            record_failure,
        );
        record_failure(&group);
        assert!(group.admit_call(&0, || Applicant::Permit).is_err());
    });
}

#[test]
fn a_key_whose_override_is_removed_during_set_config_gets_the_new_config() {
    check(|| {
        let group = create_group(build_threshold_config(9), KEYED);
        group.override_config(&0, Some(build_threshold_config(5).build().unwrap()));
        let set_config =
            |group: &Group<u8>| group.set_config(build_threshold_config(1).build().unwrap());
        race(&group, set_config, |group| group.override_config(&0, None));
        record_failure(&group);
        assert_eq!(group.snapshot(&0).state, CircuitState::Open);
    });
}
