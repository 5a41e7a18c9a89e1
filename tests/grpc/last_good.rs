//! Stale responses for unary methods.

use http::request::Parts;
use tonic::Code::{self, Unavailable};
use tonic::Request;
use tower_ballast::ErrorKind;
use tower_ballast::grpc::{GrpcLayer, LastGood, Stale};

use crate::common::ms;
use crate::support::*;

fn public() -> GrpcLayer {
    create_layer().last_good(GET, LastGood::public(ms(60_000)))
}

async fn call_as_user(client: &Client, user: &str) -> Result<String, Code> {
    let mut request = Request::new("a".into());
    request.metadata_mut().insert("x-api-key", user.parse().unwrap());
    client
        .unary(GET, request)
        .await
        .map(|response| response.into_inner())
        .map_err(|status| status.code())
}

async fn get_staleness(client: &Client) -> Option<(u128, ErrorKind)> {
    let response = client.unary(GET, request("a".into(), Some(1000))).await.unwrap();
    assert_eq!(response.get_ref(), "a#1");
    response.extensions().get::<Stale>().map(|stale| (stale.age.as_millis(), stale.cause))
}

#[tokio::test]
async fn different_requests_never_get_each_others_response() {
    let (_, client) =
        Server::on_loopback(&public(), &[respond(), respond(), fail(Unavailable)]).await;
    for _ in 0..4 {
        assert_eq!(client.call_unary(GET, "a").await.unwrap(), "a#1");
        assert_eq!(client.call_unary(GET, "b").await.unwrap(), "b#2");
    }
    assert_eq!(client.call_unary(GET, "").await, Err(Unavailable));
}

#[tokio::test]
async fn responses_do_not_cross_methods_or_channels() {
    let layer = public().last_good("/test.Echo/List", LastGood::public(ms(60_000)));
    let (_, client) = Server::on_loopback(&layer, &[respond(), fail(Unavailable)]).await;
    let (_, other) = Server::on_loopback(&layer, &[fail(Unavailable)]).await;
    for _ in 0..2 {
        assert_eq!(client.call_unary(GET, "a").await.unwrap(), "a#1");
    }
    assert_eq!(client.call_unary("/test.Echo/List", "a").await, Err(Unavailable));
    assert_eq!(other.call_unary(GET, "a").await, Err(Unavailable));
}

#[tokio::test]
async fn a_method_that_is_not_named_gets_no_stale_response() {
    let (_, client) = Server::on_loopback(&public(), &[respond(), fail(Unavailable)]).await;
    client.call_unary("/test.Echo/List", "a").await.unwrap();
    assert_eq!(client.call_unary("/test.Echo/List", "a").await, Err(Unavailable));
}

#[tokio::test]
async fn a_public_scope_leaves_out_requests_with_unknown_metadata() {
    let (_, client) =
        Server::on_loopback(&public(), &[respond(), respond(), fail(Unavailable)]).await;
    assert_eq!(client.call_unary(GET, "a").await.unwrap(), "a#1");
    assert_eq!(call_as_user(&client, "ann").await.unwrap(), "a#2");
    assert_eq!(call_as_user(&client, "ann").await, Err(Unavailable));
    assert_eq!(client.call_unary(GET, "a").await.unwrap(), "a#1");
}

#[tokio::test]
async fn a_partitioned_scope_keeps_users_apart() {
    let user = |parts: &Parts| parts.headers.get("x-api-key").cloned();
    let layer = create_layer().last_good(GET, LastGood::partitioned(ms(60_000), user));
    let (_, client) = Server::on_loopback(&layer, &[respond(), respond(), fail(Unavailable)]).await;
    for _ in 0..2 {
        assert_eq!(call_as_user(&client, "ann").await.unwrap(), "a#1");
        assert_eq!(call_as_user(&client, "bob").await.unwrap(), "a#2");
    }
    assert_eq!(call_as_user(&client, "eve").await, Err(Unavailable));
    assert_eq!(client.call_unary(GET, "a").await, Err(Unavailable));
}

