//! Orders, and those that are refused.

use http::{Request, StatusCode};
use serde_json::{Value, json};
use tokio::time::advance;
use tower_ballast::CircuitState::{Closed, Open};
use tower_ballast::health::AdminService;

use crate::common::secs;
use crate::support::{Fixture, UNESCAPED_TEXT, send_request};

const PRICES: &str = r#"{"name": "prices"}"#;
const JSON: (&str, &str) = ("content-type", "application/json");

async fn send(
    fixture: &Fixture,
    line: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> (StatusCode, Value) {
    let (method, path) = line.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(path);
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    send_request(&AdminService::new(&fixture.registry), request.body(body.to_owned()).unwrap())
        .await
}

/// Sends a command, asserts that it is accepted, and returns the number of matched components.
async fn send_command(fixture: &Fixture, order: &str, target: Value) -> Value {
    let line = format!("POST /any/prefix/{order}");
    let (status, answer) = send(fixture, &line, &[JSON], &target.to_string()).await;
    assert_eq!(status, 200, "{answer}");
    answer["matched"].clone()
}

#[tokio::test(start_paused = true)]
async fn open_holds_every_breaker_of_the_name_until_reset() {
    let fixture = Fixture::new();
    let breakers =
        [UNESCAPED_TEXT, UNESCAPED_TEXT, "other"].map(|name| fixture.register_breaker(name));
    assert_eq!(send_command(&fixture, "open", json!({ "name": UNESCAPED_TEXT })).await, 2);
    advance(secs(3600)).await;
    assert_eq!(breakers.each_ref().map(|breaker| breaker.state()), [Open, Open, Closed]);
    assert_eq!(
        send_command(&fixture, "reset", json!({ "name": UNESCAPED_TEXT, "key": null })).await,
        2
    );
    assert_eq!(breakers.map(|breaker| breaker.state()), [Closed; 3]);
}

#[tokio::test]
async fn a_key_is_opened_before_its_first_call_without_affecting_others() {
    let fixture = Fixture::new();
    let shards = fixture.register_breakers::<u32>("shards");
    send_command(&fixture, "open", json!({ "name": "shards", "key": "7" })).await;
    assert_eq!([7, 8].map(|shard| shards.state(&shard)), [Open, Closed]);
}

#[tokio::test]
async fn a_key_is_reset_by_the_text_that_the_status_shows() {
    let fixture = Fixture::new();
    let (hosts, pairs) =
        (fixture.register_breakers::<String>("hosts"), fixture.register_breakers("pairs"));
    pairs.force_open(&(1, "a"));
    for host in [
        "https://example.com",
        "<b>Zürich & co</b>",
        UNESCAPED_TEXT,
        r"C:\data",
        &"long".repeat(100),
    ] {
        hosts.force_open(&host.to_owned());
    }
    for item in fixture.status().await["breakers"]["items"].as_array().unwrap() {
        send_command(&fixture, "reset", json!({ "name": item["name"], "key": item["key"] })).await;
    }
    let status = fixture.status().await;
    assert_eq!(status["breakers"]["in_trouble"], 0, "{:#}", status["breakers"]);
}

#[tokio::test(start_paused = true)]
async fn an_emergency_is_reset_with_the_next_tick() {
    let fixture = Fixture::new();
    let mut robot = fixture.register_robot();
    robot.cause_emergency().await;
    assert!(robot.scheduler.tick().await.unwrap().emergency_mode);
    send_command(&fixture, "reset-emergency", json!({ "name": "robot" })).await;
    assert!(robot.scheduler.tick().await.unwrap().is_healthy());
}

#[tokio::test(start_paused = true)]
async fn an_emergency_stop_lasts_until_it_is_reset() {
    let fixture = Fixture::new();
    let mut robot = fixture.register_robot();
    send_command(&fixture, "emergency-stop", json!({ "name": "robot" })).await;
    assert_eq!(fixture.get("/ready").await.0, 503);
    for _ in 0..3 {
        assert!(robot.scheduler.tick().await.unwrap().emergency_mode);
    }
    send_command(&fixture, "reset-emergency", json!({ "name": "robot" })).await;
    assert!(robot.scheduler.tick().await.unwrap().is_healthy());
}

#[tokio::test]
async fn an_invalid_command_returns_the_cause_and_changes_nothing() {
    let fixture = Fixture::new();
    let _registered = (
        fixture.register_breaker("prices"),
        fixture.register_breakers::<u32>("shards"),
        fixture.register_robot(),
    );
    let huge = json!({ "name": "x".repeat(9000) }).to_string();
    let cases = [
        ("GET /open", PRICES, 405, "use POST"),
        ("POST /close", PRICES, 404, "unknown command `close`"),
        ("POST /open", "", 400, "EOF"),
        ("POST /open", r#""prices""#, 400, "an object with a `name`"),
        ("POST /open", "{}", 400, "missing field `name`"),
        ("POST /open", r#"{"name": "prices", "kye": "1"}"#, 400, "unknown field `kye`"),
        ("POST /open", &huge, 413, "8 KiB"),
        ("POST /open", r#"{"name": "price"}"#, 404, "no breaker is named `price`"),
        ("POST /open", r#"{"name": "prices", "key": "1"}"#, 404, "`prices` has no key `1`"),
        ("POST /open", r#"{"name": "shards"}"#, 404, "give a `key`"),
        ("POST /open", r#"{"name": "shards", "key": "x"}"#, 404, "`shards` has no key `x`"),
        ("POST /reset-emergency", PRICES, 404, "no scheduler is named `prices`"),
        ("POST /reset-emergency", r#"{"name": "robot", "key": "lidar"}"#, 404, "no keys"),
    ];
    for (line, body, expected, cause) in cases {
        let (status, answer) = send(&fixture, line, &[JSON], body).await;
        assert_eq!(status, expected, "{answer}");
        assert!(answer["error"].as_str().unwrap().contains(cause), "{answer}");
    }
    assert_eq!(fixture.status().await["recent"], json!([]));
}

#[tokio::test]
async fn what_a_browser_sends_for_another_site_is_refused() {
    let fixture = Fixture::new();
    let breaker = fixture.register_breaker("prices");
    let (site, other) = ("sec-fetch-site", ("origin", "https://other.example"));
    let cases: [(&[_], _); 8] = [
        (&[JSON, other, (site, "cross-site")], 403),
        (&[JSON, other, (site, "same-site")], 403),
        (&[JSON, other], 403),
        (&[JSON, ("origin", "null")], 403),
        (&[JSON, ("origin", "http://other.example"), ("host", "other.example")], 403),
        (&[("content-type", "text/plain; type=application/json")], 415),
        (&[("content-type", "application/x-www-form-urlencoded")], 415),
        (&[], 415),
    ];
    for (headers, expected) in cases {
        assert_eq!(send(&fixture, "POST /open", headers, PRICES).await.0, expected, "{headers:?}");
    }
    assert_eq!(send(&fixture, "OPTIONS /open", &[other], "").await.0, 405);
    assert_eq!(breaker.state(), Closed);

    let json = ("content-type", "Application/JSON; charset=utf-8");
    let own = [json, ("origin", "https://own.example"), (site, "same-origin")];
    assert_eq!(send(&fixture, "POST /open", &own, PRICES).await.0, 200);
    assert_eq!(breaker.state(), Open);
}

#[cfg(feature = "http")]
#[tokio::test]
async fn a_key_that_is_no_origin_is_refused_for_an_http_layer() {
    let fixture = Fixture::new();
    let layer = tower_ballast::http::HttpLayer::new().named("prices");
    fixture.registry.register(&layer);
    let _breaker_layer = layer.breaker_layer();
    for key in
        ["https://example.com/", "example.com", "example.com:8080", "https://example.com:443"]
    {
        for line in ["POST /open", "POST /reset"] {
            let body = json!({ "name": "prices", "key": key }).to_string();
            let (status, response) = send(&fixture, line, &[JSON], &body).await;
            assert_eq!(status, 404, "{key}: {response}");
            assert!(
                response["error"].as_str().unwrap().contains("must be an origin"),
                "{response}"
            );
        }
    }
    assert_eq!(fixture.status().await["recent"], json!([]));

    send_command(&fixture, "open", json!({ "name": "prices", "key": "https://example.com" })).await;
    assert_eq!(fixture.status().await["breakers"]["in_trouble"], 1);
}

#[tokio::test]
async fn a_variant_of_a_listed_origin_is_refused_with_the_listed_key() {
    let fixture = Fixture::new();
    let (hosts, origin) = (fixture.register_breakers("hosts"), "https://example.com".to_owned());
    hosts.force_open(&origin);
    for key in ["https://example.com/", "example.com", "Example.com/"] {
        let body = json!({ "name": "hosts", "key": key }).to_string();
        let (status, response) = send(&fixture, "POST /reset", &[JSON], &body).await;
        assert_eq!(status, 404);
        assert_eq!(
            response["error"],
            format!("`hosts` has no key `{key}`; did you mean `{origin}`?")
        );
    }
    assert_eq!(hosts.state(&origin), Open);
}
