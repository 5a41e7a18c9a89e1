//! Truncated bodies, between a hyper client and a real server.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tower::{Layer, ServiceExt};
use tower_ballast::http::LastGood;

use crate::support::{TTL, create_layer};

pub const GOOD: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 3\r\n\r\nold";
pub const DOWN: &str = "HTTP/1.1 503 Down\r\nconnection: close\r\ncontent-length: 4\r\n\r\ndown";

/// The URL of a server that writes each of `replies` to one connection, and closes that.
pub async fn serve(replies: Vec<&'static str>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        for reply in replies {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            lines.get_mut().write_all(reply.as_bytes()).await.unwrap();
        }
    });
    url
}

/// The bodies of `count` GETs in a row, with `error` for one that breaks.
async fn bodies(url: &str, count: usize, http2: bool) -> Vec<Bytes> {
    let client = Client::builder(TokioExecutor::new()).http2_only(http2).build_http();
    let client = create_layer(LastGood::public(TTL)).layer(client);
    let mut bodies = Vec::new();
    for _ in 0..count {
        let request = Request::get(url).body(Empty::<Bytes>::new()).unwrap();
        let body = client.clone().oneshot(request).await.unwrap().collect().await;
        bodies.push(body.map_or("error".into(), |body| body.to_bytes()));
    }
    bodies
}

#[tokio::test]
async fn a_truncated_200_fails_its_caller_and_preserves_the_stored_response() {
    for truncated in [
        "HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n",
        "HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nne",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\nne",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\nnew\r\n",
    ] {
        let url = serve(vec![GOOD, truncated, DOWN]).await;
        assert_eq!(bodies(&url, 3, false).await, ["old", "error", "old"], "{truncated}");
    }
}

#[tokio::test]
async fn a_chunked_response_is_served_for_a_closed_connection_and_a_broken_head() {
    let chunked = "HTTP/1.1 200 OK\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n\
                   1\r\nn\r\n2\r\new\r\n0\r\n\r\n";
    let url = serve(vec![chunked, "", "HTTP/1.1 200 O"]).await;
    assert_eq!(bodies(&url, 3, false).await, ["new"; 3]);
}

#[tokio::test]
async fn a_body_that_only_the_close_ends_may_be_truncated_and_is_not_stored() {
    for unframed in [
        "HTTP/1.0 200 OK\r\n\r\nne",
        "HTTP/1.1 200 OK\r\n\r\nne",
        "HTTP/1.1 200 OK\r\nConnection: Close\r\n\r\nne",
        "HTTP/1.1 200 OK\r\nConnection: keep-alive\r\n\r\nne",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked, gzip\r\n\r\nne",
    ] {
        let url = serve(vec![unframed, DOWN]).await;
        assert_eq!(bodies(&url, 2, false).await, ["ne", "down"], "{unframed}");
    }
}

#[tokio::test]
async fn an_http2_stream_that_is_reset_preserves_the_stored_response() {
    for reason in [h2::Reason::INTERNAL_ERROR, h2::Reason::CANCEL, h2::Reason::NO_ERROR] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let socket = listener.accept().await.unwrap().0;
            let mut connection = h2::server::handshake(socket).await.unwrap();
            let mut pings = connection.ping_pong();
            for (status, body) in [(200, "old"), (200, "ne"), (503, "err")] {
                let (_, mut respond) = connection.accept().await.unwrap().unwrap();
                let head = Response::builder().status(status).header("content-length", 3);
                let mut stream = respond.send_response(head.body(()).unwrap(), false).unwrap();
                stream.send_data(Bytes::from(body), body.len() == 3).unwrap();
                if let Some(mut pings) = pings.take_if(|_| body.len() < 3) {
                    tokio::spawn(async move {
                        // A reset discards what has not been sent yet.
                        pings.ping(h2::Ping::opaque()).await.unwrap();
                        stream.send_reset(reason);
                    });
                }
            }
            connection.accept().await;
        });
        assert_eq!(bodies(&url, 3, true).await[2], "old", "{reason:?}");
    }
}

#[tokio::test]
async fn a_write_that_could_not_connect_evicts_nothing() {
    let url = serve(vec![GOOD]).await;
    let client = create_layer(LastGood::public(TTL))
        .layer(Client::builder(TokioExecutor::new()).build_http());
    let mut bodies = Vec::new();
    for method in ["GET", "POST", "GET"] {
        let request = Request::builder().method(method).uri(&url).body(Empty::<Bytes>::new());
        if let Ok(response) = client.clone().oneshot(request.unwrap()).await {
            bodies.push(response.collect().await.unwrap().to_bytes());
        }
    }
    assert_eq!(bodies, ["old", "old"]);
}
