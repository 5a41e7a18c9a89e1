//! Helpers that parse and apply settings.

use serde::de::DeserializeOwned;
use tower::{Layer, ServiceExt};
use tower_ballast::registry::{Register, Registry};
use tower_ballast::settings::Settings;
use tower_ballast::testing::{Script, Step};
use tower_ballast::{
    CircuitBreakers, CircuitState, Class, ConfigError, Key, RetryBudget, RetryBudgetLayer,
};

use crate::common::{ms, secs, threshold_3_config};

pub fn convert_to_json(toml: &str) -> String {
    serde_json::to_string_pretty(&toml::from_str::<toml::Table>(toml).unwrap()).unwrap()
}

/// Deserializes the TOML `value` as a field of an application's struct, once from TOML and once
/// from the equivalent JSON.
pub fn parse_toml_and_json<T: DeserializeOwned>(value: &str) -> [Result<T, String>; 2] {
    #[derive(serde::Deserialize)]
    struct Config<T> {
        it: T,
    }

    let text = format!("it = {value}");
    // Use only the message. The full error quotes the source line, which contains every field name.
    let toml = toml::from_str(&text).map_err(|error| error.message().to_owned());
    let json = serde_json::from_str(&convert_to_json(&text)).map_err(|error| error.to_string());
    [toml, json].map(|config| config.map(|config: Config<T>| config.it))
}

pub fn create_registry_with(component: &impl Register) -> Registry {
    let registry = Registry::new();
    registry.register(component);
    registry
}

pub fn apply_toml(registry: &Registry, toml: &str) -> Result<(), ConfigError> {
    Settings::from_toml(toml)?.apply(registry)
}

/// Returns the number of failures that open the breaker of `key`, and resets that breaker.
pub fn count_failures_to_open<K: Key + Clone>(
    breakers: &CircuitBreakers<K>,
    key: impl Into<K>,
) -> usize {
    let key = key.into();
    let opens = |_: &usize| {
        breakers.try_acquire(key.clone()).unwrap().record(Class::Transient);
        breakers.state(&key) == CircuitState::Open
    };
    let failures = (1..100).find(opens).expect("it never opened");
    breakers.reset(&key);
    failures
}

pub fn create_retry_layer(name: &str) -> RetryBudgetLayer {
    let budget = RetryBudget::builder().max_attempts(2).backoff(ms(7)).deadline(secs(60));
    RetryBudgetLayer::new(budget.build().unwrap()).named(name)
}

/// Returns the start times of the attempts of a call that always fails.
pub async fn get_attempt_millis(layer: &RetryBudgetLayer) -> Vec<u128> {
    let script = Script::<()>::new([Step::fail()]);
    layer.layer(script.clone()).oneshot(()).await.unwrap_err();
    script.call_times().iter().map(|time| time.as_millis()).collect()
}

pub fn create_breakers(name: &str) -> CircuitBreakers<String> {
    CircuitBreakers::new(name, threshold_3_config().build().unwrap())
}
