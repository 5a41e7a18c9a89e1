//! What is repeated, and what each attempt carries.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::http::{Overrides, ReqwestLayer};
use tower_ballast::{CircuitState, Error, ErrorKind};

use crate::client::{ClientKind, create_layer, find_source, post, request, test_each_client_kind};
use crate::server::Server;

test_each_client_kind!(
    a_get_is_retried_with_its_url_and_headers,
    the_last_failed_response_is_readable,
    a_post_is_sent_once_unless_it_has_an_idempotency_key,
    overrides_change_what_is_repeated,
    retry_after_is_applied,
    each_origin_has_a_breaker,
);

async fn a_get_is_retried_with_its_url_and_headers(client_kind: ClientKind) {
    let server = Server::new(|number, head| {
        let status = if number < 2 { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
        Some((status, format!("{} {:?}", head.uri, head.headers["x-tag"])))
    })
    .await;
    let url = format!("{}/a%20b?q=1", server.url);
    let mut get = request(Method::GET, &url, None);
    get.headers_mut().insert("x-tag", 7.into());

    let response = client_kind.client(&create_layer()).send(get).await.unwrap();
    assert_eq!((response.status(), response.url().as_str()), (StatusCode::OK, &*url));
    assert_eq!(format!("http://{}", response.remote_addr().unwrap()), server.url);
    assert_eq!(response.content_length(), Some(14));
    assert_eq!(response.text().await.unwrap(), "/a%20b?q=1 \"7\"");
    assert_eq!(server.requests(), 3);
}

async fn the_last_failed_response_is_readable(client_kind: ClientKind) {
    let server = Server::new(|number, _| Some((StatusCode::BAD_GATEWAY, number.to_string()))).await;
    assert_eq!(client_kind.client(&create_layer()).text(&server.url).await, "2");
}

async fn a_post_is_sent_once_unless_it_has_an_idempotency_key(client_kind: ClientKind) {
    let (server, client) =
        (Server::statuses(&[503, 503, 200]).await, client_kind.client(&create_layer()));
    assert_eq!(client.send(post(&server.url, "plain")).await.unwrap().status(), 503);

    let mut keyed = post(&server.url, "keyed");
    keyed.headers_mut().insert("idempotency-key", 1.into());
    assert_eq!(client.send(keyed).await.unwrap().status(), 200);
    assert_eq!(server.bodies(), ["plain", "keyed", "keyed"]);
}

async fn overrides_change_what_is_repeated(client_kind: ClientKind) {
    let cases = [
        (Method::POST, Overrides::new().repeatable(true), 3),
        (Method::GET, Overrides::new().repeatable(false), 1),
        (Method::GET, Overrides::new().max_attempts(5), 5),
    ];
    for (method, overrides, attempts) in cases {
        let server = Server::statuses(&[503]).await;
        client_kind
            .client(&create_layer())
            .send_with(request(method, &server.url, None), overrides)
            .await
            .unwrap();
        assert_eq!(server.requests(), attempts, "{overrides:?}");
    }
}

async fn retry_after_is_applied(client_kind: ClientKind) {
    let server = Server::new(|number, _| {
        let wait = if number == 0 { "1" } else { "9999999999" };
        Some((StatusCode::SERVICE_UNAVAILABLE, [("retry-after", wait)], "later"))
    })
    .await;
    let start = Instant::now();
    assert_eq!(client_kind.client(&create_layer()).text(&server.url).await, "later");
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert_eq!(server.requests(), 2);
}

async fn each_origin_has_a_breaker(client_kind: ClientKind) {
    let (down, up) = (Server::statuses(&[500]).await, Server::statuses(&[200]).await);
    let layer = create_layer();
    let client = client_kind.client(&layer);
    for path in ["a", "b", "c"] {
        client.get(&format!("{}/{path}", down.url)).await.unwrap();
    }
    assert_eq!(layer.breakers().state(&down.url), CircuitState::Open);

    let rejection = client.get(&down.url).await.unwrap_err();
    assert_eq!(find_source::<Error>(&rejection).kind(), ErrorKind::CircuitOpen);
    assert_eq!(down.requests(), 9);
    assert_eq!(client.get(&up.url).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_service_beneath_sees_the_extensions_in_each_attempt() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let beneath = service_fn(|request: reqwest::Request| {
        let request = http::Request::try_from(request).unwrap();
        seen.lock().unwrap().push(request.extensions().get::<u8>().copied());
        async { Err::<reqwest::Response, _>("down") }
    });
    let request = http::Request::get("http://localhost/").extension(7_u8).body("").unwrap();

    let service = ReqwestLayer::from(create_layer()).layer(beneath);
    service.oneshot(request.try_into().unwrap()).await.unwrap_err();
    assert_eq!(*seen.lock().unwrap(), [Some(7); 3]);
}
