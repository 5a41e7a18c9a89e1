//! The sections of a settings file, which a registry keeps while they are active.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::breaker::settings::BreakerSection;
use crate::component::Section;
use crate::component::values::deserialize_sections;
use crate::error::config::ConfigError;
use crate::last_good::settings::LastGoodSection;
use crate::policy::settings::{PolicySection, build_policy};
use crate::retry::settings::RetrySection;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of sections")]
pub(crate) struct Sections {
    pub(crate) default: DefaultSections,
    #[serde(deserialize_with = "deserialize_sections")]
    pub(crate) retry: BTreeMap<String, RetrySection>,
    #[serde(deserialize_with = "deserialize_sections")]
    pub(crate) breaker: BTreeMap<String, BreakerSection>,
    #[serde(deserialize_with = "deserialize_sections")]
    pub(crate) policy: BTreeMap<String, PolicySection>,
    #[serde(deserialize_with = "deserialize_sections")]
    pub(crate) last_good: BTreeMap<String, LastGoodSection>,
    #[serde(deserialize_with = "deserialize_sections")]
    pub(crate) component: BTreeMap<String, Section>,
}

/// The sections for all names. They are a top-level table, so `default` remains a valid name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of default sections")]
pub(crate) struct DefaultSections {
    pub(crate) retry: Option<RetrySection>,
    pub(crate) breaker: Option<BreakerSection>,
    pub(crate) policy: Option<PolicySection>,
    pub(crate) last_good: Option<LastGoodSection>,
}

impl Sections {
    /// Checks each section as a builder would. A component checks its own section when it is applied.
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        if let Some(section) = &self.default.retry {
            section.merge_onto(Default::default()).map_err(in_section("default", "retry"))?;
        }
        if let Some(section) = &self.default.breaker {
            section
                .merge_without_keys(Default::default())
                .map_err(in_section("default", "breaker"))?;
        }
        if let Some(section) = &self.default.policy {
            build_policy(section).map_err(in_section("default", "policy"))?;
        }
        for (name, section) in &self.retry {
            section.merge_onto(Default::default()).map_err(in_section("retry", name))?;
        }
        for (name, section) in &self.breaker {
            section.merge_with_keys(Default::default()).map_err(in_section("breaker", name))?;
        }
        for (name, section) in &self.policy {
            build_policy(section).map_err(in_section("policy", name))?;
        }
        Ok(())
    }
}

/// Returns a function that prefixes the field of an error with `<kind>.<name>`.
pub(crate) fn in_section(kind: &str, name: &str) -> impl Fn(ConfigError) -> ConfigError {
    move |error| error.within(name).within(kind)
}
