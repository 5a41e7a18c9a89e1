//! The URIs of HTTP pools, and last-good responses from them.

use std::convert::Infallible;

use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::EndpointPool;
use tower_ballast::http::{HttpLayer, LastGood, Replay, ReqwestLayer, Stale};

use crate::clients::ORIGIN;
use crate::common::{assert_contains_all, secs};

fn create_pool(endpoint: &str) -> EndpointPool<Uri> {
    EndpointPool::new("prices", [("first", endpoint.parse().unwrap())])
}

/// Responds with the URI of `request`, or with 503 if its host is `dead`.
async fn echo_uri(request: Request<Replay<String>>) -> Result<Response<String>, Infallible> {
    let status = if request.uri().host() == Some("dead") { 503 } else { 200 };
    Ok(Response::builder().status(status).body(request.uri().to_string()).unwrap())
}

#[tokio::test]
async fn an_endpoint_replaces_the_origin_and_prefixes_the_path() {
    for (endpoint, uri, expected) in [
        ("https://a:8443", "http://prices/x?q=1", "https://a:8443/x?q=1"),
        ("http://a/v1", "http://prices/x?q=1", "http://a/v1/x?q=1"),
        ("http://a/v1/", "http://PRICES:80/x", "http://a/v1/x"),
        ("http://a/v1", "http://prices", "http://a/v1/"),
        ("http://a/v1", "http://prices?q=1", "http://a/v1/?q=1"),
        ("a:81", "http://prices/x", "http://a:81/x"),
        ("http://a", "http://prices//b/x", "http://a//b/x"),
        ("http://a", "http://prices:81/x", "http://prices:81/x"),
        ("http://a", "https://prices/x", "https://prices/x"),
    ] {
        let layer = HttpLayer::new().with_pool(ORIGIN, create_pool(endpoint)).unwrap();
        let request = Request::get(uri).body(String::new()).unwrap();
        let response = layer.layer(service_fn(echo_uri)).oneshot(request).await.unwrap();
        assert_eq!(response.collect().await.unwrap().to_bytes(), expected);

        let inner = service_fn(async |request: reqwest::Request| {
            Ok::<reqwest::Response, Infallible>(Response::new(request.url().to_string()).into())
        });
        let request = reqwest::Request::new(http::Method::GET, uri.parse().unwrap());
        let response = ReqwestLayer::from(layer).layer(inner).oneshot(request).await.unwrap();
        assert_eq!(response.text().await.unwrap(), expected);
    }
}

#[test]
fn an_invalid_origin_or_endpoint_is_rejected() {
    for (origin, endpoint, expected) in [
        ("", "http://a", "origin"),
        ("prices", "http://a", "origin"),
        ("http://prices/v1", "http://a", "origin"),
        ("http://prices?q=1", "http://a", "origin"),
        (ORIGIN, "/v1", "`first`"),
        (ORIGIN, "http://a/?q=1", "`first`"),
    ] {
        let error = HttpLayer::new().with_pool(origin, create_pool(endpoint)).unwrap_err();
        assert_contains_all(error, &[expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn last_good_serves_a_response_of_any_endpoint() {
    for endpoints in [vec![("second", Uri::from_static("http://dead"))], vec![]] {
        let pool = create_pool("http://a");
        let layer = HttpLayer::new().last_good(LastGood::public(secs(60)));
        let service = layer.with_pool(ORIGIN, pool.clone()).unwrap().layer(service_fn(echo_uri));
        for is_stale in [false, true] {
            let request = Request::get("http://prices/x").body(String::new()).unwrap();
            let response = service.clone().oneshot(request).await.unwrap();
            assert_eq!(response.extensions().get::<Stale>().is_some(), is_stale);
            assert_eq!(response.collect().await.unwrap().to_bytes(), "http://a/x");
            pool.set_endpoints(endpoints.clone());
        }
    }
}
