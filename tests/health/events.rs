//! The server-sent events.

use http::Request;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::{Instant, advance};
use tower::ServiceExt;
use tower_ballast::health::HealthBody;
use tower_ballast::{RetryBudget, RetryBudgetLayer};

use crate::common::secs;
use crate::support::{Fixture, UNESCAPED_TEXT, call_through, record_success, trip_breaker};

struct Stream(HealthBody);

impl Stream {
    async fn open(fixture: &Fixture) -> Self {
        let request = Request::get("/events").body(()).unwrap();
        let mut stream = Self(fixture.health.clone().oneshot(request).await.unwrap().into_body());
        let start = Instant::now();
        stream.next("ping").await;
        assert_eq!(start.elapsed(), secs(0), "the first ping comes at once");
        stream
    }

    /// The data of the next message, which must be one `event`.
    async fn next(&mut self, event: &str) -> Value {
        let frame = self.0.frame().await.unwrap().unwrap().into_data().unwrap();
        let text = str::from_utf8(&frame).unwrap();
        let [name, data, "", ""] = text.split(['\r', '\n']).collect::<Vec<_>>()[..] else {
            panic!("not one message: {text:?}");
        };
        assert_eq!(name, format!("event: {event}"), "{data}");
        serde_json::from_str(data.strip_prefix("data: ").unwrap()).unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn every_subscriber_receives_each_transition_with_its_counters() {
    let fixture = Fixture::new();
    let breaker = fixture.register_breaker("prices");
    let streams = [Stream::open(&fixture).await, Stream::open(&fixture).await];
    trip_breaker(&breaker, "refused").await;
    advance(secs(10)).await;
    trip_breaker(&breaker, "reset").await;
    advance(secs(10)).await;
    record_success(&breaker).await;

    let story = [
        json!({ "event": "opened", "error": "refused", "failures": 1, "cooldown_ms": 1e4 }),
        json!({ "event": "probing", "error": null, "downtime_ms": 1e4, "attempt": 1 }),
        json!({ "event": "reopened", "error": "reset", "cooldown_ms": 1e4 }),
        json!({ "event": "probing", "error": null, "downtime_ms": 2e4, "attempt": 2 }),
        json!({ "event": "closed", "error": null, "downtime_ms": 2e4, "probe_successes": 1 }),
    ];
    for mut stream in streams {
        for mut expected in story.clone() {
            let event = stream.next("transition").await;
            assert!(event["time_ms"].as_u64().unwrap() > 1_600_000_000_000);
            expected["time_ms"] = event["time_ms"].clone();
            (expected["name"], expected["key"]) = (json!("prices"), Value::Null);
            assert_eq!(event, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_tick_sends_its_summary() {
    let fixture = Fixture::new();
    let (mut robot, mut stream) = (fixture.register_robot(), Stream::open(&fixture).await);
    robot.cause_emergency().await;

    let expected = json!({
        "scheduler": "robot", "tick_id": 1, "wall_ms": 0.0, "emergency_mode": false,
        "open_circuits": [], "half_open_circuits": [], "retry_counts": {}, "degraded_keys": [],
        "failed": { "lidar": "no echo" }, "skipped": { "drive": "safety" }, "vetoes": {},
        "unsafe_nodes": {}, "dropped_commands": {},
        "missed_ticks": 0, "orders": [{ "order": 0, "tier": "safety", "ms": 0.0 }],
    });
    assert_eq!(stream.next("tick").await, expected);
    assert_eq!(stream.next("transition").await["event"], "opened");
    assert_eq!(stream.next("transition").await["event"], "emergency_began");
    assert_eq!(stream.next("tick").await["emergency_mode"], true);
}

#[tokio::test(start_paused = true)]
async fn a_ping_follows_15_seconds_of_silence_which_retries_do_not_break() {
    let fixture = Fixture::new();
    let retry = RetryBudgetLayer::new(RetryBudget::default());
    fixture.registry.register(&retry);
    let mut stream = Stream::open(&fixture).await;
    for _ in 0..2 {
        call_through(&retry, Err("refused")).await;
        let start = Instant::now();
        stream.next("ping").await;
        assert_eq!(start.elapsed(), secs(15));
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_falls_behind_receives_the_missed_count() {
    let fixture = Fixture::new();
    let (shards, mut stream) = (fixture.register_breakers("shards"), Stream::open(&fixture).await);
    (0..1500).for_each(|shard| shards.force_open(&shard));

    assert_eq!(stream.next("missed").await, json!({ "count": 476 }));
    for shard in 476..1500 {
        assert_eq!(stream.next("transition").await["key"], shard.to_string());
    }
    stream.next("ping").await;
}

#[tokio::test(start_paused = true)]
async fn line_breaks_in_a_name_or_an_error_make_no_message_of_their_own() {
    let fixture = Fixture::new();
    let (breaker, mut stream) =
        (fixture.register_breaker(UNESCAPED_TEXT), Stream::open(&fixture).await);
    trip_breaker(&breaker, UNESCAPED_TEXT).await;
    let event = stream.next("transition").await;
    assert_eq!([&event["name"], &event["error"]], [UNESCAPED_TEXT; 2]);
    stream.next("ping").await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_opens_after_the_end_ends_at_once() {
    let fixture = Fixture::new();
    fixture.health.end_streams();
    assert!(Stream::open(&fixture).await.0.frame().await.is_none());
}
