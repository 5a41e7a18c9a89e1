//! Both limiters, with limits that no call reaches.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::{Quota, RateLimiter as Governor};
use tower::{Layer, ServiceExt};
use tower_acc::{ConcurrencyLimit, Gradient2};
use tower_ballast::{
    AdaptiveLimit, AdaptiveLimitLayer, LimitConfig, RateConfig, RateLimiter, RateLimiterLayer,
};
use tower_resilience::adaptive::{AdaptiveLimiterLayer, Aimd};

use super::{BALLAST, BARE};
use crate::cases::Case;
use crate::harness::Candidate;
use crate::leaf::Leaf;

const CALLS_PER_SECOND: NonZeroU32 = NonZeroU32::new(1_000_000_000).unwrap();
/// The smallest concurrency limit of a peer. It exceeds the number of tasks.
const MIN_LIMIT: usize = 100;

fn create_aimd_candidate() -> Candidate {
    Candidate::new("tower-resilience AIMD", |leaf| {
        let aimd = Aimd::builder().initial_limit(MIN_LIMIT).min_limit(MIN_LIMIT).max_limit(1000);
        AdaptiveLimiterLayer::new(aimd.latency_threshold(Duration::from_secs(1)).build().unwrap())
            .layer(leaf)
    })
}

fn create_governor_candidate() -> Candidate {
    Candidate::new("governor", |leaf: Leaf| {
        let limiter = &*Box::leak(Box::new(Governor::direct(Quota::per_second(CALLS_PER_SECOND))));
        leaf.map_request(move |request| limiter.check().map_or(0, |()| request))
    })
}

pub fn create_cases() -> [Case; 3] {
    let create_bare = || Candidate::new(BARE, |leaf| leaf);
    let adaptive_rate = Candidate::new(BALLAST, |leaf| {
        RateLimiterLayer::new(RateLimiter::adaptive("bench")).layer(leaf)
    });
    let fixed_rate = Candidate::new(BALLAST, |leaf| {
        // `Quota::per_second` also allows a burst of one second.
        let config = RateConfig::builder().max_rate(f64::from(CALLS_PER_SECOND.get()));
        let config = config.burst(CALLS_PER_SECOND.get()).build().unwrap();
        RateLimiterLayer::new(RateLimiter::new("bench", config)).layer(leaf)
    });
    let concurrency = Candidate::new(BALLAST, |leaf| {
        AdaptiveLimitLayer::new(AdaptiveLimit::new("bench", LimitConfig::default())).layer(leaf)
    });
    let gradient = Candidate::new("tower-acc Gradient2", |leaf| {
        let builder = Gradient2::builder().initial_limit(MIN_LIMIT).min_limit(MIN_LIMIT);
        ConcurrencyLimit::new(leaf, builder.build())
    });
    [
        (
            "limiter, rate, before any 429".into(),
            vec![
                adaptive_rate,
                create_governor_candidate(),
                create_aimd_candidate(),
                create_bare(),
            ],
        ),
        (
            "limiter, fixed rate".into(),
            vec![fixed_rate, create_governor_candidate(), create_bare()],
        ),
        (
            "limiter, concurrency".into(),
            vec![concurrency, gradient, create_aimd_candidate(), create_bare()],
        ),
    ]
}
