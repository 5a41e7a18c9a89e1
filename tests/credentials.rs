//! The refresh of an expiring token, through hyper, reqwest and tonic types.
#![cfg(feature = "full")]

use std::convert::Infallible;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_ballast::credentials::{Credentials, RefreshError};
use tower_ballast::grpc::GrpcLayer;
use tower_ballast::http::{HttpLayer, ReqwestLayer};
use tower_ballast::{BoxedService, Error, box_service};

const ORIGIN: &str = "http://api";
const HOOK_LATENCY: Duration = Duration::from_millis(50);

/// Issues the tokens 1, 2 and so on, and accepts those from `first_valid_token`.
#[derive(Default)]
struct Server {
    issued_count: AtomicU32,
    first_valid_token: AtomicU32,
    /// The token and the body of each request.
    requests: Mutex<Vec<(Option<u32>, Bytes)>>,
}

impl Server {
    fn new(first_valid_token: u32) -> Arc<Self> {
        Arc::new(Self { first_valid_token: first_valid_token.into(), ..Self::default() })
    }

    fn create_credentials(self: &Arc<Self>) -> Credentials {
        let server = self.clone();
        Credentials::bearer(move || {
            let token = server.issued_count.fetch_add(1, SeqCst) + 1;
            async move {
                sleep(HOOK_LATENCY).await;
                Ok::<_, Infallible>(format!("{token}\n"))
            }
        })
    }

    fn authorize(&self, headers: &HeaderMap, body: Bytes) -> StatusCode {
        let value = headers.get("authorization").map(|value| value.to_str().unwrap());
        let token = value.map(|value| value.strip_prefix("Bearer ").unwrap().parse().unwrap());
        self.requests.lock().unwrap().push((token, body));
        match token >= Some(self.first_valid_token.load(SeqCst)) {
            true => StatusCode::OK,
            false => StatusCode::UNAUTHORIZED,
        }
    }

    async fn handle<B>(self: Arc<Self>, request: Request<B>) -> Result<Response<String>, Error>
    where
        B: http_body::Body<Error: Into<BoxError> + 'static>,
    {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(Error::from_inner)?.to_bytes();
        let status = self.authorize(&head.headers, body);
        Ok(Response::builder().status(status).body(String::new()).unwrap())
    }

    fn take_tokens(&self) -> Vec<Option<u32>> {
        self.requests.lock().unwrap().drain(..).map(|(token, _)| token).collect()
    }

    fn assert_repeated_once(&self) {
        let expected = [(Some(1), Bytes::from("order")), (Some(2), Bytes::from("order"))];
        assert_eq!(*self.requests.lock().unwrap(), expected);
    }
}

type Client = BoxedService<Request<Full<Bytes>>, StatusCode>;

fn create_client(server: &Arc<Server>, credentials: &Credentials) -> Client {
    let server = server.clone();
    let inner = HttpLayer::new().layer(service_fn(move |request| server.clone().handle(request)));
    let service = credentials.http_layer(ORIGIN).unwrap().layer(inner);
    box_service(service.map_response(|response: Response<_>| response.status()))
}

async fn send_post(client: &Client, uri: &str) -> Result<StatusCode, Error> {
    client.clone().oneshot(Request::post(uri).body("order".into()).unwrap()).await
}

