//! The benchmark cases. Each lists tower-ballast first, followed by the alternatives.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use failsafe::CircuitBreaker as _;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ballast::breaker::BreakerConfigBuilder;
use tower_ballast::{BreakerConfig, Class, LastGoodLayer, Window};

use crate::ballast;
use crate::harness::Candidate;
use crate::leaf::Leaf;
use crate::mix::{self, Failsafe, Recloser};
use crate::suites::{Workload, create_seatbelt_candidate, create_tower_resilience_candidate};

pub type Case = (String, Vec<Candidate>);

const BALLAST: &str = "tower-ballast";
const FAILSAFE: &str = "mix, failsafe";
const RECLOSER: &str = "mix, recloser";

fn create_ballast_candidate<L>(layers: impl Fn() -> L + 'static) -> Candidate
where
    L: Layer<Leaf, Service: Service<u64, Future: Send> + Clone + Send + 'static>,
{
    Candidate::new(BALLAST, move |leaf| layers().layer(leaf))
}

fn create_comparison(name: &str, ballast_candidate: Candidate, workload: Workload) -> Case {
    let mixes = match workload {
        Workload::Breaker => vec![
            Candidate::new(FAILSAFE, |leaf| Failsafe(mix::create_machine(), leaf)),
            Candidate::new(RECLOSER, |leaf| Recloser::new(false, leaf)),
        ],
        Workload::OpenBreaker => vec![
            Candidate::new(FAILSAFE, |leaf| Failsafe(mix::create_open_machine(), leaf)),
            Candidate::new(RECLOSER, |leaf| Recloser::new(true, leaf)),
        ],
        Workload::Retry => vec![Candidate::new("mix", mix::create_retry)],
        Workload::Stack => vec![
            Candidate::new(FAILSAFE, |leaf| {
                mix::with_fallback(Failsafe(mix::create_machine(), mix::create_retry(leaf)))
            }),
            Candidate::new(RECLOSER, |leaf| {
                mix::with_fallback(Recloser::new(false, mix::create_retry(leaf)))
            }),
        ],
    };
    (
        name.into(),
        [ballast_candidate]
            .into_iter()
            .chain(mixes)
            .chain([
                create_seatbelt_candidate(workload),
                create_tower_resilience_candidate(workload),
            ])
            .collect(),
    )
}

/// Returns the cases that have a performance target.
pub fn create_target_cases() -> Vec<Case> {
    let breaker = || ballast::create_breaker_layer(BreakerConfig::default());
    let stack = move || (ballast::create_fallback_layer(), breaker(), ballast::create_retry());
    let keyed_stack = || {
        (
            ballast::create_last_good_layer(1000),
            ballast::create_keyed_breaker_layer(1000, 10_000),
            ballast::create_retry(),
        )
    };
    vec![
        ("bare service".into(), vec![Candidate::new("none", |leaf| leaf)]),
        create_comparison("breaker, closed", create_ballast_candidate(breaker), Workload::Breaker),
        create_comparison(
            "breaker, rejecting",
            create_ballast_candidate(ballast::create_open_breaker_layer),
            Workload::OpenBreaker,
        ),
        create_comparison(
            "retry, throttle, deadline",
            create_ballast_candidate(ballast::create_retry),
            Workload::Retry,
        ),
        create_comparison(
            "stack: fixed fallback, breaker, retry",
            create_ballast_candidate(stack),
            Workload::Stack,
        ),
        create_comparison(
            "stack: last-good and a breaker for 1,000 keys",
            create_ballast_candidate(keyed_stack),
            Workload::Stack,
        ),
        create_keyed_case("breakers, 100,000 keys", 100_000, 100_000, None),
    ]
}

fn create_keyed_case(name: &str, key_count: u64, capacity: usize, failing: Option<u64>) -> Case {
    let fail = move |leaf: Leaf| failing.map_or(leaf, |every| leaf.with_failure_interval(every));
    let ballast_candidate = Candidate::new(BALLAST, move |leaf| {
        ballast::create_keyed_breaker_layer(key_count, capacity).layer(fail(leaf))
    });
    let map =
        Candidate::new("DashMap, failsafe", move |leaf| mix::Keyed::new(key_count, fail(leaf)));
    // The `DashMap` is unbounded, so it is omitted when `key_count` exceeds `capacity`.
    (
        name.into(),
        [ballast_candidate]
            .into_iter()
            .chain((key_count <= capacity as u64).then_some(map))
            .collect(),
    )
}

fn create_rule_case(name: &str, rule: BreakerConfigBuilder) -> Case {
    let config = rule.build().unwrap();
    let by_rate = Candidate::new(RECLOSER, |leaf| Recloser::new(false, leaf));
    (
        format!("rule: {name}"),
        vec![create_ballast_candidate(move || ballast::create_breaker_layer(config)), by_rate],
    )
}

fn create_failure_cases(every: u64) -> [Case; 3] {
    // Tasks in lockstep produce long failure streaks. A lower threshold would open the breaker, and
    // the case would measure rejections.
    let streak = BreakerConfig::builder().failure_threshold(u32::MAX).build().unwrap();
    let breaker = vec![
        Candidate::new(BALLAST, move |leaf| {
            ballast::create_breaker_layer(streak).layer(leaf.with_failure_interval(every))
        }),
        Candidate::new(FAILSAFE, move |leaf| {
            Failsafe(
                mix::create_machine_with_threshold(u32::MAX),
                leaf.with_failure_interval(every),
            )
        }),
    ];
    let rate = BreakerConfig::builder().failure_rate(0.9, Window::Calls(100), 100).build().unwrap();
    let by_rate = vec![
        Candidate::new(BALLAST, move |leaf| {
            ballast::create_breaker_layer(rate).layer(leaf.with_failure_interval(every))
        }),
        Candidate::new(RECLOSER, move |leaf| {
            Recloser::new(false, leaf.with_failure_interval(every))
        }),
    ];
    let retry = vec![
        Candidate::new(BALLAST, move |leaf| {
            ballast::create_retry().layer(leaf.with_failure_interval(every))
        }),
        Candidate::new("mix", move |leaf| mix::create_retry(leaf.with_failure_interval(every))),
    ];
    [
        (format!("breaker, 1 in {every} fails"), breaker),
        (format!("rule: rate over 100 calls, 1 in {every} fails"), by_rate),
        (format!("retry, 1 in {every} fails"), retry),
    ]
}

fn create_permit_case() -> Case {
    let ballast_candidate = Candidate::new(BALLAST, |_| {
        let breaker = ballast::create_breaker(BreakerConfig::default());
        service_fn(move |_| {
            ready(breaker.try_acquire().map(|permit| permit.record(Class::Success)))
        })
    });
    let failsafe = Candidate::new("failsafe", |_| {
        let machine = mix::create_machine();
        service_fn(move |request| ready(machine.call(|| Ok::<u64, Infallible>(request))))
    });
    ("try_acquire".into(), vec![ballast_candidate, failsafe])
}

/// Measures the cost of cloning `value` into the store, which is a deep copy for a `Vec`.
fn create_large_value_case<T: Clone + Send + Sync + 'static>(name: &str, value: T) -> Case {
    let value: &'static T = Box::leak(Box::new(value));
    let with_value = move |leaf: Leaf| leaf.map_response(move |_| value.clone());
    let layer = || LastGoodLayer::keyed(|request: &u64| request % 100);
    let candidates = vec![
        Candidate::new(BALLAST, move |leaf| layer().layer(with_value(leaf))),
        Candidate::new("none", with_value),
    ];
    (format!("last-good, {name}"), candidates)
}

