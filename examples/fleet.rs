//! Five instances share a breaker through Redis. Their dependency fails for one instance, then for
//! all, and then recovers. Finally, an operator forces the breaker open and resets it.
//!
//! Run it with `cargo run --features redis --example fleet [URL]`. Without a URL, it starts a
//! `redis-server` on loopback. It exits after about 4 seconds.

use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::{interval, sleep};
use tower::BoxError;
use tower_ballast::fleet::Fleet;
use tower_ballast::{BreakerConfig, CircuitBreaker, CircuitState, Class};

const CALLS_PER_ROW: u32 = 50;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let (url, _server) = match std::env::args().nth(1) {
        Some(url) => (url, None),
        None => start_redis().await.map(|(url, server)| (url, Some(server)))?,
    };
    let namespace = format!("example-{}", std::process::id());

    // In production, each instance is a separate process.
    let mut instances = Vec::new();
    for _ in 0..5 {
        let breaker = CircuitBreaker::new("prices", BreakerConfig::network());
        Fleet::join(&url, &namespace)?.share(&breaker)?.synced().await?;
        instances.push(breaker);
    }

    println!(
        "In each row, each instance makes {CALLS_PER_ROW} calls. Calls sent to the dependency:\n"
    );
    run_phase("The dependency is healthy", &instances, |_| true).await;
    run_phase("The first instance cannot reach it", &instances, |number| number > 0).await;
    run_phase("The dependency is down", &instances, |_| false).await;
    run_phase("The instances probe it one at a time", &instances, |_| false).await;
    run_phase("The dependency has recovered", &instances, |_| true).await;

    let operator = Fleet::join(&url, &namespace)?;
    operator.force_open("prices", ()).await?;
    run_phase("An operator forces the breaker open", &instances, |_| true).await;
    operator.reset("prices", ()).await?;
    run_phase("The operator resets it", &instances, |_| true).await;
    Ok(())
}

async fn run_phase(heading: &str, instances: &[CircuitBreaker], reaches: fn(usize) -> bool) {
    let (mut sent, mut ticks) = (vec![0; instances.len()], interval(Duration::from_millis(10)));
    for _ in 0..CALLS_PER_ROW {
        ticks.tick().await;
        for (number, breaker) in instances.iter().enumerate() {
            if let Ok(permit) = breaker.try_acquire() {
                sent[number] += 1;
                permit.record(if reaches(number) { Class::Success } else { Class::Transient });
            }
        }
    }
    print!("{heading:38}");
    for (breaker, sent) in instances.iter().zip(sent) {
        let state = if breaker.state() == CircuitState::Closed { "closed" } else { "open" };
        print!("{sent:4} {state:6}");
    }
    println!();
}

/// Starts a `redis-server`, which is killed when the returned process handle is dropped.
async fn start_redis() -> Result<(String, Child), BoxError> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut server = Command::new("redis-server")
        .args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()])
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| format!("install redis-server, or pass a URL: {error}"))?;
    while TcpStream::connect(address).await.is_err() {
        if let Some(status) = server.try_wait()? {
            return Err(format!("redis-server ended: {status}").into());
        }
        sleep(Duration::from_millis(10)).await;
    }
    Ok((format!("redis://{address}"), server))
}
