//! A reader for protobuf's JSON encoding, with errors that contain the field path. Derived
//! deserializers cannot match field names without regard to case, as gRPC clients do.

use std::time::Duration;

use serde_json::Value;

use crate::error::config::ConfigError;

/// A JSON value and its path from the root. An absent value is `Null`.
pub(super) struct Field<'a> {
    path: String,
    value: &'a Value,
}

impl<'a> Field<'a> {
    pub(super) fn root(value: &'a Value) -> Self {
        Self { path: String::new(), value }
    }

    pub(super) fn create_error(&self, problem: impl std::fmt::Display) -> ConfigError {
        ConfigError::new(if self.path.is_empty() { "service config" } else { &self.path }, problem)
    }

    /// Converts the value with `read`. If that returns `None`, the error says "must be `{expected}`".
    pub(super) fn convert_value<T>(
        &self,
        expected: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T, ConfigError> {
        read(self.value).ok_or_else(|| match self.value {
            Value::Null => self.create_error(format_args!("is missing, and must be {expected}")),
            value => {
                self.create_error(format_args!("must be {expected}, not {:.80}", value.to_string()))
            }
        })
    }

    pub(super) fn parse_optional<T>(
        &self,
        read: impl FnOnce(&Self) -> Result<T, ConfigError>,
    ) -> Result<Option<T>, ConfigError> {
        (!self.value.is_null()).then(|| read(self)).transpose()
    }

    /// Returns the member `name` of this object. Underscores and letter case are ignored, because
    /// protobuf accepts `snake_case` and grpc-go accepts any case.
    pub(super) fn get(&self, name: &str) -> Result<Self, ConfigError> {
        let members = self.convert_value("an object", Value::as_object)?;
        let found = members.iter().find(|(key, _)| key.replace('_', "").eq_ignore_ascii_case(name));
        let dot = if self.path.is_empty() { "" } else { "." };
        Ok(Self {
            path: format!("{}{dot}{name}", self.path),
            value: found.map_or(&Value::Null, |member| member.1),
        })
    }

    /// Returns the items of this array, or an empty vector if the field is absent.
    pub(super) fn parse_array(&self) -> Result<Vec<Self>, ConfigError> {
        let items = self.parse_optional(|list| list.convert_value("a list", Value::as_array))?;
        let item = |(index, value)| Self { path: format!("{}[{index}]", self.path), value };
        Ok(items.into_iter().flatten().enumerate().map(item).collect())
    }

    /// Returns this string, or an empty string if the field is absent.
    pub(super) fn parse_string(&self) -> Result<&'a str, ConfigError> {
        Ok(self
            .parse_optional(|text| text.convert_value("a string", Value::as_str))?
            .unwrap_or_default())
    }

    pub(super) fn parse_number(
        &self,
        expected: &str,
        valid: impl Fn(f64) -> bool,
    ) -> Result<f64, ConfigError> {
        self.convert_value(expected, |value| {
            let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
            number.filter(|&number| number.is_finite() && valid(number))
        })
    }

    pub(super) fn parse_duration(&self) -> Result<Duration, ConfigError> {
        self.convert_value(r#"seconds such as "1.5s""#, parse_seconds)
    }

    pub(super) fn parse_positive_duration(&self) -> Result<Duration, ConfigError> {
        self.convert_value(r#"seconds above zero, such as "0.1s""#, |value| {
            parse_seconds(value).filter(|duration| !duration.is_zero())
        })
    }
}

fn parse_seconds(value: &Value) -> Option<Duration> {
    let number = value.as_str()?.strip_suffix('s')?;
    let plain = number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    Duration::try_from_secs_f64(number.parse().ok().filter(|_| plain)?).ok()
}
