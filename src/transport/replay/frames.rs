//! The data frames that a request body has yielded, within the replay limits.

use bytes::Bytes;

use crate::transport::byte_budget::{Lease, LeasedBuffer};

const MAX_FRAMES: usize = 16_384;
/// A frame of at least this size is kept by reference. A smaller frame is copied, because it may be
/// a slice of a much larger read buffer. The read buffer of hyper is at most about 400 KiB.
const MIN_SHARED_BYTES: usize = 256 * 1024;

pub(super) struct RecordedFrames {
    /// The data of the copied frames, in order. Its lease covers all memory of the recording.
    copies: LeasedBuffer,
    frames: Vec<RecordedFrame>,
    /// The frames that are kept by reference, in order.
    shared: Vec<Bytes>,
    /// The bytes that may still be added.
    free_byte_count: usize,
}

#[derive(Clone, Copy)]
enum RecordedFrame {
    Copied { length: u32 },
    Shared,
}

/// The read position of one attempt.
#[derive(Clone, Copy, Default)]
pub(super) struct FramePosition {
    frame_count: u32,
    shared_frame_count: u32,
    copied_byte_count: usize,
}

impl RecordedFrames {
    pub(super) fn new(max_byte_count: usize, lease: Lease) -> Self {
        let copies = LeasedBuffer::new(max_byte_count, lease);
        Self { copies, frames: Vec::new(), shared: Vec::new(), free_byte_count: max_byte_count }
    }

    /// Returns `false` if `data` exceeds a limit. The recording is then incomplete.
    pub(super) fn try_push(&mut self, data: &Bytes) -> bool {
        if data.len() > self.free_byte_count || !self.try_reserve_frame() {
            return false;
        }
        self.free_byte_count -= data.len();
        if data.len() >= MIN_SHARED_BYTES {
            self.frames.push(RecordedFrame::Shared);
            self.shared.push(data.clone());
            self.copies.try_charge(data.len())
        } else {
            self.frames.push(RecordedFrame::Copied { length: data.len() as u32 });
            self.copies.try_append(data)
        }
    }

    /// Doubles the capacity of `frames` if it is full. Its first allocation is too small to charge.
    fn try_reserve_frame(&mut self) -> bool {
        let frame_count = self.frames.len();
        if frame_count == 0 || frame_count < self.frames.capacity() {
            return true;
        }
        let is_granted =
            frame_count < MAX_FRAMES && self.try_charge(frame_count * size_of::<RecordedFrame>());
        self.frames.reserve_exact(if is_granted { frame_count } else { 0 });
        is_granted
    }

    /// Reserves `bytes` for other memory of the recording. Returns `false` if the budget is exhausted.
    pub(super) fn try_charge(&mut self, bytes: usize) -> bool {
        self.copies.try_charge(bytes)
    }

    /// Frees all frames, and releases the lease.
    pub(super) fn clear(&mut self) {
        drop(self.copies.take());
        self.frames = Vec::new();
        self.shared = Vec::new();
    }

    /// Returns the position after the last frame.
    pub(super) fn get_end(&self) -> FramePosition {
        FramePosition {
            frame_count: self.frames.len() as u32,
            copied_byte_count: self.copies.as_slice().len(),
            shared_frame_count: self.shared.len() as u32,
        }
    }

    pub(super) fn has_next(&self, position: &FramePosition) -> bool {
        (position.frame_count as usize) < self.frames.len()
    }

    pub(super) fn count_remaining_bytes(&self, position: &FramePosition) -> usize {
        let shared = self.shared.iter().skip(position.shared_frame_count as usize);
        let copied_byte_count =
            self.copies.as_slice().len().saturating_sub(position.copied_byte_count);
        copied_byte_count + shared.map(Bytes::len).sum::<usize>()
    }

    /// Returns the frame at `position`, and advances `position`.
    pub(super) fn read_next(&self, position: &mut FramePosition) -> Option<Bytes> {
        let data = match *self.frames.get(position.frame_count as usize)? {
            RecordedFrame::Copied { length } => {
                let start = position.copied_byte_count;
                position.copied_byte_count += length as usize;
                Bytes::copy_from_slice(&self.copies.as_slice()[start..position.copied_byte_count])
            }
            RecordedFrame::Shared => {
                position.shared_frame_count += 1;
                self.shared[position.shared_frame_count as usize - 1].clone()
            }
        };
        position.frame_count += 1;
        Some(data)
    }
}
