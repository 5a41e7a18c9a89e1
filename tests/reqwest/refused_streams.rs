//! An HTTP/2 server that resets streams with `REFUSED_STREAM`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use reqwest::redirect::Policy;
use tokio::net::TcpListener;
use tower_ballast::http::ReqwestLayer;

use crate::client::{
    ClientKind, create_client_builder, create_layer, post, streamed, test_each_client_kind,
};

test_each_client_kind!(
    reqwests_own_retries_multiply_ours,
    a_refused_post_is_retried_without_redirects
);

/// Returns its URL and the count of refused streams.
async fn start_refusing_server() -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let refused = Arc::new(AtomicUsize::new(0));
    let counter = refused.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let mut connection = h2::server::handshake(socket).await.unwrap();
            while let Some(Ok((_request, mut respond))) = connection.accept().await {
                counter.fetch_add(1, Relaxed);
                respond.send_reset(h2::Reason::REFUSED_STREAM);
            }
        }
    });
    (url, refused)
}

async fn reqwests_own_retries_multiply_ours(client_kind: ClientKind) {
    for (client, streams) in
        [(reqwest::Client::builder().no_proxy(), 9), (create_client_builder(), 3)]
    {
        let (url, refused) = start_refusing_server().await;
        client_kind
            .wrap(&create_layer().into(), client.http2_prior_knowledge())
            .get(&url)
            .await
            .unwrap_err();
        assert_eq!(refused.load(Relaxed), streams);
    }
}

async fn a_refused_post_is_retried_without_redirects(client_kind: ClientKind) {
    for body in ["order".into(), streamed(["or", "der"])] {
        let (url, refused) = start_refusing_server().await;
        let layer = ReqwestLayer::from(create_layer()).without_redirects();
        let client = client_kind
            .wrap(&layer, create_client_builder().http2_prior_knowledge().redirect(Policy::none()));
        client.send(post(&url, body)).await.unwrap_err();
        assert_eq!(refused.load(Relaxed), 3);
    }
}
