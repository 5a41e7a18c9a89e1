//! Checks that each attempt reads either the original body or a prefix that is never reported as
//! complete.
#![no_main]

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use arbitrary::Arbitrary;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Full};
use tokio::time::{Sleep, sleep, timeout};
use tower::{BoxError, Layer, ServiceExt};
use tower_ballast::http::{HttpLayer, Replay, ReplayLimits};
use tower_ballast::{BreakerConfig, RetryBudget};
use tower_ballast_fuzz::*;

const SLICE: usize = 64 * 1024;
const MAX_STEPS: usize = 16;

static CONTENT: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..MAX_STEPS * 9 * SLICE).map(|index| (index % 251) as u8).collect());

#[derive(Arbitrary, Debug)]
struct Case {
    per_request: Option<Size>,
    total: Option<Size>,
    hedge_after: Option<u8>,
    has_exact_length: bool,
    end: End,
    readers: [Reader; 4],
    steps: Vec<Step>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Size {
    Small(u8),
    NearSlices(u8, i8),
}

impl Size {
    fn bytes(self) -> usize {
        match self {
            Self::Small(bytes) => bytes.into(),
            Self::NearSlices(exponent, offset) => {
                (SLICE << (exponent % 4)).wrapping_add_signed(offset.into())
            }
        }
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Step {
    Data(Size),
    Pause(u8),
}

#[derive(Arbitrary, Clone, Copy, Debug, PartialEq)]
enum End {
    Plain,
    Trailers,
    Error,
}

/// The server's behavior for one attempt.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Reader {
    /// If set, the server returns 503 after this number of frames. Otherwise it reads the whole
    /// body and returns 200.
    fails_after: Option<u8>,
    pause: u8,
    /// Continues to read the body after the response, as an HTTP client may.
    reads_after_response: bool,
}

struct Source {
    steps: VecDeque<Step>,
    end: End,
    sent: usize,
    length: Option<usize>,
    pause: Option<Pin<Box<Sleep>>>,
    _alive: Arc<()>,
}

fn to_duration(count: u8) -> Duration {
    Duration::from_millis(count.into())
}

fn create_trailers() -> HeaderMap {
    HeaderMap::from_iter([(http::header::ETAG, 1.into())])
}

impl Body for Source {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        loop {
            if let Some(pause) = &mut self.pause {
                ready!(pause.as_mut().poll(cx));
            }
            return Poll::Ready(match self.steps.pop_front() {
                Some(Step::Pause(time)) => {
                    self.pause = Some(Box::pin(sleep(to_duration(time))));
                    continue;
                }
                Some(Step::Data(size)) => {
                    let data = Bytes::from_static(&CONTENT[self.sent..][..size.bytes()]);
                    self.sent += data.len();
                    Some(Ok(Frame::data(data)))
                }
                None => match std::mem::replace(&mut self.end, End::Plain) {
                    End::Plain => None,
                    End::Trailers => Some(Ok(Frame::trailers(create_trailers()))),
                    End::Error => Some(Err("broken".into())),
                },
            });
        }
    }

