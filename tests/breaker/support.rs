//! A fixture that wraps a scripted service in a breaker.

use std::time::Duration;

use tokio::task::{JoinHandle, yield_now};
use tower::Layer;
use tower_ballast::breaker::BreakerConfigBuilder;
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::{
    BreakerService, CircuitBreaker, CircuitBreakerLayer, CircuitState, Error, ErrorKind,
};

use crate::common::{EventRecorder, call};

pub struct Fixture {
    pub breaker: CircuitBreaker,
    pub script: Script<()>,
    pub service: BreakerService<Script<()>>,
    pub events: EventRecorder,
}

impl Fixture {
    pub fn new(config: BreakerConfigBuilder) -> Self {
        let breaker = CircuitBreaker::new("prices", config.build().unwrap());
        let (script, events) = (Script::new([Step::fail()]), EventRecorder::default());
        breaker.subscribe(events.listener());
        let layer = CircuitBreakerLayer::new(breaker.clone()).classify_error(Fault::verdict);
        Self { service: layer.layer(script.clone()), breaker, script, events }
    }

    /// Creates a fixture and opens its breaker with three failures.
    pub async fn tripped(config: BreakerConfigBuilder) -> Self {
        let fixture = Self::new(config);
        assert_eq!(fixture.run_calls("FFF").await, CircuitState::Open);
        fixture
    }

    /// Makes one call per letter of `outcomes`: `S` succeeds and `F` fails. Returns the final
    /// state.
    pub async fn run_calls(&self, outcomes: &str) -> CircuitState {
        for outcome in outcomes.chars() {
            self.run_step(if outcome == 'S' { Step::ok(()) } else { Step::fail() }).await;
        }
        self.breaker.state()
    }

    /// Makes one call, asserts that it is admitted, and returns the resulting state.
    pub async fn run_step(&self, step: Step<()>) -> CircuitState {
        let _outcome = self.spawn_call(step).await.await.unwrap();
        self.breaker.state()
    }

    /// Spawns one call and asserts that it is admitted.
    pub async fn spawn_call(&self, step: Step<()>) -> JoinHandle<Result<(), Error>> {
        let before = self.script.calls();
        self.script.set([step]);
        let running = tokio::spawn(call(&self.service));
        yield_now().await;
        assert_eq!(self.script.calls(), before + 1, "the call was not admitted");
        running
    }

    /// Makes one call, asserts that it is rejected, and returns the error's `retry_after`.
    pub async fn expect_rejection(&self) -> Option<Duration> {
        let before = self.script.calls();
        self.script.set([Step::ok(())]);
        let error = call(&self.service).await.expect_err("the call was admitted");
        assert_eq!((error.kind(), self.script.calls()), (ErrorKind::CircuitOpen, before));
        error.retry_after()
    }

    pub fn failure_count(&self) -> u32 {
        self.breaker.snapshot().failure_count
    }
}
