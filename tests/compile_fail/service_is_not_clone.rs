// The compiler says: `Clone` is not implemented for `BoxService

use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_ballast::*;

#[tokio::main]
async fn main() {
    let service = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::new(CircuitBreaker::new("prices", BreakerConfig::network())))
        .service(tower::service_fn(|()| async { Ok::<_, BoxError>(1) }).boxed());
    let _ = service.oneshot(()).await;
}