#[tokio::test(start_paused = true)]
async fn a_rejected_post_is_repeated_with_a_new_token() {
    let server = Server::new(2);
    let client = create_client(&server, &server.create_credentials());
    let task = tokio::spawn(async move { send_post(&client, ORIGIN).await });
    assert_eq!(task.await.unwrap().unwrap(), 200);
    server.assert_repeated_once();
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_share_each_refresh() {
    let server = Server::new(2);
    let client = create_client(&server, &server.create_credentials());
    let outcomes = join_all((0..100).map(|_| send_post(&client, ORIGIN))).await;
    assert!(outcomes.into_iter().all(|outcome| outcome.unwrap() == 200));
    assert_eq!(server.issued_count.load(SeqCst), 2);
}

#[tokio::test(start_paused = true)]
async fn a_permanent_rejection_causes_one_refresh_a_second() {
    let server = Server::new(u32::MAX);
    let client = create_client(&server, &server.create_credentials());
    for _ in 0..3 {
        assert_eq!(send_post(&client, ORIGIN).await.unwrap(), 401);
    }
    assert_eq!(server.take_tokens(), [1, 2, 2, 2].map(Some));
    sleep(Duration::from_secs(1)).await;
    server.first_valid_token.store(3, SeqCst);
    assert_eq!(send_post(&client, ORIGIN).await.unwrap(), 200);
}

#[tokio::test(start_paused = true)]
async fn other_origins_and_own_headers_get_no_token() {
    let server = Server::new(10);
    let client = create_client(&server, &server.create_credentials());
    for uri in ["http://other", "https://api", "http://api:81", "http://api@other/"] {
        assert_eq!(send_post(&client, uri).await.unwrap(), 401);
    }
    let request = Request::get(ORIGIN).header("authorization", "Bearer 7");
    assert_eq!(client.oneshot(request.body(Full::default()).unwrap()).await.unwrap(), 401);
    assert_eq!(server.take_tokens(), [None, None, None, None, Some(7)]);
    assert_eq!(server.issued_count.load(SeqCst), 0);
}

#[tokio::test(start_paused = true)]
async fn a_body_past_the_replay_limit_is_not_repeated_but_the_token_is_refreshed() {
    let server = Server::new(2);
    let client = create_client(&server, &server.create_credentials());
    let request = Request::post(ORIGIN).body(vec![0; 2 << 20].into()).unwrap();
    assert_eq!(client.clone().oneshot(request).await.unwrap(), 401);
    assert_eq!(send_post(&client, ORIGIN).await.unwrap(), 200);
    assert_eq!(server.take_tokens(), [Some(1), Some(2)]);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_outlives_its_caller() {
    let server = Server::new(1);
    let client = create_client(&server, &server.create_credentials());
    timeout(HOOK_LATENCY / 2, send_post(&client, ORIGIN)).await.unwrap_err();
    assert_eq!(send_post(&client, ORIGIN).await.unwrap(), 200);
    assert_eq!(server.issued_count.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_hook_names_its_cause_and_runs_again_later() {
    let call_count = AtomicU32::new(0);
    let credentials = Credentials::bearer(move || {
        let index = call_count.fetch_add(1, SeqCst);
        async move {
            match index {
                0 => Err(io::Error::other("vault is sealed")),
                1 => std::future::pending().await,
                2 => panic!("expected by the test"),
                3 => Ok("a\nb".to_owned()),
                4 => Ok(String::new()),
                _ => Ok("1".to_owned()),
            }
        }
    });
    let client = create_client(&Server::new(1), &credentials);
    for expected in ["vault is sealed", "within 30s", "panicked", "invalid in a header", "empty"] {
        // The second call is within the backoff, so it gets the same error.
        for _ in 0..2 {
            let error = send_post(&client, ORIGIN).await.unwrap_err();
            let cause = std::error::Error::source(error.downcast_ref::<RefreshError>().unwrap());
            assert!(cause.unwrap().to_string().contains(expected), "{error:?}");
        }
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(send_post(&client, ORIGIN).await.unwrap(), 200);
}

#[tokio::test(start_paused = true)]
async fn the_previous_token_stays_in_use_after_a_failed_refresh() {
    let call_count = AtomicU32::new(0);
    let credentials = Credentials::bearer(move || {
        let is_first = call_count.fetch_add(1, SeqCst) == 0;
        std::future::ready(is_first.then(|| "1".to_owned()).ok_or("the token server is down"))
    });
    let server = Server::new(2);
    let client = create_client(&server, &credentials);
    let error = send_post(&client, ORIGIN).await.unwrap_err();
    assert!(error.downcast_ref::<RefreshError>().is_some(), "{error:?}");
    server.first_valid_token.store(1, SeqCst);
    assert_eq!(send_post(&client, ORIGIN).await.unwrap(), 200);
}

#[tokio::test(start_paused = true)]
async fn an_unauthenticated_grpc_call_is_repeated() {
    let server = Server::new(2);
    let handler = server.clone();
    let channel = service_fn(move |request| {
        let response = handler.clone().handle(request);
        async move {
            let status = match response.await?.status() {
                StatusCode::OK => tonic::Status::ok(""),
                _ => tonic::Status::unauthenticated("expired"),
            };
            Ok::<_, Error>(status.into_http::<tonic::body::Body>())
        }
    });
    let channel = server.create_credentials().grpc_layer().layer(GrpcLayer::new().layer(channel));
    let request =
        Request::post("/shop.Orders/Create").body(tonic::body::Body::new("order".to_owned()));
    let task = tokio::spawn(async move { channel.oneshot(request.unwrap()).await });
    assert_eq!(task.await.unwrap().unwrap().headers()["grpc-status"], "0");
    server.assert_repeated_once();
}

/// Serves `server` on loopback, where `/redirect` redirects to `/`. Returns the origin.
async fn start_server(server: Arc<Server>) -> String {
    let app = axum::Router::new()
        .route("/redirect", axum::routing::post(async || axum::response::Redirect::to("/")))
        .fallback(async move |headers: HeaderMap, body: Bytes| server.authorize(&headers, body));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    origin
}

#[tokio::test]
async fn reqwest_middleware_repeats_a_post_unless_it_was_redirected() {
    let server = Server::new(2);
    let origin = start_server(server.clone()).await;
    let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
        .with(server.create_credentials().http_layer(&origin).unwrap())
        .with(ReqwestLayer::new())
        .build();
    assert_eq!(client.post(&origin).body("order").send().await.unwrap().status(), 200);
    server.assert_repeated_once();

    server.first_valid_token.store(3, SeqCst);
    assert_eq!(client.post(format!("{origin}/redirect")).send().await.unwrap().status(), 401);
    assert_eq!(server.take_tokens(), [1, 2, 2].map(Some));
}

#[tokio::test]
async fn a_reqwest_service_repeats_a_post() {
    let server = Server::new(2);
    let origin = start_server(server.clone()).await;
    let client = reqwest::Client::new();
    let request = client.post(&origin).body("order").build().unwrap();
    let layer = server.create_credentials().http_layer(&origin).unwrap();
    let response = layer.layer(ReqwestLayer::new().layer(client)).oneshot(request).await;
    assert_eq!(response.unwrap().status(), 200);
    server.assert_repeated_once();
}

/// Returns 429 for the first 12 requests, and then accepts every token but the first.
fn respond_with_quota(request_count: &AtomicU32, headers: &HeaderMap) -> Response<String> {
    let status = match request_count.fetch_add(1, SeqCst) {
        ..12 => 429,
        _ if headers["authorization"] == "Bearer 1" => 401,
        _ => 200,
    };
    Response::builder().status(status).body(String::new()).unwrap()
}

/// Asserts that calls are still paced after the token has changed.
async fn assert_quota_survives_refresh(send: impl AsyncFn() -> StatusCode) {
    while send().await != StatusCode::OK {}
    let started_at = tokio::time::Instant::now();
    join_all((0..3).map(|_| send())).await;
    assert!(!started_at.elapsed().is_zero());
}

#[tokio::test(start_paused = true)]
async fn a_learned_quota_survives_a_token_refresh_with_hyper() {
    let request_count = Arc::new(AtomicU32::new(0));
    let origin = service_fn(move |request: Request<_>| {
        std::future::ready(io::Result::Ok(respond_with_quota(&request_count, request.headers())))
    });
    let credentials = Server::new(0).create_credentials().http_layer(ORIGIN).unwrap();
    let client = (credentials, HttpLayer::new()).layer(origin);
    let create_request = || Request::get(ORIGIN).body(String::new()).unwrap();
    assert_quota_survives_refresh(async || {
        client.clone().oneshot(create_request()).await.unwrap().status()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_learned_quota_survives_a_token_refresh_with_reqwest() {
    let request_count = Arc::new(AtomicU32::new(0));
    let origin = service_fn(move |request: reqwest::Request| {
        assert_eq!(request.url().as_str(), "http://api/orders?page=2");
        assert!(request.timeout().is_some() && request.body().is_none());
        let response = respond_with_quota(&request_count, request.headers());
        std::future::ready(io::Result::Ok(reqwest::Response::from(response)))
    });
    let credentials = Server::new(0).create_credentials().http_layer(ORIGIN).unwrap();
    let client = (credentials, ReqwestLayer::new()).layer(origin);
    let builder =
        reqwest::Client::new().get("http://api/orders?page=2").timeout(Duration::from_secs(60));
    let request = builder.build().unwrap();
    let send =
        async || client.clone().oneshot(request.try_clone().unwrap()).await.unwrap().status();
    assert_quota_survives_refresh(send).await;
}
