//! A response body wrapper that reports frames and the end of the stream to a layer.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

/// Receives the frames of an [`ObservedBody`]. If the caller drops the body before the end of the
/// stream, the observer is dropped without a call to `on_end`.
#[allow(unnameable_types, reason = "the trait is sealed")]
pub trait BodyObserver: Sized {
    /// Called with each frame before the caller receives it.
    fn on_frame(&mut self, frame: &Frame<Bytes>);

    /// Called when the caller has to wait for the next frame.
    fn on_pending(&mut self) {}

    /// Called once when the body ends. `is_complete` is false if it ended with an error.
    fn on_end(self, is_complete: bool);
}

pin_project! {
    /// A body `B` whose frames are reported to the observer `W`, or a cached body that replaces
    /// `B`.
    pub struct ObservedBody<B, W> {
        #[pin]
        inner: Option<B>,
        observer: Option<W>,
        buffered: Option<Box<BufferedBody>>,
    }
}

/// A complete body that is held in memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct BufferedBody {
    pub(crate) data: Bytes,
    pub(crate) trailers: Option<HeaderMap>,
}

impl<B: Body, W: BodyObserver> ObservedBody<B, W> {
    pub(crate) fn new(body: B, mut observer: Option<W>) -> Self {
        // Callers do not poll an empty body, so report the end of the stream now.
        if let Some(observer) = observer.take_if(|_| body.is_end_stream()) {
            observer.on_end(true);
        }
        Self { inner: Some(body), observer, buffered: None }
    }

    pub(crate) fn from_buffered(body: BufferedBody) -> Self {
        Self { buffered: Some(Box::new(body)), ..Self::default() }
    }
}

impl<B: Body<Data = Bytes>, W: BodyObserver> Body for ObservedBody<B, W> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(mut body) = this.inner.as_pin_mut() else {
            let next = this.buffered.as_mut().and_then(|buffered| match buffered.data.is_empty() {
                true => buffered.trailers.take().map(Frame::trailers),
                false => Some(Frame::data(std::mem::take(&mut buffered.data))),
            });
            return Poll::Ready(next.map(Ok));
        };
        let Poll::Ready(next) = body.as_mut().poll_frame(cx) else {
            this.observer.iter_mut().for_each(W::on_pending);
            return Poll::Pending;
        };
        // A reader may stop polling after the trailers, or as soon as `is_end_stream` returns true.
        let observe_frame = |observer: &mut W| match &next {
            Some(Ok(frame)) => {
                observer.on_frame(frame);
                frame.is_trailers() || body.is_end_stream()
            }
            _ => true,
        };
        if let Some(observer) = this.observer.take_if(observe_frame) {
            observer.on_end(!matches!(next, Some(Err(_))));
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        let drained =
            |buffered: &BufferedBody| buffered.data.is_empty() && buffered.trailers.is_none();
        self.inner
            .as_ref()
            .map_or_else(|| self.buffered.as_deref().is_none_or(drained), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let buffered = || {
            SizeHint::with_exact(
                self.buffered.as_ref().map_or(0, |buffered| buffered.data.len() as u64),
            )
        };
        self.inner.as_ref().map_or_else(buffered, B::size_hint)
    }
}

impl<B, W> Default for ObservedBody<B, W> {
    /// Returns an empty body.
    fn default() -> Self {
        Self { inner: None, observer: None, buffered: None }
    }
}

impl<B: fmt::Debug, W> fmt::Debug for ObservedBody<B, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.inner {
            Some(body) => body.fmt(f),
            None => f.write_str("Stored"),
        }
    }
}
