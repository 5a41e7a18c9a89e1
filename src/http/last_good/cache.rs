//! The cached responses of one client, indexed by partition, resource, cache key and variant.
//!
//! Three kinds of eviction must work without a scan: a write evicts a resource for all cache keys,
//! a rejection evicts all variants of one cache key, and a new cookie evicts all resources of one
//! partition. Each of those levels therefore has an index whose entries hold the first valid call
//! number. Eviction removes the index entry, after which its responses are never served. Removing
//! an index entry for capacity has the same effect, which is safe.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use http::header::HOST;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Uri, Version};
use parking_lot::Mutex;

use super::pending_writes::{PendingWrites, Resource};
use super::rules::Ages;
use crate::event::Emitter;
use crate::last_good::{LastGoodStore, SequenceNumber, StoreHandle};
use crate::service::origin::origin;
use crate::time::Timestamp;
use crate::transport::body::BufferedBody;
use crate::transport::byte_budget::ByteBudget;
use crate::transport::headers::{FieldValues, estimate_header_bytes, join_field_values};
use crate::transport::last_good::{ENTRY_OVERHEAD, LastGood, Partition};

/// Returns the resource of a request. The host is in the URI over HTTP/2, and in the `Host` header
/// over HTTP/1.1. That header has no scheme, so the resource omits the scheme and both default
/// ports.
pub(super) fn get_resource(uri: &Uri, headers: &HeaderMap) -> Resource {
    let from_header = || Some(origin(&Uri::try_from(headers.get(HOST)?.as_bytes()).ok()?));
    let origin = uri.host().map(|_| origin(uri)).or_else(from_header).unwrap_or_default();
    let host = origin.split_once("://").map_or(&*origin, |(_, host)| host);
    let host = host.strip_suffix(":80").or_else(|| host.strip_suffix(":443")).unwrap_or(host);
    let query = uri.query().map(|query| ["?", query]).unwrap_or_default();
    [host, uri.path(), query[0], query[1]].concat().into()
}

/// A resource together with every request property that identifies the caller.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct CacheKey {
    pub(super) resource: Resource,
    pub(super) partition: Partition,
    origin: String,
    user_info: Option<Box<str>>,
    host: FieldValues,
}

impl CacheKey {
    pub(super) fn new(request: &Parts, uri: &Uri, partition: Partition) -> Self {
        let resource = get_resource(uri, &request.headers);
        let origin = origin(uri);
        let user_info =
            request.uri.authority().and_then(|authority| authority.as_str().rsplit_once('@'));
        let user_info = user_info.map(|(user_info, _host)| user_info.into());
        let host = join_field_values(&request.headers, &HOST);
        Self { resource, partition, origin, user_info, host }
    }

    fn estimate_bytes(&self) -> usize {
        let identity = self.partition.as_ref().map_or(0, |identity| identity.len());
        let user_info = self.user_info.as_ref().map_or(0, |user_info| user_info.len());
        let uri = self.origin.len() + self.resource.len();
        ENTRY_OVERHEAD + uri + identity + user_info + self.host.len()
    }
}

type Variant = (Arc<CacheKey>, Vec<(HeaderName, FieldValues)>);

fn get_variant(cache_key: &Arc<CacheKey>, vary: &[HeaderName], request: &HeaderMap) -> Variant {
    (
        cache_key.clone(),
        vary.iter().map(|name| (name.clone(), join_field_values(request, name))).collect(),
    )
}

pub(super) struct CachedResponse {
    pub(super) call: SequenceNumber,
    pub(super) version: Version,
    pub(super) headers: HeaderMap,
    pub(super) body: BufferedBody,
    pub(super) ages: Ages,
}

/// Determines which responses under an index key may be served.
#[derive(Clone)]
struct IndexEntry<D> {
    /// The earliest call whose response may be served.
    from: SequenceNumber,
    /// The latest call that stored a response.
    newest: SequenceNumber,
    /// A value that all valid responses share, such as the header names in `Vary`.
    detail: D,
}

struct Index<K, D> {
    entries: LastGoodStore<K, IndexEntry<D>>,
    /// Serializes read-modify-write updates, which could otherwise undo a concurrent eviction.
    update_lock: Mutex<()>,
}

impl<K: Hash + Eq + Clone, D: Clone + PartialEq> Index<K, D> {
    fn new(entries: LastGoodStore<K, IndexEntry<D>>) -> Self {
        Self { entries, update_lock: Mutex::new(()) }
    }

    fn get(&self, key: &K, now: Timestamp) -> Option<IndexEntry<D>> {
        self.entries.get(key, Duration::MAX, now).map(|(entry, _)| entry)
    }

    fn record_response(&self, key: K, detail: D, call: SequenceNumber, now: Timestamp) {
        let _guard = self.update_lock.lock();
        let from = match self.get(&key, now) {
            Some(known) if known.detail == detail => known.from,
            Some(_) => call,
            None => self.entries.get_min_sequence(&key),
        };
        self.entries.put(key, IndexEntry { from, newest: call, detail }, call, now);
    }

