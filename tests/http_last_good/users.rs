//! A user never receives a response that was stored for another user.

use http::{HeaderName, Request};
use tower::ServiceExt;
use tower_ballast::http::{LastGood, Overrides};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_public_store_neither_keeps_nor_serves_a_request_with_an_unknown_header() {
    for name in ["authorization", "cookie", "x-api-key", "proxy-authorization", "x-anything"] {
        let client = Client::public();
        client.assert_passthrough(get().header(name, "alice"), ok("alice's")).await;
        for request in [get().header(name, "bob"), get().header(name, "alice"), get()] {
            assert_eq!(client.get_fallback(request).await, None, "{name}");
        }
        client.assert_passthrough(get(), ok("anyone's")).await;
        assert_eq!(client.get_fallback(get().header(name, "bob")).await, None, "{name}");
        assert_eq!(client.get_fallback(get()).await.unwrap(), "anyone's");
    }
}

#[tokio::test(start_paused = true)]
async fn listed_and_allowed_headers_share_one_response() {
    let id = HeaderName::from_static("x-request-id");
    let client = Client::new(LastGood::public(TTL).allow_header(id));
    let listed = ["accept", "accept-encoding", "accept-language", "user-agent"];
    for name in listed.into_iter().chain(["traceparent", "tracestate", "x-request-id"]) {
        client.assert_passthrough(get().header(name, "1"), ok(name)).await;
        assert_eq!(client.get_fallback(get().header(name, "2")).await.unwrap(), name);
    }
}

#[tokio::test(start_paused = true)]
async fn user_info_bypasses_a_public_store_and_divides_a_partition() {
    let login = |name| Request::get(format!("http://{name}:secret@example.com/prices"));
    let client = Client::public();
    client.assert_passthrough(login("alice"), ok("alice's")).await;
    for request in [login("alice"), login("bob"), get()] {
        assert_eq!(client.get_fallback(request).await, None);
    }

    let client = Client::new(LastGood::partitioned(TTL, |_| Some("all")));
    client.assert_passthrough(login("alice"), ok("alice's")).await;
    for request in [login("bob"), login("Alice"), get()] {
        assert_eq!(client.get_fallback(request).await, None);
    }
    assert_eq!(client.get_fallback(login("alice")).await.unwrap(), "alice's");
}

