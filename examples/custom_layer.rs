//! A layer written outside the crate, which appears in the registry, the metrics, the health service
//! and settings files. It limits the size of requests, and an operator can pause it.
//!
//! `cargo run --example custom_layer --features full`

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_util::future::{Either, MapErr, Ready, TryFutureExt, ready};
use http::{Request, Response};
use http_body_util::BodyExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_ballast::component::{Component, Emitter, Gauge, Section, SettingsChange, Status};
use tower_ballast::health::{AdminService, HealthBody, HealthService};
use tower_ballast::metrics::Metrics;
use tower_ballast::registry::{Register, Registry};
use tower_ballast::settings::Settings;
use tower_ballast::{ConfigError, Error, EventKind};

/// The state that the layer and all its services share.
struct SizeLimit {
    name: String,
    original_max_bytes: usize,
    max_bytes: AtomicUsize,
    is_paused: AtomicBool,
    events: Emitter,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct SizeLimitSection {
    max_bytes: usize,
}

impl Component for SizeLimit {
    fn kind(&self) -> &'static str {
        "size limit"
    }

    fn snapshot(&self) -> Option<Status> {
        let is_paused = self.is_paused.load(Relaxed);
        let status =
            if is_paused { Status::unhealthy("paused") } else { Status::healthy("active") };
        Some(status.with_value("max_bytes", self.max_bytes.load(Relaxed) as f64))
    }

    fn collect_gauges(&self) -> Vec<Gauge> {
        vec![Gauge::new("size_limit_bytes", self.max_bytes.load(Relaxed) as f64)]
    }

    fn prepare_settings(
        self: Arc<Self>,
        section: Option<&Section>,
    ) -> Result<Option<SettingsChange>, ConfigError> {
        let max_bytes = match section {
            Some(section) => match section.parse::<SizeLimitSection>()?.max_bytes {
                0 => return Err(section.reject("max_bytes", "must be at least 1")),
                max_bytes => max_bytes,
            },
            None => self.original_max_bytes,
        };
        Ok(Some(Box::new(move || self.max_bytes.store(max_bytes, Relaxed))))
    }

    fn list_commands(&self) -> &'static [&'static str] {
        &["pause", "resume"]
    }

    fn execute(&self, command: &str, _key: Option<&str>) -> Result<(), BoxError> {
        let is_paused = command == "pause";
        self.is_paused.store(is_paused, Relaxed);
        let name = if is_paused { "paused" } else { "unpaused" };
        self.events.emit(EventKind::Custom { name }, None);
        Ok(())
    }
}

struct SizeLimitLayer(Arc<SizeLimit>);

impl SizeLimitLayer {
    fn new(name: &str, max_bytes: usize) -> Self {
        let state = Arc::new(SizeLimit {
            name: name.to_owned(),
            original_max_bytes: max_bytes,
            max_bytes: max_bytes.into(),
            is_paused: false.into(),
            events: Emitter::new(name),
        });
        state.events.attach(Arc::downgrade(&state));
        Self(state)
    }
}

impl Register for SizeLimitLayer {
    fn events(&self) -> &Emitter {
        &self.0.events
    }
}

impl<S> Layer<S> for SizeLimitLayer {
    type Service = SizeLimitService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        SizeLimitService { inner, state: self.0.clone() }
    }
}

#[derive(Clone)]
struct SizeLimitService<S> {
    inner: S,
    state: Arc<SizeLimit>,
}

impl<S: Service<String, Error = BoxError>> Service<String> for SizeLimitService<S> {
    type Response = S::Response;
    type Error = Error;
    type Future =
        Either<MapErr<S::Future, fn(BoxError) -> Error>, Ready<Result<S::Response, Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::from_inner)
    }

    fn call(&mut self, request: String) -> Self::Future {
        let state = &self.state;
        if state.is_paused.load(Relaxed) || request.len() > state.max_bytes.load(Relaxed) {
            return Either::Right(ready(Err(Error::overloaded(&state.name, None))));
        }
        Either::Left(self.inner.call(request).map_err(Error::from_inner as _))
    }
}

async fn read_json(response: Response<HealthBody>) -> Result<serde_json::Value, BoxError> {
    Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let exporter = PrometheusBuilder::new().install_recorder()?;
    let registry = Registry::new();
    let metrics = Metrics::start(&registry);
    let layer = SizeLimitLayer::new("uploads", 4);
    registry.register(&layer);
    let service =
        layer.layer(service_fn(|text: String| async move { Ok::<_, BoxError>(text.len()) }));
    let upload = || service.clone().oneshot("0123456789".to_owned());

    println!("10 bytes with a limit of 4: {}", upload().await.expect_err("it is above the limit"));
    let invalid = Settings::from_toml("component.uploads.max_bytes = 0")?.apply(&registry);
    let error = invalid.expect_err("0 is invalid");
    assert_eq!(error.field(), "component.uploads.max_bytes");
    println!("an invalid settings file: {error}");
    Settings::from_toml("component.uploads.max_bytes = 64")?.apply(&registry)?;
    println!("10 bytes with a limit of 64: {} accepted", upload().await?);

    let pause = Request::post("/pause").header("content-type", "application/json");
    AdminService::new(&registry).oneshot(pause.body(r#"{"name": "uploads"}"#.to_owned())?).await?;
    println!("after /pause: {}", upload().await.expect_err("the layer is paused"));

    let response = HealthService::new(&registry).oneshot(Request::get("/status").body(())?).await?;
    let components = &read_json(response).await?["components"];
    assert_eq!(components["items"][0]["state"], "paused");
    println!("/status: {}", components["items"]);

    metrics.flush();
    let scrape = exporter.render();
    assert!(scrape.contains(r#"size_limit_bytes{name="uploads"} 64"#));
    assert!(scrape.contains(r#"ballast_transitions_total{name="uploads",event="paused"} 1"#));
    scrape.lines().filter(|line| line.contains("uploads")).for_each(|line| println!("{line}"));
    Ok(())
}
