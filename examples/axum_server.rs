//! Applies `AxumLayer` to a server's routes, one of which fails, and prints the responses that a
//! plain client receives.
//!
//! Run it with `cargo run --example axum_server --features axum`.

mod support;

use http::header::{AGE, RETRY_AFTER};
use tower::BoxError;
use tower_ballast::RetryBudget;
use tower_ballast::http::AxumLayer;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // `AxumLayer` calls each handler once, unless a retry budget is configured.
    let settings = support::create_logging_layer()?.retry_budget(RetryBudget::network());
    let app = support::create_price_router().layer(AxumLayer::from(settings));
    let origin = support::serve(app).await;

    let client = reqwest::Client::builder().no_proxy().build()?;
    let other_route = ("/health", "another route has a breaker of its own");
    for (path, description) in support::DEMO_REQUESTS.into_iter().chain([other_route]) {
        println!("GET {path}: {description}");
        let response = client.get(format!("{origin}{path}")).send().await?;
        let (status, headers) = (response.status(), response.headers().clone());
        println!("  {status} {:?}", response.text().await?);
        for (name, value) in headers.iter().filter(|(name, _)| [AGE, RETRY_AFTER].contains(name)) {
            println!("  {name}: {}", value.to_str()?);
        }
    }
    Ok(())
}
