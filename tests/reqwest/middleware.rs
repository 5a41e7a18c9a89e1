//! The layer among other middleware.

use std::error::Error as _;
use std::time::Duration;

use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{ClientBuilder, Middleware, Next, Result};
use tokio::io::AsyncReadExt;
use tower_ballast::http::{Attempt, Overrides, ReqwestLayer};

use crate::client::{create_client_builder, create_layer, request};
use crate::server::{Server, reserve_closed_port};

fn builder() -> ClientBuilder {
    ClientBuilder::new(create_client_builder().build().unwrap())
        .with(ReqwestLayer::from(create_layer()))
}

/// Adds one to the `u32` extension, and sends the sum as the body.
struct Increment;

#[async_trait::async_trait]
impl Middleware for Increment {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response> {
        let count = extensions.get_mut::<u32>().unwrap();
        *count += 1;
        *request.body_mut() = Some(count.to_string().into());
        next.run(request, extensions).await
    }
}

#[tokio::test]
async fn each_attempt_starts_from_the_callers_extensions_and_the_last_is_returned() {
    let server = Server::statuses(&[503]).await;
    let mut extensions = Extensions::new();
    extensions.insert(10_u32);

    let put = request(http::Method::PUT, &server.url, None);
    builder().with(Increment).build().execute_with_extensions(put, &mut extensions).await.unwrap();
    assert_eq!(server.bodies(), ["11"; 3]);
    assert_eq!(extensions.get(), Some(&11_u32));
}

#[tokio::test]
async fn reqwests_own_error_stays_one() {
    let (dead, _held) = reserve_closed_port();
    assert!(builder().build().get(dead).send().await.unwrap_err().is_connect());
}

#[tokio::test]
async fn an_error_names_the_host_and_the_attempt_count_without_secrets() {
    let (origin, _socket) = reserve_closed_port();
    let url = format!("{}/s3cret?key=s3cret", origin.replace("//", "//user:s3cret@"));
    let error = builder().build().get(url).send().await.unwrap_err();
    assert!(error.is_connect() && error.is_request());
    assert_eq!(error.to_string(), format!("error sending request for url ({origin}/#attempts=3)"));
}

#[tokio::test]
async fn a_timeout_of_the_layer_is_a_timeout_with_the_layers_error_as_its_source() {
    let (server, limit) = (Server::hanging().await, Duration::from_millis(20));
    for overrides in [Overrides::new().deadline(limit), Overrides::new().attempt_timeout(limit)] {
        let error =
            builder().build().get(&server.url).with_extension(overrides).send().await.unwrap_err();
        assert!(error.is_timeout(), "{error:?}");
        assert!(error.to_string().contains(&format!("{}/#attempts=", server.url)), "{error}");
        let source: &tower_ballast::Error = error.source().unwrap().downcast_ref().unwrap();
        assert!(source.to_string().contains("timeout of 20ms"), "{source}");
    }
}

#[tokio::test]
async fn a_lost_response_to_a_conditional_write_is_an_unknown_outcome() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { listener.accept().await.unwrap().0.read_u8().await });
    let error = builder().build().put(url).header("if-match", "*").send().await.unwrap_err();
    assert!(error.to_string().starts_with("outcome unknown"), "{error}");

    let (dead, _held) = reserve_closed_port();
    assert!(
        builder().build().put(dead).header("if-match", "*").send().await.unwrap_err().is_connect()
    );
}

/// Sends the number in the `Attempt` extension as the body.
struct SendAttemptNumber;

#[async_trait::async_trait]
impl Middleware for SendAttemptNumber {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response> {
        *request.body_mut() =
            extensions.get::<Attempt>().map(|attempt| attempt.number.to_string().into());
        next.run(request, extensions).await
    }
}

#[tokio::test]
async fn later_middleware_and_the_caller_see_the_attempt() {
    let server = Server::statuses(&[503]).await;
    let response = builder().with(SendAttemptNumber).build().put(&server.url).send().await.unwrap();
    assert_eq!(server.bodies(), ["", "2", "3"]);
    assert_eq!(response.extensions().get::<Attempt>().unwrap().number, 3);
}

#[tokio::test]
async fn a_write_whose_retries_could_not_connect_is_not_a_connect_error() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        drop(listener);
        stream.read_u8().await
    });
    let error = builder().build().delete(url).send().await.unwrap_err();
    assert!(!error.is_connect() && error.to_string().starts_with("outcome unknown"), "{error}");
}
