//! Request data that reqwest and axum hide from the store, or represent in several forms.

use axum::body::Body;
use axum::extract::OriginalUri;
use axum::{Router, routing};
use http::request::Builder;
use http::{Request, StatusCode};
use tower::ServiceExt;
use tower_ballast::http::{AxumLayer, LastGood, ReqwestLayer};

use crate::support::{TTL, create_layer, read_text};
use crate::wire::{DOWN, GOOD, serve};

fn reqwest_client() -> reqwest_middleware::ClientWithMiddleware {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let layer = ReqwestLayer::from(create_layer(LastGood::public(TTL)));
    reqwest_middleware::ClientBuilder::new(client).with(layer).build()
}

async fn read(request: reqwest_middleware::RequestBuilder) -> String {
    request.send().await.unwrap().text().await.unwrap()
}

#[tokio::test]
async fn reqwest_credentials_and_bodies_bypass_a_public_store() {
    let (url, client) = (serve(vec![GOOD, DOWN, DOWN, DOWN, DOWN]).await, reqwest_client());
    assert_eq!(read(client.get(&url)).await, "old");
    assert_eq!(read(client.get(&url).bearer_auth("bob")).await, "down");
    assert_eq!(read(client.get(url.replace("//", "//bob:secret@"))).await, "down");
    assert_eq!(read(client.get(&url).body("search")).await, "down");
    assert_eq!(read(client.get(&url)).await, "old");
}

#[tokio::test]
async fn a_redirect_that_reqwest_follows_evicts_wherever_it_leads() {
    let moved = "HTTP/1.1 302 Found\r\nconnection: close\r\nlocation: /login\r\n\r\n";
    for (target, body) in [(GOOD, "old"), (DOWN, "down")] {
        let (url, client) = (serve(vec![GOOD, moved, target, DOWN]).await, reqwest_client());
        for expected in ["old", body, "down"] {
            assert_eq!(read(client.get(&url)).await, expected);
        }
    }
}

/// Marks a request that its handler fails.
#[derive(Clone)]
struct Outage;

/// Creates two nested routers that share one store. Their handlers respond with the URI.
fn create_router() -> Router {
    let handler = async |request: Request<Body>| match request.extensions().get() {
        Some(Outage) => Err(StatusCode::SERVICE_UNAVAILABLE),
        None => Ok(request.extensions().get::<OriginalUri>().unwrap().to_string()),
    };
    let layer = AxumLayer::from(create_layer(LastGood::public(TTL).allow_extension::<Outage>()));
    let nested = Router::new().route("/x", routing::any(handler)).layer(layer);
    Router::new().nest("/a", nested.clone()).nest("/b", nested)
}

async fn send_request(app: &Router, request: Builder) -> String {
    read_text(app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap()).await
}

#[tokio::test]
async fn nested_routers_and_virtual_hosts_do_not_share_responses() {
    let app = create_router();
    for uri in ["/a/x", "/b/x", "http://one.example/a/x", "http://two.example/a/x"] {
        assert_eq!(send_request(&app, Request::get(uri).extension(Outage)).await, "", "{uri}");
        send_request(&app, Request::get(uri)).await;
        assert_eq!(send_request(&app, Request::get(uri).extension(Outage)).await, uri);
    }
}

#[tokio::test]
async fn a_write_over_one_http_version_evicts_what_the_other_stored() {
    for host in ["example.com", "Example.com:443", "example.com:8443"] {
        let http1 = || Request::get("/a/x").header("host", host);
        let http2 = || Request::get(format!("https://{host}/a/x"));
        for (read, write) in [(&http1 as &dyn Fn() -> Builder, http2()), (&http2, http1())] {
            let app = create_router();
            let stored = send_request(&app, read()).await;
            assert_eq!(send_request(&app, read().extension(Outage)).await, stored);
            send_request(&app, write.method("DELETE")).await;
            assert_eq!(send_request(&app, read().extension(Outage)).await, "", "{host}");
        }
    }
}
