//! The `last_good.<name>` section of a settings file.

use std::time::Duration;

use serde::Deserialize;

use crate::component::values::{DurationSetting, override_fields};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of last-good settings")]
pub(crate) struct LastGoodSection {
    ttl: Option<DurationSetting>,
    pub(crate) capacity: Option<usize>,
}

impl LastGoodSection {
    /// Replaces the fields that `overrides` sets.
    pub(crate) fn override_with(&mut self, overrides: &Self) {
        override_fields!(self, overrides, [ttl, capacity]);
    }

    pub(crate) fn get_ttl(&self) -> Option<Duration> {
        self.ttl.map(|ttl| ttl.0)
    }
}
