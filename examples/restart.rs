//! Simulates three runs of a process while its dependency is down. Only the first run calls the
//! dependency, because the later runs restore the open breaker.
//!
//! `cargo run --example restart --features persist`

use std::path::Path;
use std::time::Duration;

use tower::{ServiceBuilder, ServiceExt};
use tower_ballast::persist::StateFile;
use tower_ballast::{BoxError, BreakerConfig, CircuitBreaker, CircuitBreakerLayer};

/// Simulates one run of the process. Only the state file at `path` persists between runs.
async fn run_process(path: &Path) -> Result<(), BoxError> {
    let config =
        BreakerConfig::builder().failure_threshold(3).cooldown(Duration::from_secs(30)).build()?;
    let breaker = CircuitBreaker::new("payments", config);
    let file = StateFile::open(path)?;
    file.keep(&breaker)?;
    println!("started with the breaker {:?}", breaker.state());

    let payments = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::new(breaker.clone()))
        .service_fn(|()| async { Err::<(), _>("connection refused") });
    let mut sent = 0;
    for _ in 0..10 {
        sent += payments.clone().oneshot(()).await.err().map_or(1, |error| error.attempts());
    }
    let rest = breaker.snapshot().retry_after.unwrap_or_default();
    println!("  {sent} of 10 calls reached the dependency; the next probe is in {rest:.1?}");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("state.json");
    for _ in 0..3 {
        run_process(&path).await?;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    println!("\n{}", std::fs::read_to_string(path)?);
    Ok(())
}
