// The compiler says: consider annotating `Price` with `#[derive(Clone)]`

use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_ballast::*;

struct Price;

#[tokio::main]
async fn main() {
    let service = ServiceBuilder::new()
        .layer(LastGoodLayer::latest())
        .service_fn(|()| async { Ok::<_, BoxError>(Price) });
    let _ = service.oneshot(()).await;
}
