//! The section of a settings file that belongs to one component.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::error::config::ConfigError;

/// A closure that applies validated settings. It cannot fail.
pub type SettingsChange = Box<dyn FnOnce()>;

/// The fields of `[component.<name>]` in a settings file.
#[derive(Clone, Debug)]
pub struct Section(Value);

impl Section {
    /// Deserializes the fields. Use `#[serde(deny_unknown_fields)]` to reject misspelled fields.
    ///
    /// # Errors
    ///
    /// Returns an error that names the first field that cannot be deserialized into `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        serde_path_to_error::deserialize(&self.0).map_err(|error| {
            let has_path = error.path().iter().next().is_some();
            let field = if has_path { error.path().to_string() } else { "fields".to_owned() };
            ConfigError::new(field, error.inner())
        })
    }

    /// Returns an error for a `field` that has the right type but an invalid value.
    pub fn reject(&self, field: &str, problem: impl fmt::Display) -> ConfigError {
        ConfigError::new(field, problem)
    }

    /// Replaces the fields that `overrides` sets, at any depth.
    pub(crate) fn override_with(&mut self, overrides: &Self) {
        merge_values(&mut self.0, &overrides.0);
    }
}

fn merge_values(value: &mut Value, overrides: &Value) {
    match (value, overrides) {
        (Value::Object(fields), Value::Object(overrides)) => {
            for (name, field) in overrides {
                merge_values(fields.entry(name).or_insert(Value::Null), field);
            }
        }
        (value, _) => *value = overrides.clone(),
    }
}

impl<'de> Deserialize<'de> for Section {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Map::deserialize(deserializer).map(|fields| Self(Value::Object(fields)))
    }
}
