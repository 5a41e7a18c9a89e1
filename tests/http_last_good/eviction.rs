//! The events that evict a stored response, and that the response stays evicted.

use http::Request;
use http::request::Builder;
use tokio::join;
use tokio::time::{sleep, timeout};
use tower_ballast::Class;

use crate::common::secs;
use crate::support::*;

/// Creates a client that has one stored response each for alice and bob.
async fn create_populated_client() -> Client {
    let client = Client::new(partition_by_user());
    for name in ["alice", "bob"] {
        client.assert_passthrough(get_as_user(name), ok(name)).await;
    }
    client
}

async fn list_served_users(client: &Client) -> Vec<String> {
    let answers = [
        client.get_fallback(get_as_user("alice")).await,
        client.get_fallback(get_as_user("bob")).await,
    ];
    answers.into_iter().flatten().collect()
}

fn get_with_language(language: &str) -> Builder {
    get().header("accept-language", language)
}

fn create_localized_reply(text: &'static str) -> Reply {
    ok(text).header("vary", "accept-language")
}

#[tokio::test(start_paused = true)]
async fn a_refusal_or_a_redirect_passes_through_and_evicts_for_that_user() {
    for code in [401, 403, 404, 410, 301, 302, 303, 307, 308] {
        let client = create_populated_client().await;
        client.assert_passthrough(get_as_user("alice"), status(code)).await;
        assert_eq!(list_served_users(&client).await, ["bob"], "{code}");
        client.assert_passthrough(get_as_user("alice"), ok("again")).await;
        assert_eq!(list_served_users(&client).await, ["again", "bob"], "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_evicts_although_a_hook_calls_it_a_success() {
    let layer = create_layer(partition_by_user())
        .classify_response(|status, _| status.is_client_error().then_some(Class::Success));
    for code in [401, 403, 404, 410] {
        let client = Client::with_layer(&layer);
        client.assert_passthrough(get_as_user("alice"), ok("alice")).await;
        client.assert_passthrough(get_as_user("alice"), status(code)).await;
        assert_eq!(client.get_fallback(get_as_user("alice")).await, None, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_range_or_conditional_request_evicts_when_its_response_would() {
    for (name, value) in [("range", "bytes=0-"), ("if-none-match", "\"a\"")] {
        for (codes, left) in [([200, 302, 403, 404], 1), ([206, 304, 412, 416], 2)] {
            for code in codes {
                let client = create_populated_client().await;
                client
                    .assert_passthrough(get_as_user("alice").header(name, value), status(code))
                    .await;
                assert_eq!(list_served_users(&client).await.len(), left, "{name}: {code}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_200_that_cannot_be_stored_evicts_although_it_is_not_read() {
    for (name, value) in [("cache-control", "no-store"), ("content-length", "2000000")] {
        let client = create_populated_client().await;
        client.send(get_as_user("alice"), ok("new").header(name, value)).await.unwrap();
        assert_eq!(list_served_users(&client).await, ["bob"], "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_evicts_in_every_partition_whatever_becomes_of_it() {
    for method in ["POST", "PUT", "PATCH", "DELETE", "PURGE"] {
        for reply in
            [status(204), status(403), status(503), connection_reset(), ok("").after(secs(99))]
        {
            let client = create_populated_client().await;
            // It has no identity, so it bypasses the store.
            let write = Request::builder().method(method).uri("http://u:p@EXAMPLE.com:80/prices");
            let _ = timeout(secs(1), client.send(write, reply)).await;
            assert_eq!(list_served_users(&client).await, [""; 0], "{method}");
            client.assert_passthrough(get_as_user("bob"), ok("new")).await;
            assert_eq!(list_served_users(&client).await, ["new"], "{method}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_bypasses_a_public_store_evicts() {
    let client = Client::public();
    client.assert_passthrough(get(), ok("old")).await;
    client
        .assert_passthrough(Request::put(URL).header("authorization", "admin"), status(204))
        .await;
    assert_eq!(client.get_fallback(get()).await, None);
}

#[tokio::test(start_paused = true)]
async fn safe_methods_and_thousands_of_writes_elsewhere_evict_nothing() {
    let client = Client::new(partition_by_user().capacity(8));
    client.assert_passthrough(get_as_user("alice"), ok("alice")).await;
    for method in ["HEAD", "OPTIONS", "TRACE"] {
        client.assert_passthrough(get_as_user("alice").method(method), ok("")).await;
    }
    client.assert_passthrough(Request::post("http://example.org/prices"), status(204)).await;
    client.assert_passthrough(Request::post("http://example.com:8080/prices"), status(204)).await;
    for n in 0..3000 {
        client.assert_passthrough(Request::post(format!("{URL}?{n}")), status(204)).await;
    }
    assert_eq!(list_served_users(&client).await, ["alice"]);
}

#[tokio::test(start_paused = true)]
async fn an_evicted_response_stays_evicted_after_thousands_of_other_evictions() {
    let client = Client::new(partition_by_user().capacity(8));
    let slow = client.send(get_as_user("alice"), ok("before the write")).await.unwrap();
    client.assert_passthrough(Request::post(URL), status(204)).await;
    for n in 0..3000 {
        client.assert_passthrough(Request::post(format!("{URL}?{n}")), status(204)).await;
    }
    read_text(slow).await;
    client.assert_passthrough(get_as_user("bob"), ok("bob")).await;
    assert_eq!(list_served_users(&client).await, ["bob"]);
}

#[tokio::test(start_paused = true)]
async fn a_get_during_a_write_is_neither_served_nor_kept() {
    let client = create_populated_client().await;
    join!(client.assert_passthrough(Request::put(URL), status(204).after(secs(2))), async {
        sleep(secs(1)).await;
        assert_eq!(list_served_users(&client).await, [""; 0]);
        client.assert_passthrough(get_as_user("alice"), ok("either state")).await;
    });
    assert_eq!(list_served_users(&client).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_response_undoes_neither_a_later_refusal_nor_a_later_response() {
    for (later, left) in [(status(403), None), (ok("new"), Some("new"))] {
        let client = Client::public();
        let slow = client.send(get(), ok("old")).await.unwrap();
        client.assert_passthrough(get(), later).await;
        read_text(slow).await;
        assert_eq!(client.get_fallback(get()).await.as_deref(), left);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_evicts_every_older_variant_even_if_a_newer_response_overtakes_it() {
    for delay in [secs(0), secs(2)] {
        let client = Client::public();
        client.assert_passthrough(get_with_language("de"), create_localized_reply("de")).await;
        join!(
            client.assert_passthrough(get_with_language("de"), status(404).after(delay)),
            async {
                sleep(secs(1)).await;
                client
                    .assert_passthrough(get_with_language("en"), create_localized_reply("en"))
                    .await;
            }
        );
        assert_eq!(client.get_fallback(get_with_language("de")).await, None, "{delay:?}");
        assert_eq!(client.get_fallback(get_with_language("en")).await.unwrap(), "en");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_vary_ends_the_older_variants_even_if_it_is_changed_back() {
    let client = Client::public();
    client.assert_passthrough(get_with_language("de"), create_localized_reply("de")).await;
    client.assert_passthrough(get_with_language("de"), ok("for all")).await;
    client.assert_passthrough(get_with_language("en"), create_localized_reply("en")).await;
    assert_eq!(client.get_fallback(get_with_language("de")).await, None);
    assert_eq!(client.get_fallback(get_with_language("en")).await.unwrap(), "en");
}

#[tokio::test(start_paused = true)]
async fn a_later_success_other_than_200_evicts() {
    for code in [201, 202, 203, 204, 205, 226] {
        let client = create_populated_client().await;
        client.assert_passthrough(get_as_user("alice"), status(code)).await;
        assert_eq!(list_served_users(&client).await, ["bob"], "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_is_served_from_the_store_and_evicts_nothing() {
    for reply in [status(403).header("retry-after", "60"), status(425), status(429)] {
        let client = create_populated_client().await;
        assert_eq!(
            read_text(client.send(get_as_user("alice"), reply).await.unwrap()).await,
            "alice"
        );
        assert_eq!(list_served_users(&client).await, ["alice", "bob"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_the_breaker_rejects_evicts_nothing() {
    let layer = create_layer(partition_by_user());
    let client = Client::with_layer(&layer);
    client.assert_passthrough(get_as_user("alice"), ok("alice")).await;
    layer.breakers().force_open(&"http://example.com".to_owned());
    client.send(Request::post(URL), status(204)).await.unwrap_err();
    assert_eq!(client.get_fallback(get_as_user("alice")).await.unwrap(), "alice");
}
