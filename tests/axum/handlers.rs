//! The requests that handlers receive, and how their responses are processed.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Request};
use axum::routing::{any, get};
use axum::{Extension, Router};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::BoxError;
use tower_ballast::http::{AxumLayer, Overrides};

use crate::loopback::serve;
use crate::support::{
    Backend, create_client, create_layer, get_text, send_get, three_attempt_budget,
};

#[tokio::test]
async fn a_put_is_run_again_with_its_path_and_body_and_a_post_is_not() {
    let runs = Arc::new(Mutex::new(Vec::new()));
    let seen = runs.clone();
    let handler = async move |Path(id): Path<u32>, body: String| {
        seen.lock().unwrap().push(format!("{id} {body}"));
        StatusCode::INTERNAL_SERVER_ERROR
    };
    let origin =
        serve(Router::new().route("/{id}", any(handler)).layer(AxumLayer::from(create_layer())))
            .await;
    create_client().put(format!("{origin}/1")).body("put").send().await.unwrap();
    // An idempotency key from an arbitrary client does not make the handler idempotent.
    let post = create_client().post(format!("{origin}/2")).header("idempotency-key", "1");
    post.body("post").send().await.unwrap();
    assert_eq!(*runs.lock().unwrap(), ["1 put", "1 put", "1 put", "2 post"]);
}

#[tokio::test]
async fn an_extension_layer_above_sets_overrides() {
    let backend = Backend::down();
    let app = Router::new()
        .route("/", backend.create_route("fine"))
        .layer(AxumLayer::from(create_layer()))
        .layer(Extension(Overrides::new().max_attempts(1)));
    assert_eq!(send_get(&serve(app).await, "/").await.status(), 500);
    assert_eq!(backend.calls(), 1);
}

#[tokio::test]
async fn a_missed_deadline_or_attempt_timeout_is_a_504() {
    let limit = Duration::from_millis(20);
    for budget in
        [three_attempt_budget().deadline(limit), three_attempt_budget().attempt_timeout(limit)]
    {
        let layer = AxumLayer::from(create_layer().retry_budget(budget.build().unwrap()));
        let origin = serve(Router::new().route("/", any(pending::<()>)).layer(layer)).await;
        assert_eq!(send_get(&origin, "/").await.status(), 504);
        assert_eq!(create_client().post(&origin).send().await.unwrap().status(), 504);
    }
}

#[tokio::test]
async fn responses_keep_their_length_and_axums_refusals_pass() {
    let app = Router::new().route("/", get(async || "fine"));
    let origin = serve(app.layer(AxumLayer::new())).await;
    assert_eq!(send_get(&origin, "/").await.headers()["content-length"], "4");
    assert_eq!(
        create_client().head(&origin).send().await.unwrap().headers()["content-length"],
        "4"
    );
    assert_eq!(create_client().post(&origin).send().await.unwrap().status(), 405);
    assert_eq!(send_get(&origin, "/missing").await.status(), 404);
    assert_eq!(get_text(&origin, "/").await, "fine");
}

#[tokio::test]
async fn bodies_stream_in_both_directions() {
    let echo = async |body: Body| body;
    let origin = serve(Router::new().route("/", any(echo)).layer(AxumLayer::new())).await;
    let open_ended = stream::iter([Ok::<_, BoxError>("first")]).chain(stream::pending());
    let request = create_client().put(origin).body(reqwest::Body::wrap_stream(open_ended));
    assert_eq!(request.send().await.unwrap().chunk().await.unwrap().unwrap(), "first");
}

#[tokio::test]
async fn an_upgrade_passes_through() {
    let upgrade = async |request: Request| {
        tokio::spawn(async {
            let mut socket = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            socket.write_all(b"hello").await.unwrap();
        });
        (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "greeting")])
    };
    let origin = serve(Router::new().route("/", get(upgrade)).layer(AxumLayer::new())).await;
    let request =
        create_client().get(origin).header("connection", "upgrade").header("upgrade", "greeting");
    let mut socket = request.send().await.unwrap().upgrade().await.unwrap();
    let mut greeting = String::new();
    socket.read_to_string(&mut greeting).await.unwrap();
    assert_eq!(greeting, "hello");
}
