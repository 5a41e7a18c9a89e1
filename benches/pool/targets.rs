//! Compares scores with the targets.

use crate::cases::Case;
use crate::score::Score;

pub const MAX_TOTAL_LOST_SECONDS: f64 = 0.2;
pub const MAX_TOTAL_ATTEMPTS_PER_CALL: f64 = 1.04;

/// Returns one message per missed target. `scores` has one element per element of `cases`, which
/// share one cluster. A single case is not compared with the targets for the total.
pub fn find_missed_targets(cases: &[&Case], scores: &[Score]) -> Vec<String> {
    let cluster = cases[0].scenario.cluster;
    let mut messages = Vec::new();
    let mut check_maximum = |name: &str, metric: &str, actual: f64, maximum: f64| {
        if actual > maximum {
            messages.push(format!(
                "{cluster}: {name}: {metric} is {actual:.3}, expected at most {maximum}"
            ));
        }
    };
    for (Case { scenario, max_lost_seconds }, score) in cases.iter().zip(scores) {
        if let Some(maximum) = max_lost_seconds {
            check_maximum(&scenario.name, "lost_seconds", score.lost_seconds, *maximum);
        }
    }
    if cases.len() > 1 {
        let total = Score::compute_sum(scores);
        let attempts_per_call = total.get_attempts_per_call();
        check_maximum("total", "lost_seconds", total.lost_seconds, MAX_TOTAL_LOST_SECONDS);
        check_maximum("total", "attempts_per_call", attempts_per_call, MAX_TOTAL_ATTEMPTS_PER_CALL);
    }
    messages
}
