//! The metrics that a component describes, independent of any recorder.

/// One gauge value. The values of components with the same name are summed.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub struct Gauge {
    pub(crate) metric: &'static str,
    pub(crate) state: Option<&'static str>,
    pub(crate) value: f64,
    /// The values under one name combine to their minimum instead of their sum.
    pub(crate) is_minimum: bool,
    /// The address of state that several components share, so that it is counted once.
    pub(crate) shared_address: Option<usize>,
}

impl Gauge {
    /// Creates a value of the gauge `metric`.
    pub fn new(metric: &'static str, value: f64) -> Self {
        Self { metric, state: None, value, is_minimum: false, shared_address: None }
    }

    /// Adds a `state` label.
    #[must_use]
    pub fn with_state(self, state: &'static str) -> Self {
        Self { state: Some(state), ..self }
    }
}

/// A counter with one label besides `name`.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub struct CounterSeries {
    pub(crate) metric: &'static str,
    pub(crate) label: &'static str,
    pub(crate) value: &'static str,
}

impl CounterSeries {
    /// Returns the series of `ballast_transitions_total` that counts the events named `event`.
    pub const fn transitions(event: &'static str) -> Self {
        Self { metric: "ballast_transitions_total", label: "event", value: event }
    }

    pub(crate) const fn rejections(by: &'static str) -> Self {
        Self { metric: "ballast_rejections_total", label: "by", value: by }
    }
}
