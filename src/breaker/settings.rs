//! The `breaker.<name>` section of a settings file.

use std::collections::BTreeMap;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

use super::config::BreakerConfig;
use super::window::Window;
use crate::component::values::{
    BackoffSetting, DurationOrOff, DurationSetting, Preset, apply_setters, deserialize_non_null,
    deserialize_sections, deserialize_via, override_fields, parse_duration,
};
use crate::error::config::ConfigError;
use crate::tier::Tier;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of breaker settings")]
pub(crate) struct BreakerSection {
    preset: Option<Preset>,
    failure_threshold: Option<u32>,
    failure_streak: Option<StreakRule>,
    unusual_streak: Option<StreakRule>,
    failures_within: Option<FailuresWithinRule>,
    failure_rate: Option<FailureRateRule>,
    slow_call_rate: Option<SlowCallRateRule>,
    cooldown: Option<BackoffSetting>,
    #[serde(default, deserialize_with = "deserialize_non_null")]
    forgive_after: Option<DurationOrOff>,
    success_threshold: Option<u32>,
    max_probes: Option<u32>,
    #[serde(default, deserialize_with = "deserialize_non_null")]
    probe_timeout: Option<DurationOrOff>,
    #[serde(default, deserialize_with = "deserialize_non_null")]
    pace_probes: Option<DurationOrOff>,
    #[serde(default, deserialize_with = "deserialize_non_null")]
    blame_dropped_after: Option<DurationOrOff>,
    observe_only: Option<bool>,
    manual_reset: Option<bool>,
    /// Per-key overrides. Each is merged onto the other fields of this section.
    #[serde(default, deserialize_with = "deserialize_sections")]
    pub(crate) keys: BTreeMap<String, BreakerSection>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `failures` and `lasting`")]
struct StreakRule {
    failures: u32,
    lasting: DurationSetting,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `failures` and `period`")]
struct FailuresWithinRule {
    failures: u32,
    period: DurationSetting,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `rate`, `window` and `minimum`")]
struct FailureRateRule {
    rate: f64,
    window: Window,
    minimum: u32,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `slow`, `rate`, `window` and `minimum`")]
struct SlowCallRateRule {
    slow: DurationSetting,
    rate: f64,
    window: Window,
    minimum: u32,
}

/// The keys that have their own settings, each with its merged configuration.
type KeyOverrides<'a> = Vec<(&'a str, BreakerConfig)>;

impl BreakerSection {
    /// Replaces the fields that `overrides` sets, and clears those that are mutually exclusive.
    pub(crate) fn override_with(&mut self, overrides: &Self) {
        if overrides.failure_threshold.is_some()
            || overrides.failure_streak.is_some()
            || overrides.unusual_streak.is_some()
        {
            (self.failure_threshold, self.failure_streak, self.unusual_streak) = (None, None, None);
        }
        override_fields!(
            self,
            overrides,
            [
                preset,
                failure_threshold,
                failure_streak,
                unusual_streak,
                failures_within,
                failure_rate,
                slow_call_rate,
                cooldown,
                forgive_after,
                success_threshold,
                max_probes,
                probe_timeout,
                pace_probes,
                blame_dropped_after,
                observe_only,
                manual_reset
            ]
        );
        for (key, section) in &overrides.keys {
            self.keys.entry(key.clone()).or_default().override_with(section);
        }
    }

    /// Returns this section merged onto `base`, and the configuration of each entry in `keys`.
    pub(crate) fn merge_with_keys(
        &self,
        base: BreakerConfig,
    ) -> Result<(BreakerConfig, KeyOverrides<'_>), ConfigError> {
        let config = self.merge_onto(base)?;
        let keys = self.keys.iter().map(|(key, section)| {
            Ok((
                &**key,
                section
                    .merge_without_keys(config)
                    .map_err(|error| error.within(key).within("keys"))?,
            ))
        });
        Ok((config, keys.collect::<Result<_, _>>()?))
    }

    /// Merges a section that must not contain `keys` onto `base`.
    pub(crate) fn merge_without_keys(
        &self,
        base: BreakerConfig,
    ) -> Result<BreakerConfig, ConfigError> {
        match self.keys.is_empty() {
            true => self.merge_onto(base),
            false => {
                Err(ConfigError::new("keys", "belongs directly in a `breaker.<name>` section"))
            }
        }
    }

    fn merge_onto(&self, base: BreakerConfig) -> Result<BreakerConfig, ConfigError> {
        let streak_fields = [
            self.failure_threshold.map(|_| "failure_threshold"),
            self.failure_streak.map(|_| "failure_streak"),
            self.unusual_streak.map(|_| "unusual_streak"),
        ];
        let mut streak_fields = streak_fields.into_iter().flatten();
        if let (Some(first), Some(second)) = (streak_fields.next(), streak_fields.next()) {
            return Err(ConfigError::new(
                second,
                format_args!("is mutually exclusive with `{first}`"),
            ));
        }
        let preset = self
            .preset
            .map(|preset| preset.create_config(BreakerConfig::network, Tier::breaker_config));
        let mut builder = preset.unwrap_or(base).to_builder();
        apply_setters!(builder, self, {
            failure_threshold: |failures| (failures),
            failure_streak: |rule| (rule.failures, rule.lasting.0),
            unusual_streak: |rule| (rule.failures, rule.lasting.0),
            failures_within: |rule| (rule.failures, rule.period.0),
            failure_rate: |rule| (rule.rate, rule.window, rule.minimum),
            slow_call_rate: |rule| (rule.slow.0, rule.rate, rule.window, rule.minimum),
            cooldown: |backoff| (backoff),
            forgive_after: |limit| (limit.unwrap_or_max()),
            success_threshold: |successes| (successes),
            max_probes: |probes| (probes),
            probe_timeout: |limit| (limit.unwrap_or_max()),
            pace_probes: |limit| (limit.0),
            blame_dropped_after: |limit| (limit.0),
            observe_only: |is_enabled| (is_enabled),
            manual_reset: |is_enabled| (is_enabled),
        });
        builder.build()
    }
}

deserialize_via!(BreakerConfig, |section: BreakerSection| section
    .merge_without_keys(BreakerConfig::default()));

impl<'de> Deserialize<'de> for Window {
    /// Accepts a count such as `"100 calls"`, or a duration. Rejects a bare number as ambiguous.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct WindowVisitor;

        impl Visitor<'_> for WindowVisitor {
            type Value = Window;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(r#"a window such as "100 calls" or "10s""#)
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Window, E> {
                let window = match text.trim().strip_suffix("calls") {
                    Some(calls) => calls.trim().parse().ok().map(Window::Calls),
                    None => parse_duration(text).map(Window::Time),
                };
                window.ok_or_else(|| E::invalid_value(serde::de::Unexpected::Str(text), &self))
            }
        }

        deserializer.deserialize_str(WindowVisitor)
    }
}
