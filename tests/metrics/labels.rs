//! Label sets are bounded, and names stay text.

use tower::{Layer, ServiceExt};
use tower_ballast::testing::{Script, Step};
use tower_ballast::*;

use crate::common::{three_attempt_budget, threshold_3_config};
use crate::support::Fixture;

/// Names, and how the exposition format writes them.
pub const SPECIAL_NAMES: [(&str, &str); 6] = [
    ("", ""),
    ("a\"} 1\nforged{b=\"", r#"a\"} 1\nforged{b=\""#),
    ("ends in \\", r"ends in \\"),
    ("# HELP\n", r"# HELP\n"),
    ("<b>{{ $value }}</b>", "<b>{{ $value }}</b>"),
    ("Zürich ☃", "Zürich ☃"),
];

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_and_error_texts_adds_no_series() {
    let fixture = Fixture::new();
    let config = threshold_3_config().failure_threshold(1).build().unwrap();
    let hosts = CircuitBreakers::with_capacity("hosts", config, 500).unwrap();
    let budget =
        three_attempt_budget().backoff(std::time::Duration::ZERO).throttle(Throttle::new(1.0, 5));
    let retry = RetryBudgetLayer::new(budget.build().unwrap()).throttle_by(|host: &u32| *host);
    fixture.registry.register(&hosts).register(&retry);
    let service = (CircuitBreakerLayer::keyed(hosts, |host: &u32| *host), retry)
        .layer(Script::<()>::new([Step::fail()]));

    service.clone().oneshot(0).await.unwrap_err();
    let series = fixture.scrape().count("");
    for host in 1..3000 {
        service.clone().oneshot(host).await.unwrap_err();
    }
    let scrape = fixture.scrape();
    assert_eq!(scrape.count(""), series);
    scrape
        .assert_line(r#"breakers{name="hosts",state="open"} 500"#)
        .assert_line(r#"calls_total{name="hosts",outcome="failure"} 3000"#)
        .assert_line(r#"throttle_tokens{name="retry"} 3"#);
}

#[tokio::test(start_paused = true)]
async fn names_past_the_first_thousand_count_as_other() {
    let fixture = Fixture::new();
    let tenants: Vec<_> =
        (0..1200).map(|number| fixture.register_breaker(&format!("t{number}"))).collect();
    tenants.iter().for_each(CircuitBreaker::force_open);

    let scrape = fixture.scrape();
    assert_eq!(scrape.count("transitions_total"), 1001);
    scrape
        .assert_line(r#"transitions_total{name="t999",event="opened"} 1"#)
        .assert_line(r#"transitions_total{name="other",event="opened"} 200"#)
        .assert_line(r#"breakers{name="other",state="open"} 200"#);
}

#[tokio::test(start_paused = true)]
async fn unusual_names_stay_text() {
    let fixture = Fixture::new();
    SPECIAL_NAMES.iter().for_each(|(name, _)| fixture.register_breaker(name).force_open());

    let scrape = fixture.scrape();
    assert_eq!(scrape.count("transitions_total"), SPECIAL_NAMES.len());
    for (_, written) in SPECIAL_NAMES {
        scrape.assert_line(&format!(r#"transitions_total{{name="{written}",event="opened"}} 1"#));
    }
}
