//! The read-only service.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::task::{Context, Poll};

use http::header::{CONTENT_LENGTH, CONTENT_SECURITY_POLICY};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body::Body;
use serde_json::json;
use tokio::sync::SetOnce;
use tower_service::Service;

use super::reply::{self, HealthBody, Reply};
use super::selection::Selection;
use super::{json, stream};
use crate::breaker::CircuitState;
use crate::policy::PolicyState;
use crate::registry::{Registry, Snapshot};

const PAGE: &str = concat!(
    include_str!("page/page.html"),
    "<style>",
    include_str!("page/page.css"),
    "</style>",
    "<script>",
    include_str!("page/page.js"),
    "</script>",
);
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; img-src data:";

/// Serves a read-only view of a [`Registry`].
///
/// | Path | Response |
/// |---|---|
/// | `/` | an HTML page that updates live |
/// | `/status` | the state as JSON; `?search=` and `?limit=` filter its lists |
/// | `/ready` | 200, or 503 with the reasons |
/// | `/events` | server-sent `transition`, `tick`, `missed` and `ping` events |
///
/// The service exposes names, keys and error messages to every client that can reach it.
///
/// ```
/// use tower::ServiceExt;
/// use tower_ballast::{Pipeline, health::HealthService, registry::Registry};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let (registry, pipeline) = (Registry::new(), Pipeline::new("database"));
/// let health = HealthService::new(registry.register(&pipeline)).unready_while_open("database");
/// pipeline.breaker().force_open();
///
/// let response = health.oneshot(http::Request::get("/ready").body(String::new())?).await?;
/// assert_eq!(response.status(), 503);
/// # Ok(()) }
/// ```
#[doc(alias = "readiness")]
#[derive(Clone, Debug)]
pub struct HealthService {
    registry: Registry,
    prefix: String,
    required_breakers: Vec<String>,
    streams_ended: Arc<SetOnce<()>>,
}

impl HealthService {
    /// Creates the service. `/ready` fails while a failure policy has stopped, or a scheduler has
    /// stopped, is stuck, is in emergency mode or has an unsafe node.
    ///
    /// This enables call counting. One thread for each registry samples the counts once a second.
    pub fn new(registry: &Registry) -> Self {
        registry.0.start_sampling();
        Self {
            registry: registry.clone(),
            prefix: String::new(),
            required_breakers: Vec::new(),
            streams_ended: Arc::default(),
        }
    }

    /// Serves all paths under `prefix`. This is unnecessary with axum's `nest_service`, which
    /// strips the prefix itself.
    #[must_use]
    pub fn under(self, prefix: &str) -> Self {
        Self { prefix: prefix.trim_matches('/').to_owned(), ..self }
    }

    /// Makes `/ready` fail while the breaker named `breaker` is open for any key, or while no
    /// breaker has that name. A half-open breaker counts as ready, because it needs calls to close.
    ///
    /// Use this sparingly: an outage of that dependency then makes all replicas unready at once.
    #[must_use]
    pub fn unready_while_open(mut self, breaker: impl Into<String>) -> Self {
        self.required_breakers.push(breaker.into());
        self
    }

    /// Ends all current and future `/events` streams of this service and its clones. A server's
    /// graceful shutdown would otherwise wait for them indefinitely.
    pub fn end_streams(&self) {
        let _ = self.streams_ended.set(());
    }

    fn list_unready_reasons(&self, snapshot: &Snapshot) -> Vec<String> {
        let stopped =
            snapshot.policies.iter().filter(|policy| policy.status.state == PolicyState::Stopped);
        let mut reasons: Vec<_> =
            stopped.map(|policy| format!("`{}` has stopped", policy.name)).collect();
        for name in &self.required_breakers {
            let named = snapshot.breakers.iter().filter(|breaker| breaker.name == *name);
            match named.map(|breaker| breaker.status.state == CircuitState::Open).max() {
                None => reasons.push(format!("no breaker is named `{name}`")),
                Some(true) => reasons.push(format!("circuit `{name}` is open")),
                Some(false) => {}
            }
        }
        #[cfg(feature = "cycle")]
        for scheduler in &snapshot.schedulers {
            let (name, status) = (&scheduler.name, &scheduler.status);
            if status.stopped {
                reasons.push(format!("scheduler `{name}` has stopped"));
            } else if status.emergency {
                reasons.push(format!("scheduler `{name}` is in emergency mode"));
            }
            if status.stuck {
                reasons.push(format!("scheduler `{name}` is stuck: a tick is overdue"));
            }
            for node in status.summary.iter().flat_map(|summary| summary.unsafe_nodes.keys()) {
                reasons.push(format!("node `{node}` has failed to enter its safe state"));
            }
        }
        reasons
    }

    fn route_request(&self, uri: &Uri) -> Reply {
        let rest = uri.path().trim_start_matches('/').strip_prefix(&self.prefix);
        let route =
            rest.filter(|rest| self.prefix.is_empty() || rest.is_empty() || rest.starts_with('/'));
        match route.map(|route| route.trim_matches('/')) {
            Some("") => serve_page(),
            Some("status") => self.serve_status(uri.query().unwrap_or_default()),
            Some("ready") => self.serve_ready(),
            Some("events") => {
                stream::serve_events(self.registry.changes(), self.streams_ended.clone())
            }
            _ => {
                let (path, prefix) = (uri.path(), &self.prefix);
                let problem = format_args!(
                    "`{path}` is not the page at `/{prefix}`, nor `status`, `ready` or `events` beneath it"
                );
                reply::error(StatusCode::NOT_FOUND, problem)
            }
        }
    }

    fn serve_status(&self, query: &str) -> Reply {
        let selection = match Selection::from_query(query) {
            Ok(selection) => selection,
            Err(problem) => return reply::error(StatusCode::BAD_REQUEST, problem),
        };
        let (snapshot, traffic) = (self.registry.snapshot(), self.registry.0.list_traffic());
        let reasons = self.list_unready_reasons(&snapshot);
        reply::json(StatusCode::OK, &json::encode_status(&snapshot, &traffic, &reasons, &selection))
    }

    fn serve_ready(&self) -> Reply {
        let reasons = self.list_unready_reasons(&self.registry.snapshot());
        let ready = reasons.is_empty();
        let status = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        reply::json(status, &json!({ "ready": ready, "reasons": reasons }))
    }
}

fn serve_page() -> Reply {
    let mut page =
        reply::with_body(StatusCode::OK, "text/html; charset=utf-8", reply::to_body(PAGE));
    page.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY));
    page
}

/// Keeps the length, which a server would otherwise take from the empty body.
fn strip_body(mut reply: Reply) -> Reply {
    if let Some(length) = reply.body().size_hint().exact() {
        reply.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    reply.map(|_| HealthBody::default())
}

impl<B> Service<Request<B>> for HealthService {
    type Response = Response<HealthBody>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        ready(Ok(match *request.method() {
            Method::GET => self.route_request(request.uri()),
            Method::HEAD => strip_body(self.route_request(request.uri())),
            _ => reply::method_not_allowed("GET, HEAD"),
        }))
    }
}