pub fn create_extended_cases() -> Vec<Case> {
    let (builder, second) = (BreakerConfig::builder, Duration::from_secs(1));
    let mut cases = vec![
        create_rule_case("network preset", BreakerConfig::network().to_builder()),
        create_rule_case("failures within a time", builder().failures_within(5, second)),
        create_rule_case(
            "rate over 100 calls",
            builder().failure_rate(0.9, Window::Calls(100), 100),
        ),
        create_rule_case(
            "rate over 1,000,000 calls",
            builder().failure_rate(0.9, Window::Calls(1_000_000), 100),
        ),
        create_rule_case(
            "rate over a time",
            builder().failure_rate(0.9, Window::Time(10 * second), 100),
        ),
        create_rule_case(
            "slow calls",
            builder().slow_call_rate(second, 0.9, Window::Calls(100), 100),
        ),
        create_keyed_case("breakers, one hot key", 1, 10_000, None),
        create_keyed_case("breakers, 99,999 keys, 1 in 128 fails", 99_999, 100_000, Some(128)),
        create_keyed_case("breakers, endless failing keys", u64::MAX, 10_000, Some(1)),
        ("failure policy".into(), vec![create_ballast_candidate(ballast::create_policy_layer)]),
        (
            "last-good, 1,000 keys".into(),
            vec![create_ballast_candidate(|| ballast::create_last_good_layer(1000))],
        ),
        (
            "last-good, endless keys".into(),
            vec![create_ballast_candidate(|| ballast::create_last_good_layer(u64::MAX))],
        ),
        create_large_value_case("1 MiB `Bytes`", Bytes::from(vec![0; 1 << 20])),
        create_large_value_case("16 KiB `Vec`", vec![0_u8; 16 << 10]),
        create_permit_case(),
    ];
    cases.extend([128, 2].into_iter().flat_map(create_failure_cases));
    cases.extend(crate::metered::create_cases());
    cases.push(crate::stateful::create_case());
    cases
}
