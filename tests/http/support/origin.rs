//! A scripted origin. It can be called directly as a mock client, or served over a `Transport`.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};
use tower::{BoxError, Service};

use super::body::{self, TestBody};

pub type StepResult = Result<Response<TestBody>, BoxError>;

/// The handler for one request.
#[derive(Clone)]
pub struct Step(Arc<dyn Fn(Request<TestBody>) -> BoxFuture<'static, StepResult> + Send + Sync>);

/// Creates a step from an arbitrary `handler`.
pub fn step<F>(handler: impl Fn(Request<TestBody>) -> F + Send + Sync + 'static) -> Step
where
    F: Future<Output = StepResult> + Send + 'static,
{
    Step(Arc::new(move |request| Box::pin(handler(request))))
}

/// Creates a step that reads the whole request and then returns `create_result()`.
pub fn respond_with(create_result: impl Fn() -> StepResult + Send + Sync + 'static) -> Step {
    let create_result = Arc::new(create_result);
    step(move |request| {
        let create_result = create_result.clone();
        async move {
            request.into_body().collect().await?;
            create_result()
        }
    })
}

pub fn response(status: u16, body: TestBody) -> StepResult {
    Ok(Response::builder().status(status).body(body)?)
}

/// Responds with the status `code`, which is also the text of the body.
pub fn status(code: u16) -> Step {
    respond_with(move || response(code, body::full(code.to_string())))
}

pub fn hang() -> Step {
    status(200).after(Duration::from_secs(86_400))
}

/// Reads the request, then closes the connection or resets the stream.
pub fn close() -> Step {
    respond_with(|| Err("connection closed".into()))
}

/// Resets an HTTP/2 stream with `REFUSED_STREAM`.
pub fn refuse_stream() -> Step {
    respond_with(|| Err(h2::Error::from(h2::Reason::REFUSED_STREAM).into()))
}

impl Step {
    pub fn after(self, delay: Duration) -> Self {
        step(move |request| {
            let result = self.0(request);
            async move {
                let result = result.await;
                sleep(delay).await;
                result
            }
        })
    }

    pub fn header(self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        let value = HeaderValue::from_bytes(value.as_ref()).unwrap();
        step(move |request| {
            let (result, value) = (self.0(request), value.clone());
            async move {
                let mut response = result.await?;
                response.headers_mut().append(name, value);
                Ok(response)
            }
        })
    }
}

/// A received request, with the part of its body that the step has read.
#[derive(Clone)]
pub struct RecordedRequest {
    pub at: Duration,
    pub head: Parts,
    pub length: Option<u64>,
    pub data: Vec<u8>,
    pub trailers: Option<HeaderMap>,
}

/// Handles each request with the next step. The last step repeats.
#[derive(Clone)]
pub struct Origin {
    steps: Arc<[Step]>,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
    start_time: Instant,
}

impl Origin {
    pub fn new(steps: impl IntoIterator<Item = Step>) -> Self {
        Self {
            steps: steps.into_iter().collect(),
            requests: Arc::default(),
            start_time: Instant::now(),
        }
    }

    pub fn requests(&self) -> Vec<RecordedRequest> {
        self.requests.lock().unwrap().clone()
    }

    pub fn calls(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    pub fn call_millis(&self) -> Vec<u128> {
        self.requests().iter().map(|request| request.at.as_millis()).collect()
    }

    pub fn bodies(&self) -> Vec<Bytes> {
        self.requests().into_iter().map(|request| request.data.into()).collect()
    }

    pub fn elapsed(&self) -> Duration {
        self.start_time.elapsed()
    }
}

impl<B> Service<Request<B>> for Origin
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<TestBody>;
    type Error = BoxError;
    type Future = BoxFuture<'static, StepResult>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (head, body) = request.into_parts();
        let (index, log) = (self.calls(), self.requests.clone());
        log.lock().unwrap().push(RecordedRequest {
            at: self.elapsed(),
            head: head.clone(),
            length: body.size_hint().exact(),
            data: Vec::new(),
            trailers: None,
        });
        let body = body.map_err(Into::into).map_frame(move |frame| {
            let request = &mut log.lock().unwrap()[index];
            request.data.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            request.trailers = frame.trailers_ref().cloned();
            frame
        });
        let step = &self.steps[index.min(self.steps.len() - 1)];
        step.0(Request::from_parts(head, body.boxed_unsync()))
    }
}
