// The compiler says: consider annotating `Query` with `#[derive(Clone)]`

use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_ballast::*;

struct Query;

#[tokio::main]
async fn main() {
    let service = ServiceBuilder::new()
        .layer(RetryBudgetLayer::new(RetryBudget::network()))
        .service_fn(|_: Query| async { Ok::<_, BoxError>(1) });
    let _ = service.oneshot(Query).await;
}
