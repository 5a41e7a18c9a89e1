//! Applies all four layers to a thermometer whose driver crashes and is restarted.
//!
//! Run it with `cargo run --example four_layers`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tower::util::BoxCloneService;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};
use tower_ballast::{
    BreakerConfig, CircuitBreaker, CircuitBreakerLayer, Event, EventKind, FailureHandler,
    FailurePolicy, FailurePolicyLayer, LastGoodLayer, RetryBudget, RetryBudgetLayer,
};

const TICK: Duration = Duration::from_millis(100);

/// Creates a driver whose second read fails, and whose fifth and later reads panic.
fn open_thermometer() -> BoxCloneService<(), f64, &'static str> {
    let reads = Arc::new(AtomicU32::new(0));
    BoxCloneService::new(service_fn(move |()| {
        let read = reads.fetch_add(1, Relaxed) + 1;
        async move {
            match read {
                2 => Err("bad checksum"),
                5.. => panic!("the driver lost its device"),
                _ => Ok(20.0 + f64::from(read) / 10.0),
            }
        }
    }))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    // The failure policy reports the panic, so the default panic message is redundant.
    std::panic::set_hook(Box::new(|_| {}));

    let handler = FailureHandler::new("thermometer", FailurePolicy::restart(3, TICK * 5 / 2))?;
    let breaker = CircuitBreaker::new("thermometer", BreakerConfig::default());
    let retry = RetryBudgetLayer::new(RetryBudget::default());
    handler.subscribe(print_event);
    retry.subscribe(print_event);

    // A restart rebuilds all services inside the policy layer. The breaker's state is stored in its
    // handle, so a restart preserves it.
    let (shared_breaker, shared_retry) = (breaker.clone(), retry.clone());
    let open_guarded = move || {
        ServiceBuilder::new()
            .layer(CircuitBreakerLayer::new(shared_breaker.clone()))
            .layer(shared_retry.clone())
            .service(open_thermometer())
    };
    let policy = FailurePolicyLayer::new(handler.clone())
        .rebuild_with(move || std::future::ready(Ok(open_guarded())));

    let thermometer = ServiceBuilder::new()
        .layer(LastGoodLayer::latest().ttl(Duration::from_secs(1)))
        .layer(policy)
        .layer(CircuitBreakerLayer::new(breaker.clone()))
        .layer(retry)
        .service(open_thermometer());

    let mut ticks = tokio::time::interval(TICK);
    for tick in 1..=9 {
        ticks.tick().await;
        let reading = match thermometer.clone().oneshot(()).await {
            Ok(served) if served.is_stale() => {
                format!("{:.1} °C, {} ms old", served.get(), served.age().as_millis())
            }
            Ok(served) => format!("{:.1} °C, fresh", served.get()),
            Err(error) => error.to_string(),
        };
        let (policy, breaker) = (handler.state(), breaker.state());
        println!("tick {tick}: {reading:<20} policy {policy:?}, breaker {breaker:?}");
    }
    Ok(())
}

fn print_event(event: &Event<'_>) {
    let error = event.error.map(ToString::to_string).unwrap_or_default();
    match event.kind {
        EventKind::Retrying { delay, .. } => println!("        > {error}: retrying in {delay:?}"),
        EventKind::Failed => println!("        > {error}"),
        EventKind::Restarting { hold, .. } => println!("        > restarting in {hold:?}"),
        EventKind::Resumed => println!("        > restarted with a new driver"),
        _ => {}
    }
}
