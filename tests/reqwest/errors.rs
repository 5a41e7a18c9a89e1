//! The data that error messages include and omit.

use std::fmt::Write;
use std::sync::{Arc, Mutex};

use http::StatusCode;
use tower_ballast::CircuitState;

use crate::client::{ClientKind, create_layer, find_source, iter_sources, test_each_client_kind};
use crate::server::{Server, reserve_closed_port};

test_each_client_kind!(no_error_or_event_holds_a_secret, a_url_that_cannot_be_sent_is_not_counted);

async fn no_error_or_event_holds_a_secret(client_kind: ClientKind) {
    let (dead, _held) = reserve_closed_port();
    let looping = Server::redirecting(StatusCode::FOUND, "/?key=s3cret").await;
    let (layer, output) = (create_layer(), Arc::new(Mutex::new(String::new())));
    let listener_output = output.clone();
    layer.subscribe(move |event| writeln!(listener_output.lock().unwrap(), "{event:?}").unwrap());
    let client = client_kind.client(&layer);

    // The fourth call to the dead port is rejected.
    for origin in [&dead, &dead, &dead, &dead, &looping.url, &dead.replace("http", "ftp")] {
        let url = format!("{}/?key=s3cret", origin.replace("//", "//user:s3cret@"));
        let error = client.get(&url).await.unwrap_err();
        for cause in iter_sources(&error) {
            writeln!(output.lock().unwrap(), "{cause} {cause:?}").unwrap();
        }
    }
    let output = output.lock().unwrap();
    assert!(output.contains("Retrying") && output.contains("is open"), "{output}");
    assert!(!output.contains("s3cret"), "{output}");
}

async fn a_url_that_cannot_be_sent_is_not_counted(client_kind: ClientKind) {
    let ((dead, _held), layer) = (reserve_closed_port(), create_layer());
    let (client, ftp) = (client_kind.client(&layer), dead.replace("http", "ftp"));
    let too_long = format!("{dead}/{}", "a".repeat(70_000));
    for url in [&ftp, &too_long].repeat(3) {
        assert!(find_source::<reqwest::Error>(&client.get(url).await.unwrap_err()).is_builder());
    }
    assert_eq!(
        [ftp, dead].map(|origin| layer.breakers().state(&origin)),
        [CircuitState::Closed; 2]
    );
}

#[tokio::test]
async fn a_wrapped_client_that_has_middleware_leaks_no_secret_either() {
    use tower::{Layer, ServiceExt};
    let (dead, _held) = reserve_closed_port();
    let inner = reqwest_middleware::ClientWithMiddleware::from(reqwest::Client::new());
    let request = inner.get(format!("{dead}/?key=s3cret")).build().unwrap();
    let client = tower_ballast::http::ReqwestLayer::from(create_layer()).layer(inner);
    let error = client.oneshot(request).await.unwrap_err();
    assert!(error.downcast_ref::<reqwest::Error>().unwrap().is_connect());
    assert!(!format!("{error} {error:?}").contains("s3cret"));
}
