//! What the breaker counts, and which calls share one.

use futures_util::stream;
use tonic::Code::{self, Unavailable};
use tower_ballast::grpc::BreakerScope;
use tower_ballast::{CircuitBreakers, CircuitState, ErrorKind};

use crate::common::{ms, threshold_3_config};
use crate::support::*;

#[tokio::test]
async fn an_open_breaker_is_unavailable_and_sends_nothing() {
    let (server, client) = Server::on_loopback(&create_layer(), &[fail(Code::Internal)]).await;
    for _ in 0..3 {
        assert_eq!(client.code(Kind::Unary).await, Code::Internal);
    }
    for kind in KINDS {
        let status = client.call(kind).await.unwrap_err();
        assert_eq!(
            (status.code(), get_source_error(&status).kind()),
            (Unavailable, ErrorKind::CircuitOpen)
        );
    }
    assert_eq!(server.calls(), 3);
}

#[tokio::test]
async fn each_code_has_the_same_verdict_in_the_head_and_in_trailers() {
    for code in (1..=16).map(Code::from) {
        let after_one_failure = match code {
            Unavailable | Code::DeadlineExceeded => 2,
            Code::Internal | Code::Unknown | Code::DataLoss => 2,
            Code::ResourceExhausted | Code::Cancelled => 1,
            _ => 0,
        };
        for (kind, step) in KINDS
            .into_iter()
            .flat_map(|kind| [(kind, fail(code)), (kind, Step::FailInTrailers(code))])
        {
            let (server, client) =
                Server::on_loopback(&create_layer(), &[fail(Unavailable), step]).await;
            assert_eq!([client.code(kind).await, client.code(kind).await], [Unavailable, code]);
            assert_eq!(
                (server.calls(), client.failure_count()),
                (2, after_one_failure),
                "{code:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_gets_one_attempt_and_an_endless_stream_can_close_the_breaker() {
    let mut script = vec![fail(Unavailable); 10];
    script.push(Step::Stall);
    let (server, client) =
        Server::in_memory(&create_idempotent_layer(three_attempt_budget(100)), &script);
    for calls in [3, 6, 9, 10] {
        assert_eq!((client.code(Kind::Unary).await, server.calls()), (Unavailable, calls));
        tokio::time::sleep(ms(10_000)).await;
    }
    let _open = client.open_stream(stream::empty()).await.unwrap();
    assert_eq!(client.state(), CircuitState::Closed);
}

#[tokio::test]
async fn the_scope_decides_which_calls_an_outage_stops() {
    for (scope, key, admitted) in [
        (BreakerScope::Channel, "", [false, false, false]),
        (BreakerScope::Service, "test.Echo", [false, false, true]),
        (BreakerScope::Method, GET, [false, true, true]),
    ] {
        let script = [fail(Unavailable), fail(Unavailable), fail(Unavailable), respond()];
        let (_, client) = Server::on_loopback(&create_layer().breaker_scope(scope), &script).await;
        for _ in 0..3 {
            client.code(Kind::Unary).await;
        }
        assert_eq!(client.channel.breakers().state(&key.into()), CircuitState::Open);
        for (path, admitted) in [GET, "/test.Echo/Put", "/test.Other/Get"].into_iter().zip(admitted)
        {
            assert_eq!(client.call_unary(path, "a").await.is_ok(), admitted, "{scope:?} {path}");
        }
    }
}

#[tokio::test]
async fn two_channels_of_one_layer_share_a_breaker_only_when_given_one() {
    let shared = create_layer()
        .with_breakers(CircuitBreakers::new("shared", threshold_3_config().build().unwrap()));
    for (layer, code) in [(create_layer(), Code::Ok), (shared, Unavailable)] {
        let (_, failing) = Server::on_loopback(&layer, &[fail(Unavailable)]).await;
        let (_, healthy) = Server::on_loopback(&layer, &[respond()]).await;
        for _ in 0..3 {
            failing.code(Kind::Unary).await;
        }
        assert_eq!((failing.state(), healthy.code(Kind::Unary).await), (CircuitState::Open, code));
    }
}

#[tokio::test(start_paused = true)]
async fn the_layer_returns_breakers_only_if_its_channels_share_them() {
    assert!(create_layer().breakers().is_none());

    let config = threshold_3_config().build().unwrap();
    let layer = create_layer().with_breakers(CircuitBreakers::new("shared", config));
    let (_server, client) = Server::in_memory(&layer, &[fail(Code::Internal)]);
    for _ in 0..3 {
        assert_eq!(client.code(Kind::Unary).await, Code::Internal);
    }
    assert_eq!(layer.breakers().unwrap().state(&String::new()), CircuitState::Open);

    assert!(layer.breaker_config(config).breakers().is_none());
}
