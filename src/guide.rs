//! The manual, with one module for each page.
//!
//! Start with [`recipes`], or with the page for your client: [`reqwest`], [`http`], [`grpc`],
//! [`axum`] or [`pipeline`]. The [crate's page](crate#manual) lists all pages by topic.

#![allow(clippy::needless_doctest_main, reason = "the examples are whole programs")]

/// Declares a module for each page. `build.rs` rewrites the links of the pages for rustdoc.
macro_rules! include_pages {
    ($($module:ident: $file:literal,)*) => {$(
        #[doc = include_str!(concat!(env!("OUT_DIR"), "/", $file))]
        pub mod $module {}
    )*};
}

include_pages! {
    adaptive_limit: "adaptive-limit.md",
    architecture: "architecture.md",
    axum: "axum.md",
    breaker: "breaker.md",
    changelog: "CHANGELOG.md",
    cost: "cost.md",
    credentials: "credentials.md",
    fleet: "fleet.md",
    grpc: "grpc.md",
    health: "health.md",
    http: "http.md",
    http_last_good: "http-last-good.md",
    last_good: "last-good.md",
    limits: "limits.md",
    metrics: "metrics.md",
    migrating: "migrating.md",
    persist: "persist.md",
    pipeline: "pipeline.md",
    policy: "policy.md",
    pool: "pool.md",
    presets: "presets.md",
    rate_limit: "rate-limit.md",
    recipes: "recipes.md",
    reqwest: "reqwest.md",
    retry: "retry.md",
    scheduler: "scheduler.md",
    settings: "settings.md",
    stacking: "stacking.md",
    testing: "testing.md",
}
