//! The minimal inner service that every candidate wraps.

use std::pin::Pin;
use std::task::{Context, Poll};

use tower::Service;

#[derive(Clone, Copy)]
pub struct Leaf {
    pending: bool,
    /// A request fails if none of the bits of this mask is set in it.
    success_mask: Option<u64>,
}

impl Leaf {
    pub fn new(pending: bool) -> Self {
        Self { pending, success_mask: None }
    }

    /// Makes one request in `every` fail. `every` must be a power of two.
    pub fn with_failure_interval(self, every: u64) -> Self {
        Self { success_mask: Some(every - 1), ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LeafError;

impl std::fmt::Display for LeafError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("down")
    }
}

impl std::error::Error for LeafError {}

impl Service<u64> for Leaf {
    type Response = u64;
    type Error = LeafError;
    type Future = LeafFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), LeafError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: u64) -> LeafFuture {
        let fails = self.success_mask.is_some_and(|bits| request & bits == 0);
        LeafFuture {
            result: if fails { Err(LeafError) } else { Ok(request) },
            pending: self.pending,
        }
    }
}

pub struct LeafFuture {
    result: Result<u64, LeafError>,
    pending: bool,
}

impl Future for LeafFuture {
    type Output = Result<u64, LeafError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if std::mem::take(&mut self.pending) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(self.result)
    }
}
