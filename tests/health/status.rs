//! The state as JSON.

use serde_json::json;
use tokio::time::advance;
use tower::{Layer, ServiceExt};
use tower_ballast::testing::{Script, Step};
use tower_ballast::{
    Class, FailureHandler, FailurePolicy, FailurePolicyLayer, LastGoodLayer, RetryBudget,
    RetryBudgetLayer, Throttle,
};

use crate::common::secs;
use crate::support::{
    Fixture, UNESCAPED_TEXT, call_through, record_success, select_field, trip_breaker,
};

#[tokio::test]
async fn an_empty_registry_has_every_field() {
    let none = json!({ "total": 0, "in_trouble": 0, "matching": 0, "items": [] });
    let expected = json!({
        "ready": true, "reasons": [], "schedulers": [], "recent": [],
        "recent_matching": 0, "recent_dropped": 0, "traffic": none,
        "breakers": none, "policies": none, "throttles": none, "components": none, "stores": none,
    });
    assert_eq!(Fixture::new().status().await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_shows_its_error_and_the_time_to_its_probe() {
    let fixture = Fixture::new();
    let breaker = fixture.register_breaker("prices");
    trip_breaker(&breaker, "connection refused").await;
    advance(secs(4)).await;
    let expected = json!([{
        "name": "prices", "key": null, "state": "open", "failure_count": 1,
        "downtime_ms": 4000.0, "retry_after_ms": 6000.0, "last_error": "connection refused",
    }]);
    assert_eq!(fixture.status().await["breakers"]["items"], expected);

    advance(secs(6)).await;
    assert_eq!(fixture.status().await["breakers"]["items"][0]["state"], "half_open");
    record_success(&breaker).await;
    let status = fixture.status().await;
    assert_eq!(status["breakers"]["in_trouble"], 0);
    assert_eq!(select_field(&status["recent"], "event"), json!(["closed", "opened"]));
    assert_eq!(status["recent"][0]["downtime_ms"], 10_000.0);
}

#[tokio::test(start_paused = true)]
async fn policies_throttles_and_stores_show_their_figures() {
    let fixture = Fixture::new();
    let handler = FailureHandler::new("radio", FailurePolicy::skip(1, secs(5))).unwrap();
    let budget = RetryBudget::builder().throttle(Some(Throttle::new(0.1, 2))).build().unwrap();
    let retry = RetryBudgetLayer::new(budget).named("prices");
    let last_good = LastGoodLayer::keyed(|(): &()| 0).named("quotes").capacity(8).ttl(secs(60));
    fixture.registry.register(&handler).register(&retry).register(&last_good);
    let quotes = last_good.layer(Script::new([Step::ok(42)]));
    quotes.clone().oneshot(()).await.unwrap();
    call_through(&retry, Err("refused")).await;
    call_through(FailurePolicyLayer::new(handler.clone()), Err("no carrier")).await;

    let status = fixture.status().await;
    let expected = [
        (
            "policies",
            1,
            json!([{
                "name": "radio", "key": null, "last_error": "no carrier", "state": "suppressed",
                "failure_count": 0, "total_failures": 1, "restart_count": 0, "retry_after_ms": 5000.0,
            }]),
        ),
        (
            "throttles",
            1,
            json!([{
                "name": "prices", "key": null, "last_error": null, "tokens": 0.0, "capacity": 2,
            }]),
        ),
        (
            "stores",
            0,
            json!([{
                "name": "quotes", "key": null, "last_error": null,
                "entries": 1, "capacity": 8, "ttl_ms": 60_000.0,
            }]),
        ),
    ];
    for (list, in_trouble, items) in expected {
        assert_eq!(status[list]["items"], items);
        assert_eq!(status[list]["in_trouble"], in_trouble, "{list}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_scheduler_shows_its_tiers_and_its_emergency() {
    let fixture = Fixture::new();
    let mut robot = fixture.register_robot();
    let idle = json!([{
        "name": "robot", "emergency": false, "stopped": false, "stuck": false, "last_tick": null,
    }]);
    assert_eq!(fixture.status().await["schedulers"], idle);

    robot.scheduler.tick().await.unwrap();
    let orders = &fixture.status().await["schedulers"][0]["last_tick"]["orders"];
    assert_eq!(select_field(orders, "tier"), json!(["safety", "execution"]));

    robot.cause_emergency().await;
    let scheduler = &fixture.status().await["schedulers"][0];
    assert_eq!(scheduler["emergency"], true);
    assert_eq!(scheduler["last_tick"]["open_circuits"], json!(["lidar"]));
}

#[tokio::test]
async fn a_search_narrows_the_lists_and_the_timeline_but_not_the_totals() {
    let fixture = Fixture::new();
    let (prices, regions) =
        (fixture.register_breaker("prices"), fixture.register_breakers("regions"));
    prices.force_open();
    regions.force_open(&"Zürich West");
    regions.force_open(&"Oslo");

    let status = fixture.get("/status?search=+Z%C3%9CRICH+w").await.1;
    assert_eq!(select_field(&status["breakers"]["items"], "key"), json!(["Zürich West"]));
    assert_eq!(select_field(&status["recent"], "key"), json!(["Zürich West"]));
    assert_eq!(
        ["total", "in_trouble", "matching"].map(|field| &status["breakers"][field]),
        [3, 3, 1]
    );
    assert_eq!(fixture.get("/status?search=region").await.1["breakers"]["matching"], 2);
}

#[tokio::test]
async fn ten_thousand_open_keys_do_not_hide_another_open_breaker() {
    let fixture = Fixture::new();
    let (_healthy, shards, users) = (
        fixture.register_breaker("auth"),
        fixture.register_breakers("shards"),
        fixture.register_breaker("users"),
    );
    (0..10_000).for_each(|shard| shards.try_acquire(shard).unwrap().record(Class::Transient));
    users.force_open();

    let status = fixture.get("/status?limit=3").await.1;
    assert_eq!(
        select_field(&status["breakers"]["items"], "name"),
        json!(["shards", "shards", "users"])
    );
    assert_eq!(status["breakers"]["in_trouble"], 10_001);
    assert_eq!(select_field(&status["recent"], "name"), json!(["users", "shards", "shards"]));
    assert_eq!(fixture.status().await["breakers"]["items"][10_001]["name"], "auth");
}

#[tokio::test]
async fn a_limit_that_is_no_whole_number_is_refused() {
    for limit in ["", "-1", "1.5", "all"] {
        let (status, answer) = Fixture::new().get(&format!("/status?limit={limit}")).await;
        assert_eq!(status, 400);
        assert_eq!(answer["error"], "`limit` must be a whole number");
    }
}

#[tokio::test]
async fn markup_and_line_breaks_round_trip() {
    let fixture = Fixture::new();
    let breaker = fixture.register_breaker(UNESCAPED_TEXT);
    trip_breaker(&breaker, UNESCAPED_TEXT).await;
    let item = &fixture.status().await["breakers"]["items"][0];
    assert_eq!([&item["name"], &item["last_error"]], [UNESCAPED_TEXT; 2]);
}

#[tokio::test]
async fn an_exact_match_is_first_among_ten_thousand_keys() {
    let fixture = Fixture::new();
    let shards = fixture.register_breakers("shards");
    (0..10_000).for_each(|shard| shards.try_acquire(shard).unwrap().record(Class::Transient));

    // "17" and 900 other keys that contain a 7 sort before "7".
    for search in ["shards+7", "+SHARDS++7", "7+shards", "7"] {
        let status = fixture.get(&format!("/status?limit=2&search={search}")).await.1;
        assert_eq!(
            select_field(&status["breakers"]["items"], "key"),
            json!(["7", "1007"]),
            "{search}"
        );
        assert_eq!(status["breakers"]["matching"], 3439, "{search}");
    }
    assert_eq!(fixture.get("/status?search=prices+7").await.1["breakers"]["matching"], 0);
}

#[tokio::test]
async fn keys_that_trip_together_do_not_displace_the_events_of_another_breaker() {
    let fixture = Fixture::new();
    let (prices, shards) =
        (fixture.register_breaker("prices"), fixture.register_breakers("shards"));
    trip_breaker(&prices, "connection refused").await;
    (0..200).for_each(|shard| shards.try_acquire(shard).unwrap().record(Class::Transient));

    let status = fixture.get("/status?limit=3").await.1;
    assert_eq!(select_field(&status["recent"], "key"), json!(["199", "198", null]));
    assert_eq!(status["recent"][2]["error"], "connection refused");
    assert_eq!([&status["recent_matching"], &status["recent_dropped"]], [200, 1]);
}
