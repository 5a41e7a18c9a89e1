//! Helpers shared by the test crates. Each crate includes this module with `#[path]`.

#![allow(dead_code, reason = "each test crate uses a subset of the helpers")]

use std::fmt::Display;
use std::panic::Location;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::net::TcpSocket;
use tower::{Service, ServiceExt};
use tower_ballast::breaker::BreakerConfigBuilder;
use tower_ballast::retry::RetryBudgetBuilder;
use tower_ballast::testing::{Fault, Script};
use tower_ballast::{BreakerConfig, Error, Event, EventKind, RetryBudget};

const POLL_INTERVAL: Duration = ms(2);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Allows three attempts, with a backoff of 100 ms and a deadline of one hour.
pub fn three_attempt_budget() -> RetryBudgetBuilder {
    RetryBudget::builder().max_attempts(3).backoff(ms(100)).deadline(secs(3600))
}

/// Opens after three consecutive failures, has a cooldown of 10 s, admits one probe and closes
/// after one success.
pub fn threshold_3_config() -> BreakerConfigBuilder {
    BreakerConfig::builder().failure_threshold(3).cooldown(secs(10)).success_threshold(1)
}

/// Like [`threshold_3_config`], but opens after one failure.
pub fn threshold_1_config() -> BreakerConfigBuilder {
    threshold_3_config().failure_threshold(1)
}

/// Returns a future that calls a clone of `service` when it is first polled.
pub fn call<S: Service<()> + Clone>(service: &S) -> tower::util::Oneshot<S, ()> {
    service.clone().oneshot(())
}

/// Returns the time of each call of `script`, in milliseconds since its creation.
pub fn get_call_millis<T: Clone>(script: &Script<T>) -> Vec<u128> {
    script.call_times().iter().map(Duration::as_millis).collect()
}

/// Returns the number of the scripted call whose `Fault` is the source of `error`.
pub fn get_failed_call(error: &Error) -> Option<usize> {
    error.downcast_ref().map(Fault::call)
}

/// Polls `condition` until it returns true. Panics after 15 s of real time.
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) -> impl Future<Output = ()> {
    const TIMEOUT: Duration = secs(15);
    let location = Location::caller();
    let start = Instant::now();
    async move {
        while !condition() {
            assert!(
                start.elapsed() < TIMEOUT,
                "condition at {location} is false after {TIMEOUT:?}"
            );
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Blocks the thread until `condition` returns true. Panics after 30 s of real time.
#[track_caller]
pub fn wait_until_blocking(mut condition: impl FnMut() -> bool) {
    const TIMEOUT: Duration = secs(30);
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "condition is false after {TIMEOUT:?}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Asserts that the `Display` output of `value` contains each of `parts`.
#[track_caller]
pub fn assert_contains_all(value: impl Display, parts: &[&str]) {
    let text = value.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}

/// Binds a free loopback port without listening. The port refuses connections, and stays reserved
/// until the socket is dropped.
pub fn reserve_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

/// Like [`reserve_port`], but sets `SO_REUSEADDR`, so that a child process can listen on the port.
pub fn reserve_reusable_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

/// An owned copy of an [`Event`].
#[derive(Clone, Debug, PartialEq)]
pub struct RecordedEvent {
    pub name: String,
    pub key: Option<String>,
    pub kind: EventKind,
    pub failed_call: Option<usize>,
}

/// Records the events that its listeners receive.
#[derive(Default)]
pub struct EventRecorder(Arc<Mutex<Vec<RecordedEvent>>>);

impl EventRecorder {
    pub fn listener(&self) -> impl Fn(&Event<'_>) + Send + Sync + use<> {
        let events = self.0.clone();
        move |event| {
            events.lock().unwrap().push(RecordedEvent {
                name: event.name.into(),
                key: event.key.map(Into::into),
                kind: event.kind,
                failed_call: event.error.and_then(get_failed_call),
            });
        }
    }

    pub fn recorded(&self) -> Vec<RecordedEvent> {
        self.0.lock().unwrap().clone()
    }

    pub fn kinds(&self) -> Vec<EventKind> {
        self.recorded().iter().map(|event| event.kind).collect()
    }

    pub fn kind_names(&self) -> Vec<&'static str> {
        self.recorded().iter().map(|event| event.kind.name()).collect()
    }

    /// Blocks until `expected.len()` events are recorded, and asserts their kind names.
    #[track_caller]
    pub fn wait_for_kind_names(&self, expected: &[&str]) {
        wait_until_blocking(|| self.kinds().len() >= expected.len());
        assert_eq!(self.kind_names(), expected);
    }
}
