//! A body wrapper that buffers frames in advance and then yields them to its reader.

use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame};
use tonic::Status;
use tonic::body::Body;

#[derive(Default)]
pub(super) struct ReadAhead {
    pub(super) data: Vec<u8>,
    /// The trailers or the error that followed `data`.
    pub(super) terminator: Option<Result<HeaderMap, Status>>,
    rest: Body,
}

impl ReadAhead {
    pub(super) fn new(body: Body) -> Self {
        Self { rest: body, ..Self::default() }
    }

    pub(super) fn from_parts(data: Vec<u8>, trailers: HeaderMap) -> Self {
        Self { data, terminator: Some(Ok(trailers)), rest: Body::empty() }
    }

    /// Buffers frames, and returns whether the body ended within `limit` bytes.
    pub(super) fn poll_fill(&mut self, limit: usize, cx: &mut Context<'_>) -> Poll<bool> {
        while self.data.len() <= limit {
            self.terminator = match ready!(Pin::new(&mut self.rest).poll_frame(cx)) {
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(data) => {
                        self.data.extend_from_slice(&data);
                        continue;
                    }
                    Err(frame) => frame.into_trailers().ok().map(Ok),
                },
                Some(Err(status)) => Some(Err(status)),
                None => None,
            };
            self.rest = Body::empty();
            return Poll::Ready(true);
        }
        Poll::Ready(false)
    }
}

impl http_body::Body for ReadAhead {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if !self.data.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(take(&mut self.data).into()))));
        }
        match self.terminator.take() {
            Some(terminator) => Poll::Ready(Some(terminator.map(Frame::trailers))),
            None => Pin::new(&mut self.rest).poll_frame(cx),
        }
    }
}
