// The compiler says: the response hook takes `&String`, but the service returns `u32`

use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_ballast::*;

#[tokio::main]
async fn main() {
    let service = ServiceBuilder::new()
        .layer(LastGoodLayer::latest())
        .layer(
            RetryBudgetLayer::new(RetryBudget::network())
                .classify_response(|_: &String| Class::Success),
        )
        .service_fn(|()| async { Ok::<_, BoxError>(1_u32) });
    let _ = service.oneshot(()).await;
}
