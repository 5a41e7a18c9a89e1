//! One store for a server.

use std::time::Duration;

use axum::Router;
use http::request::Parts;
use tower_ballast::http::{AxumLayer, LastGood};

use crate::loopback::serve;
use crate::support::{
    Backend, create_client, create_client_builder, create_layer, get_text, send_get,
};

const TTL: Duration = Duration::from_secs(3600);

async fn start_server(backend: &Backend, last_good: LastGood) -> String {
    let app = Router::new().route("/", backend.create_route("good"));
    serve(app.layer(AxumLayer::from(create_layer().last_good(last_good)))).await
}

#[tokio::test]
async fn a_response_outlives_its_connection_and_is_served_for_failures_and_rejections() {
    let backend = Backend::default();
    let origin = start_server(&backend, LastGood::public(TTL)).await;
    assert!(!send_get(&origin, "/").await.headers().contains_key("age"));
    backend.fail();
    for _ in 0..5 {
        let stale = send_get(&origin, "/").await;
        assert!(stale.headers().contains_key("age"));
        assert_eq!(stale.text().await.unwrap(), "good");
    }
    assert_eq!(backend.calls(), 1 + 9);
}

#[tokio::test]
async fn nested_routers_with_the_same_paths_keep_their_responses_apart() {
    let backend = Backend::default();
    let layer = AxumLayer::from(create_layer().last_good(LastGood::public(TTL)));
    let nested =
        |text| Router::new().route("/item", backend.create_route(text)).layer(layer.clone());
    let app = Router::new()
        .nest("/a", nested("a"))
        .nest_service("/b", nested("b"))
        .nest("/c", nested("c"));
    let origin = serve(app).await;
    assert_eq!(
        [get_text(&origin, "/a/item").await, get_text(&origin, "/b/item").await],
        ["a", "b"]
    );

    backend.fail();
    assert_eq!(
        [get_text(&origin, "/a/item").await, get_text(&origin, "/b/item").await],
        ["a", "b"]
    );
    assert_eq!(send_get(&origin, "/c/item").await.status(), 500);
    assert_eq!(send_get(&origin, "/a/item?page=2").await.status(), 500);
}

#[tokio::test]
async fn users_and_hosts_get_only_their_own_responses() {
    let backend = Backend::default();
    let by_user = LastGood::partitioned(TTL, |head: &Parts| head.headers.get("x-user").cloned());
    let origin = start_server(&backend, by_user).await;
    let status = async |user, host| {
        let request = create_client().get(&origin).header("x-user", user).header("host", host);
        request.send().await.unwrap().status()
    };
    assert_eq!(status("ann", "a.test").await, 200);
    backend.fail();
    assert_eq!(status("bob", "a.test").await, 500);
    assert_eq!(status("ann", "b.test").await, 500);
    assert_eq!(status("ann", "a.test").await, 200);
}

#[tokio::test]
async fn a_write_evicts_whichever_http_version_brought_it() {
    let (http1, http2) =
        (create_client(), create_client_builder().http2_prior_knowledge().build().unwrap());
    for (reader, writer) in [(&http1, &http1), (&http1, &http2), (&http2, &http1)] {
        let backend = Backend::default();
        let origin = start_server(&backend, LastGood::public(TTL)).await;
        reader.get(&origin).send().await.unwrap().text().await.unwrap();
        backend.fail();
        assert_eq!(reader.get(&origin).send().await.unwrap().status(), 200);

        writer.post(&origin).send().await.unwrap();
        assert_eq!(reader.get(&origin).send().await.unwrap().status(), 500);
    }
}
