//! A scripted tonic server, its client, and shared layer configurations.

mod client;
mod codec;
pub mod raw;
mod server;

use std::error::Error as _;
use std::time::Duration;

pub use client::{Client, GET, KINDS, Kind, request};
use futures_util::{Stream, StreamExt, stream};
pub use server::{Server, Step, fail, hang, pushback, respond};
use tonic::Status;
use tower_ballast::grpc::GrpcLayer;
use tower_ballast::retry::RetryBudgetBuilder;
use tower_ballast::{Error, RetryBudget};

use crate::common::{ms, threshold_3_config};

/// Allows three attempts with a backoff of `backoff_millis` and no deadline.
pub fn three_attempt_budget(backoff_millis: u64) -> RetryBudgetBuilder {
    RetryBudget::builder().max_attempts(3).backoff(ms(backoff_millis)).deadline(Duration::MAX)
}

/// Creates a layer in which no method is marked idempotent.
pub fn create_layer() -> GrpcLayer {
    GrpcLayer::new()
        .retry_budget(three_attempt_budget(1).build().unwrap())
        .breaker_config(threshold_3_config().build().unwrap())
}

/// Creates a layer in which every method of the test service is marked idempotent.
pub fn create_idempotent_layer(budget: RetryBudgetBuilder) -> GrpcLayer {
    create_layer().retry_budget(budget.build().unwrap()).idempotent("/test.Echo/")
}

/// Creates a layer from a service config that has `method_fields` in the entry for the test service
/// and `root_fields` at the top level.
pub fn create_configured_layer(method_fields: &str, root_fields: &str) -> GrpcLayer {
    let name = r#""name": [{"service": "test.Echo"}]"#;
    let json = format!(r#"{{"methodConfig": [{{{name}, {method_fields}}}]{root_fields}}}"#);
    GrpcLayer::from_service_config(json).unwrap()
}

/// Returns the `tower_ballast::Error` that is the source of `status`.
pub fn get_source_error(status: &Status) -> &Error {
    status.source().and_then(|source| source.downcast_ref()).expect("the layer made this status")
}

/// Creates a request stream that yields "a" immediately and "b" after `millis`.
pub fn create_delayed_stream(millis: u64) -> impl Stream<Item = String> {
    let later = stream::once(tokio::time::sleep(ms(millis))).map(|()| "b".into());
    stream::iter(["a".into()]).chain(later)
}
