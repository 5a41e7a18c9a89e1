//! The trait of the types that can be registered.

use std::hash::Hash;

#[cfg(any(feature = "serde", feature = "health"))]
use crate::event::SettingsSchema;
use crate::event::{Emitter, Event, Subscription};
use crate::{CircuitBreaker, CircuitBreakers, FailureHandler, LastGoodLayer, RetryBudgetLayer};

/// A type that [`Registry::register`](super::Registry::register) accepts. See
/// [`component`](crate::component) for how to implement it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be registered",
    note = "register a breaker or a failure handler itself, not its layer, and a layer, not its service"
)]
pub trait Register {
    /// Returns the emitter through which a registry finds the events and components of `self`.
    fn events(&self) -> &Emitter;

    /// Calls `listener` for each event, as `subscribe` does, until the result is dropped.
    fn subscribe_scoped(
        &self,
        listener: impl Fn(&Event<'_>) + Send + Sync + 'static,
    ) -> Subscription
    where
        Self: Sized,
    {
        self.events().subscribe_scoped(listener)
    }

    #[doc(hidden)]
    #[cfg(any(feature = "serde", feature = "health"))]
    fn settings_schema(&self) -> Option<SettingsSchema> {
        None
    }
}

macro_rules! register {
    ($($(#[$cfg:meta])* [$($generics:tt)*] $type:ty: |$receiver:ident| $events:expr $(, $schema:expr)?;)+) => {$(
        $(#[$cfg])*
        impl<$($generics)*> Register for $type {
            fn events(&self) -> &Emitter {
                let $receiver = self;
                $events
            }

            $(
                #[cfg(any(feature = "serde", feature = "health"))]
                fn settings_schema(&self) -> Option<SettingsSchema> {
                    let $receiver = self;
                    Some($schema)
                }
            )?
        }
    )+};
}

register! {
    [] CircuitBreaker: |breaker| &breaker.0.events;
    [K] CircuitBreakers<K>: |breakers| &breakers.0.events;
    [] crate::RateLimiter: |limiter| &limiter.0.events;
    [] crate::AdaptiveLimit: |limiter| &limiter.0.events;
    [E] crate::EndpointPool<E>: |pool| pool.emitter();
    [] crate::Pipeline: |pipeline| pipeline.emitter();
    [] FailureHandler: |handler| &handler.0.events;
    [R: ?Sized, Q] RetryBudgetLayer<R, Q>: |layer| layer.events();
    [Req, K: Hash + Eq, Res] LastGoodLayer<Req, K, Res>: |_layer| _layer.events(), SettingsSchema::STORES;
    #[cfg(feature = "http")]
    [T: Clone] crate::http::HttpLayer<T>: |layer| &layer.events, layer.settings_schema();
    #[cfg(feature = "reqwest")]
    [] crate::http::ReqwestLayer: |layer| &layer.layer.events, layer.layer.settings_schema();
    #[cfg(feature = "axum")]
    [] crate::http::AxumLayer: |layer| layer.events();
    #[cfg(feature = "grpc")]
    [] crate::grpc::GrpcLayer: |layer| &layer.events, layer.settings_schema();
    #[cfg(feature = "cycle")]
    [] crate::cycle::Scheduler: |scheduler| scheduler.events();
}
