//! A generated client takes the wrapped channel unchanged.

use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceBuilder;
use tower_ballast::grpc::GrpcLayer;

use crate::support::raw;

/// A health service that is UNAVAILABLE to first attempts without credentials.
async fn flaky_health_service() -> Channel {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let channel = raw::create_channel(listener.local_addr().unwrap());
    let (_, health) = tonic_health::server::health_reporter();
    let first_attempts_fail = tonic::service::InterceptorLayer::new(|request: Request<()>| {
        let retried = request.metadata().contains_key("grpc-previous-rpc-attempts");
        let signed = request.metadata().contains_key("authorization");
        if retried || signed { Ok(request) } else { Err(tonic::Status::unavailable("warming up")) }
    });
    let server = Server::builder().layer(first_attempts_fail).add_service(health);
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    channel
}

#[tokio::test]
async fn the_health_client_retries_only_the_named_method() {
    let channel = flaky_health_service().await;
    let channel = ServiceBuilder::new()
        .layer(GrpcLayer::new().idempotent("/grpc.health.v1.Health/Check"))
        .service(channel);
    let mut health = HealthClient::new(channel);

    let in_a_task = tokio::spawn(async move {
        let checked = health.check(HealthCheckRequest::default()).await.unwrap();
        assert_eq!(checked.get_ref().status(), ServingStatus::Serving);
        health.watch(HealthCheckRequest::default()).await.unwrap_err().code()
    });
    assert_eq!(in_a_task.await.unwrap(), Code::Unavailable);
}

#[tokio::test]
async fn an_interceptor_and_a_service_config_fit_too() -> Result<(), tower::BoxError> {
    let json = r#"{"methodConfig": [{"name": [{}], "timeout": "30s"}]}"#;
    let from_json = GrpcLayer::from_service_config(json)?;
    let channel = ServiceBuilder::new().layer(from_json).service(flaky_health_service().await);
    let mut health = HealthClient::with_interceptor(channel.clone(), |mut request: Request<()>| {
        request.metadata_mut().insert("authorization", "Bearer test".parse().unwrap());
        Ok(request)
    });

    let mut changes = health.watch(HealthCheckRequest::default()).await?.into_inner();
    assert_eq!(changes.message().await?.unwrap().status(), ServingStatus::Serving);

    channel.breakers().force_open(&String::new());
    let rejected = health.check(HealthCheckRequest::default()).await.unwrap_err();
    assert_eq!(rejected.code(), Code::Unavailable);
    Ok(())
}
