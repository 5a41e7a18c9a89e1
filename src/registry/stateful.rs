//! The trait of the types that a state file or a fleet accepts.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::register::Register;
use crate::{CircuitBreaker, CircuitBreakers, FailureHandler, Key};

/// A component whose state can be persisted or replicated: a breaker, keyed breakers, a failure
/// handler, a pipeline, an HTTP or gRPC layer, or a scheduler.
#[diagnostic::on_unimplemented(
    message = "the state of `{Self}` cannot be persisted or replicated",
    note = "pass a breaker or a failure handler itself, not its layer",
    note = "the keys of `CircuitBreakers` must implement `Serialize` and `Deserialize`"
)]
pub trait Stateful: Register {
    #[doc(hidden)]
    type Key: Key + Serialize + DeserializeOwned;

    #[doc(hidden)]
    #[cfg(feature = "redis")]
    fn has_origin_keys(&self) -> bool {
        false
    }

    #[doc(hidden)]
    #[cfg(feature = "cycle")]
    fn scheduler(&self) -> Option<&crate::cycle::Scheduler> {
        None
    }
}

impl Stateful for CircuitBreaker {
    type Key = ();
}

impl<K: Key + Serialize + DeserializeOwned> Stateful for CircuitBreakers<K> {
    type Key = K;
}

impl Stateful for crate::Pipeline {
    type Key = ();
}

impl Stateful for FailureHandler {
    type Key = ();
}

#[cfg(feature = "http")]
impl<T: Clone> Stateful for crate::http::HttpLayer<T> {
    type Key = String;

    #[cfg(feature = "redis")]
    fn has_origin_keys(&self) -> bool {
        self.key_by.is_origin()
    }
}

#[cfg(feature = "reqwest")]
impl Stateful for crate::http::ReqwestLayer {
    type Key = String;

    #[cfg(feature = "redis")]
    fn has_origin_keys(&self) -> bool {
        self.layer.has_origin_keys()
    }
}

#[cfg(feature = "axum")]
impl Stateful for crate::http::AxumLayer {
    type Key = String;
}

#[cfg(feature = "grpc")]
impl Stateful for crate::grpc::GrpcLayer {
    type Key = String;
}

#[cfg(feature = "cycle")]
impl Stateful for crate::cycle::Scheduler {
    type Key = ();

    fn scheduler(&self) -> Option<&Self> {
        Some(self)
    }
}
