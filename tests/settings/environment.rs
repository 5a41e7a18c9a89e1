//! Overrides from environment variables. No test modifies the process environment.

use tower_ballast::ConfigError;
use tower_ballast::http::HttpLayer;
use tower_ballast::registry::Registry;
use tower_ballast::settings::Settings;

use crate::common::assert_contains_all;
use crate::support::*;

fn apply_with_env(
    registry: &Registry,
    toml: &str,
    variables: &[(&str, &str)],
) -> Result<(), ConfigError> {
    Settings::from_toml(toml)?.with_env_vars("APP", variables.iter().copied())?.apply(registry)
}

#[tokio::test(start_paused = true)]
async fn variable_overrides_one_field_of_the_file() {
    let layer = create_retry_layer("Prices-eu.v2");
    let registry = create_registry_with(&layer);
    let toml = "retry.'Prices-eu.v2' = { max_attempts = 3, backoff = '2ms', hedge_after = '9s' }";
    for (variable, value, expected) in [
        ("APP_RETRY__PRICES_EU_V2__MAX_ATTEMPTS", "4", &[0, 2, 4, 6][..]),
        ("APP__RETRY__PRICES_EU_V2__BACKOFF", " 5ms\r", &[0, 5, 10]),
        ("APP_RETRY__PRICES_EU_V2__BACKOFF", "{ first = '1ms', cap = '1s' }", &[0, 1, 3]),
        ("APP_RETRY__PRICES_EU_V2__ATTEMPT_TIMEOUT", "\"1s\"", &[0, 2, 4]),
        ("APP_DEFAULT__RETRY__MAX_ATTEMPTS", "1", &[0, 2, 4]),
        ("APPLE_RETRY__PRICES_EU_V2__MAX_ATTEMPTS", "1", &[0, 2, 4]),
    ] {
        apply_with_env(&registry, toml, &[(variable, value)]).unwrap();
        assert_eq!(get_attempt_millis(&layer).await, expected, "{variable}");
    }
    apply_with_env(&registry, "", &[("APP_DEFAULT__RETRY__MAX_ATTEMPTS", "1")]).unwrap();
    assert_eq!(get_attempt_millis(&layer).await, [0]);
}

#[test]
fn variable_keeps_the_other_trip_rules_and_keys_of_the_file() {
    let breakers = create_breakers("default");
    let registry = create_registry_with(&breakers);
    let toml = "[breaker.default]\nfailures_within = { failures = 6, period = '1h' }\n\
                failure_streak = { failures = 2, lasting = '0s' }\nkeys.a.failure_threshold = 4";
    let variables = [
        ("APP_BREAKER__DEFAULT__FAILURE_THRESHOLD", "9"),
        ("APP_BREAKER__DEFAULT__KEYS", "{ B = { failure_threshold = 5 } }"),
    ];
    apply_with_env(&registry, toml, &variables).unwrap();
    assert_eq!(["a", "B", "c"].map(|key| count_failures_to_open(&breakers, key)), [4, 5, 6]);
}

#[test]
fn variable_is_merged_into_a_component_section() {
    let layer = HttpLayer::new().named("api");
    let registry = create_registry_with(&layer);
    let apply_burst = |toml, variable| apply_with_env(&registry, toml, &[(variable, "5")]);
    let toml = "component.api.rate_limit.max_rate = -1";
    apply_burst(toml, "APP_COMPONENT__API__RATE_LIMIT__MAX_RATE").unwrap();
    let error = apply_burst(toml, "APP_COMPONENT__API__RATE_LIMIT__BURST").unwrap_err();
    assert_eq!(error.field(), "component.api.rate_limit.max_rate");
    let error = apply_burst("", "APP_COMPONENT__API__RATE_LIMIT__BRUST").unwrap_err();
    assert_eq!(error.field(), "APP_COMPONENT__API__RATE_LIMIT__BRUST");
}

#[tokio::test(start_paused = true)]
async fn invalid_variable_is_named_and_changes_nothing() {
    let layers = ["prices", "a-b", "a_b"].map(create_retry_layer);
    let registry = Registry::new();
    for layer in &layers {
        registry.register(layer);
    }
    for (variable, value, cause) in [
        ("APP_RETRY__PRICES__MAX_ATEMPTS", "4", "`max_attempts`"),
        ("APP_RETYR__PRICES__MAX_ATTEMPTS", "4", "`retry`"),
        ("APP_RETRY__PRICE__MAX_ATTEMPTS", "4", "\"prices\""),
        ("APP_RETRY_PRICES_MAX_ATTEMPTS", "4", "double underscores"),
        ("APP_RETRY__A_B__MAX_ATTEMPTS", "4", "ambiguous"),
        ("APP_RETRY__PRICES__MAX_ATTEMPTS", "0", "at least 1"),
        ("APP_RETRY__PRICES__MAX_ATTEMPTS", "", "invalid type"),
        ("APP_RETRY__PRICES__DEADLINE", "250", "unit"),
        ("APP_RETRY__PRICES__THROTTLE", "{ earn = 1", "TOML"),
        ("APP_retry__prices__backoff", "1ms", "APP_RETRY__PRICES__BACKOFF"),
        ("APP_BREAKER__PRICES__KEYS__A__MAX_PROBES", "1", "inline table"),
    ] {
        let variables = [("APP_RETRY__PRICES__BACKOFF", "1ms"), (variable, value)];
        let error = apply_with_env(&registry, "", &variables).unwrap_err();
        assert_eq!(error.field(), variable);
        assert_contains_all(&error, &[cause]);
    }
    assert_eq!(get_attempt_millis(&layers[0]).await, [0, 7]);
}

#[test]
fn with_env_reads_the_process_environment() {
    // Cargo sets `CARGO_MANIFEST_DIR`, which is not the path of a field.
    let error = Settings::default().with_env("CARGO_MANIFEST").unwrap_err();
    assert!(error.field().starts_with("CARGO_MANIFEST_"), "{error}");
}