    /// Invalidates the responses of all calls before `call`.
    fn evict(&self, key: &K, call: SequenceNumber) {
        let now = Timestamp::now();
        let _guard = self.update_lock.lock();
        self.entries.invalidate_at(key, call);
        // The entry remains if a later call has updated it. Advance `from`, so that responses of
        // earlier calls are still invalidated.
        if let Some(mut valid) = self.get(key, now) {
            valid.from = valid.from.max(call);
            let newest = valid.newest;
            self.entries.put(key.clone(), valid, newest, now);
        }
    }
}

/// The kind of service that produces the responses of a cache.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::http) enum OriginKind {
    /// A server's handlers: there is no connection that could truncate a body, and no cookie jar.
    Handler,
    /// A client that may have a cookie jar, which stores only cookies that the layer sees too.
    Client,
    /// A client that may store cookies from the redirects that it follows.
    ClientWithHiddenCookies,
}

pub(super) struct Cache {
    pub(super) settings: LastGood,
    /// The memory budget for responses that are still being received.
    pub(super) capture_budget: ByteBudget,
    pub(super) origin_kind: OriginKind,
    pub(super) pending_writes: PendingWrites,
    partitions: Index<Partition, ()>,
    resources: Index<Resource, ()>,
    cache_keys: Index<Arc<CacheKey>, Arc<[HeaderName]>>,
    responses: LastGoodStore<Variant, Arc<CachedResponse>>,
    store_handle: Arc<StoreHandle>,
}

impl Cache {
    pub(super) fn new(settings: LastGood, events: &Emitter, origin_kind: OriginKind) -> Self {
        let capacity = settings.capacity;
        let total = settings.max_total as u64;
        let resource = |key: &Resource, _: &_| (ENTRY_OVERHEAD + key.len()) as u64;
        let cache_key = |key: &Arc<CacheKey>, valid: &IndexEntry<Arc<[HeaderName]>>| {
            valid
                .detail
                .iter()
                .map(|name| size_of_val(name) + name.as_str().len())
                .fold(key.estimate_bytes(), |a, b| a + b) as u64
        };
        let cached_response =
            |(cache_key, fields): &Variant, cached_response: &Arc<CachedResponse>| {
                let fields: usize =
                    fields.iter().map(|field| size_of_val(field) + field.1.len()).sum();
                let headers: usize = cached_response
                    .body
                    .trailers
                    .iter()
                    .chain([&cached_response.headers])
                    .map(estimate_header_bytes)
                    .sum();
                (cache_key.estimate_bytes() + fields + headers + cached_response.body.data.len())
                    as u64
            };
        let partition = |key: &Partition, _: &_| {
            (ENTRY_OVERHEAD + key.as_ref().map_or(0, |identity| identity.len())) as u64
        };
        let partitions = LastGoodStore::weighted(capacity, total, partition);
        let resources = LastGoodStore::weighted(capacity, total, resource);
        let cache_keys = LastGoodStore::weighted(capacity, total, cache_key);
        let responses = LastGoodStore::weighted(capacity, total, cached_response);
        let stores =
            vec![responses.usage(), partitions.usage(), resources.usage(), cache_keys.usage()];
        Self {
            capture_budget: ByteBudget::new(settings.max_total),
            store_handle: StoreHandle::attached(settings.ttl, stores, events),
            origin_kind,
            pending_writes: PendingWrites::default(),
            partitions: Index::new(partitions),
            resources: Index::new(resources),
            cache_keys: Index::new(cache_keys),
            responses,
            settings,
        }
    }

    pub(super) fn begin_call(&self) -> SequenceNumber {
        self.responses.begin_call()
    }

    pub(super) fn put(
        &self,
        cache_key: &Arc<CacheKey>,
        vary: &[HeaderName],
        request: &HeaderMap,
        cached_response: CachedResponse,
        received_at: Timestamp,
    ) {
        let call = cached_response.call;
        self.partitions.record_response(cache_key.partition.clone(), (), call, received_at);
        self.resources.record_response(cache_key.resource.clone(), (), call, received_at);
        self.cache_keys.record_response(cache_key.clone(), vary.into(), call, received_at);
        self.responses.put(
            get_variant(cache_key, vary, request),
            Arc::new(cached_response),
            call,
            received_at,
        );
    }

    /// Returns the cached response for `request`, and the time since it was stored.
    pub(super) fn get(
        &self,
        cache_key: &Arc<CacheKey>,
        request: &HeaderMap,
        now: Timestamp,
    ) -> Option<(Arc<CachedResponse>, Duration)> {
        if self.pending_writes.contains(&cache_key.resource) {
            return None;
        }
        let partition = self.partitions.get(&cache_key.partition, now)?;
        let resource = self.resources.get(&cache_key.resource, now)?;
        let IndexEntry { from, detail: vary, .. } = self.cache_keys.get(cache_key, now)?;
        let found = self.responses.get(
            &get_variant(cache_key, &vary, request),
            self.store_handle.ttl.get(),
            now,
        );
        found.filter(|(cached_response, _)| {
            cached_response.call >= from.max(resource.from).max(partition.from)
        })
    }

    pub(super) fn evict_cache_key(&self, cache_key: &Arc<CacheKey>, call: SequenceNumber) {
        self.cache_keys.evict(cache_key, call);
    }

    pub(super) fn evict_partition(&self, partition: &Partition) {
        self.partitions.evict(partition, self.begin_call());
    }

    pub(super) fn evict_resource(&self, resource: &Resource) {
        self.resources.evict(resource, self.begin_call());
    }
}
