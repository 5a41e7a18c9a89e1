//! Sliding windows that count calls, and the failed or slow calls among them.

use std::time::Duration;

use crate::error::config::{ConfigError, require, require_nonzero_duration};
use crate::time::Timestamp;

const MAX_CALLS: u32 = 1_000_000;
const BUCKET_COUNT: usize = 64;

/// The calls over which a rate is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Window {
    /// The given number of most recent calls, up to 1,000,000. Each call uses one bit.
    Calls(u32),
    /// The calls that completed within this duration. The window slides in 64 steps and uses
    /// 512 bytes.
    Time(Duration),
}

impl Window {
    pub(super) fn validate(self, min_calls: u32) -> Result<(), ConfigError> {
        match self {
            Self::Calls(size) => {
                let range = format_args!("from 1 to {MAX_CALLS} calls");
                require((1..=MAX_CALLS).contains(&size), "window", range, size)?;
                let limit = format_args!("at most the window of {size} calls");
                require(min_calls <= size, "minimum", limit, min_calls)
            }
            Self::Time(duration) => require_nonzero_duration("window", duration),
        }
    }
}

/// The contents of a [`Window`]. Recording a call takes constant time at any window size.
#[derive(Debug)]
pub(super) struct SlidingWindow {
    pub(super) call_count: u32,
    /// The number of failed calls or, for a slow-call rule, of slow calls.
    pub(super) failure_count: u32,
    buffer: RingBuffer,
}

#[derive(Debug)]
enum RingBuffer {
    /// One bit for each call, which is set for a failure.
    Calls {
        bits: Vec<u64>,
        size: u32,
        next_index: u32,
    },
    Time {
        buckets: Box<[Bucket; BUCKET_COUNT]>,
        bucket_duration: Duration,
        newest_index: u64,
    },
}

#[derive(Clone, Copy, Debug, Default)]
struct Bucket {
    call_count: u32,
    failure_count: u32,
}

impl SlidingWindow {
    pub(super) fn new(window: Window) -> Self {
        let buffer = match window {
            Window::Calls(size) => RingBuffer::Calls { bits: Vec::new(), size, next_index: 0 },
            Window::Time(duration) => RingBuffer::Time {
                buckets: Box::new([Bucket::default(); BUCKET_COUNT]),
                bucket_duration: duration / BUCKET_COUNT as u32,
                newest_index: 0,
            },
        };
        Self { call_count: 0, failure_count: 0, buffer }
    }

    pub(super) fn record_call(&mut self, is_failure: bool, now: impl FnOnce() -> Timestamp) {
        match &mut self.buffer {
            RingBuffer::Calls { bits, size, next_index } => {
                let word_index = *next_index as usize / 64;
                let mask = 1 << (*next_index % 64);
                if word_index == bits.len() {
                    bits.push(0);
                }
                let word = &mut bits[word_index];
                if self.call_count == *size {
                    self.call_count -= 1;
                    self.failure_count -= u32::from(*word & mask != 0);
                }
                *word = if is_failure { *word | mask } else { *word & !mask };
                *next_index = if *next_index + 1 == *size { 0 } else { *next_index + 1 };
            }
            RingBuffer::Time { buckets, bucket_duration, newest_index } => {
                // Timestamps from different threads may arrive slightly out of order.
                let current_index = now().count_periods(*bucket_duration).max(*newest_index);
                for index in (*newest_index + 1..=current_index).take(BUCKET_COUNT) {
                    let expired = std::mem::take(&mut buckets[index as usize % BUCKET_COUNT]);
                    self.call_count -= expired.call_count;
                    self.failure_count -= expired.failure_count;
                }
                *newest_index = current_index;
                if self.call_count == u32::MAX {
                    return;
                }
                let bucket = &mut buckets[current_index as usize % BUCKET_COUNT];
                bucket.call_count += 1;
                bucket.failure_count += u32::from(is_failure);
            }
        }
        self.call_count += 1;
        self.failure_count += u32::from(is_failure);
    }

    /// Returns true if recording another success would not change the counts.
    pub(super) fn is_full_of_successes(&self) -> bool {
        self.failure_count == 0
            && matches!(self.buffer, RingBuffer::Calls { size, .. } if self.call_count == size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// While the window is full of successes, further successes skip the breaker's lock.
    #[test]
    fn call_window_is_full_of_successes_only_at_its_size_and_without_failures() {
        let mut window = SlidingWindow::new(Window::Calls(2));
        let results = [false, false, true, false, false].map(|is_failure| {
            window.record_call(is_failure, Timestamp::now);
            window.is_full_of_successes()
        });
        assert_eq!(results, [false, true, false, false, true]);
    }
}
