//! The time to load and apply settings is linear in the number of names.

use std::time::{Duration, Instant};

use tower_ballast::http::HttpLayer;
use tower_ballast::registry::Registry;

use crate::support::apply_toml;

/// Returns the shorter of two times to load and apply `section_count` sections in total.
fn measure_apply_time(name_count: usize, section_count: usize) -> Duration {
    let (registry, mut layers, mut toml) = (Registry::new(), Vec::new(), String::new());
    for index in 0..name_count {
        registry.register(layers.push_mut(HttpLayer::new().named(format!("n{index}"))));
        toml += &format!("[breaker.n{index}]\nfailure_threshold = 2\n");
    }
    let measure_once = |_| {
        let started_at = Instant::now();
        (0..section_count / name_count).for_each(|_| apply_toml(&registry, &toml).unwrap());
        started_at.elapsed()
    };
    (0..2).map(measure_once).min().unwrap()
}

#[test]
fn time_for_each_name_is_similar_for_500_and_20_000_names() {
    let [small, large] = [500, 20_000].map(|name_count| measure_apply_time(name_count, 20_000));
    // Quadratic time would be up to 40 times as long.
    assert!(large < small * 5, "{small:?} for 500 names, {large:?} for 20,000");
}
