//! A client that uses the layer either as a Tower service or as reqwest middleware.

use std::error::Error as StdError;
use std::time::Duration;

use futures_util::stream;
use reqwest::{Body, Method, Request, Response};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error as MiddlewareError};
use tower::{BoxError, Layer, ServiceExt};
use tower_ballast::http::{HttpLayer, Overrides, ReqwestLayer, ReqwestService};
use tower_ballast::{BreakerConfig, RetryBudget};

/// Generates one test per `ClientKind` for each `async fn name(client_kind: ClientKind)`.
macro_rules! test_each_client_kind {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn as_service() {
                super::$name(crate::client::ClientKind::Service).await;
            }

            #[tokio::test]
            async fn as_middleware() {
                super::$name(crate::client::ClientKind::Middleware).await;
            }
        }
    )*};
}
pub(crate) use test_each_client_kind;

#[derive(Clone, Copy)]
pub enum ClientKind {
    Service,
    Middleware,
}

impl ClientKind {
    pub fn client(self, layer: &HttpLayer) -> Client {
        self.wrap(&layer.clone().into(), create_client_builder())
    }

    pub fn wrap(self, layer: &ReqwestLayer, client: reqwest::ClientBuilder) -> Client {
        let client = client.build().unwrap();
        match self {
            Self::Service => Client::Service(layer.layer(client)),
            Self::Middleware => {
                Client::Middleware(ClientBuilder::new(client).with(layer.clone()).build())
            }
        }
    }
}

pub enum Client {
    Service(ReqwestService<reqwest::Client>),
    Middleware(ClientWithMiddleware),
}

impl Client {
    pub async fn send(&self, request: Request) -> Result<Response, BoxError> {
        match self {
            Self::Service(service) => Ok(service.clone().oneshot(request).await?),
            Self::Middleware(client) => client.execute(request).await.map_err(into_box_error),
        }
    }

    pub async fn send_with(
        &self,
        request: Request,
        overrides: Overrides,
    ) -> Result<Response, BoxError> {
        match self {
            Self::Service(_) => {
                let mut request = http::Request::try_from(request)?;
                request.extensions_mut().insert(overrides);
                self.send(request.try_into()?).await
            }
            Self::Middleware(client) => {
                let builder =
                    reqwest_middleware::RequestBuilder::from_parts(client.clone(), request);
                builder.with_extension(overrides).send().await.map_err(into_box_error)
            }
        }
    }

    pub async fn get(&self, url: &str) -> Result<Response, BoxError> {
        self.send(request(Method::GET, url, None)).await
    }

    pub async fn text(&self, url: &str) -> String {
        self.get(url).await.unwrap().text().await.unwrap()
    }
}

fn into_box_error(error: MiddlewareError) -> BoxError {
    match error {
        MiddlewareError::Reqwest(error) => error.into(),
        MiddlewareError::Middleware(error) => {
            error.reallocate_into_boxed_dyn_error_without_backtrace()
        }
    }
}

pub fn create_client_builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().retry(reqwest::retry::never())
}

/// Creates a layer with three attempts, a backoff of 1 ms, and a manual-reset breaker that opens
/// after three failed calls.
pub fn create_layer() -> HttpLayer {
    let budget =
        RetryBudget::network().to_builder().max_attempts(3).backoff(Duration::from_millis(1));
    let breaker = BreakerConfig::builder().failure_threshold(3).manual_reset(true);
    HttpLayer::new().retry_budget(budget.build().unwrap()).breaker_config(breaker.build().unwrap())
}

pub fn request(method: Method, url: &str, body: Option<Body>) -> Request {
    let mut request = Request::new(method, url.parse().unwrap());
    *request.body_mut() = body;
    request
}

pub fn post(url: &str, body: impl Into<Body>) -> Request {
    request(Method::POST, url, Some(body.into()))
}

pub fn put(url: &str, body: impl Into<Body>) -> Request {
    request(Method::PUT, url, Some(body.into()))
}

/// Creates a body of unknown length from `chunks`.
pub fn streamed<const N: usize>(chunks: [&str; N]) -> Body {
    Body::wrap_stream(stream::iter(chunks.map(|chunk| Ok::<_, BoxError>(chunk.to_owned()))))
}

pub fn iter_sources(error: &BoxError) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(Some(&**error as &dyn StdError), |&error| error.source())
}

#[track_caller]
pub fn find_source<E: StdError + 'static>(error: &BoxError) -> &E {
    let found = iter_sources(error).find_map(|cause| cause.downcast_ref());
    found.unwrap_or_else(|| panic!("no {} in {error:?}", std::any::type_name::<E>()))
}
