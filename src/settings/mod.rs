//! Loads settings from files and environment variables, and applies them to running layers.
//!
//! See the [guide](crate::guide::settings) for the sections and their fields.
//!
//! ```
//! use tower_ballast::registry::Registry;
//! use tower_ballast::settings::Settings;
//! use tower_ballast::{BreakerConfig, CircuitBreaker};
//!
//! let (registry, breaker) = (Registry::new(), CircuitBreaker::new("prices", BreakerConfig::network()));
//! registry.register(&breaker);
//!
//! Settings::from_toml("[breaker.prices]\ncooldown = '250ms'")?.apply(&registry)?;
//! # Ok::<(), tower_ballast::ConfigError>(())
//! ```
//!
//! [`RetryBudget`](crate::RetryBudget), [`BreakerConfig`](crate::BreakerConfig) and the other
//! configuration types also implement `Deserialize`, for use in your own configuration file.

mod apply;
mod environment;
#[cfg(feature = "http")]
mod http;
mod names;
#[cfg(feature = "cycle")]
mod safety;

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use self::environment::EnvOverrides;
use crate::component::values::{
    DurationSetting, ROOT_FIELD, create_path_error, deserialize_and_build, deserialize_with_path,
};
use crate::error::config::ConfigError;
use crate::registry::Registry;
use crate::registry::sections::Sections;

/// Changes to the settings of named layers, in the sections `retry.<name>`, `breaker.<name>`,
/// `policy.<name>`, `last_good.<name>` and `component.<name>`. Each section is validated by the
/// same rules as the corresponding builder.
///
/// `default.retry`, `default.breaker`, `default.policy` and `default.last_good` apply to all names.
///
/// ```
/// use tower_ballast::{Pipeline, registry::Registry, settings::Settings};
///
/// let (registry, pipeline) = (Registry::new(), Pipeline::new("prices"));
/// registry.register(&pipeline);
/// Settings::from_toml("[retry.prices]\nmax_attempts = 1")?.apply(&registry)?;
///
/// let error = pipeline.run_blocking(|| Err::<(), _>("connection reset")).unwrap_err();
/// assert_eq!(error.attempts(), 1);
/// # Ok::<(), tower_ballast::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Settings {
    file: Sections,
    overrides: Vec<EnvOverrides>,
}

impl Settings {
    /// Parses settings from TOML `text`.
    ///
    /// # Errors
    ///
    /// Returns an error that names the first unknown or invalid field, or the position of a syntax
    /// error.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        let text = strip_bom(text);
        let toml = toml::Deserializer::parse(text).map_err(|error| {
            ConfigError::new(
                ROOT_FIELD,
                format_args!("TOML parse error: {}", format_toml_error(text, &error)),
            )
        })?;
        serde_path_to_error::deserialize(toml)
            .map_err(|error| {
                create_path_error(error.path(), format_toml_error(text, error.inner()))
            })
            .and_then(Self::from_sections)
    }

    /// Parses settings from JSON `text`.
    ///
    /// # Errors
    ///
    /// As for [`from_toml`](Self::from_toml).
    pub fn from_json(text: &str) -> Result<Self, ConfigError> {
        let mut json = serde_json::Deserializer::from_str(strip_bom(text));
        let sections = deserialize_with_path(&mut json)?;
        json.end().map_err(|error| ConfigError::new(ROOT_FIELD, error))?;
        Self::from_sections(sections)
    }

    /// Reads the file at `path`: as JSON if its name ends in `.json`, and otherwise as TOML.
    ///
    /// # Errors
    ///
    /// Fails if the file is empty or unreadable, and otherwise as [`from_toml`](Self::from_toml)
    /// does.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let file = path.display().to_string();
        let text = std::fs::read_to_string(path).map_err(|error| ConfigError::new(&file, error))?;
        // An empty file is valid TOML, but would revert every setting while an editor rewrites it.
        if strip_bom(&text).trim().is_empty() {
            return Err(ConfigError::new(
                file,
                "is empty; for no settings, write a comment in TOML or `{}` in JSON",
            ));
        }
        let is_json =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let settings = if is_json { Self::from_json(&text) } else { Self::from_toml(&text) };
        settings.map_err(|error| if error.field() == ROOT_FIELD { error.at(file) } else { error })
    }

    /// Overrides fields with the environment variables whose names start with `prefix` and `_`, such
    /// as `BALLAST_RETRY__PRICES__MAX_ATTEMPTS=4` or `BALLAST_DEFAULT__BREAKER__COOLDOWN=5s`.
    ///
    /// # Errors
    ///
    /// Returns an error that names the first variable that is misspelled or has an invalid value.
    /// [`apply`](Self::apply) checks the names of the layers.
    pub fn with_env(self, prefix: &str) -> Result<Self, ConfigError> {
        self.with_env_vars(prefix, std::env::vars_os())
    }

    /// Like [`with_env`](Self::with_env), but reads the name and value pairs of `variables`.
    ///
    /// # Errors
    ///
    /// As for [`with_env`](Self::with_env).
    pub fn with_env_vars(
        mut self,
        prefix: &str,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Result<Self, ConfigError> {
        self.overrides.push(EnvOverrides::parse(prefix, variables)?);
        Ok(self)
    }

    /// Applies each section to the layers of that name in `registry`. Their state is kept.
    ///
    /// A section starts from its `preset`, or else from the default section and the values set in
    /// code. A field omitted here reverts to the value set in code, even if an earlier `apply`
    /// changed it. A section also applies to a layer with that name that is created or registered
    /// later.
    ///
    /// # Errors
    ///
    /// Returns an error that names a section or key that matches nothing in `registry`. No setting
    /// is changed in that case.
    pub fn apply(&self, registry: &Registry) -> Result<(), ConfigError> {
        apply::apply_settings(&self.file, &self.overrides, &registry.0)
    }

    fn from_sections(sections: Sections) -> Result<Self, ConfigError> {
        sections.validate()?;
        Ok(Self { file: sections, overrides: Vec::new() })
    }
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_and_build(deserializer, Self::from_sections)
    }
}

/// Deserializes a string such as `250ms` into a `Duration` or `Option<Duration>` field.
///
/// ```
/// #[derive(serde::Deserialize)]
/// struct Camera {
///     #[serde(deserialize_with = "tower_ballast::settings::duration")]
///     ttl: std::time::Duration,
/// }
/// ```
///
/// # Errors
///
/// Fails if the value is not a string with a number and a unit.
pub fn duration<'de, D: Deserializer<'de>, T: From<Duration>>(
    deserializer: D,
) -> Result<T, D::Error> {
    DurationSetting::deserialize(deserializer).map(|time| time.0.into())
}

/// Formats `error` on one line, with its position in `text`.
fn format_toml_error(text: &str, error: &toml::de::Error) -> String {
    let message = error.message().trim_end();
    let Some(span) = error.span() else { return message.to_owned() };
    let preceding = &text[..text.floor_char_boundary(span.start)];
    let line = preceding.matches('\n').count() + 1;
    let column = preceding.chars().rev().take_while(|&character| character != '\n').count() + 1;
    format!("{message} at line {line}, column {column}")
}

fn strip_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}
