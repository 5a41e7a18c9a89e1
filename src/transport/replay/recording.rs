//! The buffered frames of a request body, and the source of the remaining frames.
//!
//! The attempt that has read the most polls the source and buffers each frame for the other
//! attempts. Collecting the body first would be simpler, but would hang on a stream that stays
//! open.

use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};

use super::frames::{FramePosition, RecordedFrames};
use crate::error::BoxError;
use crate::transport::byte_budget::Lease;
use crate::transport::headers::{copy_headers, estimate_header_bytes};
use crate::transport::upload::Upload;

pub(super) struct Recording<B> {
    /// The original body, or `None` after it has ended.
    source: Option<Pin<Box<B>>>,
    frames: RecordedFrames,
    trailers: Option<Box<HeaderMap>>,
    pub(super) upload: Arc<Upload>,
    /// The number of cursors that have been opened, including closed ones.
    opened_count: u32,
    /// The number of cursors that are still open.
    open_count: u32,
    /// The IDs of the cursors that may still read.
    active_ids: RangeInclusive<u32>,
    /// The ID of the open cursor that polled the last frame from `source`.
    leader: Option<u32>,
    /// True if `upload.wakers` may have an entry. Most bodies are never pending, and skip its lock.
    has_wakers: bool,
}

/// The read position of one cursor.
pub(super) struct Position {
    /// The attempt number of the cursor.
    id: u32,
    frames: FramePosition,
    past_trailers: bool,
}

impl<B> Recording<B> {
    pub(super) fn open_cursor(&mut self) -> Position {
        self.opened_count = self.opened_count.saturating_add(1);
        self.open_count += 1;
        Position { id: self.opened_count, frames: FramePosition::default(), past_trailers: false }
    }

    pub(super) fn close_cursor(&mut self, position: &Position) {
        self.open_count -= 1;
        self.leader.take_if(|leader| *leader == position.id);
        if self.has_wakers {
            self.upload.wakers.remove(position.id);
        }
        // Free the buffer once only the leader remains, because a stream may stay open for hours
        // after its call can no longer be retried.
        if let (1, Some(leader)) =
            (self.open_count, self.leader.filter(|&leader| self.is_active(leader)))
        {
            self.set_exclusive_reader(leader);
        }
    }

    pub(super) fn claim_body(&mut self, position: &Position) -> bool {
        let possible = self.ensure_active(position).is_ok();
        if possible {
            self.set_active_ids(position.id..=*self.active_ids.end());
            // The flag described the previous attempt, so clear it.
            self.upload.is_waiting_for_source.set(false);
        }
        possible
    }

    pub(super) fn ensure_active(&self, position: &Position) -> Result<(), BoxError> {
        match self.upload.failure() {
            Some(failure) => Err(failure),
            None if self.is_active(position.id) => Ok(()),
            // hyper resets the stream with this reason.
            None => Err(h2::Error::from(h2::Reason::CANCEL).into()),
        }
    }

    fn is_active(&self, id: u32) -> bool {
        self.active_ids.contains(&id)
            && self.upload.exclusive_reader().is_none_or(|reader| reader == id)
    }

    /// Stops recording and frees the buffer. Only cursor `id`, which has read every frame so far,
    /// can continue.
    fn set_exclusive_reader(&mut self, id: u32) {
        self.upload.is_unreplayable.set(true);
        self.upload.set_exclusive_reader(id);
        self.frames.clear();
        self.trailers = None;
        self.set_active_ids(id..=id);
    }

    fn set_active_ids(&mut self, active_ids: RangeInclusive<u32>) {
        // Wake the excluded attempts so that they fail and release their connections.
        if self.has_wakers {
            self.upload.wakers.wake_if(|id| !active_ids.contains(&id));
        }
        self.active_ids = active_ids;
    }
}

impl<B: Body> Recording<B> {
    pub(super) fn new(source: B, upload: Arc<Upload>, limit: usize, lease: Lease) -> Self {
        let size = source.size_hint();
        let max_length = match size.upper() {
            _ if size.lower() > limit as u64 => 0,
            Some(upper) => upper.min(limit as u64) as usize,
            None => limit,
        };
        Self {
            source: Some(Box::pin(source)),
            frames: RecordedFrames::new(max_length, lease),
            trailers: None,
            upload,
            opened_count: 0,
            open_count: 0,
            active_ids: 0..=u32::MAX,
            leader: None,
            has_wakers: false,
        }
    }

