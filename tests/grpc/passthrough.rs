//! A healthy channel behaves as without the layer.

use futures_util::future::join_all;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};
use tower_ballast::RetryBudget;
use tower_ballast::grpc::GrpcLayer;

use crate::common::ms;
use crate::support::*;

#[tokio::test]
async fn every_kind_of_call_is_sent_once_and_unchanged() {
    for layer in [GrpcLayer::new(), GrpcLayer::new().idempotent(GET)] {
        let (server, client) = Server::on_loopback(&layer, &[respond()]).await;
        for (kind, number) in KINDS.into_iter().zip(1..) {
            assert_eq!(
                client.call(kind).await.unwrap(),
                format!("{}#{number}", kind.joined_messages())
            );
        }
        assert_eq!(server.previous_attempts(), ["-"; 4]);
        assert_eq!(server.header("grpc-timeout"), ["-"; 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_stays_open_for_an_hour() {
    for layer in [GrpcLayer::new(), GrpcLayer::new().retry_budget(RetryBudget::network())] {
        let (server, client) = Server::in_memory(&layer.idempotent(GET), &[Step::Echo]);
        let (send, messages) = mpsc::unbounded_channel();
        let mut echoes = client.open_stream(UnboundedReceiverStream::new(messages)).await.unwrap();
        for minute in 0..60 {
            tokio::time::sleep(ms(60_000)).await;
            send.send(minute.to_string()).unwrap();
            assert_eq!(echoes.message().await.unwrap(), Some(minute.to_string()));
        }
        drop(send);
        assert_eq!(echoes.message().await.unwrap(), None);
        assert_eq!((server.calls(), client.failure_count()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_may_take_an_hour() {
    let layer = GrpcLayer::new().idempotent(GET);
    let (server, client) = Server::in_memory(&layer, &[respond().after(3_600_000)]);
    assert_eq!((client.time_unary_call().await, server.calls()), ((Code::Ok, 3_600_000), 1));
}

#[tokio::test]
async fn the_servers_status_arrives_with_its_message_details_and_metadata() {
    let mut sent = Status::with_details(Code::Unavailable, "résumé 100%", "details".into());
    sent.metadata_mut().insert("x-shard", "7".parse().unwrap());
    let (_, client) = Server::on_loopback(
        &create_idempotent_layer(three_attempt_budget(1)),
        &[Step::TrailersOnly(sent)],
    )
    .await;
    let status = client.call(Kind::Unary).await.unwrap_err();
    assert_eq!((status.message(), status.details()), ("résumé 100%", &b"details"[..]));
    assert_eq!(status.metadata().get("x-shard").unwrap(), "7");
}

#[tokio::test]
async fn more_calls_than_the_channel_buffers_all_succeed() {
    let (server, client) = Server::on_loopback(&create_layer(), &[respond()]).await;
    let codes = join_all((0..1100).map(|_| client.code(Kind::Unary))).await;
    assert_eq!((codes, server.calls()), (vec![Code::Ok; 1100], 1100));
}
