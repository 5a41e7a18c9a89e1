//! Settings as fields of a user's own struct.

use std::fmt::Debug;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tower_ballast::http::{LastGood, Overrides, ReplayLimits};
use tower_ballast::settings::Settings;
use tower_ballast::{
    Backoff, BreakerConfig, FailurePolicy, Restart, RetryBudget, Throttle, Tier, Window,
};

use crate::common::{ms, secs};
use crate::support::parse_toml_and_json;

#[track_caller]
fn assert_parses<T: DeserializeOwned + PartialEq + Debug>(value: &str, expected: T) {
    for read in parse_toml_and_json::<T>(value) {
        assert_eq!(read.as_ref(), Ok(&expected), "{value}");
    }
}

#[track_caller]
fn assert_rejected<T: DeserializeOwned + Debug>(value: &str, mention: &str) {
    for read in parse_toml_and_json::<T>(value) {
        let error = read.unwrap_err();
        assert!(error.contains(mention) && !error.contains("`settings`"), "{value}: {error}");
    }
}

#[test]
fn every_retry_setting_gives_what_its_setter_gives() {
    let growing = Backoff::exponential(ms(5), 3.0, secs(1)).jitter(0.25);
    let all = RetryBudget::builder().max_attempts(7).deadline(secs(9)).attempt_timeout(secs(2));
    assert_parses(
        "{ max_attempts = 7, deadline = '9s', attempt_timeout = '2s', \
           backoff = { first = '5ms', factor = 3, cap = '1s', jitter = 0.25 }, \
           throttle = { earn = 0.1, capacity = 20 } }",
        all.backoff(growing).throttle(Throttle::new(0.1, 20)).build().unwrap(),
    );
    let hedged = RetryBudget::network().to_builder().hedge_after(ms(50)).backoff(ms(1));
    assert_parses(
        "{ preset = 'network', hedge_after = '50ms', backoff = '1ms', deadline = 'off', throttle = 'off' }",
        hedged.deadline(Duration::MAX).throttle(None).build().unwrap(),
    );
}

#[test]
fn switching_off_hedging_or_the_attempt_timeout_leaves_the_other() {
    let (timed, hedged) =
        (RetryBudget::builder().attempt_timeout(ms(9)), RetryBudget::builder().hedge_after(ms(9)));
    assert_parses("{ attempt_timeout = '9ms', hedge_after = 'off' }", timed.build().unwrap());
    assert_parses("{ attempt_timeout = 'off', hedge_after = '9ms' }", hedged.build().unwrap());
    assert_parses("{ preset = 'network', hedge_after = 'off' }", RetryBudget::network());
    let untimed = RetryBudget::network().to_builder().attempt_timeout(Duration::MAX);
    assert_parses("{ preset = 'network', attempt_timeout = 'off' }", untimed.build().unwrap());
}

#[test]
fn every_breaker_setting_gives_what_its_setter_gives() {
    let all = BreakerConfig::builder()
        .failure_threshold(9)
        .failures_within(4, secs(3))
        .failure_rate(0.5, Window::Calls(100), 20)
        .slow_call_rate(secs(2), 1.0, Window::Time(secs(10)), 5)
        .cooldown(Backoff::exponential(secs(1), 2.0, secs(8)))
        .forgive_after(secs(7))
        .success_threshold(3)
        .max_probes(4)
        .probe_timeout(secs(6))
        .pace_probes(secs(5))
        .blame_dropped_after(ms(700))
        .observe_only(true)
        .manual_reset(true);
    assert_parses(
        "{ failure_threshold = 9, failures_within = { failures = 4, period = '3s' }, \
           failure_rate = { rate = 0.5, window = '100 calls', minimum = 20 }, \
           slow_call_rate = { slow = '2s', rate = 1, window = '10s', minimum = 5 }, \
           cooldown = { first = '1s', cap = '8s' }, forgive_after = '7s', success_threshold = 3, \
           max_probes = 4, probe_timeout = '6s', pace_probes = '5s', blame_dropped_after = '700ms', \
           observe_only = true, manual_reset = true }",
        all.build().unwrap(),
    );
    let base = BreakerConfig::builder();
    let streak = "{ failures = 3, lasting = '1s' }";
    assert_parses(
        &format!("{{ failure_streak = {streak} }}"),
        base.failure_streak(3, secs(1)).build().unwrap(),
    );
    assert_parses(
        &format!("{{ unusual_streak = {streak} }}"),
        base.unusual_streak(3, secs(1)).build().unwrap(),
    );
    let plain = BreakerConfig::network().to_builder().pace_probes(None).blame_dropped_after(None);
    assert_parses(
        "{ preset = 'network', pace_probes = 'off', blame_dropped_after = 'off' }",
        plain.build().unwrap(),
    );
}

