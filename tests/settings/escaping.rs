//! A control character in a key cannot add a line to an error or a log.

use std::io::{Read, Seek};

use tower_ballast::RetryBudget;
use tower_ballast::registry::Registry;
use tower_ballast::settings::Settings;

use crate::support::*;

#[test]
fn newline_in_a_key_is_escaped_in_errors() {
    let registry = Registry::new();
    for toml in [
        r#""a\nb" = 1"#,
        r#"retry."a\nb".max_attempts = 1"#,
        r#"retry."a\nb".max_attempts = 0"#,
        r#"retry.prices."a\nb" = 1"#,
        r#"retry.prices.preset = "a\nb""#,
        r#"breaker.prices.keys."a\nb".max_probes = 0"#,
    ] {
        for settings in [Settings::from_toml(toml), Settings::from_json(&convert_to_json(toml))] {
            let error = settings.and_then(|settings| settings.apply(&registry)).unwrap_err();
            let message = error.to_string();
            assert!(message.contains(r"a\nb") && !message.contains('\n'), "{message}");
        }
    }
    for result in parse_toml_and_json::<RetryBudget>(r#"{ "a\nb" = 1 }"#) {
        assert!(!result.unwrap_err().contains('\n'));
    }
}

#[test]
fn newline_in_a_key_is_escaped_in_the_log() {
    let breakers = create_breakers("prices");
    let registry = create_registry_with(&breakers);
    apply_toml(&registry, r#"breaker.prices.keys."a\nb".max_probes = 2"#).unwrap();

    let mut log_file = tempfile::tempfile().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log_file.try_clone().unwrap()).finish();
    tracing::subscriber::with_default(subscriber, || {
        registry.register(&tower_ballast::CircuitBreaker::new("prices", Default::default()));
    });
    let mut log = String::new();
    log_file.rewind().and_then(|()| log_file.read_to_string(&mut log)).unwrap();
    assert!(log.contains(r"keys.a\nb") && log.lines().count() == 1, "{log}");
}
