//! Last-good for unary methods. Responses are cached by method, request message and identity.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::header::SET_COOKIE;
use http::{HeaderMap, HeaderName, Request, Response, Uri};
use tokio::task::coop;
use tonic::Code;
use tonic::body::Body;

use super::read_ahead::ReadAhead;
use super::status::{classify_code, classify_head, get_override, get_trailer_override, parse_code};
use crate::error::Error;
use crate::error::class::Class;
use crate::event::{Cause, Count, Emitter};
use crate::last_good::{Decision, LastGoodStore, SequenceNumber, StoreHandle};
use crate::service::wait_signal::poll_with_fallback;
use crate::time::Timestamp;
use crate::transport::config::ResponseHook;
use crate::transport::headers::join_field_values;
use crate::transport::headers::{copy_headers, estimate_header_bytes};
use crate::transport::last_good::{ENTRY_OVERHEAD, Partition};
use crate::transport::last_good::{LastGood, Stale};

/// The headers that select the encoding of the request or response. They are part of the cache key.
const REPRESENTATION: [&str; 4] =
    ["content-type", "grpc-encoding", "grpc-accept-encoding", "accept-language"];

/// The cached responses of one method on one channel.
pub(super) struct MethodCache {
    settings: LastGood,
    store: LastGoodStore<Key, Arc<CachedResponse>>,
    store_handle: Arc<StoreHandle>,
    events: Emitter,
    hook: ResponseHook<Code>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    uri: Uri,
    partition: Partition,
    representation: [Vec<u8>; 4],
    message: Vec<u8>,
}

struct CachedResponse {
    headers: HeaderMap,
    message: Vec<u8>,
    trailers: HeaderMap,
}

impl CachedResponse {
    fn to_stale_response(&self, stale: Stale) -> Response<Body> {
        let body = ReadAhead::from_parts(self.message.clone(), self.trailers.clone());
        let mut response = Response::new(Body::new(body));
        *response.headers_mut() = self.headers.clone();
        response.extensions_mut().insert(stale);
        response
    }
}

impl MethodCache {
    pub(super) fn new(settings: LastGood, events: Emitter, hook: ResponseHook<Code>) -> Self {
        let weigh = |key: &Key, cached_response: &Arc<CachedResponse>| {
            let fields = estimate_header_bytes(&cached_response.headers)
                + estimate_header_bytes(&cached_response.trailers);
            let key = key.representation.iter().chain([&key.message]).map(Vec::len).sum::<usize>()
                + key.partition.as_ref().map_or(0, Bytes::len);
            (ENTRY_OVERHEAD + key + fields + cached_response.message.len()) as u64
        };
        let store = LastGoodStore::weighted(settings.capacity, settings.max_total as u64, weigh);
        let store_handle = StoreHandle::attached(settings.ttl, vec![store.usage()], &events);
        let protocol = REPRESENTATION.into_iter().chain(["te", "grpc-timeout"]);
        Self {
            settings: protocol.map(HeaderName::from_static).fold(settings, LastGood::allow_header),
            store,
            store_handle,
            events,
            hook,
        }
    }

    /// Buffers the request body to compute the cache key, because a rejected call never reads it. A
    /// body that is not immediately complete is a stream, and bypasses the cache.
    pub(super) fn begin(
        self: &Arc<Self>,
        request: Request<Body>,
    ) -> (Request<Body>, Option<Box<CacheRead>>) {
        let (parts, body) = request.into_parts();
        let Some(partition) = self.settings.get_partition(&parts) else {
            self.events.count(Count::LastGoodBypass);
            return (Request::from_parts(parts, body), None);
        };
        let mut body = ReadAhead::new(body);
        // Once the task's cooperative budget is spent, even a complete message would be pending.
        let fill =
            coop::unconstrained(poll_fn(|cx| body.poll_fill(self.settings.max_response_bytes, cx)));
        let is_complete = pin!(fill).poll(&mut Context::from_waker(Waker::noop()));
        let read = (is_complete == Poll::Ready(true) && body.terminator.is_none()).then(|| {
            let representation = REPRESENTATION
                .map(|name| join_field_values(&parts.headers, &HeaderName::from_static(name)));
            let key = Key {
                uri: parts.uri.clone(),
                partition,
                representation,
                message: body.data.clone(),
            };
            Box::new(CacheRead {
                cache: self.clone(),
                key,
                call: self.store.begin_call(),
                pending_response: None,
            })
        });
        if read.is_none() {
            self.events.count(Count::LastGoodBypass);
        }
        (Request::from_parts(parts, Body::new(body)), read)
    }
}

