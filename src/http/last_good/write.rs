//! How a request with an unsafe method affects the stored responses of its resource.

use std::sync::Arc;

use http::request::Parts;

use super::cache::{Cache, OriginKind};
use super::pending_writes::Resource;
use crate::transport::last_good::Partition;

/// A guard for an in-flight write. While it exists, no cached response of its resource is served.
/// Dropping it evicts those responses, including any stored during the write, unless
/// `is_unprocessed` is set.
pub(super) struct CacheWrite {
    cache: Arc<Cache>,
    resource: Resource,
    /// A partition that is evicted with the resource. The write may be a login whose redirect sets
    /// a cookie and then returns to the same URL, fails or is cancelled. The layer cannot observe
    /// the cookie in any of those cases.
    partition: Option<Partition>,
    pub(super) is_unprocessed: bool,
}

impl CacheWrite {
    pub(super) fn begin(cache: Arc<Cache>, resource: Resource, request: &Parts) -> Self {
        cache.pending_writes.insert(&resource);
        let has_hidden_cookies = cache.origin_kind == OriginKind::ClientWithHiddenCookies;
        let partition =
            has_hidden_cookies.then(|| cache.settings.get_cookie_partition(request)).flatten();
        Self { cache, resource, partition, is_unprocessed: false }
    }
}

impl Drop for CacheWrite {
    fn drop(&mut self) {
        if !self.is_unprocessed {
            self.cache.evict_resource(&self.resource);
            self.partition.iter().for_each(|partition| self.cache.evict_partition(partition));
        }
        self.cache.pending_writes.remove(&self.resource);
    }
}
