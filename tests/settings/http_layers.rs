//! Settings for the HTTP, axum and reqwest layers.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty, Full};
use tower::{Layer, ServiceExt};
use tower_ballast::http::{HttpLayer, HttpService, LastGood, Stale};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{CircuitState, RetryBudget};

use crate::common::secs;
use crate::support::{
    apply_toml, count_failures_to_open, create_registry_with, parse_toml_and_json,
};

type Origin = Script<Response<Full<Bytes>>>;

fn origin(statuses: &[u16]) -> Origin {
    let answer = |&status: &u16| Response::builder().status(status).body("42".into()).unwrap();
    Script::new(statuses.iter().map(answer).map(Step::ok))
}

/// Returns whether the response to a GET with these headers is stale.
async fn get(client: &HttpService<Origin>, headers: &[(&str, &str)]) -> bool {
    let request = Request::get("http://a.test/");
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let response =
        client.clone().oneshot(request.body(Empty::<Bytes>::new()).unwrap()).await.unwrap();
    let is_stale = response.extensions().get::<Stale>().is_some();
    response.into_body().collect().await.unwrap();
    is_stale
}

#[tokio::test(start_paused = true)]
async fn one_name_reaches_the_retries_the_breakers_and_the_store_of_a_running_client() {
    let layer = HttpLayer::new().named("api").last_good(LastGood::public(secs(1)));
    let (registry, origin) = (create_registry_with(&layer), origin(&[200, 503]));
    let client = layer.layer(origin.clone());
    assert!(!get(&client, &[]).await);
    tokio::time::advance(secs(30)).await;
    let toml = "retry.api.max_attempts = 5\nlast_good.api.ttl = '2 min'\n\
                [breaker.api]\nfailure_threshold = 9\nkeys.'http://a.test'.failure_threshold = 1";
    apply_toml(&registry, toml).unwrap();
    assert!(get(&client, &[]).await);
    assert_eq!(origin.calls(), 1 + 5);
    apply_toml(&registry, toml).unwrap();
    assert_eq!(layer.breakers().state(&"http://a.test".into()), CircuitState::Open);
    assert_eq!(count_failures_to_open(layer.breakers(), "http://b.test"), 9);
}

#[tokio::test(start_paused = true)]
async fn settings_may_be_applied_before_a_client_is_wrapped() {
    let layer = HttpLayer::new().last_good(LastGood::public(secs(1)));
    let registry = create_registry_with(&layer);
    apply_toml(&registry, "last_good.http.ttl = '2 min'").unwrap();
    let client = layer.layer(origin(&[200, 503]));
    get(&client, &[]).await;
    tokio::time::advance(secs(30)).await;
    assert!(get(&client, &[]).await);

    let without = HttpLayer::new();
    let error =
        apply_toml(&create_registry_with(&without), "last_good.http.ttl = '1s'").unwrap_err();
    assert_eq!(error.field(), "last_good.http");
}

#[tokio::test(start_paused = true)]
async fn wrapping_a_client_does_not_undo_a_budget_that_was_set_in_code() {
    let layer = HttpLayer::new();
    let (registry, origin) = (create_registry_with(&layer), origin(&[503]));
    apply_toml(&registry, "retry.http.max_attempts = 5").unwrap();
    layer.set_budget(RetryBudget::builder().max_attempts(2).build().unwrap());
    get(&layer.layer(origin.clone()), &[]).await;
    assert_eq!(origin.calls(), 2);
}

#[test]
fn a_key_that_no_request_can_have_is_refused() {
    let (by_origin, by_path) =
        (HttpLayer::new(), HttpLayer::new().key_by(|head| head.uri.to_string()));
    for key in ["a.test", "a.test:80", "https://a.test/", "https://A.test", "https://a.test:443"] {
        let toml = format!("breaker.http.keys.'{key}' = {{}}");
        let error = apply_toml(&create_registry_with(&by_origin), &toml).expect_err(key);
        assert!(error.field().ends_with(key) && error.to_string().contains("origin"), "{error}");
        apply_toml(&create_registry_with(&by_path), &toml).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn last_good_from_a_file_shares_responses_only_within_its_scope() {
    let (ann, bob) = (("x-user", "ann"), ("x-user", "bob"));
    let by_user = "scope = { header = 'X-User' }";
    for (fields, first, second, is_served) in [
        (by_user, &[ann][..], &[ann][..], true),
        (by_user, &[ann], &[bob], false),
        (by_user, &[ann, bob], &[ann], false),
        (by_user, &[], &[], false),
        (by_user, &[("x-user", "")], &[("x-user", "")], false),
        ("scope = 'public'", &[], &[], true),
        ("scope = 'public'", &[ann], &[ann], false),
        ("scope = 'public', allow_headers = ['x-user']", &[ann], &[bob], true),
        ("scope = 'public', capacity = 0", &[], &[], false),
        ("scope = 'public', max_answer_bytes = 1", &[], &[], false),
        ("scope = 'public', max_total_bytes = 1", &[], &[], false),
    ] {
        for last_good in parse_toml_and_json(&format!("{{ ttl = '1 min', {fields} }}")) {
            let client = HttpLayer::new().last_good(last_good.unwrap()).layer(origin(&[200, 503]));
            get(&client, first).await;
            assert_eq!(get(&client, second).await, is_served, "{fields} {first:?} {second:?}");
        }
    }
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn an_axum_route_is_a_key() {
    let layer = tower_ballast::http::AxumLayer::new();
    let registry = create_registry_with(&layer);
    let down = axum::routing::get(async || http::StatusCode::BAD_GATEWAY);
    let app = axum::Router::new().route("/a/{id}", down.clone()).route("/b", down).layer(layer);
    let toml = "[breaker.http.keys.'/a/{id}']\nfailure_threshold = 1\ncooldown = '1 min'";
    apply_toml(&registry, toml).unwrap();
    for (path, status) in [("/a/1", 502), ("/a/2", 503), ("/b", 502), ("/b", 502)] {
        let request = Request::get(path).body(axum::body::Body::empty()).unwrap();
        assert_eq!(app.clone().oneshot(request).await.unwrap().status(), status, "{path}");
    }
}

#[cfg(feature = "reqwest")]
#[tokio::test]
async fn reqwest_middleware_takes_settings_before_its_first_request() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let app = axum::Router::new().fallback(async || {
        CALLS.fetch_add(1, Relaxed);
        http::StatusCode::SERVICE_UNAVAILABLE
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, app).await });

    let layer = HttpLayer::new().last_good(LastGood::public(secs(1)));
    let layer = tower_ballast::http::ReqwestLayer::from(layer);
    let registry = create_registry_with(&layer);
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let client = reqwest_middleware::ClientBuilder::new(client).with(layer).build();
    let toml = "retry.http = { max_attempts = 5, backoff = '0s' }\nlast_good.http.ttl = '1h'";
    apply_toml(&registry, toml).unwrap();
    assert_eq!(client.get(url).send().await.unwrap().status(), 503);
    assert_eq!((CALLS.load(Relaxed), registry.snapshot().stores[0].status.ttl), (5, secs(3600)));
}
