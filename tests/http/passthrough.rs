//! Upgrades, trailers and two-way streams are as they would be without the layer.

use http::Request;
use http_body::Body;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower_ballast::http::{HttpLayer, LastGood};

use crate::common::secs;
use crate::support::body::{
    self, TestBody, checksum_trailers, data, empty, read_next_data, read_to_end, with_trailers,
};
use crate::support::origin::{Origin, Step, respond_with, response, status, step};
use crate::support::transport::{HTTP1, HTTPS1, TRANSPORTS, Transport};
use crate::support::{create_layer, get, request, send};

fn all_parts() -> HttpLayer {
    create_layer().last_good(LastGood::public(secs(60)))
}

/// Responds with `code`, and then echoes the raw connection.
fn tunnel(code: u16) -> Step {
    step(move |request| async move {
        tokio::spawn(async {
            let upgraded = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            let (mut reader, mut writer) = tokio::io::split(upgraded);
            tokio::io::copy(&mut reader, &mut writer).await
        });
        response(code, empty())
    })
}

async fn assert_tunnels(transport: Transport, request: Request<TestBody>, code: u16) {
    let response = send(&all_parts(), &transport.client(), request).await.unwrap();
    assert_eq!(response.status(), code);
    let mut upgraded = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    upgraded.write_u32(42).await.unwrap();
    upgraded.flush().await.unwrap();
    assert_eq!(upgraded.read_u32().await.unwrap(), 42, "{transport:?}");
}

#[tokio::test]
async fn a_101_upgrades_the_connection_also_after_a_retry() {
    for transport in [HTTP1, HTTPS1] {
        let origin = Origin::new([status(503), tunnel(101).header("upgrade", "echo")]);
        let upgrade = Request::get(transport.serve(&origin)).header("connection", "upgrade");
        assert_tunnels(transport, upgrade.header("upgrade", "echo").body(empty()).unwrap(), 101)
            .await;
    }
}

#[tokio::test]
async fn a_connect_upgrades_the_connection() {
    for transport in TRANSPORTS {
        let url = transport.serve(&Origin::new([tunnel(200)]));
        assert_tunnels(transport, request("CONNECT", &url, empty()), 200).await;
    }
}

#[tokio::test]
async fn response_trailers_arrive() {
    for transport in TRANSPORTS {
        let origin = Origin::new([
            respond_with(|| response(200, with_trailers())).header("trailer", "x-checksum")
        ]);
        let mut request = get(&transport.serve(&origin));
        request.headers_mut().insert("te", "trailers".parse().unwrap());
        let response = send(&all_parts(), &transport.client(), request).await.unwrap();
        let collected = response.collect().await.unwrap();
        assert_eq!(collected.trailers(), Some(&checksum_trailers()), "{transport:?}");
        assert_eq!(collected.to_bytes(), "abcd");
    }
}

#[tokio::test]
async fn a_response_keeps_its_length() {
    for transport in TRANSPORTS {
        let url = transport.serve(&Origin::new([status(200)]));
        let response = send(&all_parts(), &transport.client(), get(&url)).await.unwrap();
        assert_eq!((response.size_hint().exact(), response.is_end_stream()), (Some(3), false));
    }
}

#[tokio::test]
async fn an_open_request_stream_is_served_frame_by_frame() {
    for transport in TRANSPORTS {
        let echo = Origin::new([step(async |request| response(200, request.into_body()))]);
        let (sender, open) = body::open("ab");
        let put = request("PUT", &transport.serve(&echo), open);
        let mut echoed = send(&all_parts(), &transport.client(), put).await.unwrap();
        assert_eq!(read_next_data(&mut echoed).await, "ab");
        sender.send(data("cd")).unwrap();
        assert_eq!(read_next_data(&mut echoed).await, "cd");
        drop(sender);
        assert_eq!(read_to_end(echoed).await, "");
    }
}
