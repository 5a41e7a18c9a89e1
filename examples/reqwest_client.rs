//! Uses `ReqwestLayer` as middleware in a client whose server fails.
//!
//! Run it with `cargo run --example reqwest_client --features reqwest`.

mod support;

use reqwest_middleware::ClientBuilder;
use tower::BoxError;
use tower_ballast::http::{ReqwestLayer, Stale};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let origin = support::serve(support::create_price_router()).await;
    // Disable reqwest's built-in retries, which would multiply the layer's attempts.
    let client = reqwest::Client::builder().retry(reqwest::retry::never()).no_proxy().build()?;
    let client = ClientBuilder::new(client)
        .with(ReqwestLayer::from(support::create_logging_layer()?))
        .build();

    for (path, description) in support::DEMO_REQUESTS {
        println!("GET {path}: {description}");
        match client.get(format!("{origin}{path}")).send().await {
            Ok(response) => {
                let status = response.status();
                let stale = response.extensions().get::<Stale>().copied();
                println!("  {status} {:?}, stale: {stale:?}", response.text().await?);
            }
            Err(error) => println!("  {error}"),
        }
    }
    Ok(())
}
