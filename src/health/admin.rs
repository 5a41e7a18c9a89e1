//! Executes an operator's commands over HTTP.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::header::{CONTENT_TYPE, ORIGIN};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use serde_json::json;
use tower_service::Service;

use super::keys::validate_breaker_key;
use super::reply::{self, HealthBody, Reply};
use crate::component::Component;
use crate::error::BoxError;
use crate::error::label::Label;
use crate::registry::Registry;

const MAX_BODY_SIZE: usize = 8 * 1024;

/// Lets an operator control the components of a [`Registry`]. **Mount it behind your own
/// authentication**, under any prefix.
///
/// | `POST` to a path that ends in | Effect |
/// |---|---|
/// | `/open` | holds the breaker open until it is reset |
/// | `/reset` | closes the breaker |
/// | `/emergency-stop` | starts a scheduler's emergency, which only a reset ends |
/// | `/reset-emergency` | ends a scheduler's emergency |
/// | `/drain`, `/undrain` | stops or resumes the calls to the endpoint `key` of a pool |
/// | a [command](crate::component::Component::list_commands) of your own component | as it defines |
///
/// The body is `{"name": "..."}`, with a `"key"` for a keyed breaker, as `application/json`.
/// Cross-site requests from a browser are rejected, regardless of the CORS configuration.
///
/// ```
/// use tower::ServiceExt;
/// use tower_ballast::{CircuitState, Pipeline, health::AdminService, registry::Registry};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let (registry, pipeline) = (Registry::new(), Pipeline::new("prices"));
/// let admin = AdminService::new(registry.register(&pipeline));
///
/// let request = http::Request::post("/open")
///     .header("content-type", "application/json")
///     .body(r#"{"name": "prices"}"#.to_owned())?;
/// admin.oneshot(request).await?;
/// assert_eq!(pipeline.breaker().state(), CircuitState::Open);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct AdminService(Registry);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `name`")]
struct Target {
    name: String,
    key: Option<String>,
}

/// The built-in commands, with the kind of component that each is for. They are known even while no
/// such component is registered.
const BUILT_IN_COMMANDS: &[(&str, &str)] = &[
    ("open", "breaker"),
    ("reset", "breaker"),
    #[cfg(feature = "cycle")]
    ("emergency-stop", "scheduler"),
    #[cfg(feature = "cycle")]
    ("reset-emergency", "scheduler"),
];

impl AdminService {
    /// Creates a service that controls the components of `registry`.
    pub fn new(registry: &Registry) -> Self {
        Self(registry.clone())
    }

    async fn handle_request<B: Body<Error: Into<BoxError>>>(self, request: Request<B>) -> Reply {
        let (head, body) = request.into_parts();
        let command = head.uri.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let Some(kind) = self.find_component_kind(command) else {
            return reply::error(
                StatusCode::NOT_FOUND,
                format_args!("unknown command `{command}`"),
            );
        };
        if head.method != Method::POST {
            return reply::method_not_allowed("POST");
        } else if is_from_another_site(&head.headers) {
            let problem = "a page may send commands only to its own origin, over HTTPS or loopback";
            return reply::error(StatusCode::FORBIDDEN, problem);
        } else if !is_json(&head.headers) {
            return reply::error(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send `application/json`");
        }
        let body = match Limited::new(body, MAX_BODY_SIZE).collect().await {
            Ok(body) => body,
            Err(error) if error.is::<LengthLimitError>() => {
                return reply::error(StatusCode::PAYLOAD_TOO_LARGE, "the body is above 8 KiB");
            }
            Err(error) => return reply::error(StatusCode::BAD_REQUEST, error),
        };
        let target: Target = match serde_json::from_slice(&body.to_bytes()) {
            Ok(target) => target,
            Err(error) => return reply::error(StatusCode::BAD_REQUEST, error),
        };
        let matched = match self.execute(command, kind, &target) {
            Ok(matched) => matched,
            Err(problem) => return reply::error(StatusCode::NOT_FOUND, problem),
        };
        let Target { name, key } = target;
        tracing::warn!(target: "tower_ballast", command, name, key, "admin command executed");
        reply::json(StatusCode::OK, &json!({ "matched": matched }))
    }

    fn find_components(&self, command: &str) -> Vec<(Label, Arc<dyn Component>)> {
        let mut components = self.0.0.list_components();
        components.retain(|(_, component)| component.list_commands().contains(&command));
        components
    }

    /// Returns the kind of component that executes `command`, or `None` if the command is unknown.
    fn find_component_kind(&self, command: &str) -> Option<&'static str> {
        match BUILT_IN_COMMANDS.iter().find(|(name, _)| *name == command) {
            Some((_, kind)) => Some(kind),
            None => Some(self.find_components(command).first()?.1.kind()),
        }
    }

    /// Returns the number of components that executed `command`, or why none did.
    fn execute(&self, command: &str, kind: &str, target: &Target) -> Result<usize, String> {
        let Target { name, key } = target;
        let mut problem = format!("no {kind} is named `{name}`");
        let mut match_count = 0;
        for bus in self.0.0.list_buses() {
            for (label, component) in bus.list_components() {
                if label.name() != name || !component.list_commands().contains(&command) {
                    continue;
                }
                let validation = match key {
                    Some(key) if component.kind() == "breaker" => {
                        validate_breaker_key(&bus, name, key)
                    }
                    _ => Ok(()),
                };
                let execute = |()| component.execute(command, key.as_deref());
                match validation.map_err(BoxError::from).and_then(execute) {
                    Ok(()) => match_count += 1,
                    Err(error) => problem = format!("`{name}` {error}"),
                }
            }
        }
        if match_count > 0 { Ok(match_count) } else { Err(problem) }
    }
}

/// Browsers send `Sec-Fetch-Site` to secure origins, and `Origin` with every POST. Other clients
/// send neither. An `Origin` that equals `Host` proves nothing, since a site can point its own name
/// at this server.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-site").map_or(headers.contains_key(ORIGIN), |site| site != "same-origin")
}

/// An HTML form cannot send this content type, so a cross-site form is refused.
fn is_json(headers: &HeaderMap) -> bool {
    let media_type =
        headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json"))
}

impl<B> Service<Request<B>> for AdminService
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<HealthBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let reply = self.clone().handle_request(request);
        Box::pin(async { Ok(reply.await) })
    }
}
