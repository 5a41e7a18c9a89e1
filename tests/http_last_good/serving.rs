//! When a stored response is served, and its headers and extensions.

use std::sync::mpsc;

use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::advance;
use tower_ballast::http::{HttpLayer, LastGood, Stale};
use tower_ballast::{Class, ErrorKind, EventKind};

use crate::common::secs;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn every_kind_of_failure_is_served_with_its_cause() {
    let layer = create_layer(LastGood::public(TTL));
    let client = Client::with_layer(&layer);
    client.assert_passthrough(get(), ok("good")).await;
    let cause = async |reply| {
        let response = client.send(get(), reply).await.unwrap();
        let cause = response.extensions().get::<Stale>().unwrap().cause;
        assert_eq!(read_text(response).await, "good");
        cause
    };
    for code in [408, 429, 500, 502, 503, 504, 507] {
        assert_eq!(cause(status(code)).await, ErrorKind::Inner, "{code}");
    }
    let unanswered = Client::public().send(get(), connection_reset()).await.unwrap_err();
    assert_eq!(cause(connection_reset()).await, unanswered.kind());
    assert_eq!(cause(ok("late").after(secs(40))).await, ErrorKind::DeadlineExceeded);
    layer.breakers().force_open(&"http://example.com".into());
    assert_eq!(cause(ok("unsent")).await, ErrorKind::CircuitOpen);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_served_unless_last_good_is_asked_for() {
    let client = Client::with_layer(&HttpLayer::new());
    client.assert_passthrough(get(), ok("good")).await;
    assert_eq!(client.get_fallback(get()).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_stale_response_has_its_age_fields_and_trailers_but_nothing_of_the_connection() {
    let layer = create_layer(LastGood::public(TTL));
    let (sender, events) = mpsc::channel();
    layer.subscribe(move |event| sender.send(event.kind).unwrap());
    let client = Client::with_layer(&layer);
    let reply = ok("good").header("age", "100").header("link", "a").header("link", "b");
    let reply = reply.header("connection", "X-Hop").header("x-hop", "1").header("keep-alive", "5");
    client.assert_passthrough(get(), reply.trailer("x-sum", "7")).await;
    advance(secs(20)).await;

    let (head, body) = client.send(get(), status(503)).await.unwrap().into_parts();
    let mut fields: Vec<_> = head.headers.iter().map(|header| format!("{header:?}")).collect();
    fields.sort();
    assert_eq!(fields, [r#"("age", "120")"#, r#"("link", "a")"#, r#"("link", "b")"#]);
    assert_eq!(head.extensions.get::<Stale>().unwrap().age, secs(120));
    assert_eq!(body.size_hint().exact(), Some(4));
    let body = body.collect().await.unwrap();
    assert_eq!(body.trailers().unwrap()["x-sum"], "7");
    assert_eq!(body.to_bytes(), "good");
    assert!(events.try_iter().any(|kind| kind == EventKind::ServedStale { age: secs(20) }));
}

/// Returns how many seconds a response with these headers is served, at one request per second.
async fn measure_lifetime(fields: &[(&'static str, &str)]) -> u64 {
    let client = Client::public();
    client
        .assert_passthrough(
            get(),
            fields.iter().fold(ok("good"), |reply, field| reply.header(field.0, field.1)),
        )
        .await;
    let mut seconds = 0;
    while seconds < 100 && client.get_fallback(get()).await.is_some() {
        advance(secs(1)).await;
        seconds += 1;
    }
    seconds
}

#[tokio::test(start_paused = true)]
async fn directives_shorten_the_ttl_and_never_lengthen_it() {
    assert_eq!(measure_lifetime(&[]).await, 60);
    for (control, seconds) in [
        ("max-age=5", 60),
        ("max-age=3600", 60),
        ("must-revalidate", 0),
        ("proxy-revalidate", 0),
        ("max-age=5, Must-Revalidate", 5),
        ("max-age=\"5\", proxy-revalidate", 5),
        ("max-age=soon, must-revalidate", 0),
        ("max-age=9, max-age=5, must-revalidate", 5),
        ("max-age=3600, must-revalidate", 60),
        ("s-maxage=7, max-age=20", 7),
        ("s-maxage=0", 0),
        ("stale-if-error=0", 0),
        ("stale-if-error=10", 10),
        ("max-age=5, stale-if-error=10", 15),
        ("max-age=5, stale-if-error=10, must-revalidate", 5),
        ("stale-if-error=3600", 60),
        ("max-age=999999999999999999999999, stale-if-error=999999999999999999999999", 60),
    ] {
        assert_eq!(measure_lifetime(&[("cache-control", control)]).await, seconds, "{control}");
    }
}

#[tokio::test(start_paused = true)]
async fn expires_counts_from_date_and_yields_to_max_age() {
    let (date, later) = ("Sun, 06 Nov 1994 08:49:30 GMT", "Sun, 06 Nov 1994 08:49:38 GMT");
    for (control, expires, seconds) in [
        ("must-revalidate", later, 8),
        ("must-revalidate", date, 0),
        ("must-revalidate", "0", 0),
        ("must-revalidate, max-age=3", later, 3),
    ] {
        let fields = [("cache-control", control), ("date", date), ("expires", expires)];
        assert_eq!(measure_lifetime(&fields).await, seconds, "{fields:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn upstream_age_counts_towards_staleness() {
    for (age, seconds) in [("4", 6), ("10", 0), ("999999999999999999999999", 0)] {
        let fields = [("cache-control", "max-age=10, must-revalidate"), ("age", age)];
        assert_eq!(measure_lifetime(&fields).await, seconds, "{age}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_may_ask_for_a_younger_response_but_not_an_older_one() {
    let client = Client::new(partition_by_user());
    let served = async |control| {
        client.get_fallback(get_as_user("alice").header("cache-control", control)).await.is_some()
    };
    client.assert_passthrough(get_as_user("alice"), ok("good")).await;
    advance(secs(10)).await;
    assert!(served("max-age=11").await && served("stale-if-error=11").await);
    assert!(!served("max-age=10").await && !served("stale-if-error=10").await);
    advance(TTL).await;
    assert!(!served("stale-if-error=3600").await);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_read_late_is_as_old_as_its_head() {
    let client = Client::public();
    let response = client.send(get(), ok("good")).await.unwrap();
    advance(TTL).await;
    read_text(response).await;
    assert_eq!(client.get_fallback(get()).await, None);
}

#[tokio::test(start_paused = true)]
async fn an_error_that_a_hook_calls_a_success_is_passed_on_and_evicts_nothing() {
    let layer =
        create_layer(LastGood::public(TTL)).classify_error(|_: &std::io::Error| Class::Success);
    let client = Client::with_layer(&layer);
    client.assert_passthrough(get(), ok("good")).await;
    assert_eq!(client.send(get(), connection_reset()).await.unwrap_err().class(), Class::Success);
    assert_eq!(client.get_fallback(get()).await.unwrap(), "good");
}
