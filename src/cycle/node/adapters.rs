//! Nodes from closures and from Tower services.

use tower::ServiceExt;
use tower_service::Service;

use super::interface::{Node, NodeResult};
use super::tick::Tick;
use crate::error::BoxError;

/// Creates a node from a synchronous closure. The node has no safe state, so implement [`Node`]
/// for an actuator.
pub fn node_fn(
    name: impl Into<String>,
    tick: impl FnMut(&mut Tick) -> NodeResult + Send + 'static,
) -> impl Node {
    ClosureNode { name: name.into(), tick }
}

struct ClosureNode<F> {
    name: String,
    tick: F,
}

impl<F: FnMut(&mut Tick) -> NodeResult + Send + 'static> Node for ClosureNode<F> {
    fn name(&self) -> &str {
        &self.name
    }

    async fn tick(&mut self, tick: &mut Tick) -> NodeResult {
        (self.tick)(tick)
    }

    fn has_safe_state(&self) -> bool {
        false
    }
}

/// Creates a node from a closure that returns a future. The future takes the [`Tick`] and returns
/// it. The node has no safe state.
///
/// ```
/// use tower_ballast::cycle::{Key, async_node_fn};
///
/// const UPTIME: Key<String> = Key::new("uptime");
/// let node = async_node_fn("uptime", |mut tick| async move {
///     tick.write(&UPTIME, tokio::fs::read_to_string("/proc/uptime").await?);
///     Ok(tick)
/// });
/// ```
pub fn async_node_fn<F>(
    name: impl Into<String>,
    tick: impl FnMut(Tick) -> F + Send + 'static,
) -> impl Node
where
    F: Future<Output = Result<Tick, BoxError>> + Send,
{
    let replace_tick = |finished, tick: &mut Tick| {
        *tick = finished;
        Ok(())
    };
    service_node(name, tower::service_fn(tick), |tick| Ok(tick.clone()), replace_tick)
}

/// Creates a node that calls `service` once per tick. `request` builds the request from the node's
/// inputs, and `respond` receives the response. The node has no safe state.
///
/// An error from a stack of this crate keeps its class, and is not retried a second time.
///
/// With the `http` feature, a response that reports a server error, a timeout or a rate limit fails
/// the tick, and `respond` is not called. That covers the response types of hyper, reqwest and
/// axum, and `Full<Bytes>`, `Empty<Bytes>` and `String` bodies. For any other body type, call
/// `check_status` in `respond`.
pub fn service_node<S, Req>(
    name: impl Into<String>,
    service: S,
    request: impl FnMut(&Tick) -> Result<Req, BoxError> + Send + 'static,
    respond: impl FnMut(S::Response, &mut Tick) -> NodeResult + Send + 'static,
) -> impl Node
where
    S: Service<Req, Error: Into<BoxError>, Future: Send> + Send + 'static,
    Req: Send + 'static,
{
    ServiceNode { name: name.into(), service, build_request: Box::new(request), respond }
}

type BuildRequest<Req> = Box<dyn FnMut(&Tick) -> Result<Req, BoxError> + Send>;

struct ServiceNode<S, Req, F> {
    name: String,
    service: S,
    build_request: BuildRequest<Req>,
    respond: F,
}

impl<S, Req, F> Node for ServiceNode<S, Req, F>
where
    S: Service<Req, Error: Into<BoxError>, Future: Send> + Send + 'static,
    Req: Send + 'static,
    F: FnMut(S::Response, &mut Tick) -> NodeResult + Send + 'static,
{
    fn name(&self) -> &str {
        &self.name
    }

    async fn tick(&mut self, tick: &mut Tick) -> NodeResult {
        let request = (self.build_request)(tick)?;
        let call = self.service.ready().await.map_err(Into::into)?.call(request);
        let response = call.await.map_err(Into::into)?;
        #[cfg(feature = "http")]
        super::http_status::check_any_response(&response)?;
        (self.respond)(response, tick)
    }

    fn has_safe_state(&self) -> bool {
        false
    }
}
