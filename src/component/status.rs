//! The state of a component in a snapshot.

use std::collections::BTreeMap;

/// The state of a [`Component`](super::Component) at one point in time.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// The component's [`kind`](super::Component::kind). The registry sets it.
    pub kind: &'static str,
    /// The name of the state, such as `saturated`.
    pub state: &'static str,
    /// Whether the component works normally. The health page lists unhealthy components first. This
    /// field does not affect `/ready`.
    pub is_healthy: bool,
    /// Named numeric values for the health page.
    pub values: BTreeMap<&'static str, f64>,
}

impl Status {
    /// Creates the status of a component that works normally.
    pub fn healthy(state: &'static str) -> Self {
        Self { kind: "", state, is_healthy: true, values: BTreeMap::new() }
    }

    /// Creates the status of a component that needs attention.
    pub fn unhealthy(state: &'static str) -> Self {
        Self { is_healthy: false, ..Self::healthy(state) }
    }

    /// Adds `value` to [`values`](Self::values) under `name`.
    #[must_use]
    pub fn with_value(mut self, name: &'static str, value: f64) -> Self {
        self.values.insert(name, value);
        self
    }
}
