use std::time::Duration;

use crate::classify::AsResponse;
use crate::error::ErrorKind;

/// A response together with its origin: the inner service, the store or the last resort.
///
/// `Served` does not implement `Deref`, so that a stale value is not used by accident.
///
/// ```
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_ballast::{ErrorKind, LastGoodLayer};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let service = ServiceBuilder::new()
///     .layer(LastGoodLayer::latest().or_value(0))
///     .service_fn(|()| async { Err::<u32, _>("connection refused") });
///
/// let served = service.oneshot(()).await?;
/// assert!(served.is_last_resort());
/// assert_eq!(served.cause(), Some(ErrorKind::Inner));
/// assert_eq!(served.into_inner(), 0);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Served<T> {
    value: T,
    origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Service,
    Store { age: Duration, cause: ErrorKind },
    LastResort { cause: ErrorKind },
}

impl<T> Served<T> {
    #[inline]
    pub(crate) fn fresh(value: T) -> Self {
        Self { value, origin: Origin::Service }
    }

    pub(crate) fn stored(value: T, age: Duration, cause: ErrorKind) -> Self {
        Self { value, origin: Origin::Store { age, cause } }
    }

    pub(super) fn last_resort(value: T, cause: ErrorKind) -> Self {
        Self { value, origin: Origin::LastResort { cause } }
    }

    /// Returns whether the call failed and the value comes from the store or the last resort.
    pub fn is_stale(&self) -> bool {
        self.origin != Origin::Service
    }

    /// Returns whether the value comes from the last resort.
    pub fn is_last_resort(&self) -> bool {
        matches!(self.origin, Origin::LastResort { .. })
    }

    /// Returns the time since the value was stored, or zero if it does not come from the store.
    pub fn age(&self) -> Duration {
        match self.origin {
            Origin::Store { age, .. } => age,
            _ => Duration::ZERO,
        }
    }

    /// Returns the kind of the failure that a stale value replaces, or `None` for a fresh value. A
    /// response that was classified as a failure has the kind [`ErrorKind::Inner`].
    pub fn cause(&self) -> Option<ErrorKind> {
        match self.origin {
            Origin::Service => None,
            Origin::Store { cause, .. } | Origin::LastResort { cause } => Some(cause),
        }
    }

    /// Returns a reference to the value, whether it is fresh or stale.
    pub fn get(&self) -> &T {
        &self.value
    }

    /// Returns the value, whether it is fresh or stale.
    pub fn into_inner(self) -> T {
        self.value
    }

    /// Applies `transform` to the value, and preserves its origin, age and cause.
    pub fn map<U>(self, transform: impl FnOnce(T) -> U) -> Served<U> {
        Served { value: transform(self.value), origin: self.origin }
    }
}

/// Allows the same response hook on the layers inside and outside a last-good layer.
impl<T> AsResponse<Served<T>> for T {
    #[inline]
    fn as_response(served: &Served<T>) -> Option<&T> {
        Some(&served.value)
    }
}
