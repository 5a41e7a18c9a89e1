// The compiler says: doesn't satisfy `_: FnOnce<(String,)>`

use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_ballast::*;

#[tokio::main]
async fn main() {
    let service = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::keyed(
            CircuitBreakers::new("hosts", BreakerConfig::network()),
            |host: &String| host.clone(),
        ))
        .service_fn(|_: u32| async { Ok::<_, BoxError>(1) });
    let _ = service.oneshot(1).await;
}
