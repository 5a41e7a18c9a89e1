//! The user info, path and query of a URL in an error reach no log, event, endpoint or file.

use std::fs::{self, File};
use std::sync::{Arc, Mutex};

use tower::{ServiceBuilder, ServiceExt};
use tower_ballast::cycle::{Node, Scheduler, Tick};
use tower_ballast::persist::{BlackBoxFile, StateFile};
use tower_ballast::{
    BoxError, CircuitBreakerLayer, FailureHandler, FailurePolicy, FailurePolicyLayer, RetryBudget,
    RetryBudgetLayer,
};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::support::Fixture;

struct FailingNode {
    url: String,
}

impl Node for FailingNode {
    fn name(&self) -> &str {
        "uplink"
    }

    async fn tick(&mut self, _: &mut Tick) -> Result<(), BoxError> {
        Err(format!("cannot reach {}", self.url).into())
    }

    async fn shutdown(&mut self) -> Result<(), BoxError> {
        Err(format!("cannot log out of {}", self.url).into())
    }
}

#[tokio::test]
async fn no_output_contains_the_secrets_of_a_url_in_an_error() {
    let directory = tempfile::tempdir().unwrap();
    let get_path = |name: &str| directory.path().join(name);
    let log_file = Arc::new(File::create(get_path("log")).unwrap());
    let writer = tracing_subscriber::fmt::layer().with_writer(log_file);
    let filter = Targets::new().with_target("tower_ballast", Level::TRACE);
    // Global, because a test thread with no subscriber would disable the call sites for all.
    tracing_subscriber::registry().with(writer).with(filter).init();

    // Bound but not listening, so connections are refused.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let url = format!("http://hunter2:hunter2@{address}/hooks/hunter2?api_key=hunter2#hunter2");

    let fixture = Fixture::new();
    let breaker = fixture.register_breaker("prices");
    let state_file = StateFile::open(get_path("state")).unwrap();
    state_file.keep(&breaker).unwrap();
    let handler = FailureHandler::new("worker", FailurePolicy::Ignore).unwrap();
    let retry = RetryBudgetLayer::new(RetryBudget::network());
    fixture.registry.register(&handler);
    fixture.registry.register(&retry);
    let event_text = Arc::new(Mutex::new(String::new()));
    let output = event_text.clone();
    breaker.subscribe(move |event| {
        *output.lock().unwrap() += &format!("{} {event:?} {event:#?}", event.error.unwrap());
    });

    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let service = ServiceBuilder::new()
        .layer(FailurePolicyLayer::new(handler.clone()))
        .layer(CircuitBreakerLayer::new(breaker.clone()))
        .layer(retry)
        .service_fn(move |url: String| client.get(url).send());
    let error = service.clone().oneshot(url.clone()).await.unwrap_err();
    let source = error.downcast_ref::<reqwest::Error>().unwrap();
    assert_eq!(source.url().unwrap().query(), Some("api_key=hunter2"));

    let black_box = BlackBoxFile::open(get_path("black_box"), 1).unwrap();
    let mut scheduler = Scheduler::new().blackbox_file(black_box.clone());
    scheduler.add(FailingNode { url }).done().unwrap();
    fixture.registry.register(&scheduler);
    let summary = scheduler.tick().await.unwrap().to_string();
    let status = fixture.status().await.to_string();
    scheduler.shutdown().await;
    black_box.flush().unwrap();
    state_file.flush().unwrap();

    let read_file = |name| fs::read_to_string(get_path(name)).unwrap();
    let outputs = [
        ("log", read_file("log")),
        ("black box", read_file("black_box")),
        ("/status", status),
        ("tick summary", summary),
        ("events", event_text.lock().unwrap().clone()),
        ("error", format!("{error} {error:?}")),
    ];
    let leaks: Vec<_> = outputs.iter().filter(|(_, text)| text.contains("hunter2")).collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
    for (name, text) in outputs {
        assert!(text.contains(&address), "{name}: {text}");
    }
    let state = read_file("state");
    assert!(state.contains("prices") && !state.contains("hunter2"), "{state}");
}
