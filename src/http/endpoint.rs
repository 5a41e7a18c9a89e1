//! The key that selects the breaker and the throttle of a request.

use std::fmt;
use std::mem::swap;
use std::sync::Arc;

use http::Request;
use http::request::Parts;
use http::uri::Authority;

use crate::limit::{Keys, Selector, hash_key};
use crate::service::origin::origin;
use crate::transport::limit_keys::compute_keys;

type KeyHook = Arc<dyn Fn(&Parts) -> String + Send + Sync>;

/// The function that computes the key of a request. The default is [`origin`].
#[derive(Clone, Default)]
#[allow(unnameable_types, reason = "users name it through an associated type")]
pub struct KeyBy(Option<KeyHook>);

impl fmt::Debug for KeyBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "custom" } else { "origin" })
    }
}

impl KeyBy {
    pub(crate) fn from_hook(key: impl Fn(&Parts) -> String + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(key)))
    }

    #[cfg(any(feature = "axum", feature = "health", feature = "redis", feature = "serde"))]
    pub(crate) fn is_origin(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn get_key<B>(&self, request: &mut Request<B>) -> String {
        let Some(hook) = &self.0 else { return origin(request.uri()) };
        // `Request` cannot be borrowed as `&Parts`, so swap the fields into a temporary and back.
        let (mut parts, ()) = Request::new(()).into_parts();
        swap_head(request, &mut parts);
        let key = hook(&parts);
        swap_head(request, &mut parts);
        key
    }
}

impl<B> Selector<Request<B>> for KeyBy {
    #[inline]
    fn get_keys(&self, request: &mut Request<B>) -> Keys {
        let destination = match self.0 {
            Some(_) => hash_key(self.get_key(request)),
            None => hash_key(request.uri().authority().map(Authority::as_str)),
        };
        compute_keys(request, destination, false)
    }

    fn describe_key(&self, request: &mut Request<B>) -> Option<String> {
        Some(self.get_key(request))
    }
}

fn swap_head<B>(request: &mut Request<B>, parts: &mut Parts) {
    swap(request.method_mut(), &mut parts.method);
    swap(request.uri_mut(), &mut parts.uri);
    swap(request.version_mut(), &mut parts.version);
    swap(request.headers_mut(), &mut parts.headers);
    swap(request.extensions_mut(), &mut parts.extensions);
}
