//! Clients behind a real nginx, which limits their rate or whose upstream restarts under load.
#![cfg(all(feature = "http", unix))]

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt};
use tower_ballast::Error;
use tower_ballast::http::{HttpLayer, HttpService, LastGood, Replay, Stale};

const READERS: usize = 4;
const WRITERS: usize = 4;
/// How many stale responses each outage lasts. The first is brief, so that a POST that was wrongly
/// retried would run again.
const OUTAGES: [usize; 3] = [0, 20, 200];

/// Returns a socket that reserves its port until it is dropped, even while no server listens.
fn reserve(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

struct Nginx {
    process: Child,
    address: SocketAddr,
    _directory: TempDir,
}

impl Nginx {
    /// Starts a proxy for `upstream`, with `directives` in its `http` block.
    async fn start(upstream: SocketAddr, directives: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let port = reserve(([127, 0, 0, 1], 0).into());
        let address = port.local_addr().unwrap();
        // Without a master there is one process, so killing it leaves no worker behind.
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr crit;
             events {{}}
             http {{
                 access_log off; {directives}
                 client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
                 uwsgi_temp_path uwsgi; scgi_temp_path scgi;
                 server {{
                     listen {address} reuseport;
                     location / {{ proxy_pass http://{upstream}; proxy_next_upstream off; }}
                 }}
             }}"
        );
        std::fs::write(directory.path().join("nginx.conf"), config).unwrap();
        let path = std::env::var("PATH").unwrap_or_default();
        let mut process = Command::new("nginx")
            .env("PATH", format!("{path}:/usr/sbin"))
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(directory.path())
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .expect("nginx is installed");
        while TcpStream::connect(address).await.is_err() {
            assert_eq!(process.try_wait().unwrap(), None, "nginx ended");
            sleep(Duration::from_millis(10)).await;
        }
        Self { process, address, _directory: directory }
    }
}

/// What the upstream and its callers have seen.
#[derive(Default)]
struct Counters {
    /// How often the upstream ran each order.
    runs: HashMap<Bytes, u32>,
    /// Orders that were processed, and whose responses are delayed until the upstream stops.
    held: usize,
    holding: bool,
    confirmed: usize,
    failed_after_running: usize,
    fresh: usize,
    stale: usize,
}

type Shared = Arc<watch::Sender<Counters>>;

async fn handle(counters: Shared, request: Request<Incoming>) -> Response<Full<Bytes>> {
    if request.method() == Method::GET {
        return Response::new(request.uri().to_string().into());
    }
    let order = request.collect().await.unwrap().to_bytes();
    let mut hold = false;
    counters.send_modify(|counters| {
        *counters.runs.entry(order.clone()).or_default() += 1;
        hold = counters.holding;
        counters.held += usize::from(hold);
    });
    if hold {
        std::future::pending::<()>().await;
    }
    Response::new(order.into())
}

/// Dropping this future closes the listener and every connection.
async fn upstream(listener: TcpListener, counters: Shared) {
    let mut connections = JoinSet::new();
    loop {
        let (socket, counters) =
            (TokioIo::new(listener.accept().await.unwrap().0), counters.clone());
        let service = service_fn(move |request| {
            let response = handle(counters.clone(), request);
            async { Ok::<_, Infallible>(response.await) }
        });
        connections.spawn(http1::Builder::new().serve_connection(socket, service));
        while connections.try_join_next().is_some() {}
    }
}

#[derive(Clone)]
struct Caller {
    client: HttpService<Client<HttpConnector, Replay<Full<Bytes>>>>,
    nginx: SocketAddr,
    counters: Shared,
}

impl Caller {
    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<Response<Bytes>, Error> {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.nginx));
        let client = self.client.clone();
        let (head, body) = client.oneshot(request.body(body.into()).unwrap()).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await.unwrap().to_bytes()))
    }

    async fn read(&self, reader: usize) {
        let path = format!("/prices/{reader}");
        let response = self.send(Method::GET, &path, Bytes::new()).await.unwrap();
        assert_eq!((response.status(), response.body()), (StatusCode::OK, &path.into()));
        self.counters.send_modify(|counters| match response.extensions().get::<Stale>() {
            Some(_) => counters.stale += 1,
            None => counters.fresh += 1,
        });
    }

    async fn post_order(&self, order: Bytes) {
        let outcome = self.send(Method::POST, "/orders", order.clone()).await;
        self.counters.send_modify(|counters| match outcome {
            Ok(response) if response.status() == StatusCode::OK => {
                assert_eq!(response.body(), &order);
                counters.confirmed += 1;
            }
            _ => counters.failed_after_running += usize::from(counters.runs.contains_key(&order)),
        });
    }

    /// Reads or orders without end.
    async fn work(self, worker: usize) {
        for round in 0..=u64::MAX {
            match worker < READERS {
                true => self.read(worker).await,
                false => self.post_order(format!("{worker}-{round}").into()).await,
            }
            sleep(Duration::from_millis(2)).await;
        }
    }
}

