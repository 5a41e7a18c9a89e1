//! Random stacks around hyper-util's client.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use fastrand::Rng;
use http::{HeaderValue, Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_ballast::http::{HttpLayer, LastGood};
use tower_ballast::{BreakerConfig, Error, RetryBudget};
use tower_http::follow_redirect::FollowRedirectLayer;

use super::server::Server;
use crate::common::{ms, secs};
use crate::support::body::TestBody;
use crate::support::pool::create_pooled_client;

pub type Client = BoxCloneService<Request<TestBody>, Response<TestBody>, Error>;

/// A request extension that a layer beneath `HttpLayer` turns into `Authorization`.
#[derive(Clone)]
pub struct User(pub &'static str);

/// The session cookie, which a layer beneath `HttpLayer` stores and sends.
#[derive(Clone, Default)]
pub struct CookieJar(Arc<Mutex<Option<HeaderValue>>>);

impl CookieJar {
    pub fn get_user(&self) -> String {
        self.0
            .lock()
            .unwrap()
            .as_ref()
            .map_or("anonymous", |value| value.to_str().unwrap())
            .to_owned()
    }

    fn add_credentials<B>(&self, mut request: Request<B>) -> Request<B> {
        if let Some(User(name)) = request.extensions().get().cloned() {
            request.headers_mut().insert("authorization", HeaderValue::from_static(name));
        }
        if let Some(cookie) = self.0.lock().unwrap().clone() {
            request.headers_mut().insert("cookie", cookie);
        }
        request
    }

    fn store<B>(&self, response: Response<B>) -> Response<B> {
        if let Some(cookie) = response.headers().get("set-cookie") {
            *self.0.lock().unwrap() = Some(cookie.clone());
        }
        response
    }
}

fn create_layer(rng: &mut Rng) -> HttpLayer {
    let network = RetryBudget::network().to_builder();
    let breaker = BreakerConfig::network().to_builder().observe_only(rng.bool());
    let layer = HttpLayer::new()
        .breaker_config(breaker.build().unwrap())
        .last_good(LastGood::public(secs(86_400)));
    match rng.u8(..4) {
        0 => layer.retry_budget(network.hedge_after(ms(100)).build().unwrap()),
        1 => layer.retry_budget(network.attempt_timeout(secs(2)).build().unwrap()),
        _ => layer,
    }
}

fn box_client<S, B>(service: S) -> Client
where
    S: Service<Request<TestBody>, Response = Response<B>, Error = Error, Future: Send>
        + Clone
        + Send
        + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let box_body =
        |response: Response<B>| response.map(|body| body.map_err(Into::into).boxed_unsync());
    BoxCloneService::new(service.map_response(box_body))
}

pub fn create_client(rng: &mut Rng, server: &Server, jar: &CookieJar) -> Client {
    let (server, sending_jar, storing_jar) = (server.clone(), jar.clone(), jar.clone());
    let hyper = create_pooled_client(rng.bool(), move |uri, stream| server.accept(uri, stream))
        .map_request(move |request| sending_jar.add_credentials(request));
    let client = match rng.u8(..3) {
        0 => box_client(create_layer(rng).layer(hyper)),
        1 => box_client((create_layer(rng), FollowRedirectLayer::new()).layer(hyper)),
        _ => box_client(
            create_layer(rng)
                .layer(hyper.map_response(move |response| storing_jar.store(response))),
        ),
    };
    if rng.u8(..3) > 0 {
        return client;
    }
    let inner = client.map_request(|request: Request<_>| request.map(BodyExt::boxed_unsync));
    box_client(create_layer(rng).layer(inner))
}
