//! The retry budget of each [`Tier`].

use std::time::Duration;

use super::budget::RetryBudget;
use crate::tier::Tier;

impl Tier {
    /// Returns [`RetryBudget::default`] with this tier's `max_attempts` and `deadline`.
    pub fn retry_budget(self) -> RetryBudget {
        let (max_attempts, deadline_ms) = match self {
            Self::Safety => (1, 50),
            Self::Knowledge => (3, 200),
            Self::Perception => (2, 150),
            Self::Planning | Self::Execution => (2, 100),
        };
        RetryBudget::builder()
            .max_attempts(max_attempts)
            .deadline(Duration::from_millis(deadline_ms))
            .build()
            .expect("presets are valid")
    }
}
