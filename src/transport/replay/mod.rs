//! A request body that can be sent again.

mod chunker;
mod frames;
mod recording;
mod usage;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Request;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use self::chunker::Chunker;
pub(crate) use self::chunker::SMALL_CHUNK_BYTES;
use self::recording::{Position, Recording};
pub(crate) use self::usage::BodyUsage;
use super::byte_budget::ByteBudget;
use super::upload::Upload;
use crate::error::BoxError;
use crate::time::Timestamp;

/// The limits on request bodies that are buffered for retries. A request that exceeds a limit is
/// sent unchanged and is not retried.
///
/// ```
/// use tower_ballast::http::{HttpLayer, ReplayLimits};
///
/// // Retry uploads of up to 8 MiB.
/// let limits = ReplayLimits { per_request: 8 << 20, ..ReplayLimits::default() };
/// let layer = HttpLayer::new().replay_limits(limits);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplayLimits {
    /// The maximum bytes for one request. The default is 1 MiB. A request is also limited to 16,384
    /// frames.
    pub per_request: usize,
    /// The maximum bytes of memory for all requests through one layer. The default is 64 MiB.
    pub total: usize,
}

impl Default for ReplayLimits {
    fn default() -> Self {
        Self { per_request: 1 << 20, total: 64 << 20 }
    }
}

/// Makes bodies replayable, within [`ReplayLimits`].
#[derive(Clone, Debug)]
pub(crate) struct Recorder {
    per_request: usize,
    total: ByteBudget,
}

impl Recorder {
    pub(crate) fn new(limits: ReplayLimits) -> Self {
        Self { per_request: limits.per_request, total: ByteBudget::new(limits.total) }
    }

    /// Wraps the body of `request` in a [`Replay`]. If `keeps_frames` is false, nothing is
    /// buffered, so another attempt is possible only until data has been read.
    pub(crate) fn record<B: Body>(
        &self,
        mut request: Request<B>,
        keeps_frames: bool,
    ) -> Request<Replay<B>> {
        let upload = request.extensions_mut().remove::<Arc<Upload>>();
        let limit = if keeps_frames { self.per_request } else { 0 };
        request.map(|body| {
            let cursor = (!body.is_end_stream()).then(|| {
                let recording =
                    Recording::new(body, upload.unwrap_or_default(), limit, self.total.lease());
                Cursor::new(Arc::new(Mutex::new(recording)))
            });
            Replay { cursor, usage: None }
        })
    }
}

/// The request body that the wrapped client receives: a `B` that is buffered as it streams.
///
/// It has the size hint, frames and trailers of the original body, except that frames above 64 KiB
/// may be split. When a retry starts, the body of the earlier attempt fails.
pub struct Replay<B> {
    /// `None` for an empty body.
    cursor: Option<Cursor<B>>,
    usage: Option<Arc<BodyUsage>>,
}

/// The read state of one attempt in a recording.
struct Cursor<B> {
    buffer: SharedBuffer<B>,
    position: Position,
    chunker: Chunker,
}

impl<B> Cursor<B> {
    fn new(buffer: SharedBuffer<B>) -> Self {
        let position = buffer.lock().open_cursor();
        Self { buffer, position, chunker: Chunker::default() }
    }
}

impl<B> Drop for Cursor<B> {
    fn drop(&mut self) {
        self.buffer.lock().close_cursor(&self.position);
    }
}

/// The recording that all attempts of one request share.
type SharedBuffer<B> = Arc<Mutex<Recording<B>>>;

impl<B> Replay<B> {
    /// `None` for an empty body.
    pub(crate) fn upload(&self) -> Option<Arc<Upload>> {
        self.cursor.as_ref().map(|cursor| cursor.buffer.lock().upload.clone())
    }

    /// Returns whether the original body was empty. Unlike `is_end_stream`, it records no usage.
    #[cfg(feature = "axum")]
    pub(crate) fn is_empty(&self) -> bool {
        self.cursor.is_none()
    }

    /// Starts to track what the client does with this attempt's body.
    pub(crate) fn track_usage(&mut self) -> Arc<BodyUsage> {
        self.usage.insert(Arc::default()).clone()
    }

    /// Returns a copy of `request` whose body starts at the first frame.
    pub(crate) fn rewind(request: &Request<Self>) -> Request<Self> {
        let cursor =
            request.body().cursor.as_ref().map(|cursor| Cursor::new(cursor.buffer.clone()));
        let mut copy = Request::new(Self { cursor, usage: None });
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.uri().clone();
        *copy.version_mut() = request.version();
        *copy.headers_mut() = request.headers().clone();
        // A map that has become empty would still be allocated again.
        if !request.extensions().is_empty() {
            *copy.extensions_mut() = request.extensions().clone();
        }
        copy
    }

    /// Fails the bodies of earlier attempts. Returns `false`, with no effect, if this attempt can
    /// no longer read the body, as when another attempt has read past the buffer limit.
    pub(crate) fn claim_body(&self) -> bool {
        self.cursor.as_ref().is_none_or(|cursor| cursor.buffer.lock().claim_body(&cursor.position))
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for Replay<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.usage.iter().for_each(|usage| usage.polled.set(true));
        let Some(Cursor { buffer, position, chunker }) = &mut self.get_mut().cursor else {
            return Poll::Ready(None);
        };
        let mut recording = buffer.lock();
        recording.ensure_active(position)?;
        if chunker.remainder.is_empty() {
            match ready!(recording.poll_next(position, cx)?).map(Frame::into_data) {
                Some(Ok(data)) => chunker.remainder = data,
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            }
        }
        let now = Timestamp::now();
        recording.upload.progressed_at.store(now);
        Poll::Ready(Some(Ok(Frame::data(chunker.take_chunk(now)))))
    }

    fn is_end_stream(&self) -> bool {
        let has_ended = self.cursor.as_ref().is_none_or(|Cursor { buffer, position, chunker }| {
            chunker.remainder.is_empty() && buffer.lock().is_end_position(position)
        });
        if has_ended {
            self.usage.iter().for_each(|usage| usage.reported_empty.set(true));
        }
        has_ended
    }

    fn size_hint(&self) -> SizeHint {
        self.usage.iter().for_each(|usage| usage.size_requested.set(true));
        let Some(Cursor { buffer, position, chunker }) = &self.cursor else {
            return SizeHint::with_exact(0);
        };
        buffer.lock().get_remaining_size(position, chunker.remainder.len() as u64)
    }
}

impl<B> Default for Replay<B> {
    /// Returns an empty body.
    fn default() -> Self {
        Self { cursor: None, usage: None }
    }
}

impl<B> fmt::Debug for Replay<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").finish_non_exhaustive()
    }
}
