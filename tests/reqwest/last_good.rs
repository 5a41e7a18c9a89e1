//! Stale responses, and which requests receive them.

use std::time::Duration;

use axum::response::IntoResponse;
use http::{HeaderMap, Method, StatusCode};
use tower_ballast::http::{HttpLayer, LastGood, ReqwestLayer, Stale};

use crate::client::{
    ClientKind, create_client_builder, create_layer, post, request, test_each_client_kind,
};
use crate::server::{Server, reserve_closed_port};

test_each_client_kind!(
    a_stale_response_has_its_url_and_is_marked,
    clients_with_different_default_headers_share_no_responses,
    a_request_with_credentials_or_a_body_gets_no_public_response,
    a_response_from_behind_a_redirect_is_not_stored,
    a_write_evicts,
    a_login_through_a_cookie_jar_evicts,
    a_request_with_a_timeout_takes_part,
);

fn public() -> HttpLayer {
    create_layer().last_good(LastGood::public(Duration::from_secs(3600)))
}

async fn start_single_success_server() -> Server {
    Server::new(|number, _| {
        Some(if number == 0 { Ok("good") } else { Err(StatusCode::BAD_GATEWAY) })
    })
    .await
}

async fn a_stale_response_has_its_url_and_is_marked(client_kind: ClientKind) {
    let (server, client) = (start_single_success_server().await, client_kind.client(&public()));
    let url = format!("{}/prices?q=1", server.url);
    assert_eq!(client.text(&url).await, "good");

    let stale = client.get(&url).await.unwrap();
    assert_eq!((stale.status(), stale.url().as_str()), (StatusCode::OK, &*url));
    assert!(stale.extensions().get::<Stale>().is_some() && stale.headers().contains_key("age"));
    assert_eq!(stale.text().await.unwrap(), "good");
}

async fn clients_with_different_default_headers_share_no_responses(client_kind: ClientKind) {
    let server = Server::new(|number, head| match number {
        0 => Some(Ok(head.headers["x-api-key"].as_bytes().to_vec())),
        _ => Some(Err(StatusCode::BAD_GATEWAY)),
    })
    .await;
    let layer = ReqwestLayer::from(public());
    let [ann, bob] = ["ann", "bob"].map(|key| {
        let header = ("x-api-key".parse().unwrap(), key.parse().unwrap());
        client_kind
            .wrap(&layer, create_client_builder().default_headers(HeaderMap::from_iter([header])))
    });
    assert_eq!(ann.text(&server.url).await, "ann");
    assert_eq!(bob.get(&server.url).await.unwrap().status(), 502);
    assert_eq!(ann.text(&server.url).await, "ann");
}

async fn a_request_with_credentials_or_a_body_gets_no_public_response(client_kind: ClientKind) {
    let (server, client) = (start_single_success_server().await, client_kind.client(&public()));
    client.text(&server.url).await;

    let signed_in = create_client_builder()
        .build()
        .unwrap()
        .get(&server.url)
        .bearer_auth("ann")
        .build()
        .unwrap();
    let with_body = request(Method::GET, &server.url, Some("query".into()));
    for request in [signed_in, with_body] {
        assert_eq!(client.send(request).await.unwrap().status(), 502);
    }
    assert_eq!(client.text(&server.url).await, "good");
}

async fn a_response_from_behind_a_redirect_is_not_stored(client_kind: ClientKind) {
    let server = Server::new(|number, _| match number {
        0 => Some("good".into_response()),
        1 => Some((StatusCode::FOUND, [("location", "/login")]).into_response()),
        2 => Some("please sign in".into_response()),
        _ => Some(StatusCode::BAD_GATEWAY.into_response()),
    })
    .await;
    let client = client_kind.client(&public());
    assert_eq!(client.text(&server.url).await, "good");
    assert_eq!(client.text(&server.url).await, "please sign in");
    assert_eq!(client.get(&server.url).await.unwrap().status(), 502);
}

async fn a_write_evicts(client_kind: ClientKind) {
    let (server, client) = (start_single_success_server().await, client_kind.client(&public()));
    client.text(&server.url).await;
    client.send(post(&server.url, "change")).await.unwrap();
    assert_eq!(client.get(&server.url).await.unwrap().status(), 502);
}

async fn a_login_through_a_cookie_jar_evicts(client_kind: ClientKind) {
    let (dead, _held) = reserve_closed_port();
    for location in [None, Some("/home"), Some("/login?user=bob"), Some(&*dead)] {
        let location = location.map(str::to_owned);
        let target = location.clone();
        let server = Server::new(move |_, head| {
            let user = head.headers.get("cookie").map(|cookie| cookie.as_bytes().to_vec());
            Some(match (head.uri.query().filter(|_| head.method == Method::POST), &target) {
                (Some(cookie @ "user=bob"), Some(target)) => {
                    (StatusCode::SEE_OTHER, [("set-cookie", cookie), ("location", target)])
                        .into_response()
                }
                (Some(cookie), _) => [("set-cookie", cookie)].into_response(),
                _ if head.uri == "/me" && user.as_deref() == Some(b"user=bob") => {
                    StatusCode::BAD_GATEWAY.into_response()
                }
                _ => user.unwrap().into_response(),
            })
        })
        .await;
        let client = client_kind.wrap(&public().into(), create_client_builder().cookie_store(true));
        let profile_url = format!("{}/me", server.url);
        client.send(post(&format!("{}/login?user=alice", server.url), "")).await.unwrap();
        assert_eq!(client.text(&profile_url).await, "user=alice");
        let _ = client.send(post(&format!("{}/login?user=bob", server.url), "")).await;
        assert_eq!(client.get(&profile_url).await.unwrap().status(), 502, "{location:?}");
    }
}

async fn a_request_with_a_timeout_takes_part(client_kind: ClientKind) {
    let (server, client) = (start_single_success_server().await, client_kind.client(&public()));
    for _ in 0..2 {
        let mut get = request(Method::GET, &server.url, None);
        *get.timeout_mut() = Some(Duration::from_secs(60));
        assert_eq!(client.send(get).await.unwrap().text().await.unwrap(), "good");
    }
}

#[tokio::test]
async fn an_extension_for_later_middleware_bypasses_a_public_store() {
    let server = start_single_success_server().await;
    let client = reqwest_middleware::ClientBuilder::new(create_client_builder().build().unwrap());
    let client = client.with(ReqwestLayer::from(public())).build();
    client.get(&server.url).with_extension("alice").send().await.unwrap().text().await.unwrap();
    assert_eq!(client.get(&server.url).with_extension("bob").send().await.unwrap().status(), 502);
}
