//! Validation of settings.

use std::fmt;
use std::time::Duration;

use super::text::escape_controls;

/// The error for an invalid setting. The message names the field and states its constraint.
///
/// ```
/// use tower_ballast::RetryBudget;
///
/// let error = RetryBudget::builder().max_attempts(0).build().unwrap_err();
/// assert_eq!(error.field(), "max_attempts");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    field: String,
    reason: String,
}

impl ConfigError {
    /// Returns the name of the setting, such as `max_attempts` or `backoff.factor`.
    pub fn field(&self) -> &str {
        &self.field
    }

    pub(crate) fn new(field: impl Into<String>, reason: impl fmt::Display) -> Self {
        Self { field: escape_controls(&field.into()), reason: escape_controls(&reason.to_string()) }
    }

    /// Replaces the field name and keeps the reason.
    #[cfg(feature = "serde")]
    pub(crate) fn at(self, field: impl Into<String>) -> Self {
        Self { field: escape_controls(&field.into()), ..self }
    }

    /// Prefixes the field name with `parent` and a dot.
    pub(crate) fn within(self, parent: &str) -> Self {
        Self { field: format!("{}.{}", escape_controls(parent), self.field), ..self }
    }
}

/// Returns an error for `field` unless `is_valid` is true. The reason reads "must be `constraint`,
/// not `value`".
pub(crate) fn require(
    is_valid: bool,
    field: &str,
    constraint: impl fmt::Display,
    value: impl fmt::Debug,
) -> Result<(), ConfigError> {
    if is_valid {
        return Ok(());
    }
    Err(ConfigError::new(field, format_args!("must be {constraint}, not {value:?}")))
}

/// Returns an error for `field` if `count` is 0.
pub(crate) fn require_nonzero_count(field: &str, count: u32) -> Result<(), ConfigError> {
    require(count > 0, field, "at least 1", count)
}

/// Returns an error for `field` if `duration` is zero.
pub(crate) fn require_nonzero_duration(field: &str, duration: Duration) -> Result<(), ConfigError> {
    require(!duration.is_zero(), field, "longer than zero", duration)
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid `{}`: {}", self.field, self.reason)
    }
}

impl std::error::Error for ConfigError {}
