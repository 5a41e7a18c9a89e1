//! Detection of reqwest's `cookies` feature.

use std::any::TypeId;

use reqwest::ClientBuilder;

/// With the feature, the inherent method `cookie_store` takes precedence over this one.
#[allow(dead_code, reason = "unused if the feature is enabled")]
trait MissingCookieStore: Sized {
    fn cookie_store(self, _enable: bool) {}
}

impl MissingCookieStore for ClientBuilder {}

/// Returns whether reqwest's `cookies` feature is enabled. If not, no client has a cookie jar.
pub(in crate::http) fn has_cookie_support() -> bool {
    fn returns_builder<T: 'static>(_method: fn(ClientBuilder, bool) -> T) -> bool {
        TypeId::of::<T>() == TypeId::of::<ClientBuilder>()
    }
    returns_builder(ClientBuilder::cookie_store)
}
