//! The breaker configuration of each [`Tier`].

use std::time::Duration;

use super::config::BreakerConfig;
use crate::tier::Tier;

impl Tier {
    /// Returns [`BreakerConfig::default`] with this tier's `failure_threshold`, `cooldown` and
    /// `success_threshold`.
    pub fn breaker_config(self) -> BreakerConfig {
        let (failure_threshold, cooldown_secs, success_threshold) = match self {
            Self::Safety => (2, 60, 3),
            Self::Knowledge => (5, 30, 2),
            Self::Perception => (7, 20, 2),
            Self::Planning => (10, 15, 1),
            Self::Execution => (10, 10, 1),
        };
        BreakerConfig::builder()
            .failure_threshold(failure_threshold)
            .cooldown(Duration::from_secs(cooldown_secs))
            .success_threshold(success_threshold)
            .build()
            .expect("presets are valid")
    }
}
