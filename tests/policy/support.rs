//! A scripted service wrapped in a failure policy, with a record of hook calls and events.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::advance;
use tower::util::Oneshot;
use tower::{Layer, ServiceExt};
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::{
    ErrorKind, EventKind, FailureHandler, FailurePolicy, FailurePolicyLayer, PolicyService,
};

use crate::common::EventRecorder;

/// Returns one step per letter: `S` succeeds and `F` fails.
pub fn parse_steps(letters: &str) -> Vec<Step<()>> {
    letters.chars().map(|letter| if letter == 'S' { Step::ok(()) } else { Step::fail() }).collect()
}

pub struct Fixture {
    pub handler: FailureHandler,
    pub script: Script<()>,
    /// The script of the restart hook.
    pub init: Script<()>,
    pub service: PolicyService<Script<()>>,
    safe_states: Arc<AtomicUsize>,
    recorder: EventRecorder,
}

impl Fixture {
    pub fn new(policy: impl Into<FailurePolicy>, plan: impl IntoIterator<Item = Step<()>>) -> Self {
        let (script, init) = (Script::new(plan), Script::new([Step::ok(())]));
        let safe_states = Arc::<AtomicUsize>::default();
        let recorder = EventRecorder::default();
        let hook = init.clone();
        let counter = safe_states.clone();
        let handler = FailureHandler::new("camera", policy)
            .unwrap()
            .on_restart(move || hook.clone().oneshot(()))
            .on_safe_state(move || _ = counter.fetch_add(1, Relaxed));
        handler.subscribe(recorder.listener());
        let layer = FailurePolicyLayer::new(handler.clone()).classify_error(Fault::verdict);
        Self { service: layer.layer(script.clone()), handler, script, init, safe_states, recorder }
    }

    pub fn call(&self) -> Oneshot<PolicyService<Script<()>>, ()> {
        self.service.clone().oneshot(())
    }

    pub async fn outcome(&self) -> Result<(), ErrorKind> {
        self.call().await.map_err(|error| error.kind())
    }

    pub async fn call_repeatedly(&self, times: usize) {
        for _ in 0..times {
            let _ = self.call().await;
        }
    }

    /// Advances time to the end of the current suspension, and returns its duration.
    pub async fn advance_past_suspension(&self) -> Duration {
        let hold = self.handler.snapshot().retry_after.expect("the node is not suspended");
        advance(hold).await;
        hold
    }

    pub fn safe_state_count(&self) -> usize {
        self.safe_states.load(Relaxed)
    }

    pub fn events(&self) -> Vec<EventKind> {
        self.recorder.kinds()
    }
}
