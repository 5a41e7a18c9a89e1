//! Pools of real servers on loopback, compared with an nginx upstream.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::future::join_all;
use http::{Method, Request, Response, Uri};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client as HyperClient;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::{Child, Command};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;
use tonic::transport::Channel;
use tower::Layer;
use tower_ballast::EndpointPool;
use tower_ballast::grpc::GrpcLayer;
use tower_ballast::http::{HttpLayer, ReqwestLayer};

use crate::clients::*;
use crate::common::{ms, reserve_port};
use crate::mock::create_reqwest_client;

/// The number of executions of each write, by request ID.
type WriteCounts = Arc<Mutex<HashMap<String, u32>>>;

/// Returns a socket that reserves its port until it is dropped, even while no server listens.
fn bind_shared_socket(port: u16) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(([127, 0, 0, 1], port).into()).unwrap();
    socket
}

/// Serves HTTP and gRPC. Aborting the task closes the listener and every connection.
fn start_server(address: SocketAddr, write_counts: WriteCounts) -> JoinHandle<()> {
    let listener = bind_shared_socket(address.port()).listen(1024).unwrap();
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        if request.uri().path() != READ_PATH {
            let id = request.headers()["request-id"].to_str().unwrap().to_owned();
            *write_counts.lock().unwrap().entry(id).or_default() += 1;
        }
        async {
            sleep(ms(5)).await;
            let builder = Response::builder().header("content-type", "application/grpc");
            Ok::<_, Infallible>(builder.header("grpc-status", 0).body(String::new()).unwrap())
        }
    });
    tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            _ = socket.set_nodelay(true);
            let builder = auto::Builder::new(TokioExecutor::new());
            let connection = builder.serve_connection(TokioIo::new(socket), service.clone());
            connections.spawn(connection.into_owned());
            while connections.try_join_next().is_some() {}
        }
    })
}

fn create_pool(addresses: &[SocketAddr]) -> EndpointPool<Uri> {
    let create_entry =
        |address| (format!("{address}"), format!("http://{address}").parse().unwrap());
    EndpointPool::new("prices", addresses.iter().map(create_entry))
}

fn create_http_client(protocol: Protocol, pool: EndpointPool<Uri>) -> Client {
    // Without this declaration, a connect error of reqwest does not prove that a write was unsent.
    let layer = HttpLayer::new().without_redirects().with_pool(ORIGIN, pool).unwrap();
    match protocol {
        Protocol::Hyper => Client::new(
            layer.layer(HyperClient::builder(TokioExecutor::new()).build_http()),
            |method, id| create_http_request::<String>(ORIGIN, method, id),
            check_response,
        ),
        Protocol::Reqwest => {
            Client::from_reqwest(ReqwestLayer::from(layer).layer(create_reqwest_client()))
        }
        _ => {
            let builder = reqwest_middleware::ClientBuilder::new(create_reqwest_client());
            Client::from_reqwest(builder.with(ReqwestLayer::from(layer)).build())
        }
    }
}

fn create_client(protocol: Protocol, addresses: &[SocketAddr]) -> Client {
    if protocol != Protocol::Grpc {
        return create_http_client(protocol, create_pool(addresses));
    }
    let create_entry = |address| {
        let endpoint = Channel::from_shared(format!("http://{address}")).unwrap();
        (format!("{address}"), endpoint.connect_lazy())
    };
    let pool = EndpointPool::new("prices", addresses.iter().map(create_entry));
    let service = GrpcLayer::new().idempotent(READ_PATH).layer_pool(pool);
    Client::new(service, create_grpc_request, check_response)
}

#[tokio::test]
async fn a_write_fails_over_from_an_endpoint_that_refuses_the_connection() {
    for protocol in NETWORK_PROTOCOLS {
        let sockets = [bind_shared_socket(0), reserve_port(), reserve_port()];
        let addresses = sockets.each_ref().map(|socket| socket.local_addr().unwrap());
        let write_counts = WriteCounts::default();
        start_server(addresses[0], write_counts.clone());
        let client = create_client(protocol, &addresses);
        let outcomes = join_all((0..6).map(|id| client.send(Method::POST, id))).await;
        assert_eq!(outcomes, vec![Ok(()); 6], "{protocol:?}");
        assert_eq!(Vec::from_iter(write_counts.lock().unwrap().values().copied()), [1; 6]);
    }
}

