//! The last-good fallback of a pipeline.

use std::future::ready;

use tower_ballast::registry::Registry;

use crate::common::secs;
use crate::support::QueryError::{self, ConnectionReset, MissingRow};
use crate::support::create_pipeline;

#[tokio::test(start_paused = true)]
async fn serves_the_value_of_the_same_key_until_its_ttl() {
    let prices = create_pipeline().last_good::<&str, u32>(secs(60));
    let run =
        |key, price: Option<u32>| prices.run(key, move || ready(price.ok_or(ConnectionReset)));
    assert!(!run("a", Some(1)).await.unwrap().is_stale());
    let served = run("a", None).await.unwrap();
    assert_eq!((*served.get(), served.is_stale()), (1, true));
    assert_eq!(run("b", None).await.unwrap_err().into_inner(), Some(ConnectionReset));
    tokio::time::advance(secs(61)).await;
    assert_eq!(run("a", None).await.unwrap_err().into_inner(), Some(ConnectionReset));
}

#[test]
fn replaces_a_rejection_but_not_a_declined_error() {
    let prices = create_pipeline().classify(QueryError::get_class).last_good(secs(60));
    for key in ["a", "b"] {
        prices.run_blocking(key, || Ok::<_, QueryError>(1)).unwrap();
    }
    let error = prices.run_blocking("a", || Err(MissingRow)).unwrap_err();
    assert_eq!(error.into_inner(), Some(MissingRow));
    prices.pipeline().breaker().force_open();
    assert_eq!(*prices.clone().run_blocking("b", || Ok::<_, QueryError>(2)).unwrap().get(), 1);
}

#[test]
fn registry_lists_the_store() {
    let (prices, registry) = (create_pipeline().last_good::<u8, u8>(secs(60)), Registry::new());
    registry.register(prices.pipeline());
    let names: Vec<_> = registry.snapshot().stores.into_iter().map(|store| store.name).collect();
    assert_eq!(names, ["database"]);
}