#[tokio::test(start_paused = true)]
async fn each_identity_is_given_only_its_own_response() {
    for name in ["authorization", "cookie", "x-api-key"] {
        let client =
            Client::new(LastGood::partitioned(TTL, move |head| head.headers.get(name).cloned()));
        for who in ["alice", "Alice", ""] {
            assert_eq!(client.get_fallback(get().header(name, who)).await, None);
            client.assert_passthrough(get().header(name, who), ok(who)).await;
        }
        client.assert_passthrough(get(), ok("no identity")).await;
        assert_eq!(client.get_fallback(get()).await, None);
        for who in ["alice", "Alice", ""] {
            assert_eq!(client.get_fallback(get().header(name, who)).await.unwrap(), who);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_part_of_the_uri_and_the_host_header_is_in_the_key() {
    let urls = [
        URL,
        "https://example.com/prices",
        "http://example.com:8080/prices",
        "http://example.com:443/prices",
        "http://example.org/prices",
        "http://example.com/Prices",
        "http://example.com/prices/",
        "http://example.com/prices?",
        "http://example.com/prices?key=a",
        "http://example.com/prices?key=A",
        "http://example.com/prices%3Fkey=a",
        "/prices",
    ];
    let client = Client::public();
    for url in urls {
        for host in [None, Some("example.com"), Some("tenant.example")] {
            let request = || {
                host.iter().fold(Request::get(url), |builder, host| builder.header("host", *host))
            };
            assert_eq!(client.get_fallback(request()).await, None, "{url} {host:?}");
            client.assert_passthrough(request(), ok(url)).await;
            assert_eq!(client.get_fallback(request()).await.unwrap(), url);
        }
    }
    assert_eq!(
        client.get_fallback(Request::get("HTTP://Example.com:80/prices")).await.unwrap(),
        URL
    );
}

#[tokio::test(start_paused = true)]
async fn every_line_of_every_header_that_vary_names_is_in_the_key() {
    let variants: [&[(&str, &str)]; 8] = [
        &[],
        &[("accept", "")],
        &[("accept", "a")],
        &[("accept", "ab")],
        &[("accept", "a"), ("accept", "b")],
        &[("accept", "a"), ("user-agent", "b")],
        &[("user-agent", "a")],
        &[("accept-language", "a")],
    ];
    let request =
        |fields: &[(&str, &str)]| fields.iter().fold(get(), |builder, f| builder.header(f.0, f.1));
    let client = Client::public();
    for fields in variants {
        assert_eq!(client.get_fallback(request(fields)).await, None, "{fields:?}");
        let reply = ok(format!("{fields:?}")).header("vary", "ACCEPT ,, User-Agent");
        client.assert_passthrough(request(fields), reply.header("vary", "accept-language")).await;
    }
    for fields in variants {
        assert_eq!(client.get_fallback(request(fields)).await.unwrap(), format!("{fields:?}"));
    }
}

#[tokio::test(start_paused = true)]
async fn vary_divides_a_partition_even_if_connection_names_it() {
    let client = Client::new(partition_by_user());
    let role = |role| get_as_user("alice").header("x-role", role);
    let reply = ok("admin's").header("vary", "x-role").header("connection", "vary");
    client.assert_passthrough(role("admin"), reply).await;
    assert_eq!(client.get_fallback(role("guest")).await, None);
    assert_eq!(client.get_fallback(role("admin")).await.unwrap(), "admin's");
}

#[tokio::test(start_paused = true)]
async fn a_response_that_begins_to_vary_ends_the_one_that_all_shared() {
    let (client, language) = (Client::public(), |value| get().header("accept-language", value));
    client.assert_passthrough(language("de"), ok("all")).await;
    let slow = client.send(language("de"), ok("all, late")).await.unwrap();
    client.assert_passthrough(language("en"), ok("en").header("vary", "accept-language")).await;
    read_text(slow).await;
    assert_eq!(client.get_fallback(language("de")).await, None);
    assert_eq!(client.get_fallback(language("en")).await.unwrap(), "en");
}

#[tokio::test(start_paused = true)]
async fn each_wrapped_client_has_its_own_store_and_its_clones_share_it() {
    let layer = create_layer(LastGood::public(TTL));
    let (first, second) = (Client::with_layer(&layer), Client::with_layer(&layer));
    first.assert_passthrough(get(), ok("first's")).await;
    assert_eq!(second.get_fallback(get()).await, None);
    assert_eq!(first.clone().get_fallback(get()).await.unwrap(), "first's");
}

#[tokio::test(start_paused = true)]
async fn a_get_with_a_body_takes_no_part() {
    let client = Client::public();
    let search =
        |reply: Reply| client.0.clone().oneshot(get().extension(reply).body("q".into()).unwrap());
    client.assert_passthrough(get(), ok("plain")).await;
    assert_eq!(read_text(search(ok("found")).await.unwrap()).await, "found");
    assert_eq!(search(status(503)).await.unwrap().status(), 503);
    assert_eq!(client.get_fallback(get()).await.unwrap(), "plain");
}

#[tokio::test(start_paused = true)]
async fn a_public_store_neither_keeps_nor_serves_a_request_with_an_unknown_extension() {
    #[derive(Clone)]
    struct UserId(#[expect(dead_code)] u32);

    let client = Client::public();
    client.assert_passthrough(get().extension(UserId(1)), ok("first user's")).await;
    assert_eq!(client.get_fallback(get().extension(UserId(2))).await, None);
    assert_eq!(client.get_fallback(get()).await, None);

    client.assert_passthrough(get().extension(Overrides::new()), ok("anyone's")).await;
    assert_eq!(client.get_fallback(get().extension(UserId(2))).await, None);
    assert_eq!(client.get_fallback(get().extension(Some(Overrides::new()))).await, None);
    assert_eq!(client.get_fallback(get()).await.unwrap(), "anyone's");
}

#[tokio::test(start_paused = true)]
async fn the_extensions_of_an_outer_http_layer_do_not_bypass_a_public_store() {
    let mut request = get().body(()).unwrap();
    hyper_util::client::legacy::connect::capture_connection(&mut request);
    let mut captured = get();
    *captured.extensions_mut().unwrap() = request.extensions().clone();
    let client = Client::public();
    client.assert_passthrough(captured, ok("anyone's")).await;
    assert_eq!(client.get_fallback(get()).await.unwrap(), "anyone's");
}
