//! A breaker and a throttle for each origin, or for each key of the user's.

use tower_ballast::http::{HttpLayer, origin};
use tower_ballast::{CircuitBreakers, CircuitState, ErrorKind, Throttle};

use crate::common::{secs, three_attempt_budget, threshold_3_config};
use crate::support::origin::{Origin, status};
use crate::support::transport::HTTP1;
use crate::support::{MOCK_URL, create_layer, create_layer_with, get, send};

fn by_path(layer: HttpLayer) -> HttpLayer {
    layer.key_by(|parts| parts.uri.path().to_owned())
}

async fn attempts(layer: &HttpLayer, url: &str) -> usize {
    let failing = Origin::new([status(503)]);
    drop(send(layer, &failing, get(url)).await);
    failing.calls()
}

#[test]
fn an_origin_normalizes_case_and_default_ports_and_nothing_else() {
    for (uri, expected) in [
        ("HTTPS://Example.COM:443/A?b", "https://example.com"),
        ("http://example.com:080", "http://example.com"),
        ("http://example.com:", "http://example.com"),
        ("http://example.com:443", "http://example.com:443"),
        ("https://example.com:80", "https://example.com:80"),
        ("http://example.com:08080", "http://example.com:8080"),
        ("http://example.com:0", "http://example.com:0"),
        ("http://user:pass@[::A]:81/", "http://[::a]:81"),
        ("example.com:443", "example.com:443"),
        ("/prices", ""),
    ] {
        assert_eq!(origin(&uri.parse().unwrap()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn spellings_of_one_origin_share_a_breaker() {
    let layer = create_layer();
    for url in ["http://Example.com:80/a", "http://example.com/b?c", "HTTP://me@EXAMPLE.COM"] {
        assert_eq!(attempts(&layer, url).await, 3);
    }
    let error = send(&layer, &Origin::new([status(200)]), get("http://example.com")).await;
    let error = error.unwrap_err();
    assert_eq!((error.kind(), error.retry_after()), (ErrorKind::CircuitOpen, Some(secs(10))));
    assert!(error.to_string().contains("http://example.com"), "{error}");
    assert_eq!(layer.breakers().len(), 1);
    for other in ["https://example.com", "http://example.com:81", "http://www.example.com"] {
        assert_eq!(attempts(&layer, other).await, 3);
    }
}

#[tokio::test]
async fn a_failing_server_does_not_stop_calls_to_another() {
    let [sick, healthy] = [500, 200].map(|code| HTTP1.serve(&Origin::new([status(code)])));
    let (layer, client) =
        (create_layer_with(three_attempt_budget().max_attempts(1)), HTTP1.client());
    for call in 0..5 {
        assert_eq!(send(&layer, &client, get(&sick)).await.is_ok(), call < 3);
        assert_eq!(send(&layer, &client, get(&healthy)).await.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_of_the_users_replaces_the_origin() {
    let layer = by_path(create_layer());
    for (host, calls) in [("a", 3), ("b", 3), ("c", 3), ("d", 0)] {
        assert_eq!(attempts(&layer, &format!("http://{host}.test/prices")).await, calls);
    }
    assert_eq!(layer.breakers().state(&"/prices".into()), CircuitState::Open);
    assert_eq!(attempts(&layer, "http://a.test/news").await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_key_function_sees_the_whole_head_and_leaves_it_unmodified() {
    let layer = create_layer().key_by(|parts| {
        let shard = parts.extensions.get::<u8>().unwrap();
        format!("{} {} {:?} {shard}", parts.method, parts.uri, parts.headers["x-tenant"])
    });
    let origin = Origin::new([status(503)]);
    let put = http::Request::put(MOCK_URL).header("x-tenant", "a").extension(7_u8);
    send(&layer, &origin, put.body(Default::default()).unwrap()).await.unwrap();
    assert_eq!(layer.breakers().snapshots()[0].0, "PUT http://mock.test/ \"a\" 7");
    let tenants = origin.requests().into_iter().map(|seen| seen.head.headers["x-tenant"].clone());
    assert_eq!(Vec::from_iter(tenants), ["a"; 3]);
}

#[tokio::test(start_paused = true)]
async fn each_key_drains_and_fills_a_throttle_of_its_own() {
    let throttled = || create_layer_with(three_attempt_budget().throttle(Throttle::new(1.0, 2)));
    for (layer, one, other) in [
        (throttled(), "http://a.test/x", "http://b.test/x"),
        (by_path(throttled()), "http://a.test/x", "http://a.test/y"),
    ] {
        let healthy = Origin::new([status(200)]);
        assert_eq!(attempts(&layer, one).await, 3);
        send(&layer, &healthy, get(other)).await.unwrap();
        assert_eq!((attempts(&layer, one).await, attempts(&layer, other).await), (1, 3));
        send(&layer, &healthy, get(one)).await.unwrap();
        assert_eq!(attempts(&layer, one).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn layers_that_are_given_the_same_breakers_share_them() {
    let shared = CircuitBreakers::new("shared", threshold_3_config().build().unwrap());
    for calls in [3, 3, 3, 0] {
        assert_eq!(attempts(&create_layer().with_breakers(shared.clone()), MOCK_URL).await, calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_budget_reaches_a_layer_in_use() {
    let layer = create_layer();
    let in_use = layer.retry_layer();
    layer.set_budget(three_attempt_budget().max_attempts(5).build().unwrap());
    let origin = Origin::new([status(503)]);
    send(&in_use, &origin, get(MOCK_URL)).await.unwrap();
    assert_eq!(origin.calls(), 5);
}
