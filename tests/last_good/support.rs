//! A scripted service wrapped in last-good. Each request is its own key.

use std::time::Duration;

use futures_util::FutureExt;
use tower::{Layer, Service, ServiceExt};
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::{Class, Error, ErrorKind, LastGoodLayer, LastGoodService, Served};

pub type PriceLayer = LastGoodLayer<u32, u32, u64>;
pub type Outcome = Result<Served<u64>, Error>;

pub fn create_layer() -> PriceLayer {
    LastGoodLayer::keyed(|key: &u32| *key).classify_error(Fault::verdict)
}

pub fn declined() -> Step<u64> {
    Step::fail_as(Class::Declined)
}

/// A comparable summary of an `Outcome`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallSummary {
    Fresh(u64),
    Stale(u64, Duration),
    LastResort(u64),
    Failed(ErrorKind),
}

pub const FAILED: CallSummary = CallSummary::Failed(ErrorKind::Inner);

impl From<Outcome> for CallSummary {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Ok(served) if !served.is_stale() => Self::Fresh(*served.get()),
            Ok(served) if served.is_last_resort() => Self::LastResort(*served.get()),
            Ok(served) => Self::Stale(*served.get(), served.age()),
            Err(error) => Self::Failed(error.kind()),
        }
    }
}

pub struct Fixture {
    script: Script<u64>,
    service: LastGoodService<Script<u64>, u32, u32>,
}

impl Fixture {
    pub fn new(layer: &PriceLayer) -> Self {
        let script = Script::new([Step::fail()]);
        Self { service: layer.layer(script.clone()), script }
    }

    /// Invokes `call` on a clone of the service immediately, and returns the unpolled future.
    pub fn start_call(&self, key: u32, step: Step<u64>) -> impl Future<Output = Outcome> + use<> {
        self.script.set([step]);
        self.service.clone().ready_oneshot().now_or_never().unwrap().unwrap().call(key)
    }

    pub async fn call(&self, key: u32, step: Step<u64>) -> CallSummary {
        self.start_call(key, step).await.into()
    }

    pub async fn succeed(&self, key: u32, value: u64) {
        assert_eq!(self.call(key, Step::ok(value)).await, CallSummary::Fresh(value));
    }

    pub async fn fail(&self, key: u32) -> CallSummary {
        self.call(key, Step::fail()).await
    }

    /// Makes a failing call for `key`, and returns the stale value, if one is served.
    pub async fn get_stale_value(&self, key: u32) -> Option<u64> {
        match self.fail(key).await {
            CallSummary::Stale(value, _) => Some(value),
            _ => None,
        }
    }

    /// Returns the keys in `0..end` that have a stored value.
    pub async fn stored_keys(&self, end: u32) -> Vec<u32> {
        let mut keys = Vec::new();
        for key in 0..end {
            keys.extend(self.get_stale_value(key).await.map(|_| key));
        }
        keys
    }
}
