//! Tells the calls that a quota throttles from those that are throttled whatever the rate.

/// The rate is evidently not the cause once this many events have lowered it by a large factor.
const FUTILE_EVENT_COUNT: u32 = 8;
/// That factor for each highest share of throttled calls. A larger share needs a larger factor,
/// because it may also come from a rate that is still far too high.
const DECLINE_FACTORS: [(f64, f64); 3] = [(0.12, 2.0), (0.3, 5.0), (1.0, 30.0)];
/// This many calls between two events show that the rate matters.
const CLEAN_CALL_COUNT: u64 = 85;
const MAX_SHARE: f64 = 0.6;

#[derive(Debug, Default)]
pub(super) struct Noise {
    /// The share of calls that the server throttles whatever their rate.
    share: f64,
    /// The cumulative number of throttled calls beyond those that `share` explains.
    excess_count: f64,
    last_throttled_sequence: u64,
    decline: Decline,
}

/// A series of events over which the rate has kept falling.
#[derive(Debug, Default)]
struct Decline {
    initial_rate: f64,
    last_rate: f64,
    /// True if the last event left the rate higher than the one before.
    has_risen: bool,
    event_count: u32,
    /// The calls of the recent events. Each event has more weight than the one before.
    call_count: f64,
    throttled_count: f64,
}

impl Noise {
    pub(super) fn share(&self) -> f64 {
        self.share
    }

    /// Records a throttled call, and returns true if noise does not explain it. This is a CUSUM test.
    pub(super) fn record_throttled(&mut self, sequence: u64) -> bool {
        let call_count = sequence.saturating_sub(self.last_throttled_sequence) as f64;
        self.last_throttled_sequence = self.last_throttled_sequence.max(sequence);
        let expected_count = self.share * call_count;
        // Noise at this share would almost never leave such a gap.
        if expected_count > 10.0 {
            self.share = 0.0;
        }
        let threshold = if self.share > 0.0 { 3.0 + 10.0 * self.share } else { 0.0 };
        self.excess_count =
            ((self.excess_count - 1.4 * expected_count).max(0.0) + 1.0).min(threshold + 1.0);
        self.excess_count > threshold
    }

    /// Records that `rate` was set because `throttled_count` of `call_count` calls were throttled.
    /// Returns an earlier rate to restore, if the reductions have made no difference.
    pub(super) fn record_reduction(
        &mut self,
        rate: f64,
        call_count: u64,
        throttled_count: u64,
    ) -> Option<f64> {
        self.excess_count = 0.0;
        let decline = &mut self.decline;
        let has_risen = rate > decline.last_rate;
        if rate > decline.initial_rate
            || call_count >= CLEAN_CALL_COUNT
            || (has_risen && decline.has_risen)
        {
            *decline = Decline { initial_rate: rate, last_rate: rate, ..Decline::default() };
            return None;
        }
        decline.last_rate = rate;
        decline.has_risen = has_risen;
        decline.event_count += 1;
        decline.call_count = 0.8 * decline.call_count + call_count as f64;
        decline.throttled_count = 0.8 * decline.throttled_count + throttled_count as f64;
        let share = decline.throttled_count / decline.call_count;
        let has_declined = |&(max_share, factor): &(f64, f64)| {
            share <= max_share && rate * factor < decline.initial_rate
        };
        let is_futile =
            decline.event_count >= FUTILE_EVENT_COUNT && DECLINE_FACTORS.iter().any(has_declined);
        if !is_futile {
            return None;
        }
        self.share = self.share.max(share).min(MAX_SHARE);
        Some(std::mem::take(decline).initial_rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::assert_close;

    /// Starts at a rate of 100 and records `events`, each a rate, a call count and a throttled count.
    /// Returns the number of the event that restores the rate, and the share that was learned.
    fn find_futile_event(events: impl Iterator<Item = (f64, u64, u64)>) -> Option<(usize, f64)> {
        let mut noise = Noise::default();
        assert_eq!(noise.record_reduction(100.0, 10, 1), None);
        for (number, (rate, call_count, throttled_count)) in (1..=100).zip(events) {
            if let Some(restored_rate) = noise.record_reduction(rate, call_count, throttled_count) {
                assert_eq!(restored_rate, 100.0);
                return Some((number, noise.share()));
            }
        }
        None
    }

    #[test]
    fn a_larger_share_needs_a_larger_decline_to_count_as_noise() {
        for (throttled_count, expected_number, expected_share) in
            [(1, 8, 0.1), (2, 16, 0.2), (5, 33, 0.5), (9, 33, MAX_SHARE)]
        {
            let events = (1..).map(|number| (100.0 * 0.9_f64.powi(number), 10, throttled_count));
            let (number, share) = find_futile_event(events).unwrap();
            assert_eq!(number, expected_number);
            assert_close(share, expected_share);
        }
    }

    #[test]
    fn a_constant_rate_is_a_decline_only_below_half_of_the_initial_rate() {
        let find_number = |rate| Some(find_futile_event(std::iter::repeat((rate, 10, 1)))?.0);
        assert_eq!([49.0, 50.0].map(find_number), [Some(8), None]);
    }

    #[test]
    fn a_clean_period_or_two_rises_end_a_decline() {
        let find_number = |first_events: [(f64, u64, u64); 3]| {
            let events = first_events.into_iter().chain(std::iter::repeat((40.0, 10, 1)));
            Some(find_futile_event(events)?.0)
        };
        assert_eq!(find_number([(40.0, 10, 1), (41.0, 84, 1), (41.0, 10, 1)]), Some(8));
        assert_eq!(find_number([(40.0, 10, 1), (41.0, 85, 1), (41.0, 10, 1)]), None);
        assert_eq!(find_number([(40.0, 10, 1), (41.0, 10, 1), (42.0, 10, 1)]), None);
    }

    #[test]
    fn a_run_of_throttled_calls_is_significant_sooner_with_less_noise() {
        for (share, expected_length) in [(0.0, 1), (0.1, 5), (0.5, 25)] {
            let mut noise = Noise { share, ..Noise::default() };
            let length = (1..100).find(|&sequence| noise.record_throttled(sequence));
            assert_eq!(length, Some(expected_length), "share {share}");
        }
    }

    #[test]
    fn throttled_calls_at_the_noise_share_are_not_significant_until_a_long_gap() {
        let mut noise = Noise { share: 0.5, ..Noise::default() };
        assert!((1..=100).all(|number| !noise.record_throttled(2 * number)));
        assert!(!noise.record_throttled(220));
        assert!(noise.record_throttled(241));
        assert_eq!(noise.share(), 0.0);
    }
}
