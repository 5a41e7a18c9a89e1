//! Measures requests per second over loopback, with and without the HTTP, reqwest and gRPC layers.
//! `cargo bench -p tower-ballast-benches --bench wire [-- FILTER]`

mod comparison;
mod grpc;
mod web;

use std::net::SocketAddr;

use bytes::Bytes;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

fn create_runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Runs a server on a dedicated thread until the process exits.
fn serve(server: impl AsyncFnOnce(TcpListener) + Send + 'static) -> SocketAddr {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(|| {
        create_runtime().block_on(async { server(TcpListener::from_std(listener).unwrap()).await })
    });
    address
}

fn matches_filter(case: &str) -> bool {
    std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with("--"))
        .all(|filter| case.contains(&filter))
}

fn main() {
    println!("| Case | bare, per second | wrapped | kept |\n|---|--:|--:|--:|");
    create_runtime().block_on(async {
        for (size, bytes) in [("100 B", 100), ("1 MiB", 1 << 20)] {
            let payload = Bytes::from(vec![b'x'; bytes]);
            web::run(size, payload).await;
            grpc::run(size, bytes).await;
        }
        grpc::print_tail_latencies().await;
    });
}
