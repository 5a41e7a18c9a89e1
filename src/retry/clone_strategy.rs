//! How the retry loop clones a request and finds its token bucket.

use std::sync::Arc;

use super::throttle::{Bucket, Lookup};
use crate::service::dispatch::opaque_debug;

/// Clones requests of type `Req` for later attempts.
#[diagnostic::on_unimplemented(
    message = "the retry layer cannot repeat a `{Req}`",
    note = "derive `Clone` for the request, or use `RetryBudgetLayer::clone_request`"
)]
#[allow(unnameable_types, reason = "the trait is sealed")]
pub trait CloneStrategy<Req> {
    /// The [`RequestPolicy`](super::request_policy::RequestPolicy) of each call.
    type RequestPolicy;

    /// Returns a clone for the next attempt, or `None` if `request` must not be sent again.
    fn clone_request(&self, request: &Req) -> Option<Req>;

    /// Returns the token bucket of the request's key, or `None` to use the layer's shared bucket.
    #[inline]
    fn find_bucket(&self, _request: &mut Req, _lookup: Lookup) -> Option<Arc<Bucket>> {
        None
    }
}

/// A type parameter of the retry layer: requests are cloned with [`Clone`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CloneRequest;

#[diagnostic::do_not_recommend]
impl<Req: Clone> CloneStrategy<Req> for CloneRequest {
    type RequestPolicy = ();

    #[inline]
    fn clone_request(&self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}

type BucketHook<Req> = Arc<dyn Fn(&Req, Lookup) -> Option<Arc<Bucket>> + Send + Sync>;
type CloneHook<Req> = Arc<dyn Fn(&Req) -> Option<Req> + Send + Sync>;

/// A type parameter of the retry layer: user hooks clone a `Req` and select its token bucket.
pub struct RequestHooks<Req> {
    pub(super) clone_request: CloneHook<Req>,
    pub(super) find_bucket: Option<BucketHook<Req>>,
}

impl<Req> CloneStrategy<Req> for RequestHooks<Req> {
    type RequestPolicy = ();

    #[inline]
    fn clone_request(&self, request: &Req) -> Option<Req> {
        (self.clone_request)(request)
    }

    #[inline]
    fn find_bucket(&self, request: &mut Req, lookup: Lookup) -> Option<Arc<Bucket>> {
        self.find_bucket.as_ref()?(request, lookup)
    }
}

impl<Req> Clone for RequestHooks<Req> {
    fn clone(&self) -> Self {
        Self { clone_request: self.clone_request.clone(), find_bucket: self.find_bucket.clone() }
    }
}

opaque_debug!(RequestHooks<Req>);
