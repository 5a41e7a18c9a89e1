//! Splits large data frames, so that the progress of an upload is observable.
//!
//! hyper accepts a chunk of any size at once, and asks for the next one when its buffer has room.
//! Small chunks show the progress of a slow upload, but cost a fast one many writes. A large chunk
//! therefore follows only a burst, which shows that the network is fast or that the buffer is large.

use std::time::Duration;

use bytes::Bytes;

use crate::time::Timestamp;

pub(crate) const SMALL_CHUNK_BYTES: usize = 64 * 1024;
const LARGE_CHUNK_BYTES: usize = 4 * SMALL_CHUNK_BYTES;
/// hyper's HTTP/1 buffer of 408 KiB takes seven small chunks, or these three and a large one.
const MIN_BURST_BYTES: usize = 3 * SMALL_CHUNK_BYTES;
/// A burst ends if the client takes longer than this to ask for the next chunk.
const MAX_BURST_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Chunker {
    /// The part of the current frame that the client has not read.
    pub(super) remainder: Bytes,
    /// The bytes that the client has read in the current burst.
    burst_bytes: usize,
    last_chunk_at: Timestamp,
}

impl Chunker {
    /// Removes the next chunk from `remainder`.
    #[inline]
    pub(super) fn take_chunk(&mut self, now: Timestamp) -> Bytes {
        if now - std::mem::replace(&mut self.last_chunk_at, now) > MAX_BURST_INTERVAL {
            self.burst_bytes = 0;
        }
        // What is buffered after the last chunk must drain within the deadline. Over HTTP/2, hyper
        // reads one chunk ahead, so the last two chunks of a frame are small.
        let is_large = self.burst_bytes >= MIN_BURST_BYTES
            && self.remainder.len() > LARGE_CHUNK_BYTES + SMALL_CHUNK_BYTES;
        let length =
            if is_large { LARGE_CHUNK_BYTES } else { self.remainder.len().min(SMALL_CHUNK_BYTES) };
        self.burst_bytes = self.burst_bytes.saturating_add(length);
        self.remainder.split_to(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::to_timestamp;

    /// Returns the chunk sizes of a frame in KiB. `get_millis` maps a chunk's index to its time.
    fn split_frame(frame_kib: usize, get_millis: fn(u64) -> u64) -> Vec<usize> {
        let remainder = vec![0; frame_kib << 10].into();
        let mut chunker = Chunker { remainder, ..Chunker::default() };
        let times = (0..).map(get_millis).map(to_timestamp);
        let sizes = times.map(|now| chunker.take_chunk(now).len() >> 10);
        sizes.take_while(|&size| size > 0).collect()
    }

    #[test]
    fn a_fast_client_gets_large_chunks_except_at_the_end_of_a_frame() {
        assert_eq!(split_frame(513, |index| index * 10), [64, 64, 64, 256, 64, 1]);
        assert_eq!(split_frame(512, |_| 0), [64; 8]);
    }

    #[test]
    fn a_wait_restores_small_chunks() {
        assert_eq!(split_frame(1024, |index| index * 11), [64; 16]);
        let wait_once = |index| if index < 4 { 0 } else { 11 };
        assert_eq!(split_frame(1024, wait_once), [64, 64, 64, 256, 64, 64, 64, 256, 64, 64]);
    }
}