#[test]
fn every_preset_is_a_base() {
    assert_parses("{}", RetryBudget::default());
    assert_parses("{ preset = 'default' }", BreakerConfig::default());
    assert_parses("{ preset = 'network' }", BreakerConfig::network());
    for tier in [Tier::Safety, Tier::Knowledge, Tier::Perception, Tier::Planning, Tier::Execution] {
        let name = format!("{tier:?}").to_lowercase();
        assert_parses(&format!("'{name}'"), tier);
        assert_parses(&format!("{{ preset = '{name}' }}"), tier.retry_budget());
        assert_parses(&format!("{{ preset = '{name}' }}"), tier.breaker_config());
    }
}

#[test]
fn every_policy_is_read() {
    assert_parses("'ignore'", FailurePolicy::Ignore);
    assert_parses("'fatal'", FailurePolicy::Fatal);
    assert_parses(
        "{ skip = { max_failures = 3, cooldown = '2s' } }",
        FailurePolicy::skip(3, secs(2)),
    );
    let table = "{ max_restarts = 4, first_hold = '50ms', max_hold = '1s', forgive_after = 'off', init_timeout = '3s' }";
    let restart = Restart::new(4, ms(50)).max_hold(secs(1)).forgive_after(Duration::MAX);
    assert_parses(table, restart.init_timeout(secs(3)));
    assert_parses(
        &format!("{{ restart = {table} }}"),
        FailurePolicy::from(restart.init_timeout(secs(3))),
    );
}

#[test]
fn the_small_values_are_read_by_themselves() {
    assert_parses("'250ms'", Backoff::fixed(ms(250)));
    assert_parses(
        "{ first = '1s', cap = 'off' }",
        Backoff::exponential(secs(1), 2.0, Duration::MAX),
    );
    assert_parses("{ earn = 1, capacity = 5 }", Throttle::new(1.0, 5));
    assert_parses("'20 calls'", Window::Calls(20));
    assert_parses("{ total = 7 }", ReplayLimits { total: 7, ..ReplayLimits::default() });
    assert_parses(
        "{ max_attempts = 1, deadline = '2s', repeatable = true }",
        Overrides::new().max_attempts(1).deadline(secs(2)).repeatable(true),
    );
    #[cfg(feature = "grpc")]
    assert_parses("'method'", tower_ballast::grpc::BreakerScope::Method);
}

#[test]
fn a_duration_of_ones_own_may_be_optional() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Node {
        #[serde(deserialize_with = "tower_ballast::settings::duration")]
        ttl: Duration,
        #[serde(default, deserialize_with = "tower_ballast::settings::duration")]
        deadline: Option<Duration>,
    }

    assert_parses("{ ttl = '1.5s' }", Node { ttl: ms(1500), deadline: None });
    assert_parses(
        "{ ttl = '1s', deadline = '2 min' }",
        Node { ttl: secs(1), deadline: Some(secs(120)) },
    );
    assert_rejected::<Node>("{ ttl = 5 }", "with a unit");
}

#[test]
fn settings_survive_being_flattened() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Upstream {
        url: String,
        #[serde(flatten)]
        retry: RetryBudget,
    }

    let retry = RetryBudget::builder().backoff(ms(1)).throttle(None).build().unwrap();
    assert_parses(
        "{ url = 'a', backoff = '1ms', throttle = 'off' }",
        Upstream { url: "a".into(), retry },
    );
}

#[test]
fn a_field_of_ones_own_struct_is_checked_and_named() {
    assert_rejected::<RetryBudget>("{ max_attempts = 0 }", "`max_attempts`");
    assert_rejected::<RetryBudget>("{ deadline = 250 }", "`deadline`");
    assert_rejected::<BreakerConfig>(
        "{ cooldown = { first = '2s', cap = '1s' } }",
        "`cooldown.cap`",
    );
    assert_rejected::<BreakerConfig>("{ keys = { a = {} } }", "`keys`");
    assert_rejected::<FailurePolicy>(
        "{ skip = { max_failures = 0, cooldown = '1s' } }",
        "`skip.max_failures`",
    );
    assert_rejected::<Restart>(
        "{ max_restarts = 1, first_hold = '2s', max_hold = '1s' }",
        "`max_hold`",
    );
    assert_rejected::<Backoff>("{ first = '1s', cap = '2s', jitter = 50 }", "`jitter`");
    assert_rejected::<Backoff>("'250'", "with a unit");
    assert_rejected::<Throttle>("{ earn = -1, capacity = 5 }", "`earn`");
    assert_rejected::<ReplayLimits>("{ total = '1 MiB' }", "`total`");
    assert_rejected::<Overrides>("{ deadline = '0s' }", "`deadline`");
    assert_rejected::<Settings>(
        "{ retry = { a = { max_attempts = -1 } } }",
        "`retry.a.max_attempts`",
    );
}

#[test]
fn last_good_requires_a_sharing_mode() {
    assert_rejected::<LastGood>("{ ttl = '1s' }", "`scope`");
    assert_rejected::<LastGood>("{ ttl = '1s', scope = 'private' }", "`header`");
    assert_rejected::<LastGood>("{ ttl = '1s', scope = { header = 'x user' } }", "`scope.header`");
    assert_rejected::<LastGood>(
        "{ ttl = '1s', scope = 'public', allow_headers = [''] }",
        "`allow_headers`",
    );
}
