//! Valid and failing test bodies. `TestBody` is neither `Clone` nor `Sync`.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::HeaderMap;
use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::sync::mpsc;
use tower::BoxError;

pub type TestBody = UnsyncBoxBody<Bytes, BoxError>;
pub type Item = Result<Frame<Bytes>, BoxError>;

pub fn data(bytes: impl Into<Bytes>) -> Item {
    Ok(Frame::data(bytes.into()))
}

pub fn checksum_trailers() -> HeaderMap {
    HeaderMap::from_iter([("x-checksum".parse().unwrap(), "42".parse().unwrap())])
}

pub fn error_frame() -> Item {
    Err(io::Error::new(io::ErrorKind::StorageFull, "the disk failed").into())
}

pub fn empty() -> TestBody {
    TestBody::default()
}

/// Creates a body with one frame and an exact size hint.
pub fn full(bytes: impl Into<Bytes>) -> TestBody {
    Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}

pub fn streamed(items: impl Stream<Item = Item> + Send + 'static) -> TestBody {
    StreamBody::new(items).boxed_unsync()
}

/// Creates a body of unknown length from `items`.
pub fn frames(items: impl IntoIterator<Item = Item, IntoIter: Send + 'static>) -> TestBody {
    streamed(stream::iter(items))
}

/// Creates a body with the frames "ab" and "cd", followed by the checksum trailers.
pub fn with_trailers() -> TestBody {
    frames([data("ab"), data("cd"), Ok(Frame::trailers(checksum_trailers()))])
}

pub fn endless() -> TestBody {
    frames(std::iter::repeat_with(|| data(vec![b'x'; 1024])))
}

/// Creates a body of `count` one-byte frames, each delayed by `pause`.
pub fn delayed_frames(count: usize, pause: Duration) -> TestBody {
    streamed(stream::iter(0..count).then(move |_| async move {
        tokio::time::sleep(pause).await;
        data("x")
    }))
}

/// Creates a body that yields `first` and stays open until the sender is dropped.
pub fn open(first: &'static str) -> (mpsc::UnboundedSender<Item>, TestBody) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    sender.send(data(first)).unwrap();
    (sender, streamed(stream::poll_fn(move |cx| receiver.poll_recv(cx))))
}

/// Returns `length` bytes in which a lost, duplicated or reordered frame is detectable.
pub fn generate_pattern(length: usize) -> Bytes {
    (0..length).map(|index| (index % 251) as u8).collect()
}

pub async fn read_to_end<B: Body<Error: std::fmt::Debug>>(body: B) -> Bytes {
    body.collect().await.unwrap().to_bytes()
}

pub async fn read_next_data<B>(body: &mut B) -> Bytes
where
    B: Body<Data = Bytes, Error: std::fmt::Debug> + Unpin,
{
    body.frame().await.unwrap().unwrap().into_data().unwrap()
}