#[tokio::test(start_paused = true)]
async fn a_stale_response_reports_its_age_and_cause_until_it_expires() {
    let script = [respond(), Step::FailInTrailers(Unavailable), Step::Stall, hang()];
    let (_, client) = Server::in_memory(&public(), &script);
    assert_eq!(get_staleness(&client).await, None);
    assert_eq!(get_staleness(&client).await, Some((0, ErrorKind::Inner)));
    assert_eq!(get_staleness(&client).await, Some((1000, ErrorKind::Inner)));
    assert_eq!(get_staleness(&client).await, Some((2000, ErrorKind::DeadlineExceeded)));
    assert_eq!(get_staleness(&client).await, Some((2000, ErrorKind::CircuitOpen)));
    tokio::time::sleep(ms(58_000)).await;
    assert_eq!(client.with_timeout(1000).call_unary(GET, "a").await, Err(Code::DeadlineExceeded));
}

#[tokio::test]
async fn a_response_that_fails_in_its_trailers_is_not_stored() {
    let script = [Step::FailInTrailers(Code::DataLoss), fail(Unavailable)];
    let (_, client) = Server::on_loopback(&public(), &script).await;
    assert_eq!(client.call_unary(GET, "a").await, Err(Code::DataLoss));
    assert_eq!(client.call_unary(GET, "a").await, Err(Unavailable));
}

#[tokio::test]
async fn a_refusal_passes_through_and_forgets_the_response() {
    for refusal in [fail(Code::PermissionDenied), Step::FailInTrailers(Code::PermissionDenied)] {
        let (_, client) =
            Server::on_loopback(&public(), &[respond(), refusal, fail(Unavailable)]).await;
        client.call_unary(GET, "a").await.unwrap();
        assert_eq!(client.call_unary(GET, "a").await, Err(Code::PermissionDenied));
        assert_eq!(client.call_unary(GET, "a").await, Err(Unavailable));
    }
}

#[tokio::test]
async fn messages_over_the_limit_pass_unmodified_and_unstored() {
    let layer =
        create_layer().last_good(GET, LastGood::public(ms(60_000)).max_answer_bytes(100_005));
    // First only the response exceeds the limit, and then the request does too.
    for message in [100_000, 300_000].map(|size| "x".repeat(size)) {
        let (_, client) = Server::on_loopback(&layer, &[respond(), fail(Unavailable)]).await;
        assert!(client.call_unary(GET, &message).await == Ok(format!("{message}#1")));
        assert_eq!(client.call_unary(GET, &message).await.err(), Some(Unavailable));
    }
}

#[tokio::test(start_paused = true)]
async fn naming_a_whole_service_buffers_no_stream() {
    let layer = create_layer().last_good("/test.Echo/", LastGood::public(ms(60_000)));
    let (_, client) = Server::in_memory(&layer, &[Step::Stall]);
    let mut responses = client.open_stream(futures_util::stream::iter(["a".into()])).await.unwrap();
    assert_eq!(responses.message().await.unwrap().unwrap(), "a#1");
}

#[tokio::test(start_paused = true)]
async fn a_task_whose_cooperative_budget_is_spent_is_served_too() {
    let (_, client) = Server::in_memory(&public(), &[respond()]);
    client.call_unary(GET, "a").await.unwrap();
    client.channel.breakers().force_open(&String::new());
    for _ in 0..200 {
        while tokio::task::coop::has_budget_remaining() {
            tokio::task::coop::consume_budget().await;
        }
        assert_eq!(client.call_unary(GET, "a").await.unwrap(), "a#1");
    }
}

#[tokio::test(start_paused = true)]
async fn the_extension_of_a_generated_client_takes_part_and_an_unknown_one_does_not() {
    let (_, client) = Server::in_memory(&public(), &[respond(), fail(Unavailable)]);
    for (user, expected) in [(None, true), (Some("bob"), false), (None, true)] {
        let mut request = Request::new("a".to_owned());
        request.extensions_mut().insert(tonic::GrpcMethod::new("test.Echo", "Get"));
        if let Some(user) = user {
            request.extensions_mut().insert(user);
        }
        assert_eq!(client.unary(GET, request).await.is_ok(), expected);
    }
}
