//! The `policy.<name>` section of a settings file.

use serde::Deserialize;

use super::config::{FailurePolicy, Restart};
use crate::component::values::{
    DurationOrOff, DurationSetting, ExpectedForms, TextOr, apply_setters, deserialize_non_null,
    deserialize_via,
};
use crate::error::config::ConfigError;

/// The name of a policy, or a table with its settings.
pub(crate) type PolicySection = TextOr<PolicyKind, PolicyTable>;

/// The policies that have no settings.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PolicyKind {
    Ignore,
    Fatal,
}

/// `{ skip = { .. } }` or `{ restart = { .. } }`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PolicyTable {
    skip: Option<SkipTable>,
    restart: Option<RestartTable>,
}

impl ExpectedForms for PolicyTable {
    const EXPECTED_FORMS: &str =
        r#""ignore", "fatal", or a table with the settings of `skip` or `restart`"#;
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `max_failures` and `cooldown`")]
struct SkipTable {
    max_failures: u32,
    cooldown: DurationSetting,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `max_restarts` and `first_hold`")]
struct RestartTable {
    max_restarts: u32,
    first_hold: DurationSetting,
    #[serde(default, deserialize_with = "deserialize_non_null")]
    max_hold: Option<DurationOrOff>,
    #[serde(default, deserialize_with = "deserialize_non_null")]
    forgive_after: Option<DurationOrOff>,
    #[serde(default, deserialize_with = "deserialize_non_null")]
    init_timeout: Option<DurationOrOff>,
}

impl RestartTable {
    fn to_restart(self) -> Restart {
        let mut restart = Restart::new(self.max_restarts, self.first_hold.0);
        apply_setters!(restart, self, {
            max_hold: |limit| (limit.unwrap_or_max()),
            forgive_after: |limit| (limit.unwrap_or_max()),
            init_timeout: |limit| (limit.unwrap_or_max()),
        });
        restart
    }
}

pub(crate) fn build_policy(section: &PolicySection) -> Result<FailurePolicy, ConfigError> {
    let (name, policy) = match *section {
        TextOr::Text(PolicyKind::Ignore) => return Ok(FailurePolicy::Ignore),
        TextOr::Text(PolicyKind::Fatal) => return Ok(FailurePolicy::Fatal),
        TextOr::Table(PolicyTable { skip: Some(skip), restart: None }) => {
            ("skip", FailurePolicy::skip(skip.max_failures, skip.cooldown.0))
        }
        TextOr::Table(PolicyTable { skip: None, restart: Some(table) }) => {
            ("restart", table.to_restart().into())
        }
        TextOr::Table(_) => {
            return Err(ConfigError::new(
                "skip",
                "exactly one of `skip` and `restart` must be set",
            ));
        }
    };
    policy.check().map(|()| policy).map_err(|error| error.within(name))
}

deserialize_via!(FailurePolicy, |section| build_policy(&section));
deserialize_via!(Restart, |table: RestartTable| {
    FailurePolicy::from(table.to_restart()).check().map(|()| table.to_restart())
});
