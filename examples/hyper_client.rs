//! Applies `HttpLayer` to a hyper client whose server fails.
//!
//! Run it with `cargo run --example hyper_client`.

mod support;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_ballast::http::Stale;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let origin = support::serve(support::create_price_router()).await;
    let client = ServiceBuilder::new()
        .layer(support::create_logging_layer()?)
        .service(Client::builder(TokioExecutor::new()).build_http());

    for (path, description) in support::DEMO_REQUESTS {
        println!("GET {path}: {description}");
        let request =
            http::Request::get(format!("{origin}{path}")).body(Full::<Bytes>::default())?;
        match client.clone().oneshot(request).await {
            Ok(response) => {
                let (head, body) = response.into_parts();
                let body = body.collect().await?.to_bytes();
                println!("  {} {body:?}, stale: {:?}", head.status, head.extensions.get::<Stale>());
            }
            Err(error) => println!("  {error}, retry after {:?}", error.retry_after()),
        }
    }
    Ok(())
}
