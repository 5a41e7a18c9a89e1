//! The retry layer, in paused time.

#[path = "../common/mod.rs"]
mod common;

mod attempts;
mod backoff;
mod deadline;
mod events;
mod hedging;
mod network;
mod requests;
mod server_delay;
mod settings;
mod throttle;

use std::time::Duration;

use tokio::time::Instant;
use tower::Layer;
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::{Error, RetryBudget, RetryBudgetLayer, RetryService};

/// Creates a retry layer that classifies each fault by its scripted class.
fn create_layer(budget: RetryBudget) -> RetryBudgetLayer {
    RetryBudgetLayer::new(budget).classify_error(Fault::verdict)
}

fn create_service(
    budget: RetryBudget,
    steps: impl IntoIterator<Item = Step<()>>,
) -> (RetryService<Script<()>>, Script<()>) {
    let script = Script::new(steps);
    (create_layer(budget).layer(script.clone()), script)
}

/// The result and timing of one completed call.
struct CallResult {
    outcome: Result<(), Error>,
    /// The start time of each attempt, in milliseconds.
    attempts: Vec<u128>,
    elapsed: Duration,
}

impl CallResult {
    #[track_caller]
    fn error(&self) -> &Error {
        self.outcome.as_ref().unwrap_err()
    }
}

async fn run_call(budget: RetryBudget, steps: impl IntoIterator<Item = Step<()>>) -> CallResult {
    let (service, script) = create_service(budget, steps);
    let start = Instant::now();
    let outcome = common::call(&service).await;
    assert_eq!(script.in_flight(), 0, "an attempt outlived its call");
    CallResult { outcome, attempts: common::get_call_millis(&script), elapsed: start.elapsed() }
}
