//! Serves the health page for live traffic. The faults repeat every 30 seconds: an HTTP outage,
//! a failing replica, failing shards and a robot emergency.
//!
//! Run it with `cargo run --example dashboard --features full`. Append `-- --port 3000` to choose
//! the port, or `-- --shards 10000` to set the number of shards.
//! Changes to `dashboard.toml` are applied while it runs.

#[path = "support/loopback.rs"]
mod loopback;

use std::io;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_ballast::cycle::{Node, Scheduler, async_node_fn};
use tower_ballast::health::{AdminService, HealthService};
use tower_ballast::http::{HttpLayer, LastGood};
use tower_ballast::registry::Registry;
use tower_ballast::settings::Settings;
use tower_ballast::{
    BreakerConfig, CircuitBreakerLayer, CircuitBreakers, EndpointPool, RateConfig, Tier,
};

const SETTINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/dashboard.toml");
const PERIOD: Duration = Duration::from_millis(100);

struct Options {
    /// 0 selects a free port.
    port: u16,
    shard_count: u32,
}

fn parse_options() -> Result<Options, String> {
    let mut options = Options { port: 0, shard_count: 4 };
    let mut arguments = std::env::args().skip(1);
    while let Some(flag) = arguments.next() {
        let value = arguments.next().unwrap_or_default();
        let describe_error = |error| format!("invalid value `{value}` for `{flag}`: {error}");
        match flag.as_str() {
            "--port" => options.port = value.parse().map_err(describe_error)?,
            "--shards" => options.shard_count = value.parse().map_err(describe_error)?,
            _ => return Err(format!("unknown option `{flag}`: expected `--port` or `--shards`")),
        }
    }
    Ok(options)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Options { port, shard_count } = parse_options()?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await;
    let listener = listener.map_err(|error| format!("cannot listen on port {port}: {error}"))?;

    let registry = Registry::new();
    call_prices(&registry).await;
    call_search(&registry).await?;
    call_shards(&registry, shard_count);
    let mut robot = build_robot()?;
    registry.register(&robot);
    Settings::load(SETTINGS)?.apply(&registry)?;

    // The admin service has no authentication of its own, so this server listens only on loopback.
    let app = Router::new()
        .nest_service("/health", HealthService::new(&registry))
        .nest_service("/admin", AdminService::new(&registry));
    let origin = format!("http://{}", listener.local_addr()?);
    println!("The page is at {origin}/health. Ctrl-C stops it. To open a breaker:");
    println!(r#"curl --json '{{"name": "shards", "key": "3"}}' {origin}/admin/open"#);
    tokio::select! {
        served = axum::serve(listener, app).into_future() => Ok(served?),
        stopped = robot.run(PERIOD) => Ok(stopped?),
        failed = watch_settings(&registry) => Ok(failed?),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}

/// Returns whether the current second of the 30-second fault cycle is in `seconds`.
fn is_cycle_second_in(seconds: Range<u64>) -> bool {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    seconds.contains(&(START.elapsed().as_secs() % 30))
}

async fn call_prices(registry: &Registry) {
    let price = async || match is_cycle_second_in(3..11) || fastrand::u8(..10) == 0 {
        true => Err(StatusCode::BAD_GATEWAY),
        false => Ok("42.10"),
    };
    let origin = loopback::serve(Router::new().route("/prices/{id}", get(price))).await;
    let layer =
        HttpLayer::new().named("prices").last_good(LastGood::public(Duration::from_secs(60)));
    spawn_client(registry, layer, format!("{origin}/prices"));
}

/// Calls a rate-limited pool, of which one replica fails for a part of each fault cycle.
async fn call_search(registry: &Registry) -> Result<(), BoxError> {
    let mut replicas = Vec::new();
    for (name, outage) in [("a", 0..0), ("b", 8..20), ("c", 0..0)] {
        let search = async move || match is_cycle_second_in(outage) {
            true => StatusCode::SERVICE_UNAVAILABLE,
            false => StatusCode::OK,
        };
        replicas.push((name, loopback::serve(Router::new().fallback(search)).await.parse()?));
    }
    let layer = HttpLayer::new()
        .named("search")
        .rate_limit(RateConfig::builder().max_rate(50.0).build()?)
        .with_pool("http://search", EndpointPool::new("search", replicas))?;
    spawn_client(registry, layer, "http://search/results".to_owned());
    Ok(())
}

/// Registers `layer`, and requests random paths beneath `base_url` through it.
fn spawn_client(registry: &Registry, layer: HttpLayer, base_url: String) {
    registry.register(&layer);
    let client = ServiceBuilder::new()
        .layer(layer)
        .service(Client::builder(TokioExecutor::new()).build_http());

    tokio::spawn(async move {
        loop {
            let request = Request::get(format!("{base_url}/{}", fastrand::u8(..)));
            let request = request.body(Full::<Bytes>::default()).expect("a valid request");
            if let Ok(response) = client.clone().oneshot(request).await {
                let _ = response.into_body().collect().await;
            }
            sleep(PERIOD / 2).await;
        }
    });
}

fn call_shards(registry: &Registry, shards: u32) {
    let breakers = CircuitBreakers::new("shards", BreakerConfig::network());
    registry.register(&breakers);
    let service = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::keyed(breakers, |shard: &u32| *shard))
        .service_fn(async |shard: u32| match shard % 50 {
            1 if is_cycle_second_in(6..15) => Err(io::Error::other("connection refused")),
            2 if is_cycle_second_in(20..24) => Err(io::Error::other("the replica is 41 s behind")),
            _ => Ok(()),
        });

    tokio::spawn(async move {
        loop {
            for shard in 0..shards {
                let _ = service.clone().oneshot(shard).await;
                tokio::task::consume_budget().await;
            }
            sleep(PERIOD * 3).await;
        }
    });
}

/// Creates a node that runs for about `millis`, and fails in the given seconds of each fault cycle.
fn create_node(name: &str, millis: u64, outage: Range<u64>, error: &'static str) -> impl Node {
    async_node_fn(name, move |tick| {
        let is_down = is_cycle_second_in(outage.clone());
        async move {
            sleep(Duration::from_millis(fastrand::u64(millis..millis * 3 / 2))).await;
            if is_down { Err(error.into()) } else { Ok(tick) }
        }
    })
}

fn build_robot() -> Result<Scheduler, BoxError> {
    let mut robot = Scheduler::named("robot");
    robot
        .add(create_node("lidar", 2, 12..15, "no echo from the scanner"))
        .tier(Tier::Safety)
        .done()?;
    robot
        .add(create_node("camera", 16, 7..8, "the USB link was reset"))
        .tier(Tier::Perception)
        .done()?;
    robot.add(create_node("planner", 8, 0..0, "")).tier(Tier::Planning).done()?;
    robot.add(create_node("radio", 4, 22..25, "no carrier")).tier(Tier::Execution).done()?;
    Ok(robot)
}

/// Applies the settings file whenever it changes. Invalid settings are rejected and have no effect.
async fn watch_settings(registry: &Registry) -> io::Result<()> {
    let mut known = std::fs::read(SETTINGS)?;
    loop {
        sleep(PERIOD * 5).await;
        // A read error is ignored, because an editor may remove the file briefly while saving it.
        let Some(text) = std::fs::read(SETTINGS).ok().filter(|text| *text != known) else {
            continue;
        };
        known = text;
        match Settings::load(SETTINGS).and_then(|settings| settings.apply(registry)) {
            Ok(()) => println!("Applied the new settings."),
            Err(error) => println!("Rejected the new settings: {error}"),
        }
    }
}