/// Waits until `count` has grown by `more`.
async fn wait_for_increase(counters: &Shared, count: fn(&Counters) -> usize, more: usize) {
    let target = count(&counters.borrow()) + more;
    counters.subscribe().wait_for(|counters| count(counters) >= target).await.unwrap();
}

async fn run_outages() -> Shared {
    let port = reserve(([127, 0, 0, 1], 0).into());
    let (address, counters) = (port.local_addr().unwrap(), Shared::default());
    let start = || tokio::spawn(upstream(reserve(address).listen(1024).unwrap(), counters.clone()));
    let mut running = start();
    let mut nginx = Nginx::start(address, "").await;

    let layer = HttpLayer::new().last_good(LastGood::public(Duration::from_secs(600)));
    let client = layer.layer(Client::builder(TokioExecutor::new()).build_http());
    let caller = Caller { client, nginx: nginx.address, counters: counters.clone() };
    for reader in 0..READERS {
        caller.read(reader).await;
    }
    let mut load: JoinSet<_> =
        (0..READERS + WRITERS).map(|index| caller.clone().work(index)).collect();

    let outages = async {
        for stale_answers in OUTAGES {
            wait_for_increase(&counters, |counts| counts.confirmed, 100).await;
            counters.send_modify(|counts| counts.holding = true);
            wait_for_increase(&counters, |counts| counts.held, WRITERS).await;
            running.abort();
            assert!((&mut running).await.unwrap_err().is_cancelled());
            counters.send_modify(|counts| counts.holding = false);
            wait_for_increase(&counters, |counts| counts.stale, stale_answers).await;
            running = start();
            wait_for_increase(&counters, |counts| counts.fresh, 100).await;
        }
        wait_for_increase(&counters, |counts| counts.confirmed, 100).await;
    };
    tokio::select! {
        () = outages => {}
        ended = load.join_next() => panic!("a caller failed: {ended:?}"),
    }
    load.shutdown().await;
    nginx.process.kill().await.unwrap();
    counters
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn through_upstream_outages_no_post_runs_twice_and_every_get_gets_a_200() {
    let counters = timeout(Duration::from_secs(60), run_outages()).await.expect("the load stalled");
    let Counters { runs, failed_after_running, fresh, stale, .. } = &*counters.borrow();
    println!("{} POSTs ran; {fresh} fresh and {stale} stale GETs", runs.len());
    assert_eq!(runs.iter().find(|(_, runs)| **runs > 1), None);
    assert_eq!(*failed_after_running, OUTAGES.len() * WRITERS);
}

#[cfg(feature = "reqwest")]
mod limit_req {
    use tokio::time::{Instant, timeout_at};
    use tower_ballast::http::ReqwestLayer;

    use super::*;

    const RATE: f64 = 50.0;
    const DURATION: Duration = Duration::from_secs(11);

    /// Runs 32 tasks against `limit_req` with `options`.
    async fn assert_quota_is_used(options: &str, min_share: f64) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let directives = format!(
            "limit_req_zone $server_port zone=quota:1m rate={RATE}r/s;
             limit_req zone=quota {options}; limit_req_status 429;"
        );
        let mut nginx = Nginx::start(listener.local_addr().unwrap(), &directives).await;
        tokio::spawn(upstream(listener, Shared::default()));
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let client =
            reqwest_middleware::ClientBuilder::new(client).with(ReqwestLayer::new()).build();
        let (url, ends_at) =
            (format!("http://{}/prices", nginx.address), Instant::now() + DURATION);
        let run_task = async move || {
            let mut results = Vec::new();
            while let Ok(result) = timeout_at(ends_at, client.get(&url).send()).await {
                results.push(result.is_ok_and(|response| response.status() == StatusCode::OK));
            }
            results
        };
        let tasks: JoinSet<_> =
            (0..32).map(|_| run_task.clone()).map(async |run_task| run_task().await).collect();
        let results = tasks.join_all().await.concat();
        nginx.process.kill().await.unwrap();

        let failure_count = results.iter().filter(|is_success| !**is_success).count();
        let share = (results.len() - failure_count) as f64 / (RATE * DURATION.as_secs_f64());
        println!("`{options}`: {:.1}% of the rate, {failure_count} failed calls", 100.0 * share);
        assert!(share >= min_share && failure_count == 0);
    }

    #[tokio::test]
    #[ignore = "needs nginx"]
    async fn a_quota_with_a_burst_is_used_without_a_failed_call() {
        assert_quota_is_used("burst=10 nodelay", 0.9).await;
    }

    #[tokio::test]
    #[ignore = "needs nginx"]
    async fn a_quota_without_a_burst_is_used_without_a_failed_call() {
        // The jitter of timers makes nginx throttle calls below its rate.
        assert_quota_is_used("", 0.7).await;
    }
}
