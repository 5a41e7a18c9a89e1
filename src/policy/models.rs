//! Models for `loom`: the handler's summary, and the service that a restart has built.

use std::sync::Arc;
use std::time::Duration;

use super::config::FailurePolicy;
use super::handler::{Admission, FailureHandler};
use super::rebuild::{Rebuild, ServiceSlot};
use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sync::model::{check, race};

fn create_handler(policy: FailurePolicy) -> Arc<FailureHandler> {
    Arc::new(FailureHandler::new("model", policy).unwrap())
}

fn create_skip_handler(failures: u32) -> Arc<FailureHandler> {
    create_handler(FailurePolicy::skip(failures, Duration::from_hours(1)))
}

fn record_failure(handler: &FailureHandler) {
    handler.record_failure(0, None);
}

#[test]
fn call_admitted_during_stop_has_outdated_epoch() {
    check(|| {
        let handler = create_handler(FailurePolicy::Fatal);
        if let ((), Admission::Call { epoch }) =
            race(&handler, record_failure, FailureHandler::admit)
        {
            assert_ne!(handler.running_epoch(), Some(epoch));
        }
        assert!(handler.has_stopped());
    });
}

#[test]
fn summary_reflects_both_concurrent_failures() {
    check(|| {
        let handler = create_skip_handler(2);
        race(&handler, record_failure, record_failure);
        assert!(matches!(handler.admit(), Admission::Rejected(_)));
    });
}

#[test]
fn success_resets_observed_failure_count() {
    check(|| {
        let handler = create_skip_handler(3);
        let ((), observed_count) = race(&handler, record_failure, |handler| {
            let failure_count = handler.snapshot().failure_count;
            handler.record_success(0);
            failure_count
        });
        assert!(observed_count == 0 || handler.snapshot().failure_count == 0);
    });
}

#[test]
fn call_admitted_after_restart_observes_its_writes() {
    check(|| {
        let shared = Arc::new((create_skip_handler(1), AtomicBool::new(false)));
        record_failure(&shared.0);
        race(
            &shared,
            |(handler, initialized)| {
                initialized.store(true, Relaxed);
                handler.update_state(|state| state.machine.resume());
            },
            |(handler, initialized)| {
                assert!(handler.running_epoch().is_none() || initialized.load(Relaxed));
            },
        );
    });
}

#[test]
fn receiver_does_not_miss_concurrent_rebuild() {
    check(|| {
        let rebuild = Arc::new(Rebuild(Arc::new(ServiceSlot::new())));
        let mut receiver = rebuild.subscribe();
        let receive = move |_: &_| (receiver.take_update(), receiver);
        let ((), (early, mut receiver)) =
            race(&rebuild, |rebuild| rebuild.0.replace("new"), receive);
        assert_eq!(receiver.take_update().or(early), Some("new"));
    });
}
