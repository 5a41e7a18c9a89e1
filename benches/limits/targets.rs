//! Compares scores with the targets.

use crate::cases::Case;
use crate::scenario::{ServerConfig, Traffic};
use crate::score::Score;

pub const MAX_TOTAL_LOST_SECONDS: f64 = 20.0;
pub const MAX_THROTTLED_PERCENTAGE: f64 = 4.0;
pub const MAX_QUOTA_FAILURE_COUNT: f64 = 10.0;

/// Returns one message per missed target. `scores` has one element per element of `cases`.
pub fn find_missed_targets(cases: &[&Case], scores: &[Score]) -> Vec<String> {
    let mut messages = Vec::new();
    let mut check_maximum = |name: &str, metric: &str, actual: f64, maximum: f64| {
        if actual > maximum {
            messages.push(format!("{name}: {metric} is {actual:.2}, expected at most {maximum}"));
        }
    };
    let mut quota_failure_count = 0.0;
    for (Case { scenario, max_lost_seconds }, score) in cases.iter().zip(scores) {
        let name = &scenario.name;
        if let Some(maximum) = max_lost_seconds {
            check_maximum(name, "lost_seconds", score.lost_seconds, *maximum);
        }
        if let ServerConfig::Quota(_) = scenario.server {
            check_maximum(
                name,
                "throttled_percentage",
                score.throttled_percentage,
                MAX_THROTTLED_PERCENTAGE,
            );
            quota_failure_count += score.failure_count;
        } else if let Traffic::ClosedLoop { .. } = scenario.traffic {
            check_maximum(name, "failure_count", score.failure_count, 0.0);
        }
    }
    check_maximum("total", "lost_seconds", sum_lost_seconds(scores), MAX_TOTAL_LOST_SECONDS);
    check_maximum("total", "failure_count", quota_failure_count, MAX_QUOTA_FAILURE_COUNT);
    messages
}

pub fn sum_lost_seconds(scores: &[Score]) -> f64 {
    scores.iter().map(|score| score.lost_seconds).sum()
}
