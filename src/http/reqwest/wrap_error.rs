//! Builds a `reqwest::Error`, which has no public constructor.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body::{Body, Frame};

use crate::error::Error;

/// A body that returns an error on its first poll.
struct FailingBody(Option<Error>);

impl Body for FailingBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Poll::Ready(self.0.take().map(Err))
    }
}

/// Returns an error whose source is `error`. reqwest wraps the error of a body that way.
pub(super) fn into_reqwest_error(error: Error) -> reqwest::Error {
    let body = pin!(reqwest::Body::wrap(FailingBody(Some(error))));
    match body.poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Err(error))) => error,
        _ => unreachable!("`FailingBody` fails at its first poll"),
    }
}
