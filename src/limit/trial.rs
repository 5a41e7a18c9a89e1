//! Tests whether a lower rate ends a moderate share of throttled calls.
//!
//! Such a share comes either from a quota that the calls slightly exceed, or from a server that
//! throttles calls whatever their rate. Only a lower rate tells the two apart.

use super::algorithm::Ticket;

/// A smaller share of throttled calls is left to the retry layer.
const MIN_SHARE: f64 = 0.05;
/// The trial lasts until this many calls would have been throttled at the earlier share.
const EXPECTED_COUNT: f64 = 20.0;
/// The rate makes no difference if this many calls are throttled during the trial.
const FAILING_COUNT: u32 = 8;

#[derive(Debug, Default)]
pub(super) enum Trial {
    #[default]
    NotStarted,
    /// The trial covers the calls from `first_sequence` until `end_sequence`.
    Running {
        first_sequence: u64,
        end_sequence: u64,
        throttled_count: u32,
    },
    Finished,
}

impl Trial {
    /// Starts the one trial if `share` justifies it. Returns true if it has started.
    pub(super) fn try_start(&mut self, share: f64, next_sequence: u64) -> bool {
        let should_start = matches!(self, Self::NotStarted) && share >= MIN_SHARE;
        if should_start {
            let end_sequence = next_sequence + (EXPECTED_COUNT / share) as u64;
            *self =
                Self::Running { first_sequence: next_sequence, end_sequence, throttled_count: 0 };
        }
        should_start
    }

    /// Returns true if the call with `sequence` starts before the end of the trial.
    pub(super) fn covers(&self, sequence: u64) -> bool {
        matches!(self, Self::Running { end_sequence, .. } if sequence < *end_sequence)
    }

    /// Records a throttled call that the trial covers. Returns true if the trial has failed.
    pub(super) fn record_throttled(&mut self, ticket: Ticket) -> bool {
        let Self::Running { first_sequence, throttled_count, .. } = self else { return false };
        *throttled_count += u32::from(ticket.sequence >= *first_sequence);
        let has_failed = *throttled_count >= FAILING_COUNT;
        if has_failed {
            *self = Self::Finished;
        }
        has_failed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::test_support::create_ticket;

    #[test]
    fn a_trial_needs_a_share_of_five_percent_and_lasts_for_twenty_expected_throttles() {
        let mut trial = Trial::default();
        assert!(!trial.try_start(0.04, 100));
        assert!(trial.try_start(0.125, 100));
        assert!(trial.covers(259) && !trial.covers(260));
    }

    #[test]
    fn a_trial_fails_at_its_eighth_throttled_call_and_is_not_repeated() {
        let mut trial = Trial::default();
        trial.try_start(0.125, 100);
        let failed_at =
            (90..200).find(|&sequence| trial.record_throttled(create_ticket(sequence, 0)));
        assert_eq!(failed_at, Some(107));
        assert!(!trial.covers(108) && !trial.try_start(0.125, 108));
    }
}
