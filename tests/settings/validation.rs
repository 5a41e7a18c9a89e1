//! Invalid settings files, and the errors that they produce.

use tower_ballast::settings::Settings;

use crate::support::convert_to_json;

/// A line of TOML, the field that the error names, and a substring of the error message.
const INVALID_SETTINGS: &[(&str, &str, &str)] = &[
    ("retries.a = {}", "retries", "`retry`"),
    ("retry.max_attempts = 3", "retry.max_attempts", "a table of retry settings"),
    ("retry.a.max_atempts = 3", "retry.a.max_atempts", "`max_attempts`"),
    ("retry.a.max_attempts = 0", "retry.a.max_attempts", "at least 1"),
    ("retry.a.max_attempts = -1", "retry.a.max_attempts", "-1"),
    ("retry.a.max_attempts = 2.5", "retry.a.max_attempts", "2.5"),
    ("retry.a.max_attempts = 5_000_000_000", "retry.a.max_attempts", "5000000000"),
    ("retry.a.max_attempts = '3'", "retry.a.max_attempts", "string"),
    ("retry.a.preset = 'netwrok'", "retry.a.preset", "`network`"),
    ("retry.a.deadline = 250", "retry.a.deadline", "with a unit"),
    ("retry.a.deadline = '0s'", "retry.a.deadline", "longer than zero"),
    ("retry.a.backoff = 250", "retry.a.backoff", "with a unit"),
    ("retry.a.backoff = { first = '1s' }", "retry.a.backoff", "`cap`"),
    ("retry.a.backoff = { first = 1, cap = '1s' }", "retry.a.backoff.first", "with a unit"),
    (
        "retry.a.backoff = { first = '1s', cap = '1s', factor = 0.5 }",
        "retry.a.backoff.factor",
        "finite and at least 1",
    ),
    ("retry.a.throttle = false", "retry.a.throttle", r#""off""#),
    ("retry.a.throttle = { earn = 1, capacity = 0 }", "retry.a.throttle.capacity", "at least 1"),
    (
        "retry.a = { hedge_after = '1s', attempt_timeout = '2s' }",
        "retry.a.hedge_after",
        "`attempt_timeout`",
    ),
    ("breaker.a.cooldown = '0s'", "breaker.a.cooldown", "longer than zero"),
    ("breaker.a.observe_only = 'yes'", "breaker.a.observe_only", "boolean"),
    (
        "breaker.a.failure_rate = { rate = 50, window = '1s', minimum = 1 }",
        "breaker.a.failure_rate.rate",
        "0.5 is 50%",
    ),
    (
        "breaker.a.failure_rate = { rate = 1, window = 100, minimum = 1 }",
        "breaker.a.failure_rate.window",
        "100 calls",
    ),
    (
        "[breaker.a]\nfailure_streak = { failures = 1, lasting = '1s' }\n\
         unusual_streak = { failures = 1, lasting = '1s' }",
        "breaker.a.unusual_streak",
        "`failure_streak`",
    ),
    ("breaker.a.keys.b.max_probes = 0", "breaker.a.keys.b.max_probes", "at least 1"),
    ("breaker.a.keys.b.keys.c = {}", "breaker.a.keys.b.keys", "directly"),
    ("policy.a = 'skip'", "policy.a", "a table with the settings of `skip`"),
    ("policy.a = {}", "policy.a.skip", "`restart`"),
    ("policy.a.skip = { max_failures = 1, cooldwn = '1s' }", "policy.a.skip.cooldwn", "`cooldown`"),
    ("last_good.a.ttl = 60", "last_good.a.ttl", "with a unit"),
    ("last_good.a.capacity = -1", "last_good.a.capacity", "-1"),
];

#[test]
fn each_mistake_is_named_in_toml_and_in_json() {
    for (toml, field, mention) in INVALID_SETTINGS {
        for read in [Settings::from_toml(toml), Settings::from_json(&convert_to_json(toml))] {
            let error = read.expect_err(toml);
            assert_eq!(error.field(), *field, "{error}");
            assert!(error.to_string().contains(mention), "{toml}: {error}");
        }
    }
}

#[test]
fn a_duration_that_is_unclear_is_refused() {
    let overflowing = "18446744073709551615s 1000ms";
    for text in ["", "0", "250", "1.5", "1,5s", "-1s", "5M", "1 30s", "1m 30", "ms", overflowing] {
        let error = Settings::from_toml(&format!("retry.a.backoff = '{text}'")).expect_err(text);
        assert_eq!(error.field(), "retry.a.backoff");
        assert!(error.to_string().contains("with a unit"), "{error}");
    }
}

#[test]
fn a_number_that_is_not_finite_is_refused() {
    for number in ["nan", "inf"] {
        let toml = format!("retry.a.throttle = {{ earn = {number}, capacity = 1 }}");
        assert_eq!(Settings::from_toml(&toml).unwrap_err().field(), "retry.a.throttle.earn");
    }
}

#[test]
fn null_is_refused_where_it_could_mean_off() {
    for (kind, field) in [("retry", "throttle"), ("retry", "deadline"), ("breaker", "pace_probes")]
    {
        let json = format!(r#"{{"{kind}": {{"a": {{"{field}": null}}}}}}"#);
        let error = Settings::from_json(&json).unwrap_err();
        assert_eq!(error.field(), format!("{kind}.a.{field}"));
        assert!(error.to_string().contains(r#""off""#), "{error}");
    }
}

#[test]
fn a_name_that_appears_twice_in_json_is_refused() {
    for json in [
        r#"{"retry": {"twin": {}, "twin": {}}}"#,
        r#"{"policy": {"twin": "fatal", "twin": "ignore"}}"#,
        r#"{"breaker": {"a": {"keys": {"twin": {}, "twin": {}}}}}"#,
    ] {
        let error = Settings::from_json(json).unwrap_err().to_string();
        assert!(error.contains("`twin` appears twice"), "{error}");
    }
}

#[test]
fn a_syntax_error_gives_its_line() {
    for read in [
        Settings::from_toml("[retry.a]\ndeadline = 250ms"),
        Settings::from_json("{\"retry\": {\n,}}"),
        Settings::from_json("{}\n{}"),
    ] {
        let error = read.unwrap_err().to_string();
        assert!(error.contains("line 2") && !error.contains('?'), "{error}");
    }
}
