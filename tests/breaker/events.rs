//! What a breaker reports, to listeners and to `tracing`.

use std::io;
use std::sync::Mutex;

use tokio::time::sleep;
use tower::Layer;
use tower_ballast::EventKind::{Closed, Opened, Probing, Reopened};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{CircuitBreaker, CircuitBreakerLayer, CircuitState};

use crate::common::{
    EventRecorder, RecordedEvent, call, get_failed_call, secs, threshold_3_config,
};
use crate::support::Fixture;

#[tokio::test(start_paused = true)]
async fn each_change_of_state_is_reported_once_with_the_error_behind_it() {
    let fixture = Fixture::tripped(threshold_3_config().success_threshold(2)).await;
    for (pause, probe) in [(10, "F"), (10, "S"), (1, "S")] {
        sleep(secs(pause)).await;
        fixture.run_calls(probe).await;
    }
    let expected = [
        (Opened { failures: 3, cooldown: Some(secs(10)) }, Some(3)),
        (Probing { downtime: secs(10), attempt: 1 }, None),
        (Reopened { cooldown: Some(secs(10)) }, Some(4)),
        (Probing { downtime: secs(20), attempt: 2 }, None),
        (Closed { downtime: secs(21), probe_successes: 2 }, None),
    ];
    let to_recorded =
        |(kind, failed_call)| RecordedEvent { name: "prices".into(), key: None, kind, failed_call };
    assert_eq!(fixture.events.recorded(), expected.map(to_recorded));
}

#[tokio::test(start_paused = true)]
async fn a_listener_may_read_and_reset_its_breaker() {
    let fixture = Fixture::new(threshold_3_config());
    let breaker = fixture.breaker.clone();
    fixture.breaker.subscribe(move |_| {
        if breaker.state() == CircuitState::Open {
            breaker.reset();
        }
    });
    assert_eq!(fixture.run_calls("FFF").await, CircuitState::Closed);
    assert_eq!(fixture.events.kinds()[1..], [Closed { downtime: secs(0), probe_successes: 0 }]);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_panics_affects_neither_the_call_nor_other_listeners() {
    let (fixture, later) =
        (Fixture::new(threshold_3_config().failure_threshold(1)), EventRecorder::default());
    fixture.breaker.subscribe(|_| panic!("listener"));
    fixture.breaker.subscribe(later.listener());
    assert_eq!(get_failed_call(&call(&fixture.service).await.unwrap_err()), Some(1));
    assert_eq!(later.kinds(), [Opened { failures: 1, cooldown: Some(secs(10)) }]);
    assert_eq!(fixture.expect_rejection().await, Some(secs(10)));
}

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_trip_is_logged_at_warn_and_the_recovery_at_info() {
    // Global, because with a scoped subscriber the tests on other threads can switch a callsite off.
    tracing_subscriber::fmt().with_ansi(false).with_writer(|| LogWriter).init();
    let breaker = CircuitBreaker::new("logged", threshold_3_config().build().unwrap());
    let script = Script::<()>::new([Step::fail()]);
    let service = CircuitBreakerLayer::new(breaker.clone()).layer(script);
    for _ in 0..100 {
        call(&service).await.unwrap_err();
    }
    breaker.reset();

    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("\"logged\"")).collect();
    let [trip, recovery] = lines[..] else { panic!("{lines:#?}") };
    for part in ["WARN", "circuit opened", "fault in call 3", "failures=3", "cooldown=10s"] {
        assert!(trip.contains(part), "no `{part}` in: {trip}");
    }
    assert!(recovery.contains("INFO") && recovery.contains("circuit closed"), "{recovery}");
}
