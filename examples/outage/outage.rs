//! Two clients call an HTTP server that fails intermittently, goes down and recovers. One client
//! has last-good, a breaker and retries. The other is unprotected.
//!
//! Run it with `cargo run --example outage`. It uses only loopback and exits after 11 seconds.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Full};
use hyper::server::conn::http1;
use hyper::{Response, StatusCode, Uri};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{JoinHandle, JoinSet};
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};
use tower_ballast::{
    BreakerConfig, CircuitBreaker, CircuitBreakerLayer, CircuitState, Error, ErrorKind,
    LastGoodLayer, RetryBudget, RetryBudgetLayer, Served,
};

const CALL_INTERVAL: Duration = Duration::from_millis(20);
const CALLS_PER_ROW: u32 = 25;
/// The TTL is shorter than the outage, so that the output shows the stored response expiring.
const TTL: Duration = Duration::from_secs(3);

/// The server's health, the heading and the number of output rows of each phase.
const PHASES: [(Health, &str, u32); 4] = [
    (Health::Up, "The server is healthy", 3),
    (Health::Flaky, "The server is flaky: it returns 503 for 3 requests in 10", 4),
    (Health::Down, "The server is down: it refuses connections", 9),
    (Health::Up, "The server is back", 6),
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let mut server = Server::new()?;
    let uri: Uri = format!("http://{}/price", server.address).parse()?;

    let breaker = CircuitBreaker::new("prices", BreakerConfig::network());
    let client = create_http_client();
    let protected = ServiceBuilder::new()
        .layer(LastGoodLayer::keyed(|call: &CallState| call.uri.clone()).ttl(TTL))
        .layer(CircuitBreakerLayer::new(breaker.clone()))
        .layer(RetryBudgetLayer::new(RetryBudget::network()))
        .service_fn(move |call| fetch(client.clone(), call));

    let client = create_http_client();
    let unprotected = service_fn(move |call| fetch(client.clone(), call));

    print_legend(&uri);
    let mut ticks = tokio::time::interval(CALL_INTERVAL);
    let start_time = ticks.tick().await;
    let (mut calls, mut total) = (JoinSet::new(), OutcomeCounts::default());
    for (health, heading, rows) in PHASES {
        server.set(health).await?;
        println!("{heading}");
        for _ in 0..rows {
            for _ in 0..CALLS_PER_ROW {
                let call = CallState::new(&uri);
                let (attempts, answer) = (call.attempts.clone(), protected.clone().oneshot(call));
                calls.spawn(async move { Outcome::classify(answer.await, attempts.load(Relaxed)) });
                let answer = unprotected.clone().oneshot(CallState::new(&uri));
                calls
                    .spawn(async { answer.await.map_or(Outcome::BareFailed, |_| Outcome::BareOk) });
                ticks.tick().await;
            }
            let mut row = OutcomeCounts::default();
            while let Some(outcome) = calls.try_join_next().transpose()? {
                row.add(outcome);
                total.add(outcome);
            }
            let state = match breaker.state() {
                CircuitState::Closed => "closed",
                CircuitState::Open => "OPEN",
                CircuitState::HalfOpen => "probing",
            };
            println!("{:>6.1} s {row}  {state}", start_time.elapsed().as_secs_f64());
        }
    }
    calls.join_all().await.into_iter().for_each(|outcome| total.add(outcome));
    print_summary(&total);
    Ok(())
}

// The clients

type HttpClient = Client<HttpConnector, Empty<Bytes>>;

#[derive(Clone)]
struct CallState {
    uri: Uri,
    /// State that the attempts of one call share, so that the timeline can identify retries.
    attempts: Arc<AtomicU32>,
}

impl CallState {
    fn new(uri: &Uri) -> Self {
        Self { uri: uri.clone(), attempts: Arc::default() }
    }
}

fn create_http_client() -> HttpClient {
    let mut connector = HttpConnector::new();
    // Some operating systems do not refuse a connection immediately.
    connector.set_connect_timeout(Some(Duration::from_millis(100)));
    Client::builder(TokioExecutor::new()).build(connector)
}

