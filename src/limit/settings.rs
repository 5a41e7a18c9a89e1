//! The tables `rate_limit` and `adaptive_limit` in a `component.<name>` section of a settings file.

use std::sync::Arc;

use serde::Deserialize;

use super::config::{LimitConfig, RateConfig};
use super::set::LimiterSet;
use crate::component::values::{DurationSetting, apply_setters, deserialize_via};
use crate::component::{Section, SettingsChange};
use crate::error::config::ConfigError;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `rate_limit` or `adaptive_limit`")]
struct LimitersSection {
    #[serde(default)]
    rate_limit: RateSection,
    #[serde(default)]
    adaptive_limit: ConcurrencySection,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of rate limit settings")]
struct RateSection {
    adaptive: Option<bool>,
    max_rate: Option<f64>,
    burst: Option<u32>,
    max_wait: Option<DurationSetting>,
    max_waiters: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of concurrency limit settings")]
struct ConcurrencySection {
    adaptive: Option<bool>,
    max_concurrency: Option<u32>,
    max_wait: Option<DurationSetting>,
    max_waiters: Option<u32>,
}

impl RateSection {
    fn merge_onto(&self, base: RateConfig) -> Result<RateConfig, ConfigError> {
        let mut builder = base.to_builder();
        apply_setters!(builder, self, {
            adaptive: |is_adaptive| (is_adaptive),
            max_rate: |rate| (rate),
            burst: |calls| (calls),
            max_wait: |timeout| (timeout.0),
            max_waiters: |calls| (calls),
        });
        builder.build()
    }
}

impl ConcurrencySection {
    fn merge_onto(&self, base: LimitConfig) -> Result<LimitConfig, ConfigError> {
        let mut builder = base.to_builder();
        apply_setters!(builder, self, {
            adaptive: |is_adaptive| (is_adaptive),
            max_concurrency: |calls| (calls),
            max_wait: |timeout| (timeout.0),
            max_waiters: |calls| (calls),
        });
        builder.build()
    }
}

/// Merges `section` onto the configurations that were set in code.
pub(super) fn prepare_settings(
    set: Arc<LimiterSet>,
    section: Option<&Section>,
) -> Result<SettingsChange, ConfigError> {
    let section: LimitersSection = section.map(Section::parse).transpose()?.unwrap_or_default();
    let rate = section.rate_limit.merge_onto(set.rate.config.first);
    let rate = rate.map_err(|error| error.within("rate_limit"))?;
    let concurrency = section.adaptive_limit.merge_onto(set.concurrency.config.first);
    let concurrency = concurrency.map_err(|error| error.within("adaptive_limit"))?;
    Ok(Box::new(move || {
        set.rate.config.set(rate);
        set.concurrency.config.set(concurrency);
    }))
}

deserialize_via!(RateConfig, |section: RateSection| section.merge_onto(RateConfig::default()));
deserialize_via!(LimitConfig, |section: ConcurrencySection| section
    .merge_onto(LimitConfig::default()));
