//! A cookie jar beneath the layer can change users.

use http::Request;

use crate::support::*;

fn create_login() -> http::request::Builder {
    Request::post("http://auth.example.com/login").header("content-type", "text/plain")
}

#[tokio::test(start_paused = true)]
async fn a_response_that_changes_the_cookies_evicts_a_public_store() {
    for (name, value) in [("set-cookie", "session=bob"), ("clear-site-data", "\"cookies\"")] {
        for (login, code) in [
            (create_login(), 200),
            (create_login(), 401),
            (Request::get("http://example.com/callback"), 302),
        ] {
            let client = Client::public();
            client.assert_passthrough(get(), ok("alice's")).await;
            client.assert_passthrough(login, status(code).header(name, value)).await;
            assert_eq!(client.get_fallback(get()).await, None, "{name} {code}");

            client.assert_passthrough(get(), ok("bob's")).await;
            assert_eq!(client.get_fallback(get()).await.unwrap(), "bob's");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_was_requested_before_the_login_is_not_stored() {
    let client = Client::public();
    let unread = client.send(get(), ok("alice's")).await.unwrap();
    client
        .assert_passthrough(create_login(), status(204).header("set-cookie", "session=bob"))
        .await;
    read_text(unread).await;
    assert_eq!(client.get_fallback(get()).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_new_cookie_evicts_only_the_partition_that_got_it() {
    let client = Client::new(partition_by_user());
    for name in ["alice", "bob"] {
        client.assert_passthrough(get_as_user(name), ok(name)).await;
    }
    client
        .assert_passthrough(
            create_login().header("x-user", "alice"),
            status(204).header("set-cookie", "a=1"),
        )
        .await;
    assert_eq!(client.get_fallback(get_as_user("alice")).await, None);
    assert_eq!(client.get_fallback(get_as_user("bob")).await.unwrap(), "bob");
}

#[tokio::test(start_paused = true)]
async fn the_cookie_of_an_error_page_evicts_nothing() {
    let client = Client::public();
    client.assert_passthrough(get(), ok("good")).await;
    let response = client.send(get(), status(503).header("set-cookie", "node=2")).await.unwrap();
    assert_eq!(read_text(response).await, "good");
}

#[tokio::test(start_paused = true)]
async fn a_response_that_varies_by_a_cookie_which_the_layer_cannot_see_is_not_stored() {
    let client = Client::public();
    client.assert_passthrough(get(), ok("alice's").header("vary", "Cookie")).await;
    assert_eq!(client.get_fallback(get()).await, None);
}
