//! Both services in real servers.

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tower_ballast::CircuitState;
use tower_ballast::health::{AdminService, HealthService};

use crate::common::secs;
use crate::loopback::serve;
use crate::support::{Fixture, create_client};

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    (listener, origin)
}

async fn serve_in_hyper(health: HealthService) -> String {
    let (listener, origin) = listen().await;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let service = TowerToHyperService::new(health.clone());
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    origin
}

async fn assert_serves_all(base: &str) {
    let routes = [
        ("", "text/html; charset=utf-8", "<title>Health</title>"),
        ("/status", "application/json", r#""breakers":"#),
        ("/ready", "application/json", r#""ready":true"#),
        ("/events", "text/event-stream", "event: ping"),
    ];
    for (route, content_type, content) in routes {
        for suffix in ["", "/", "?from=bookmark"] {
            let url = format!("{base}{route}{suffix}");
            let mut response = create_client().get(&url).send().await.unwrap();
            assert_eq!(response.status(), 200, "{url}");
            assert_eq!(response.headers()["content-type"], content_type, "{url}");
            let first = response.chunk().await.unwrap().unwrap();
            assert!(String::from_utf8_lossy(&first).contains(content), "{url}");
        }
    }
    for stray in ["/nothing", "/status/more", "/more/status"] {
        assert_eq!(
            create_client().get(format!("{base}{stray}")).send().await.unwrap().status(),
            404
        );
    }
}

#[tokio::test]
async fn axum_serves_it_under_any_prefix_with_and_without_a_trailing_slash() {
    let health = Fixture::new().health;
    for prefix in ["/health", "/ops/v1/health", "/status", "/events/ready"] {
        let origin = serve(Router::new().nest_service(prefix, health.clone())).await;
        assert_serves_all(&format!("{origin}{prefix}")).await;
    }
    let tenants = Router::new().nest_service("/health", health.clone());
    let origin = serve(Router::new().nest("/{tenant}", tenants)).await;
    assert_serves_all(&format!("{origin}/acme/health")).await;
    assert_serves_all(&serve(Router::new().fallback_service(health)).await).await;
}

#[tokio::test]
async fn hyper_serves_it_under_any_prefix_with_and_without_a_trailing_slash() {
    let prefixes = [("/", ""), ("health", "/health"), ("/a/b/", "/a/b"), ("/status", "/status")];
    for (given, path) in prefixes {
        let origin = serve_in_hyper(Fixture::new().health.under(given)).await;
        assert_serves_all(&format!("{origin}{path}")).await;
    }
}

#[tokio::test]
async fn a_path_outside_the_prefix_returns_the_page_location() {
    let fixture = Fixture::new();
    let fixture = Fixture { health: fixture.health.under("/health"), ..fixture };
    for path in ["/", "/status", "/healthy", "/healthstatus"] {
        let (status, answer) = fixture.get(path).await;
        assert_eq!(status, 404, "{path}");
        assert!(answer["error"].as_str().unwrap().contains("the page at `/health`"));
    }
}

#[tokio::test]
async fn head_gets_the_length_of_the_response_and_no_body() {
    let health = Fixture::new().health;
    let in_axum = serve(Router::new().nest_service("/health", health.clone())).await;
    for origin in [in_axum, serve_in_hyper(health.under("/health")).await] {
        let url = format!("{origin}/health/ready");
        let whole = create_client().get(&url).send().await.unwrap().bytes().await.unwrap();
        let head = create_client().head(&url).send().await.unwrap();
        assert_eq!(head.headers()["content-length"], whole.len().to_string());
        assert!(head.bytes().await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn only_the_admin_service_accepts_commands() {
    let fixture = Fixture::new();
    let breaker = fixture.register_breaker("prices");
    let app = Router::new()
        .nest_service("/health", fixture.health)
        .nest_service("/ops/admin", AdminService::new(&fixture.registry));
    let origin = serve(app).await;
    let send_command = async |method: &str, path: &str| {
        let request = create_client().request(method.parse().unwrap(), format!("{origin}{path}"));
        let request = request.header("content-type", "application/json");
        request.body(r#"{"name": "prices"}"#).send().await.unwrap()
    };

    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        for path in ["/health", "/health/status", "/health/open"] {
            let response = send_command(method, path).await;
            assert_eq!(response.status(), 405);
            assert_eq!(response.headers()["allow"], "GET, HEAD");
        }
    }
    assert_eq!(send_command("GET", "/health/open?name=prices").await.status(), 404);
    assert_eq!(breaker.state(), CircuitState::Closed);

    assert_eq!(send_command("POST", "/ops/admin/open/").await.status(), 200);
    assert_eq!(breaker.state(), CircuitState::Open);
}

#[tokio::test]
async fn ending_the_streams_lets_a_graceful_shutdown_finish() {
    let (health, (listener, origin)) = (Fixture::new().health, listen().await);
    let app = Router::new().nest_service("/health", health.clone());
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let server = axum::serve(listener, app).with_graceful_shutdown(async move {
        let _ = stopped.await;
        health.end_streams();
    });
    let server = tokio::spawn(server.into_future());

    let events = create_client().get(format!("{origin}/health/events")).send().await.unwrap();
    drop(stop);
    timeout(secs(10), server).await.expect("the stream holds the server up").unwrap().unwrap();
    assert_eq!(events.text().await.unwrap(), "event: ping\ndata: {}\n\n");
}
