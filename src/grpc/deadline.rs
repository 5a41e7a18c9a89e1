//! Enforcement of a call's deadline on the response body. tonic enforces it only until the response
//! head.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tonic::{Code, Status};

use super::status::{DEADLINE_MESSAGE, IDLE_MESSAGE, into_status};
use crate::error::class::Class;
use crate::error::{BoxError, Error};
use crate::service::dispatch::opaque_debug;
use crate::time::{Timer, Timestamp};
use crate::transport::idle_timer::IdleTimer;
use crate::transport::upload::Upload;

pin_project! {
    /// A response body that ends at the deadline or the idle timeout. It then yields trailers whose
    /// `grpc-status` determines the class that the breaker records.
    pub struct DeadlineBody<B> {
        // The stream is reset once this is dropped and the request has ended or failed.
        #[pin]
        body: Option<B>,
        upload: Option<Arc<Upload>>,
        deadline: Timestamp,
        timer: Timer,
        idle_timer: IdleTimer,
    }
}

opaque_debug!(DeadlineBody<B>);

impl<B> DeadlineBody<B> {
    pub(super) fn new(
        body: B,
        deadline: Timestamp,
        idle_timeout: Duration,
        upload: Option<Arc<Upload>>,
    ) -> Self {
        let idle_timer = IdleTimer::new(idle_timeout);
        Self { body: Some(body), upload, deadline, timer: Timer::default(), idle_timer }
    }
}

impl<B: Body<Data = Bytes>> Body for DeadlineBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let mut this = self.project();
        let Some(body) = this.body.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        let is_late = || *this.deadline != Timestamp::MAX && Timestamp::now() >= *this.deadline;
        let (code, message) = match body.poll_frame(cx) {
            // The server has sent more data, so the delay may be the caller's. `Cancelled` is not
            // counted as a failure.
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && is_late() => {
                (Code::Cancelled, DEADLINE_MESSAGE)
            }
            Poll::Ready(next) => {
                this.idle_timer.reset();
                return Poll::Ready(next);
            }
            Poll::Pending if this.idle_timer.poll_expired(cx).is_ready() => {
                (Code::Unavailable, IDLE_MESSAGE)
            }
            Poll::Pending => {
                ready!(this.timer.poll_until(*this.deadline, cx));
                (Code::DeadlineExceeded, DEADLINE_MESSAGE)
            }
        };
        this.body.set(None);
        this.upload.iter().for_each(|upload| upload.cancel());
        let trailers = HeaderMap::from_iter([
            (Status::GRPC_STATUS, (code as i32).into()),
            (Status::GRPC_MESSAGE, HeaderValue::from_static(message)),
        ]);
        Poll::Ready(Some(Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), B::size_hint)
    }
}

pin_project! {
    /// Converts the generated trailers of a [`DeadlineBody`] to an error, because tonic reports
    /// trailers in the middle of a message as INTERNAL. It also converts transport errors to a
    /// `Status`, because tonic reports a lost connection as UNKNOWN.
    pub(super) struct DeadlineErrorBody<B> {
        #[pin]
        pub(super) body: B,
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for DeadlineErrorBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(self.project().body.poll_frame(cx)).transpose();
        let frame = frame.map_err(|error| into_status(Error::from_inner(error.into())))?;
        let trailer =
            frame.as_ref().and_then(|frame| frame.trailers_ref()?.get(Status::GRPC_MESSAGE));
        let own_message = [DEADLINE_MESSAGE, IDLE_MESSAGE]
            .into_iter()
            .find(|message| trailer.is_some_and(|value| value == message));
        let Some(message) = own_message else { return Poll::Ready(frame.map(Ok)) };
        let mut status = Status::deadline_exceeded(message);
        status.set_source(Arc::new(Error::timeout(Class::Transient, 1)));
        Poll::Ready(Some(Err(status.into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
