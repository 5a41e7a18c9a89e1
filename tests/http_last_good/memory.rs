//! The bytes that a response counts against `max_total_bytes`, and its actual heap usage.

use allocation_counter::measure;
use futures_util::FutureExt;
use http::Request;
use http::request::Builder;
use http_body_util::BodyExt;

use crate::support::*;

const KIB: usize = 1 << 10;

/// The smallest `max_total_bytes` at which `reply` is kept.
async fn measure_charged_bytes(request: impl Fn() -> Builder, reply: Reply) -> usize {
    let (mut too_small, mut enough) = (0, 64 * KIB);
    while enough - too_small > 1 {
        let limit = too_small.midpoint(enough);
        let client = Client::new(partition_by_user().max_total_bytes(limit));
        client.assert_passthrough(request(), reply.clone()).await;
        match client.get_fallback(request()).await {
            Some(_) => enough = limit,
            None => too_small = limit,
        }
    }
    enough
}

fn alice_at(url: &str) -> Builder {
    Request::get(url).header("x-user", "alice")
}

#[tokio::test(start_paused = true)]
async fn every_byte_that_is_kept_of_the_request_is_charged() {
    let (plain, text) =
        (measure_charged_bytes(|| get_as_user("alice"), ok("")).await, "x".repeat(100));
    assert_eq!(plain, 512 + ["http://example.com", "example.com/prices", "alice"].concat().len());
    for (url, more) in [
        (format!("{URL}{text}"), 100),
        (format!("{URL}?{text}"), 101),
        (format!("http://{text}@example.com/prices"), 100),
        // Both the origin and the resource name the host.
        (format!("http://{text}example.com/prices"), 200),
    ] {
        assert_eq!(measure_charged_bytes(|| alice_at(&url), ok("")).await, plain + more, "{url}");
    }
    assert_eq!(
        measure_charged_bytes(|| get_as_user(&format!("alice{text}")), ok("")).await,
        plain + 100
    );
    assert_eq!(
        measure_charged_bytes(|| get_as_user("alice").header("host", &text), ok("")).await,
        plain + 101
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_field_is_charged_only_if_the_response_varies_by_it() {
    let long = "x".repeat(101);
    for (vary, more) in [("x-theme", 100), ("accept", 0)] {
        let reply = ok("").header("vary", vary);
        let themed = async |theme| {
            measure_charged_bytes(|| get_as_user("alice").header("x-theme", theme), reply.clone())
                .await
        };
        assert_eq!(themed(&*long).await, themed("x").await + more, "{vary}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_body_and_each_field_and_trailer_are_charged() {
    let (plain, field) = (
        measure_charged_bytes(|| get_as_user("alice"), ok("")).await,
        "etag".len() + "abc".len() + 128,
    );
    for (reply, more) in [
        (ok("x".repeat(4_000)), 4_000),
        (ok("").header("etag", "abc"), field),
        (ok("").header("etag", "abc").header("etag", "abc"), 2 * field),
        (ok("").trailer("etag", "abc"), field),
        (ok("").header("keep-alive", "5"), 0),
    ] {
        assert_eq!(measure_charged_bytes(|| get_as_user("alice"), reply).await, plain + more);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_fills_its_buffer_exactly_needs_no_larger_one() {
    let plain = measure_charged_bytes(|| get_as_user("alice"), ok("")).await;
    assert_eq!(
        measure_charged_bytes(|| get_as_user("alice"), ok("x".repeat(16 * KIB))).await,
        plain + 16 * KIB
    );
}

#[tokio::test(start_paused = true)]
async fn the_copy_of_an_arriving_body_grows_by_doubling_and_no_further() {
    let (client, reply) = (Client::public(), ok("x".repeat(512 * KIB)));
    let mut body = client.send(get(), reply.clone()).await.unwrap().into_body();
    let copy = measure(|| {
        for _ in 0..128 {
            body.frame().now_or_never().unwrap().unwrap().unwrap();
        }
    });
    assert_eq!(copy.bytes_current, 512 * KIB as i64);
    assert!(copy.count_total <= 8, "{copy:?}");
}

#[test]
fn a_flood_of_responses_holds_no_more_than_the_limit_allows_the_store_and_its_indexes() {
    // Large enough that the least size of the tables, which is fixed, does not matter.
    const LIMIT: usize = 256 * KIB;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    for (path, identity, field) in [(0, 0, 0), (2_000, 0, 0), (0, 2_000, 0), (0, 0, 2_000)] {
        let [path, identity, field] = [path, identity, field].map(|length| "x".repeat(length));
        let client = Client::new(partition_by_user().max_total_bytes(LIMIT));
        let held = measure(|| {
            for n in 0..1_000 {
                let request = Request::get(format!("{URL}/{n}{path}")).header("x-user", &identity);
                runtime.block_on(client.assert_passthrough(request, ok("").header("etag", &field)));
            }
        });
        let lengths = [path, identity, field].map(|text| text.len());
        assert!(held.bytes_current <= 3 * LIMIT as i64, "{lengths:?}: {held:?}");
    }
}