/// The cache state of one cacheable call.
pub(super) struct CacheRead {
    cache: Arc<MethodCache>,
    key: Key,
    call: SequenceNumber,
    /// The response, withheld until its status is known. A unary caller waits for the status in any
    /// case.
    pending_response: Option<Response<ReadAhead>>,
}

type Outcome = Result<Response<Body>, Error>;

/// The result of a call that has ended, or whose response has exceeded the size limit.
pub(super) struct Completion {
    outcome: Outcome,
    class: Class,
    cached_response: Option<CachedResponse>,
}

impl CacheRead {
    /// Polls `call` for the head, and then the body for the status.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut call: impl FnMut(&mut Context<'_>) -> Poll<Outcome>,
    ) -> Poll<Completion> {
        let pending_response = match &mut self.pending_response {
            Some(pending_response) => pending_response,
            None => {
                let MethodCache { store, store_handle, .. } = &*self.cache;
                let find_fallback =
                    || store.get(&self.key, store_handle.ttl.get(), Timestamp::now()).is_some();
                let outcome = ready!(poll_with_fallback(|| call(cx), find_fallback));
                let class = match &outcome {
                    Ok(response) => match get_override(&self.cache.hook, response.headers()) {
                        Some(verdict) => verdict.class,
                        None => classify_head(response.status(), response.headers()),
                    },
                    Err(error) => error.class(),
                };
                match outcome {
                    Ok(response)
                        if class == Class::Success && parse_code(response.headers()).is_none() =>
                    {
                        self.pending_response.insert(response.map(ReadAhead::new))
                    }
                    outcome => {
                        return Poll::Ready(Completion { outcome, class, cached_response: None });
                    }
                }
            }
        };
        let ended = ready!(
            pending_response.body_mut().poll_fill(self.cache.settings.max_response_bytes, cx)
        );
        let response = std::mem::take(pending_response);
        let trailers =
            response.body().terminator.as_ref().and_then(|terminator| terminator.as_ref().ok());
        let code = trailers.and_then(parse_code);
        let class = match trailers.zip(code) {
            _ if !ended => Class::Success,
            Some((trailers, code)) => get_trailer_override(&self.cache.hook, trailers)
                .unwrap_or_else(|| classify_code(code)),
            None => Class::Transient,
        };
        // The hook may classify another status as `Success`, but only an OK response is cached.
        let trailers = trailers.filter(|_| code == Some(Code::Ok));
        let cached_response = trailers.map(|trailers| CachedResponse {
            headers: copy_headers(response.headers()),
            message: response.body().data.clone(),
            trailers: copy_headers(trailers),
        });
        Poll::Ready(Completion { outcome: Ok(response.map(Body::new)), class, cached_response })
    }

    /// Caches a successful response, evicts the cached response, or serves it in place of a
    /// failure.
    pub(super) fn finish(
        self,
        Completion { outcome, class, cached_response }: Completion,
    ) -> Outcome {
        let MethodCache { store, store_handle, events, .. } = &*self.cache;
        let now = Timestamp::now();
        let shareable = |cached_response: &CachedResponse| {
            [&cached_response.headers, &cached_response.trailers]
                .iter()
                .all(|fields| !fields.contains_key(SET_COOKIE))
        };
        let error = outcome.as_ref().err();
        match (Decision::from_outcome(class, error), cached_response.filter(shareable)) {
            (Decision::Store, Some(cached_response)) => {
                store.put(self.key, Arc::new(cached_response), self.call, now)
            }
            // A success that cannot be cached still supersedes the cached response.
            (Decision::Store | Decision::Invalidate, _) => {
                store.invalidate_at(&self.key, self.call)
            }
            (Decision::FallBack(fallback), _) => {
                let look_up = |cause| {
                    let (cached_response, age) =
                        store.get(&self.key, store_handle.ttl.get(), now)?;
                    Some((cached_response.to_stale_response(Stale { age, cause }), age))
                };
                let code =
                    outcome.as_ref().ok().and_then(|response| parse_code(response.headers()));
                let status = code.map(Cause::GrpcStatus);
                if let Some(stale) = fallback.serve_stored(events, error, status, look_up) {
                    return Ok(stale);
                }
            }
            (Decision::PassOn, _) => {}
        }
        outcome
    }
}
