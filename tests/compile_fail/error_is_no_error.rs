// The compiler says: the trait bound `Down: Into<Box<

use tower::{ServiceBuilder, ServiceExt};
use tower_ballast::*;

struct Down;

#[tokio::main]
async fn main() {
    let service = ServiceBuilder::new()
        .layer(LastGoodLayer::latest())
        .layer(CircuitBreakerLayer::new(CircuitBreaker::new("prices", BreakerConfig::network())))
        .service_fn(|()| async { Err::<(), _>(Down) });
    let _ = service.oneshot(()).await;
}
