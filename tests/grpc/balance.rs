//! One breaker for each endpoint under `tower::balance`.

use std::io;

use tonic::Code;
use tonic::body::Body;
use tower::balance::p2c::Balance;
use tower::buffer::Buffer;
use tower::discover::ServiceList;
use tower::load::Constant;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::grpc::GrpcBreakerLayer;
use tower_ballast::{CircuitBreaker, CircuitState, Class};

use crate::common::{ms, threshold_3_config};
use crate::support::*;

#[tokio::test]
async fn calls_avoid_a_dead_endpoint_and_return_when_it_recovers() {
    let servers = [(); 3].map(|()| Server::new([respond()]));
    let (closed_port, dead) = raw::reserve_closed_port();
    let channels = [dead, servers[1].listen().await, servers[2].listen().await];
    let breakers = ["a", "b", "c"]
        .map(|name| CircuitBreaker::new(name, threshold_3_config().build().unwrap()));
    let endpoints = channels.into_iter().zip(&breakers).map(|(channel, breaker)| {
        Constant::new(GrpcBreakerLayer::new(breaker.clone()).layer(channel), 0)
    });
    let balancer = Buffer::new(Balance::new(ServiceList::new(endpoints.collect::<Vec<_>>())), 16);
    // The dead endpoint can take three attempts of one call before its breaker opens.
    let budget = three_attempt_budget(1).max_attempts(4).build().unwrap();
    let client = Client::new(&create_layer().retry_budget(budget), balancer);
    let all_succeed = async || {
        for kind in KINDS.repeat(30) {
            assert_eq!(client.code(kind).await, Code::Ok);
        }
    };

    all_succeed().await;
    assert_eq!(breakers.each_ref().map(|breaker| breaker.snapshot().failure_count), [3, 0, 0]);
    assert_eq!(breakers[0].state(), CircuitState::Open);
    assert_eq!(servers[1].calls() + servers[2].calls(), 120);

    servers[0].accept(closed_port.listen(16).unwrap());
    tokio::time::pause();
    tokio::time::advance(ms(10_000)).await;
    tokio::time::resume();
    all_succeed().await;
    assert_eq!(breakers.each_ref().map(CircuitBreaker::state), [CircuitState::Closed; 3]);
    assert_ne!(servers[0].calls(), 0);
    assert_eq!(servers.iter().map(Server::calls).sum::<usize>(), 240);
}

#[tokio::test(start_paused = true)]
async fn an_error_in_trailers_counts_against_an_endpoint_but_a_short_caller_deadline_does_not() {
    let script = [hang(), Step::FailInTrailers(Code::Unavailable), hang()];
    let breaker = CircuitBreaker::new("endpoint", threshold_3_config().build().unwrap());
    let endpoint =
        GrpcBreakerLayer::new(breaker.clone()).layer(Server::new(script).connect_in_memory());
    let client = Client::new(&create_layer(), endpoint);
    for (timeout, code, failures) in [
        (1, Code::DeadlineExceeded, 0),
        (1000, Code::Unavailable, 1),
        (1000, Code::DeadlineExceeded, 2),
    ] {
        assert_eq!(client.with_timeout(timeout).code(Kind::Unary).await, code);
        assert_eq!(breaker.snapshot().failure_count, failures);
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_attempt_timeout_counts_against_an_endpoint_but_a_cancelled_hedge_does_not() {
    let budget = three_attempt_budget(1);
    for (budget, failures) in
        [(budget.attempt_timeout(ms(600)), 3), (budget.hedge_after(ms(1500)), 0)]
    {
        let breaker = CircuitBreaker::new("endpoint", threshold_3_config().build().unwrap());
        let script = [hang(), hang(), respond().after(700)];
        let endpoint =
            GrpcBreakerLayer::new(breaker.clone()).layer(Server::new(script).connect_in_memory());
        breaker.set_config(threshold_3_config().blame_dropped_after(ms(1000)).build().unwrap());
        Client::new(&create_idempotent_layer(budget), endpoint).code(Kind::Unary).await;
        assert_eq!(breaker.snapshot().failure_count, failures);
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_hook_overrides_the_class_of_a_status_in_headers_or_trailers() {
    for (step, code, expected_failure_count) in [
        (fail(Code::NotFound), Code::NotFound, 1),
        (Step::FailInTrailers(Code::NotFound), Code::NotFound, 1),
        (fail(Code::Internal), Code::Internal, 0),
        (Step::FailInTrailers(Code::Internal), Code::Internal, 0),
        (fail(Code::Unavailable), Code::Unavailable, 1),
    ] {
        let breaker = CircuitBreaker::new("endpoint", threshold_3_config().build().unwrap());
        let layer =
            GrpcBreakerLayer::new(breaker.clone()).classify_response(|code, _| match code {
                Code::NotFound => Some(Class::Permanent),
                Code::Internal => Some(Class::Ignored),
                _ => None,
            });
        let endpoint = layer.layer(Server::new([step]).connect_in_memory());
        assert_eq!(Client::new(&create_layer(), endpoint).code(Kind::Unary).await, code);
        assert_eq!(breaker.snapshot().failure_count, expected_failure_count, "{code:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_hook_overrides_the_class_of_a_channel_error() {
    for (class, expected_failure_count) in [(Class::Ignored, 0), (Class::Permanent, 1)] {
        let breaker = CircuitBreaker::new("endpoint", threshold_3_config().build().unwrap());
        let layer =
            GrpcBreakerLayer::new(breaker.clone()).classify_error(move |_: &io::Error| class);
        let channel = service_fn(async |_: http::Request<Body>| {
            Err::<http::Response<Body>, _>(io::Error::other("channel failed"))
        });
        let result = layer.layer(channel).oneshot(http::Request::new(Body::empty())).await;
        assert_eq!(result.err().map(|error| error.class()), Some(class));
        assert_eq!(breaker.snapshot().failure_count, expected_failure_count);
    }
}
