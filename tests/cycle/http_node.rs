//! A wrapped HTTP client as a node.

use std::io;
use std::sync::mpsc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use tower::{Layer, service_fn};
use tower_ballast::cycle::service_node;
use tower_ballast::http::HttpLayer;
use tower_ballast::{RetryBudget, Tier};

use crate::common::secs;
use crate::support::{A, Fixture};

#[tokio::test(start_paused = true)]
async fn its_response_is_written_and_its_failure_is_not_retried_a_second_time() {
    let (sender, calls) = mpsc::channel();
    let mock = service_fn(move |request: Request<_>| {
        let path = request.uri().path().to_owned();
        sender.send(path.clone()).unwrap();
        std::future::ready(match &*path {
            "/1" => Ok(Response::new(Full::new(Bytes::new()))),
            _ => Err(io::Error::from(io::ErrorKind::ConnectionRefused)),
        })
    });
    let client = service_node(
        "weather",
        HttpLayer::new().retry_budget(RetryBudget::default()).layer(mock),
        |tick| {
            Ok(Request::get(format!("http://weather.test/{}", tick.id()))
                .body(Full::new(Bytes::new()))?)
        },
        |response, tick| {
            tick.write(&A, response.status().as_u16().into());
            Ok(())
        },
    );
    let mut fixture = Fixture::new();
    fixture.add(client).tier(Tier::Knowledge).writes(&A).done().unwrap();
    assert!(fixture.run_ticks(1).await.is_healthy());
    assert_eq!(fixture.run_ticks(1).await.degraded_keys, ["a"]);
    assert_eq!(*fixture.blackboard().get(&A).unwrap(), 200);
    assert_eq!(calls.try_iter().collect::<Vec<_>>(), ["/1", "/2", "/2", "/2"]);
    assert_eq!(fixture.breaker("weather").unwrap().snapshot().failure_count, 1);
}

#[tokio::test(start_paused = true)]
async fn a_failing_status_fails_the_tick_once_and_keeps_the_last_good_value() {
    for (status, is_failure) in [(503, true), (501, true), (429, true), (408, true), (404, false)] {
        let server = service_fn(move |request: Request<_>| {
            let status = if request.uri().path() == "/1" { 200 } else { status };
            std::future::ready(Response::builder().status(status).body(Full::new(Bytes::new())))
        });
        let client = service_node(
            "orders",
            HttpLayer::new().layer(server),
            |tick| {
                let request = Request::post(format!("http://orders.test/{}", tick.id()));
                Ok(request.body(Full::new(Bytes::new()))?)
            },
            |response, tick| {
                tick.write(&A, response.status().as_u16().into());
                Ok(())
            },
        );
        let mut fixture = Fixture::new();
        fixture.add(client).tier(Tier::Knowledge).deadline(secs(60)).writes(&A).done().unwrap();
        let summary = fixture.run_ticks(2).await;
        assert_eq!(summary.failed.contains_key("orders"), is_failure, "{status}");
        let expected = if is_failure { (status != 501).then_some(200) } else { Some(404) };
        assert_eq!(fixture.blackboard().get(&A).map(|value| *value), expected, "{status}");
        assert_eq!(summary.retries("orders"), 0, "{status}");
    }
}