async fn fetch(client: HttpClient, call: CallState) -> Result<Bytes, BoxError> {
    call.attempts.fetch_add(1, Relaxed);
    let response = client.get(call.uri).await?;
    let status = response.status();
    let body = response.into_body().collect().await?.to_bytes();
    if status.is_success() { Ok(body) } else { Err(status.to_string().into()) }
}

// The server

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Up,
    Flaky,
    Down,
}

struct Server {
    address: SocketAddr,
    flaky: Arc<AtomicBool>,
    /// While the server is down, a bound socket that does not listen reserves the port.
    idle: Option<TcpSocket>,
    running: Option<JoinHandle<()>>,
}

impl Server {
    fn new() -> io::Result<Self> {
        let socket = bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = socket.local_addr()?;
        Ok(Self { address, flaky: Arc::default(), idle: Some(socket), running: None })
    }

    async fn set(&mut self, health: Health) -> io::Result<()> {
        self.flaky.store(health == Health::Flaky, Relaxed);
        if health == Health::Down {
            if let Some(task) = self.running.take() {
                task.abort();
                // The port is released when the task is dropped.
                let _cancelled = task.await;
                self.idle = Some(bind(self.address)?);
            }
        } else if let Some(socket) = self.idle.take() {
            self.running = Some(tokio::spawn(serve(socket.listen(128)?, self.flaky.clone())));
        }
        Ok(())
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

async fn serve(listener: TcpListener, flaky: Arc<AtomicBool>) {
    // Dropping the `JoinSet` closes every open connection, which simulates a crash.
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let flaky = flaky.clone();
        let answer = hyper::service::service_fn(move |_| {
            let mut response = Response::new(Full::new(Bytes::from("42.00")));
            if flaky.load(Relaxed) && fastrand::u8(..10) < 3 {
                response = Response::default();
                *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            }
            std::future::ready(Ok::<_, Infallible>(response))
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), answer));
    }
}

// The timeline

/// The timeline's columns, from left to right. The first two belong to the unprotected client.
#[derive(Clone, Copy)]
enum Outcome {
    BareOk,
    BareFailed,
    Fresh,
    Retried,
    Stale,
    Rejected,
    Failed,
}

impl Outcome {
    fn classify(answer: Result<Served<Bytes>, Error>, attempts: u32) -> Self {
        match answer {
            Ok(served) if served.is_stale() => Self::Stale,
            Ok(_) if attempts > 1 => Self::Retried,
            Ok(_) => Self::Fresh,
            Err(error) if error.kind() == ErrorKind::CircuitOpen => Self::Rejected,
            Err(_) => Self::Failed,
        }
    }
}

#[derive(Default)]
struct OutcomeCounts([u32; 7]);

impl OutcomeCounts {
    fn add(&mut self, outcome: Outcome) {
        self.0[outcome as usize] += 1;
    }
}

impl fmt::Display for OutcomeCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [ok, bare_failed, fresh, retried, stale, rejected, failed] =
            self.0.map(|count| if count == 0 { ".".into() } else { count.to_string() });
        write!(f, "| {ok:>4} {bare_failed:>7} ")?;
        write!(f, "| {fresh:>5} {retried:>8} {stale:>6} {rejected:>9} {failed:>7}")
    }
}

fn print_legend(uri: &Uri) {
    println!(
        "\
Two clients each call {uri} every {CALL_INTERVAL:?}.
A row counts the calls that ended since the row before.

  fresh     the server answered the first attempt
  retried   the server answered a later attempt
  stale     no answer, so the last good one was served (for up to {TTL:?})
  rejected  nothing recent to serve, and the open breaker failed the call at once
  failed    the call was tried, and the caller got an error
  breaker   closed lets calls through; OPEN stops all but an occasional probe

         | unprotected  | last-good + circuit breaker + retry budget
    time |   ok  failed | fresh  retried  stale  rejected  failed  breaker"
    );
}

fn print_summary(total: &OutcomeCounts) {
    let [ok, bare_failed, fresh, retried, stale, ..] = total.0;
    let (calls, answered) = (ok + bare_failed, fresh + retried + stale);
    println!("\n   total {total}\n");
    println!("Of {calls} calls each, the unprotected client got {ok} responses.");
    println!("The protected client got {answered}, of which {stale} were marked as stale.");
}
