//! Describes the components that a layer creates when it wraps a service, so that settings for them can
//! be validated before they exist.

/// The components that a registered layer has, or will have.
#[derive(Clone, Copy, Debug)]
#[allow(unnameable_types, reason = "only a hidden method of `Register` uses it")]
pub struct SettingsSchema {
    /// `None` if the layer has no breakers.
    pub(crate) breakers: Option<KeyValidator>,
    /// Whether the layer has last-good stores.
    #[cfg_attr(not(feature = "serde"), expect(dead_code))]
    pub(crate) stores: bool,
}

impl SettingsSchema {
    pub(crate) const STORES: Self = Self { breakers: None, stores: true };
}

/// Recognizes the keys that a layer gives its breakers. Settings for any other key would be unused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyValidator {
    pub(crate) fits: fn(&str) -> bool,
    /// The error text for any other key.
    pub(crate) problem: &'static str,
}
