//! Benchmarks hyper and reqwest clients against an axum server over HTTP/1.1.

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use bytes::Bytes;
use http::{Method, Request, Uri};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tower::retry::{Policy, Retry};
use tower::timeout::Timeout;
use tower::{Layer, Service, ServiceExt};
use tower_ballast::http::{AxumLayer, HttpLayer, ReqwestLayer};

use crate::comparison::{Workload, compare_throughput, create_workload};

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

async fn drain(body: impl http_body::Body) {
    let mut body = std::pin::pin!(body);
    while let Some(frame) = body.frame().await {
        assert!(frame.is_ok());
    }
}

/// A GET downloads the payload, and a PUT uploads it.
fn create_router(payload: Bytes) -> Router {
    Router::new().route("/", get(async move || payload).put(async |body: Body| drain(body).await))
}

fn serve(routes: Router) -> Uri {
    let address = crate::serve(async |listener| {
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |tcp| tcp.set_nodelay(true).unwrap());
        axum::serve(listener, routes).await.unwrap();
    });
    format!("http://{address}/").parse().unwrap()
}

fn create_hyper_client<B: http_body::Body<Data: Send> + Send>() -> Client<HttpConnector, B> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    Client::builder(TokioExecutor::new()).build(connector)
}

/// The least that a retry policy must do for a healthy call, for comparison.
#[derive(Clone)]
struct CloneOnly;

impl<Req: Clone, Res, E> Policy<Req, Res, E> for CloneOnly {
    type Future = std::future::Ready<()>;

    fn retry(&mut self, _: &mut Req, _: &mut Result<Res, E>) -> Option<Self::Future> {
        None
    }

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}

#[derive(Clone)]
struct Call {
    method: Method,
    uri: Uri,
    body: Bytes,
}

impl Call {
    fn create_hyper_workload<S, B>(&self, client: S) -> Workload
    where
        S: Service<Request<Full<Bytes>>, Response = http::Response<B>, Future: Send>,
        S: Clone + Send + 'static,
        B: http_body::Body<Data: Send, Error: Send> + Send,
    {
        let call = self.clone();
        create_workload(client, move |client| {
            let request =
                Request::builder().method(&call.method).uri(&call.uri).header("accept", "*/*");
            let response = client.oneshot(request.body(Full::new(call.body.clone())).unwrap());
            async { drain(response.await.ok().unwrap().into_body()).await }
        })
    }

    fn to_reqwest_request(&self) -> impl Fn() -> reqwest::Request + Clone + use<> {
        let (call, url) = (self.clone(), reqwest::Url::parse(&self.uri.to_string()).unwrap());
        move || {
            let mut request = reqwest::Request::new(call.method.clone(), url.clone());
            *request.body_mut() = (!call.body.is_empty()).then(|| call.body.clone().into());
            request
        }
    }

    fn create_reqwest_workload<S>(&self, client: S) -> Workload
    where
        S: Service<reqwest::Request, Response = reqwest::Response, Future: Send>,
        S: Clone + Send + 'static,
    {
        let request = self.to_reqwest_request();
        create_workload(client, move |client| {
            let response = client.oneshot(request());
            async {
                let mut response = response.await.ok().unwrap();
                while response.chunk().await.unwrap().is_some() {}
            }
        })
    }
}

pub async fn run(size: &str, payload: Bytes) {
    let uri = serve(create_router(payload.clone()));
    let protected = serve(create_router(payload.clone()).layer(AxumLayer::new()));
    let reqwest =
        || reqwest::Client::builder().no_proxy().retry(reqwest::retry::never()).build().unwrap();
    let middleware = || reqwest_middleware::ClientBuilder::new(reqwest());
    for (method, body) in [(Method::GET, Bytes::new()), (Method::PUT, payload)] {
        let case = |client| format!("{client}, {method} {size}");
        let call = Call { method: method.clone(), uri: uri.clone(), body };
        let wrapped = call.create_hyper_workload(HttpLayer::new().layer(create_hyper_client()));
        compare_throughput(
            &case("hyper"),
            call.create_hyper_workload(create_hyper_client()),
            wrapped,
        )
        .await;
        let minimal = Retry::new(CloneOnly, Timeout::new(create_hyper_client(), TIMEOUT));
        compare_throughput(
            &case("hyper with only tower's retry and timeout"),
            call.create_hyper_workload(create_hyper_client()),
            call.create_hyper_workload(minimal),
        )
        .await;
        let wrapped = call.create_reqwest_workload(ReqwestLayer::new().layer(reqwest()));
        compare_throughput(&case("reqwest"), call.create_reqwest_workload(reqwest()), wrapped)
            .await;
        let wrapped = call.create_reqwest_workload(middleware().with(ReqwestLayer::new()).build());
        compare_throughput(
            &case("reqwest-middleware"),
            call.create_reqwest_workload(middleware().build()),
            wrapped,
        )
        .await;
        let wrapped = Call { uri: protected.clone(), ..call.clone() }
            .create_hyper_workload(create_hyper_client());
        compare_throughput(
            &case("axum"),
            call.create_hyper_workload(create_hyper_client()),
            wrapped,
        )
        .await;
    }
}