    fn is_end_stream(&self) -> bool {
        self.length.is_some() && self.steps.is_empty() && self.end == End::Plain
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(|all| SizeHint::with_exact((all - self.sent) as u64)).unwrap_or_default()
    }
}

/// Reads the body of one attempt and checks each frame against `expected`.
struct BodyChecker {
    body: Replay<Source>,
    expected: &'static [u8],
    end: End,
}

impl BodyChecker {
    /// Reads and checks one frame. Returns `false` at the end of the body.
    async fn check_next_frame(&mut self) -> Result<bool, BoxError> {
        let is_complete = self.expected.is_empty() && self.end == End::Plain;
        let (hint, remaining) = (self.body.size_hint(), self.expected.len() as u64);
        assert!(hint.lower() <= remaining && hint.upper().is_none_or(|upper| remaining <= upper));
        assert!(is_complete || !self.body.is_end_stream());
        let frame = timeout(DAY, self.body.frame()).await.expect("a lost wake-up").transpose()?;
        match frame.map(Frame::into_data) {
            Some(Ok(data)) => {
                assert!(data.len() <= 4 * SLICE);
                self.expected = self.expected.strip_prefix(&data[..]).expect("the next bytes");
            }
            Some(Err(frame)) => {
                assert_eq!((remaining, self.end), (0, End::Trailers));
                assert_eq!(frame.trailers_ref(), Some(&create_trailers()));
                self.end = End::Plain;
            }
            None => {
                assert!(is_complete);
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Sends a PUT and returns the response status, or `None` if the call fails.
async fn send_put(layer: &HttpLayer, case: &Case, length: usize) -> Option<u16> {
    let (attempts, late_readers) = (AttemptLog::start(), Mutex::new(Vec::new()));
    let server = tower::service_fn(async |request: Request<Replay<Source>>| {
        let reader = case.readers[attempts.record(&request) - 1];
        let mut checker =
            BodyChecker { body: request.into_body(), expected: &CONTENT[..length], end: case.end };
        for _ in 0..reader.fails_after.map_or(u8::MAX, |frames| frames % 32) {
            sleep(to_duration(reader.pause % 8)).await;
            if !checker.check_next_frame().await? {
                break;
            }
        }
        if reader.reads_after_response {
            let read_on = async move { while checker.check_next_frame().await.unwrap_or(false) {} };
            late_readers.lock().unwrap().push(tokio::spawn(read_on));
        }
        let status = if reader.fails_after.is_some() { 503 } else { 200 };
        Ok::<_, BoxError>(Response::builder().status(status).body(Full::<Bytes>::default())?)
    });
    let alive = Arc::new(());
    let source = Source {
        steps: case.steps.clone().into(),
        end: case.end,
        sent: 0,
        length: case.has_exact_length.then_some(length),
        pause: None,
        _alive: alive.clone(),
    };
    let request = Request::put("http://mock.invalid/").body(source).unwrap();
    let outcome = layer.layer(server).oneshot(request).await;
    assert!(attempts.elapsed() < DAY, "the call hung");
    for reader in late_readers.into_inner().unwrap() {
        reader.await.unwrap();
    }
    assert_eq!(Arc::strong_count(&alive), 1, "the source outlives its call");
    outcome.ok().map(|response| response.status().as_u16())
}

async fn check(mut case: Case) {
    case.steps.truncate(MAX_STEPS);
    let bytes = |step: &Step| if let Step::Data(size) = step { size.bytes() } else { 0 };
    let length = case.steps.iter().map(bytes).sum();
    let limit = |size: Option<Size>| size.map_or(usize::MAX, Size::bytes);
    let limits = ReplayLimits { per_request: limit(case.per_request), total: limit(case.total) };
    let mut budget = RetryBudget::builder().max_attempts(4).deadline(2 * DAY);
    if let Some(delay) = case.hedge_after {
        budget = budget.hedge_after(to_duration(delay.max(1)));
    }
    let layer = HttpLayer::new()
        .retry_budget(budget.build().unwrap())
        .breaker_config(BreakerConfig::network())
        .replay_limits(limits);

    let status = send_put(&layer, &case, length).await;
    // `limits.total` also counts the buffer's spare capacity, the frame offsets and the trailers.
    let overhead = length + case.steps.len() * 2 * size_of::<usize>() + 256;
    let fits = length <= limits.per_request && length + overhead <= limits.total;
    let succeeds = |reader: &Reader| reader.fails_after.is_none();
    if case.end == End::Error {
        assert_ne!(status, Some(200));
    } else if case.hedge_after.is_none() && (fits || succeeds(&case.readers[0])) {
        assert_eq!(status, Some(if case.readers.iter().any(succeeds) { 200 } else { 503 }));
    } else if case.readers.iter().all(succeeds) {
        assert_eq!(status, Some(200), "hedging lost a body");
    }
    if case.hedge_after.is_none() {
        assert_eq!(send_put(&layer, &case, length).await, status, "the first call kept its bytes");
    }
}

libfuzzer_sys::fuzz_target!(|case: Case| run_with_paused_time(check(case)));
