//! Overrides from environment variables, such as `BALLAST_RETRY__PRICES__MAX_ATTEMPTS=4`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::names::{KnownNames, unknown_name};
use crate::breaker::settings::BreakerSection;
use crate::component::Section;
use crate::component::values::deserialize_with_path;
use crate::error::config::ConfigError;
use crate::last_good::settings::LastGoodSection;
use crate::registry::sections::Sections;
use crate::retry::settings::RetrySection;

const SEPARATOR: &str = "__";

/// The sections that the variables with one prefix set.
#[derive(Clone, Debug)]
pub(super) struct EnvOverrides {
    /// The names are normalized, and are resolved when the settings are applied.
    sections: Sections,
    /// Each variable by the path of its field, for error messages.
    variables: BTreeMap<Vec<String>, String>,
}

impl EnvOverrides {
    pub(super) fn parse(
        prefix: &str,
        environment: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Result<Self, ConfigError> {
        let prefix = format!("{}_", prefix.trim_end_matches('_'));
        let mut overrides = Self { sections: Sections::default(), variables: BTreeMap::new() };
        let mut document = Map::new();
        for (variable, text) in environment {
            let variable = variable.as_ref().to_string_lossy();
            let Some(suffix) = variable.strip_prefix(&prefix) else { continue };
            let reject = |problem: String| ConfigError::new(&*variable, problem);
            let path = parse_path(&prefix, suffix).map_err(reject)?;
            let value = parse_value(text.as_ref()).map_err(reject)?;
            insert_value(&mut document, &path, value).ok_or_else(|| {
                let other = overrides.find_variable(&path).unwrap_or_default();
                reject(format!("sets the same field as `{other}`"))
            })?;
            overrides.variables.insert(path, variable.into_owned());
        }
        overrides.sections = deserialize_with_path::<Sections>(Value::Object(document))
            .and_then(|sections| sections.validate().map(|()| sections))
            .map_err(|error| overrides.attribute_error(error))?;
        Ok(overrides)
    }

    /// Sets the overridden fields in `file`, under the registered names that the variables match.
    pub(super) fn merge_into(
        &self,
        file: &mut Sections,
        known: &KnownNames,
    ) -> Result<(), ConfigError> {
        let Sections { default, retry, breaker, policy, last_good, component } = &self.sections;
        merge_default(&mut file.default.retry, &default.retry, RetrySection::override_with);
        merge_default(&mut file.default.breaker, &default.breaker, BreakerSection::override_with);
        merge_default(&mut file.default.policy, &default.policy, Clone::clone_from);
        merge_default(
            &mut file.default.last_good,
            &default.last_good,
            LastGoodSection::override_with,
        );
        let mut merge_all = || {
            merge_named(
                "retry",
                &mut file.retry,
                retry,
                &known.retry,
                RetrySection::override_with,
            )?;
            merge_named(
                "breaker",
                &mut file.breaker,
                breaker,
                &known.breaker,
                BreakerSection::override_with,
            )?;
            merge_named("policy", &mut file.policy, policy, &known.policy, Clone::clone_from)?;
            merge_named(
                "last_good",
                &mut file.last_good,
                last_good,
                &known.last_good,
                LastGoodSection::override_with,
            )?;
            merge_named(
                "component",
                &mut file.component,
                component,
                &known.component,
                Section::override_with,
            )
        };
        merge_all().map_err(|error| self.attribute_error(error))
    }

    /// Returns the variable that sets exactly `field`, whose path has a registered name.
    pub(super) fn find_source(&self, field: &str) -> Option<&str> {
        let field = normalize_name(field);
        let source = self.variables.iter().find(|(path, _)| path.join("_") == field);
        source.map(|(_, variable)| variable.as_str())
    }

    /// Replaces the field of `error` with the variable that caused it.
    fn attribute_error(&self, error: ConfigError) -> ConfigError {
        let path: Vec<_> = error.field().split('.').map(str::to_owned).collect();
        match self.find_variable(&path) {
            Some(variable) => error.at(variable),
            None => error,
        }
    }

    /// Returns the variable whose path has the longest common prefix with `path`.
    fn find_variable(&self, path: &[String]) -> Option<&str> {
        let count_common_segments = |other: &[String]| {
            other.iter().zip(path).take_while(|(left, right)| left == right).count()
        };
        let closest = self.variables.iter().max_by_key(|(other, _)| count_common_segments(other));
        closest.map(|(_, variable)| variable.as_str())
    }
}

/// Converts `name` to lower case, and each run of other characters than letters and digits to `_`.
fn normalize_name(name: &str) -> String {
    let words = name.split(|character: char| !character.is_alphanumeric());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_").to_lowercase()
}

/// Splits the `suffix` of a variable into the path of a field.
fn parse_path(prefix: &str, suffix: &str) -> Result<Vec<String>, String> {
    let path: Vec<_> =
        suffix.trim_start_matches('_').split(SEPARATOR).map(normalize_name).collect();
    if path.len() < 2 || path.iter().any(String::is_empty) {
        return Err(format!(
            "expected `{prefix}<KIND>__<NAME>__<FIELD>` or `{prefix}DEFAULT__<KIND>__<FIELD>`, \
             with double underscores"
        ));
    }
    // A key is case-sensitive and need not be registered, so a variable's name cannot identify it.
    if path.len() > 3 && path[0] == "breaker" && path[2] == "keys" {
        return Err("keys belong in the value of `..__KEYS`, as an inline table".to_owned());
    }
    Ok(path)
}

/// Parses `text` as a TOML value, or else takes it as a string, so that `250ms` needs no quotes.
fn parse_value(text: &OsStr) -> Result<Value, String> {
    let text = text.to_str().ok_or("the value is not valid UTF-8")?.trim();
    match toml::de::ValueDeserializer::parse(text).and_then(Value::deserialize) {
        Ok(value) => Ok(value),
        Err(error) if text.starts_with(['{', '[']) => {
            Err(format!("the value is not valid TOML: {}", error.message()))
        }
        Err(_) => Ok(text.into()),
    }
}

/// Returns `None` if `path` has a value already, or if one of its parents is not a table.
fn insert_value(mut table: &mut Map<String, Value>, path: &[String], value: Value) -> Option<()> {
    let (field, parents) = path.split_last()?;
    for parent in parents {
        table = table.entry(parent).or_insert_with(|| Map::new().into()).as_object_mut()?;
    }
    table.insert(field.clone(), value).is_none().then_some(())
}

fn merge_default<S: Clone>(file: &mut Option<S>, overrides: &Option<S>, merge: fn(&mut S, &S)) {
    if let Some(overrides) = overrides {
        merge(file.get_or_insert_with(|| overrides.clone()), overrides);
    }
}

fn merge_named<S: Clone>(
    kind: &str,
    file: &mut BTreeMap<String, S>,
    overrides: &BTreeMap<String, S>,
    known_names: &BTreeSet<String>,
    merge: fn(&mut S, &S),
) -> Result<(), ConfigError> {
    let mut candidates = HashMap::<_, Vec<_>>::new();
    for name in known_names {
        candidates.entry(normalize_name(name)).or_default().push(name);
    }
    for (normalized_name, section) in overrides {
        match candidates.get(normalized_name).map(Vec::as_slice) {
            Some(&[name]) => {
                merge(file.entry(name.clone()).or_insert_with(|| section.clone()), section)
            }
            Some(names) => {
                let problem = format_args!("the name is ambiguous: it matches {names:?}");
                return Err(ConfigError::new(format!("{kind}.{normalized_name}"), problem));
            }
            None => return Err(unknown_name(kind, normalized_name, known_names)),
        }
    }
    Ok(())
}