#[tokio::test]
async fn an_endpoint_without_a_scheme_fails_no_call() {
    let mut failure_counts = Vec::new();
    for protocol in [Protocol::Hyper, Protocol::Reqwest] {
        let socket = bind_shared_socket(0);
        let address = socket.local_addr().unwrap();
        start_server(address, WriteCounts::default());
        let pool = create_pool(&[]);
        let client = create_http_client(protocol, pool.clone());
        let uris = [format!("http://{address}"), address.to_string()];
        pool.set_endpoints(uris.map(|uri| (uri.clone(), uri.parse().unwrap())));
        let mut failure_count = 0;
        for _ in 0..40 {
            failure_count += usize::from(client.send_read().await.is_err());
        }
        failure_counts.push(failure_count);
    }
    assert_eq!(failure_counts, [0, 0]);
}

/// Starts nginx with the default upstream settings, and returns a client without retries for it.
async fn start_nginx(upstreams: &[SocketAddr], directory: &std::path::Path) -> (Child, Client) {
    let socket = bind_shared_socket(0);
    let address = socket.local_addr().unwrap();
    let servers: String = upstreams.iter().map(|address| format!("server {address};")).collect();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr crit;
         events {{}}
         http {{
             access_log off;
             client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
             uwsgi_temp_path uwsgi; scgi_temp_path scgi;
             upstream prices {{ {servers} }}
             server {{ listen {address} reuseport; location / {{ proxy_pass http://prices; }} }}
         }}"
    );
    std::fs::write(directory.join("nginx.conf"), config).unwrap();
    let mut process = Command::new("nginx")
        .env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()))
        .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
        .arg(directory)
        .kill_on_drop(true)
        .spawn()
        .expect("nginx is installed");
    while TcpStream::connect(address).await.is_err() {
        assert_eq!(process.try_wait().unwrap(), None, "nginx exited");
        sleep(ms(10)).await;
    }
    let origin = format!("http://{address}");
    let create_request = move |method, id| create_http_request::<String>(&origin, method, id);
    let service = HyperClient::builder(TokioExecutor::new()).build_http();
    (process, Client::new(service, create_request, check_response))
}

/// Kills and restarts five servers in turn, while a pool and nginx send them the same load.
async fn run_rolling_restart(protocol: Protocol) {
    let sockets = [0; 5].map(bind_shared_socket);
    let addresses = sockets.each_ref().map(|socket| socket.local_addr().unwrap());
    let write_counts = WriteCounts::default();
    let servers = addresses.map(|address| start_server(address, write_counts.clone()));
    let directory = tempfile::tempdir().unwrap();
    let (_nginx, nginx_client) = start_nginx(&addresses, directory.path()).await;
    let pool_client = create_client(protocol, &addresses);
    let (is_finished, next_id) = (AtomicBool::new(false), AtomicU64::new(0));

    let restart_servers = async {
        for (server, address) in servers.into_iter().zip(addresses) {
            sleep(ms(700)).await;
            server.abort();
            assert!(server.await.unwrap_err().is_cancelled());
            sleep(ms(700)).await;
            start_server(address, write_counts.clone());
        }
        sleep(ms(500)).await;
        is_finished.store(true, Relaxed);
    };
    let run_worker = async |client: &Client, method: &Method| {
        let mut samples = Vec::new();
        while !is_finished.load(Relaxed) {
            let start = Instant::now();
            let outcome = client.send(method.clone(), next_id.fetch_add(1, Relaxed)).await;
            samples.push((start.elapsed(), outcome));
            sleep(ms(5)).await;
        }
        samples
    };
    let run_load = async |name: &str, client: &Client, method: Method| {
        let mut samples = join_all((0..4).map(|_| run_worker(client, &method))).await.concat();
        samples.sort();
        let (call_count, p99) = (samples.len(), samples[samples.len() * 99 / 100].0);
        let errors = Vec::from_iter(samples.into_iter().filter_map(|(_, outcome)| outcome.err()));
        println!("{name} {method}: {} of {call_count} calls failed, p99 {p99:.1?}", errors.len());
        errors
    };
    let pool_name = format!("{protocol:?} pool");
    let (read_errors, ..) = tokio::join!(
        run_load(&pool_name, &pool_client, Method::GET),
        run_load(&pool_name, &pool_client, Method::POST),
        run_load("nginx", &nginx_client, Method::GET),
        run_load("nginx", &nginx_client, Method::POST),
        restart_servers,
    );
    assert_eq!(read_errors, Vec::<String>::new());
    assert_eq!(write_counts.lock().unwrap().values().max(), Some(&1));
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_rolling_restart_fails_no_http_read_and_repeats_no_write() {
    run_rolling_restart(Protocol::Hyper).await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_rolling_restart_fails_no_grpc_read_and_repeats_no_write() {
    run_rolling_restart(Protocol::Grpc).await;
}
