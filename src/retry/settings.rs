//! The `retry.<name>` section of a settings file.

use std::time::Duration;

use serde::Deserialize;

use super::budget::{AttemptTimeout, RetryBudget};
use super::throttle::Throttle;
use crate::component::values::{
    BackoffSetting, DurationOrOff, ExpectedForms, Preset, TextOr, apply_setters,
    deserialize_non_null, deserialize_via, override_fields,
};
use crate::error::config::ConfigError;
use crate::tier::Tier;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of retry settings")]
pub(crate) struct RetrySection {
    preset: Option<Preset>,
    max_attempts: Option<u32>,
    #[serde(default, deserialize_with = "deserialize_non_null")]
    deadline: Option<DurationOrOff>,
    #[serde(default, deserialize_with = "deserialize_non_null")]
    attempt_timeout: Option<DurationOrOff>,
    #[serde(default, deserialize_with = "deserialize_non_null")]
    hedge_after: Option<DurationOrOff>,
    backoff: Option<BackoffSetting>,
    #[serde(default, deserialize_with = "deserialize_non_null")]
    throttle: Option<TextOr<Off, ThrottleTable>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Off {
    Off,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `earn` and `capacity`")]
struct ThrottleTable {
    earn: f64,
    capacity: u32,
}

impl ExpectedForms for ThrottleTable {
    const EXPECTED_FORMS: &str = r#""off", or a table with `earn` and `capacity`"#;
}

impl RetrySection {
    /// Replaces the fields that `overrides` sets, and clears those that are mutually exclusive.
    pub(crate) fn override_with(&mut self, overrides: &Self) {
        if overrides
            .attempt_timeout
            .iter()
            .chain(&overrides.hedge_after)
            .any(|limit| limit.0.is_some())
        {
            (self.attempt_timeout, self.hedge_after) = (None, None);
        }
        override_fields!(
            self,
            overrides,
            [preset, max_attempts, deadline, attempt_timeout, hedge_after, backoff, throttle]
        );
    }

    pub(crate) fn merge_onto(&self, base: RetryBudget) -> Result<RetryBudget, ConfigError> {
        let preset = self
            .preset
            .map(|preset| preset.create_config(RetryBudget::network, Tier::retry_budget));
        let base = preset.unwrap_or(base);
        let is_hedging = matches!(base.attempt_timeout, AttemptTimeout::Hedge(_));
        let builder = base.to_builder();
        // `attempt_timeout` and `hedge_after` set the same field of the budget, but setting one of
        // them to `off` must not disable the other.
        let mut builder = match (self.attempt_timeout, self.hedge_after) {
            (Some(DurationOrOff(Some(_))), Some(DurationOrOff(Some(_)))) => {
                return Err(ConfigError::new(
                    "hedge_after",
                    "is mutually exclusive with `attempt_timeout`",
                ));
            }
            (Some(DurationOrOff(Some(timeout))), _) => builder.attempt_timeout(timeout),
            (_, Some(DurationOrOff(Some(delay)))) => builder.hedge_after(delay),
            (Some(_), _) if !is_hedging => builder.attempt_timeout(Duration::MAX),
            (_, Some(_)) if is_hedging => builder.attempt_timeout(Duration::MAX),
            _ => builder,
        };
        apply_setters!(builder, self, {
            max_attempts: |attempts| (attempts),
            deadline: |limit| (limit.unwrap_or_max()),
            backoff: |backoff| (backoff),
            throttle: |throttle| (match throttle {
                TextOr::Text(Off::Off) => None,
                TextOr::Table(table) => Some(Throttle::new(table.earn, table.capacity)),
            }),
        });
        builder.build()
    }
}

deserialize_via!(RetryBudget, |section: RetrySection| section.merge_onto(RetryBudget::default()));
deserialize_via!(Throttle, |table: ThrottleTable| {
    let throttle = Throttle::new(table.earn, table.capacity);
    throttle.check().map(|()| throttle)
});
