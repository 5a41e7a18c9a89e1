//! Scripted servers.

use std::future::pending;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http::request::Parts;
use tokio::net::TcpSocket;
use tower::BoxError;

use crate::common::reserve_port;
use crate::loopback::serve;

pub struct Server {
    pub url: String,
    bodies: Arc<Mutex<Vec<Bytes>>>,
}

impl Server {
    /// Starts a server that reads each request and calls `respond` with its zero-based index. If
    /// `respond` returns `None`, the request hangs.
    pub async fn new<R: IntoResponse>(
        respond: impl Fn(usize, &Parts) -> Option<R> + Clone + Send + Sync + 'static,
    ) -> Self {
        let bodies = Arc::new(Mutex::new(Vec::new()));
        let received = bodies.clone();
        let handler = async move |request: Request| {
            let (head, body) = request.into_parts();
            let Ok(body) = to_bytes(body, usize::MAX).await else {
                return StatusCode::BAD_REQUEST.into_response();
            };
            let index = {
                let mut received = received.lock().unwrap();
                received.push(body);
                received.len() - 1
            };
            let response = respond(index, &head).map(R::into_response);
            match response {
                Some(response) => response,
                None => pending().await,
            }
        };
        Self { url: serve(Router::new().fallback(handler)).await, bodies }
    }

    /// Starts a server that responds with `statuses` in order. The last status repeats.
    pub async fn statuses(statuses: &'static [u16]) -> Self {
        Self::new(|index, _| StatusCode::from_u16(statuses[index.min(statuses.len() - 1)]).ok())
            .await
    }

    pub async fn hanging() -> Self {
        Self::new(|_, _| None::<Response>).await
    }

    pub async fn redirecting(status: StatusCode, to: &str) -> Self {
        let to = to.to_owned();
        Self::new(move |_, _| Some((status, [("location", to.clone())]))).await
    }

    pub fn bodies(&self) -> Vec<Bytes> {
        self.bodies.lock().unwrap().clone()
    }

    pub fn requests(&self) -> usize {
        self.bodies().len()
    }
}

/// Returns a URL that refuses connections, and the socket that reserves its port.
pub fn reserve_closed_port() -> (String, TcpSocket) {
    let socket = reserve_port();
    (format!("http://{}", socket.local_addr().unwrap()), socket)
}

/// Creates a body that yields `start` and then stays pending.
pub fn create_stalled_body(start: &'static str) -> Body {
    Body::from_stream(stream::iter([Ok::<_, BoxError>(start)]).chain(stream::pending()))
}

/// Creates a body that fails after its first frame has been flushed.
pub fn create_truncated_body() -> Body {
    let failure = async {
        tokio::task::yield_now().await;
        Err(BoxError::from("the disk is gone"))
    };
    Body::from_stream(stream::iter([Ok("start")]).chain(stream::once(failure)))
}
