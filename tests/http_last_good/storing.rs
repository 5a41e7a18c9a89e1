//! The rules that select which responses are stored.

use http::Request;
use http_body_util::BodyExt;
use tower_ballast::http::LastGood;

use crate::support::*;

const MIB: usize = 1 << 20;

/// What a public store that held `old` serves after `reply`.
async fn is_stored_after(reply: Reply) -> Option<String> {
    let client = Client::public();
    client.assert_passthrough(get(), ok("old")).await;
    client.assert_passthrough(get(), reply).await;
    client.get_fallback(get()).await
}

#[tokio::test(start_paused = true)]
async fn a_newer_200_replaces_the_stored_one_even_if_it_is_empty() {
    assert_eq!(is_stored_after(ok("new")).await.unwrap(), "new");
    assert_eq!(is_stored_after(ok("")).await.unwrap(), "");
}

#[tokio::test(start_paused = true)]
async fn the_stored_response_survives_a_500_a_206_and_a_truncated_200() {
    let client = Client::public();
    client.assert_passthrough(get(), ok("old")).await;
    assert_eq!(read_text(client.send(get(), status(500)).await.unwrap()).await, "old");
    let forbidden = ok("ne").header("cache-control", "no-store").truncated();
    for reply in [status(206), status(304), ok("ne").truncated(), forbidden] {
        client.assert_passthrough(get(), reply).await;
        assert_eq!(client.get_fallback(get()).await.unwrap(), "old");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_ends_without_an_error_before_its_length_counts_as_truncated() {
    assert_eq!(is_stored_after(ok("ne").header("content-length", "3")).await.unwrap(), "old");
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_body_is_stored_only_if_all_its_announced_bytes_were_read() {
    let client = Client::public();
    client.assert_passthrough(get(), ok("old")).await;
    for (length, expected) in [("4", "old"), ("3", "new")] {
        let reply = ok("new").header("content-length", length);
        client.send(get(), reply).await.unwrap().frame().await.unwrap().unwrap();
        assert_eq!(client.get_fallback(get()).await.unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_200_that_must_not_be_stored_is_delivered_and_evicts() {
    for (name, value) in [
        ("cache-control", "No-Store"),
        ("cache-control", "max-age=60,no-store"),
        ("cache-control", "no-cache"),
        ("cache-control", "no-cache=\"x-token\""),
        ("cache-control", "PRIVATE"),
        ("cache-control", "private=\"a, b\""),
        ("set-cookie", "session=1"),
        ("vary", "*"),
        ("vary", "accept, *"),
    ] {
        assert_eq!(is_stored_after(ok("new").header(name, value)).await, None, "{name}: {value}");
    }
    let two_lines = ok("new").header("cache-control", "public").header("cache-control", "no-store");
    assert_eq!(is_stored_after(two_lines).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_header_that_cannot_be_read_means_do_not_store() {
    for (name, value) in [
        ("cache-control", &b"public; no-store"[..]),
        ("cache-control", b"public no-store"),
        ("cache-control", b"max-age=5 private"),
        ("cache-control", b"max-age=5\tprivate"),
        ("cache-control", b"x=y private"),
        ("cache-control", b"\"no-store\""),
        ("cache-control", b"x=\"open, no-store"),
        ("cache-control", b"x=\"a, no-store, y=\"\""),
        ("cache-control", b"x=\"a\\\", no-store, y=\"\\\""),
        ("cache-control", b"\xff"),
        ("vary", b"accept user-agent"),
        ("vary", b"\xff"),
        ("age", b"-1"),
    ] {
        let stored = is_stored_after(ok("new").header(name, value)).await;
        assert_eq!(stored, None, "{name}: {}", value.escape_ascii());
    }
}

#[tokio::test(start_paused = true)]
async fn unknown_directives_and_quoted_words_forbid_nothing() {
    for value in ["", "immutable, x-no-store", "x=\"a, no-store\"", "public , max-age = 5"] {
        assert!(
            is_stored_after(ok("new").header("cache-control", value)).await.is_some(),
            "{value}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cookie_or_a_caching_rule_in_the_trailers_means_do_not_store() {
    for (name, value) in [("set-cookie", "a=1"), ("cache-control", "private"), ("vary", "accept")] {
        assert_eq!(is_stored_after(ok("new").trailer(name, value)).await, None, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_stores_private_responses_but_no_cookies() {
    let client = Client::new(partition_by_user());
    client
        .assert_passthrough(get_as_user("alice"), ok("mine").header("cache-control", "private"))
        .await;
    assert_eq!(client.get_fallback(get_as_user("alice")).await.unwrap(), "mine");
    client.assert_passthrough(get_as_user("alice"), ok("mine").header("set-cookie", "a=1")).await;
    assert_eq!(client.get_fallback(get_as_user("alice")).await, None);
}

#[tokio::test(start_paused = true)]
async fn range_conditional_and_uncached_requests_are_neither_stored_nor_served() {
    for (name, value) in [
        ("range", "bytes=0-"),
        ("if-range", "\"a\""),
        ("if-match", "\"a\""),
        ("if-none-match", "\"a\""),
        ("if-modified-since", "Sun, 06 Nov 1994 08:49:37 GMT"),
        ("if-unmodified-since", "Sun, 06 Nov 1994 08:49:37 GMT"),
        ("cache-control", "No-Store"),
        ("cache-control", "no-cache"),
        ("pragma", "no-cache"),
    ] {
        let client = Client::new(partition_by_user());
        client.assert_passthrough(get_as_user("alice").header(name, value), ok("special")).await;
        assert_eq!(client.get_fallback(get_as_user("alice")).await, None, "{name}");
        client.assert_passthrough(get_as_user("alice"), ok("plain")).await;
        assert_eq!(
            client.get_fallback(get_as_user("alice").header(name, value)).await,
            None,
            "{name}"
        );
        assert_eq!(client.get_fallback(get_as_user("alice")).await.unwrap(), "plain");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_get_is_stored_or_served() {
    for method in ["HEAD", "OPTIONS", "POST", "PUT"] {
        let client = Client::public();
        client.assert_passthrough(get().method(method), ok("other")).await;
        assert_eq!(client.get_fallback(get()).await, None, "{method}");
        client.assert_passthrough(get(), ok("get")).await;
        assert_eq!(client.get_fallback(get().method(method)).await, None, "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_above_the_cap_is_delivered_whole_and_evicts() {
    for (size, stored) in [(MIB, Some(MIB)), (MIB + 1, None), (2 * MIB, None)] {
        let unannounced = ok("x".repeat(size));
        let announced = unannounced.clone().header("content-length", size.to_string());
        for reply in [unannounced, announced] {
            assert_eq!(is_stored_after(reply).await.map(|body| body.len()), stored);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn old_responses_are_evicted_at_either_limit() {
    let public = || LastGood::public(TTL);
    for last_good in [public().capacity(3), public().max_total_bytes(35_000)] {
        let (client, page) = (Client::new(last_good), |n| Request::get(format!("{URL}/{n}")));
        for n in 0..10 {
            client.assert_passthrough(page(n), ok("x".repeat(10_000))).await;
        }
        for n in 0..10 {
            assert_eq!(client.get_fallback(page(n)).await.is_some(), n >= 7, "page {n}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_could_never_be_served_is_not_stored() {
    let client = Client::new(LastGood::public(TTL).capacity(1));
    client.assert_passthrough(get(), ok("useful")).await;
    let useless = ok("useless").header("cache-control", "must-revalidate");
    client.assert_passthrough(Request::get(format!("{URL}/other")), useless).await;
    assert_eq!(client.get_fallback(get()).await.unwrap(), "useful");
}