    pub(super) fn is_end_position(&self, position: &Position) -> bool {
        // A failed or cancelled body must never report the end of the stream.
        !self.upload.has_failed()
            && self.is_active(position.id)
            && !self.frames.has_next(&position.frames)
            && (position.past_trailers || self.trailers.is_none())
            && self.source.as_ref().is_none_or(|source| source.is_end_stream())
    }

    pub(super) fn get_remaining_size(
        &self,
        position: &Position,
        remainder_length: u64,
    ) -> SizeHint {
        if self.upload.has_failed() || !self.is_active(position.id) {
            return SizeHint::new();
        }
        let recorded =
            remainder_length + self.frames.count_remaining_bytes(&position.frames) as u64;
        let unread =
            self.source.as_ref().map_or(SizeHint::with_exact(0), |source| source.size_hint());
        let mut hint = SizeHint::new();
        hint.set_lower(unread.lower().saturating_add(recorded));
        if let Some(upper) = unread.upper() {
            hint.set_upper(upper.saturating_add(recorded));
        }
        hint
    }

    pub(super) fn poll_next(
        &mut self,
        position: &mut Position,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, BoxError>>
    where
        B::Error: Into<BoxError>,
    {
        self.upload.is_waiting_for_source.set(false);
        if let Some(data) = self.frames.read_next(&mut position.frames) {
            return Poll::Ready(Ok(Some(Frame::data(data))));
        }
        if let Some(trailers) = self.trailers.as_ref().filter(|_| !position.past_trailers) {
            position.past_trailers = true;
            return Poll::Ready(Ok(Some(Frame::trailers(HeaderMap::clone(trailers)))));
        }
        let Poll::Ready(next) = self.poll_source(position.id, cx) else {
            self.upload.is_waiting_for_source.set(true);
            // Another thread may have ended this attempt before its waker was registered.
            self.ensure_active(position)?;
            return Poll::Pending;
        };
        if std::mem::take(&mut self.has_wakers) {
            self.upload.wakers.wake_if(|_| true);
        }
        Poll::Ready(match next {
            Some(Ok(frame)) => {
                let frame = frame.map_data(|mut data| data.copy_to_bytes(data.remaining()));
                self.record_frame(&frame, position);
                Ok(Some(frame))
            }
            Some(Err(error)) => Err(self.upload.record_failure(error.into())),
            None => {
                self.source = None;
                Ok(None)
            }
        })
    }

    #[expect(clippy::type_complexity, reason = "the type of `poll_frame`")]
    fn poll_source(
        &mut self,
        id: u32,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let Some(source) = &mut self.source else { return Poll::Ready(None) };
        // The source stores only one waker, but its next frame must wake every waiting attempt.
        let combined = self.has_wakers.then(|| {
            self.upload.wakers.remove(id);
            self.upload.wakers.combine_with(cx.waker())
        });
        let poll = match combined.flatten() {
            Some(combined) => source.as_mut().poll_frame(&mut Context::from_waker(&combined)),
            None => source.as_mut().poll_frame(cx),
        };
        if poll.is_pending() {
            self.upload.wakers.insert(id, cx.waker());
            self.has_wakers = true;
        }
        poll
    }

    fn record_frame(&mut self, frame: &Frame<Bytes>, position: &mut Position) {
        self.leader = Some(position.id);
        if self.upload.is_unreplayable.get() {
            return;
        }
        if self.open_count <= 1 || !self.try_keep(frame) {
            return self.set_exclusive_reader(position.id);
        }
        position.frames = self.frames.get_end();
        position.past_trailers = frame.is_trailers();
    }

    /// Buffers `frame`. Returns `false` if that exceeds a limit.
    fn try_keep(&mut self, frame: &Frame<Bytes>) -> bool {
        if let Some(trailers) = frame.trailers_ref() {
            self.trailers = Some(Box::new(copy_headers(trailers)));
            return self.frames.try_charge(estimate_header_bytes(trailers));
        }
        frame.data_ref().is_some_and(|data| self.frames.try_push(data))
    }
}
