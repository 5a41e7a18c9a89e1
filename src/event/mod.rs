//! Events, and how they reach subscribers, logs and registries.

mod bus;
#[cfg(feature = "metrics")]
mod call_sink;
mod cause;
mod components;
mod counts;
mod coverage;
mod emitter;
mod kind;
#[cfg(feature = "metrics")]
mod latency;
mod log;
#[cfg(all(test, ballast_loom))]
mod models;
#[cfg(any(feature = "serde", feature = "health"))]
mod schema;
mod subscription;

pub(crate) use self::bus::{EventBus, RegistrySink};
#[cfg(feature = "metrics")]
pub(crate) use self::call_sink::CallSink;
pub(crate) use self::cause::{Cause, format_cause};
pub(crate) use self::components::{LabeledComponents, filter_by_type, is_alive, push_and_prune};
pub(crate) use self::counts::Count;
#[cfg(feature = "health")]
pub(crate) use self::counts::{Counts, Totals};
pub use self::coverage::Coverage;
pub use self::emitter::Emitter;
pub use self::kind::{Event, EventKind, GiveUpReason};
#[cfg(feature = "metrics")]
pub(crate) use self::latency::LatencyBuckets;
#[cfg(feature = "cycle")]
pub(crate) use self::log::{LogPermit, LogRateLimiter};
#[cfg(all(any(feature = "serde", feature = "health"), feature = "http"))]
pub(crate) use self::schema::KeyValidator;
#[cfg(any(feature = "serde", feature = "health"))]
pub use self::schema::SettingsSchema;
pub use self::subscription::Subscription;
