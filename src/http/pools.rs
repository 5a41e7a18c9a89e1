//! Sends the requests for an origin to the endpoints of a pool.

use std::sync::Arc;

use http::{Request, Uri};

use crate::error::config::ConfigError;
use crate::pool::{EndpointPool, PoolRouter};
use crate::service::origin::{origin, parse_origin};

/// The pools of a layer, each with the origin that it serves.
#[derive(Clone, Debug, Default)]
pub(super) struct Pools(Option<Arc<[PoolEntry]>>);

type PoolEntry = (String, EndpointPool<Uri>);

impl Pools {
    /// Adds `pool` for `origin_text`, in place of any earlier pool for that origin.
    pub(super) fn insert(
        &mut self,
        origin_text: &str,
        pool: EndpointPool<Uri>,
    ) -> Result<(), ConfigError> {
        let key = parse_origin(origin_text)?;
        if let Some(name) = pool.find_endpoint_name(|uri| !is_base_uri(uri)) {
            let reason = format_args!("`{name}` must have a host and no query");
            return Err(ConfigError::new("endpoints", reason));
        }
        let others =
            self.0.iter().flat_map(|pools| pools.iter()).filter(|(other, _)| *other != key);
        self.0 =
            Some(others.cloned().collect::<Vec<_>>().into_iter().chain([(key, pool)]).collect());
        Ok(())
    }

    /// Returns the router of a call to `uri`, if a pool serves its origin.
    #[inline]
    pub(super) fn create_router(
        &self,
        uri: &Uri,
        is_repeatable: bool,
    ) -> Option<Box<PoolRouter<Uri>>> {
        let pools = self.0.as_ref()?;
        let key = origin(uri);
        let (_, pool) = pools.iter().find(|(origin, _)| *origin == key)?;
        Some(Box::new(PoolRouter::new(pool, is_repeatable)))
    }
}

fn is_base_uri(uri: &Uri) -> bool {
    uri.authority().is_some() && uri.query().is_none()
}

/// Gives `request` the scheme and authority of `endpoint`, and prefixes its path with the endpoint's.
/// An endpoint without a scheme keeps that of `request`. If the result is not a valid URI, the
/// request gets one that every client refuses.
pub(super) fn redirect_to<B>(request: &mut Request<B>, endpoint: &Uri) {
    let mut parts = endpoint.clone().into_parts();
    let uri = request.uri();
    parts.scheme = parts.scheme.or_else(|| uri.scheme().cloned());
    parts.path_and_query = match endpoint.path().trim_end_matches('/') {
        "" => uri.path_and_query().cloned(),
        // Unlike `as_str`, `Display` writes an empty path as `/`.
        prefix => uri.path_and_query().and_then(|target| format!("{prefix}{target}").parse().ok()),
    };
    *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
}
