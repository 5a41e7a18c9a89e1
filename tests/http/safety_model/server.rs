//! A server with idempotency keys, preconditions and sessions, which fails at random points.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use http::request::Parts;
use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use tokio::io::DuplexStream;
use tokio::time::sleep;

use crate::common::{ms, secs};
use crate::support::body::{self, TestBody};
use crate::support::origin::{Origin, StepResult, response, step};
use crate::support::transport::serve_connection;

/// The point of an exchange at which it fails.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    RefuseStream,
    CloseBeforeBody,
    CloseBeforeProcessing,
    StatusBeforeProcessing(u16),
    SlowProcessing(Duration),
    CloseDuringProcessing,
    CloseAfterProcessing,
    StatusAfterProcessing(u16),
    HangAfterProcessing,
    RedirectAfterProcessing(&'static str),
    TruncateResponse,
}

const FAULTS: [Fault; 17] = [
    Fault::RefuseStream,
    Fault::CloseBeforeBody,
    Fault::CloseBeforeProcessing,
    Fault::StatusBeforeProcessing(408),
    Fault::StatusBeforeProcessing(429),
    Fault::StatusBeforeProcessing(503),
    Fault::SlowProcessing(ms(300)),
    Fault::SlowProcessing(secs(12)),
    Fault::CloseDuringProcessing,
    Fault::CloseAfterProcessing,
    Fault::StatusAfterProcessing(502),
    Fault::StatusAfterProcessing(504),
    Fault::HangAfterProcessing,
    Fault::RedirectAfterProcessing("http://dead.test/"),
    Fault::RedirectAfterProcessing("/refused"),
    Fault::TruncateResponse,
    Fault::None,
];

/// What the server has done with one write.
#[derive(Clone, Copy, Debug, Default)]
pub struct Write {
    /// How often the handler has started, including the times that it found the key or the
    /// precondition used.
    pub handler_count: u32,
    pub is_applied: bool,
    is_complete: bool,
}

struct State {
    rng: Rng,
    writes: HashMap<String, Write>,
}

#[derive(Clone)]
pub struct Server(Arc<Mutex<State>>);

impl Server {
    pub fn new(rng: Rng) -> Self {
        Self(Arc::new(Mutex::new(State { rng, writes: HashMap::new() })))
    }

    pub fn get_write(&self, path: &str) -> Write {
        self.0.lock().unwrap().writes.get(path).copied().unwrap_or_default()
    }

    pub fn accept(&self, uri: &Uri, stream: DuplexStream) -> io::Result<()> {
        if uri.host() == Some("dead.test") || self.0.lock().unwrap().rng.u8(..5) == 0 {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let server = self.clone();
        let origin = Origin::new([step(move |request| server.clone().handle(request))]);
        tokio::spawn(serve_connection(stream, origin));
        Ok(())
    }

    fn choose_fault(&self, path: &str) -> Fault {
        let rng = &mut self.0.lock().unwrap().rng;
        match path {
            "/refused" => Fault::RefuseStream,
            _ if rng.u8(..3) == 0 => Fault::None,
            _ => rng.choice(FAULTS).unwrap(),
        }
    }

    async fn handle(self, request: Request<TestBody>) -> StepResult {
        let (head, body) = request.into_parts();
        let fault = self.choose_fault(head.uri.path());
        match fault {
            Fault::RefuseStream => return Err(h2::Error::from(h2::Reason::REFUSED_STREAM).into()),
            Fault::CloseBeforeBody => return Err("closed".into()),
            _ => drop(body.collect().await?),
        }
        let duration = match fault {
            Fault::CloseBeforeProcessing => return Err("closed".into()),
            Fault::StatusBeforeProcessing(code) => return response(code, body::empty()),
            Fault::SlowProcessing(duration) => duration,
            Fault::CloseDuringProcessing => secs(5),
            _ => ms(1),
        };
        // The handler continues when its client disconnects.
        let processing = tokio::spawn(self.process(head, duration));
        if fault == Fault::CloseDuringProcessing {
            return Err("closed".into());
        }
        let result = processing.await?;
        match fault {
            Fault::CloseAfterProcessing => Err("closed".into()),
            Fault::StatusAfterProcessing(code) => response(code, body::empty()),
            Fault::HangAfterProcessing => std::future::pending().await,
            Fault::RedirectAfterProcessing(target) => {
                Ok(Response::builder().status(303).header("location", target).body(body::empty())?)
            }
            Fault::TruncateResponse => {
                Ok(result?.map(|_| body::frames([body::data("x"), body::error_frame()])))
            }
            _ => result,
        }
    }

    async fn process(self, head: Parts, duration: Duration) -> StepResult {
        let path = head.uri.path();
        if let Some(user) = path.strip_prefix("/login/") {
            return Ok(Response::builder().header("set-cookie", user).body(body::empty())?);
        }
        if head.method.is_safe() {
            sleep(duration).await;
            let user = head.headers.get("authorization").or(head.headers.get("cookie"));
            return response(
                200,
                body::full(user.map_or(&b"anonymous"[..], |user| user.as_bytes()).to_vec()),
            );
        }
        let earlier = self.update_write(path, |write| {
            write.handler_count += 1;
            write.is_applied = true;
        });
        if earlier.is_applied && head.headers.contains_key("if-match") {
            return response(412, body::empty());
        }
        if earlier.is_applied && head.headers.contains_key("idempotency-key") {
            return response(if earlier.is_complete { 201 } else { 409 }, body::empty());
        }
        sleep(duration).await;
        self.update_write(path, |write| write.is_complete = true);
        response(201, body::empty())
    }

    /// Returns the state before the update.
    fn update_write(&self, path: &str, update: impl FnOnce(&mut Write)) -> Write {
        let mut state = self.0.lock().unwrap();
        let write = state.writes.entry(path.to_owned()).or_default();
        let earlier = *write;
        update(write);
        earlier
    }
}
