//! Prometheus's own tool reads the metrics and runs the alert rules.

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::process::Command;

use serde_json::json;

use crate::counts::{restart_and_stop, simulate_outage};
use crate::labels::SPECIAL_NAMES;
use crate::support::Fixture;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/alerts.yml");

/// Its complaint, if it has one.
fn run_promtool(arguments: &[&str], input: &str) -> Option<String> {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    let output = Command::new("promtool").args(arguments).stdin(stdin).output();
    let output = output.expect("promtool is in Debian's `prometheus`");
    let text = [output.stdout, output.stderr].concat();
    (!output.status.success()).then(|| String::from_utf8_lossy(&text).into_owned())
}

#[tokio::test(start_paused = true)]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_scraped_text() {
    let fixture = Fixture::new();
    simulate_outage(&fixture).await;
    restart_and_stop(&fixture).await;
    #[cfg(feature = "cycle")]
    crate::scheduler::simulate_emergency(&fixture).await;
    SPECIAL_NAMES.iter().for_each(|(name, _)| fixture.register_breaker(name).force_open());

    let text = fixture.scrape().0;
    assert_eq!(run_promtool(&["check", "metrics"], &text), None);
    assert!(run_promtool(&["check", "metrics"], &(text + "broken{ 1\n")).is_some());
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_rules_and_each_fires_when_it_should() {
    assert_eq!(run_promtool(&["check", "rules", "--lint-fatal", RULES], ""), None);
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/metrics/alerts_test.yml");
    assert_eq!(run_promtool(&["test", "rules", cases], ""), None);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs promtool"]
async fn real_scrapes_around_a_short_opening_fire_the_trip_alert_and_no_other() {
    let fixture = Fixture::new();
    let (prices, _calm) = (fixture.register_breaker("prices"), fixture.register_breaker("calm"));
    let mut values = BTreeMap::<_, String>::new();
    for minute in 0..20 {
        if minute == 10 {
            prices.force_open();
            prices.reset();
        }
        for line in fixture.scrape().lines() {
            let (series, value) = line.rsplit_once(' ').unwrap();
            let absent_before = || "_ ".repeat(minute);
            *values.entry(format!("ballast_{series}")).or_insert_with(absent_before) +=
                &format!("{value} ");
        }
    }

    let series: Vec<_> = values
        .iter()
        .map(|(series, values)| json!({"series": series, "values": values.trim()}))
        .collect();
    let query = "count by (alertname, name) (ALERTS)";
    let at = |time, alerts| json!({"expr": query, "eval_time": time, "exp_samples": alerts});
    let trip =
        json!({"labels": r#"{alertname="BallastBreakerTripped",name="prices"}"#, "value": 1});
    let checks = [at("9m", vec![]), at("10m", vec![trip]), at("16m", vec![])];
    let test = json!({"interval": "1m", "input_series": series, "promql_expr_test": checks});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"rule_files": [RULES], "tests": [test]}).to_string()).unwrap();
    assert_eq!(run_promtool(&["test", "rules", file.path().to_str().unwrap()], ""), None);
}
