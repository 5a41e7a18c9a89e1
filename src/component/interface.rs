//! The trait through which a registry operates the state of a layer.

use std::any::Any;
use std::sync::Arc;

use super::metrics::{CounterSeries, Gauge};
#[cfg(feature = "serde")]
use super::settings::{Section, SettingsChange};
use super::status::Status;
use crate::error::BoxError;
#[cfg(feature = "serde")]
use crate::error::config::ConfigError;

/// The interface through which a registry accesses a layer's shared state. Only `kind` is required.
///
/// A call through the layer uses none of these methods. The registry holds a lock while it flushes
/// metrics or changes settings. These methods and a `SettingsChange` must therefore not block,
/// register or attach anything, flush the metrics or apply settings. If a method panics, the
/// component is omitted from that snapshot or flush.
pub trait Component: Any + Send + Sync {
    /// Returns a noun for this type of component, such as `breaker`.
    fn kind(&self) -> &'static str;

    /// Returns the status for `Snapshot::components` and the health page. The built-in layers
    /// return `None`, because a snapshot has a typed list for each of them.
    fn snapshot(&self) -> Option<Status> {
        None
    }

    /// Returns an additional status for each key of the component, such as each endpoint of a pool.
    fn snapshot_keys(&self) -> Vec<(String, Status)> {
        Vec::new()
    }

    /// Returns the current gauge values. They are published once a second, with a `name` label.
    fn collect_gauges(&self) -> Vec<Gauge> {
        Vec::new()
    }

    /// Returns the counters to initialize to zero. Prometheus does not detect the first increment
    /// of a counter that had no earlier sample.
    fn list_initial_counters(&self) -> &'static [CounterSeries] {
        &[]
    }

    /// Validates the `[component.<name>]` section of a settings file, and returns the change that
    /// applies it. If `section` is `None`, the change must restore the settings that were set in
    /// code.
    ///
    /// A file is applied atomically, so this method must not modify the component. The default
    /// returns `Ok(None)`, which means that the component has no such section.
    ///
    /// # Errors
    ///
    /// Returns an error that names the invalid field.
    #[cfg(feature = "serde")]
    fn prepare_settings(
        self: Arc<Self>,
        section: Option<&Section>,
    ) -> Result<Option<SettingsChange>, ConfigError> {
        let _ = section;
        Ok(None)
    }

    /// Returns the commands that the admin service may pass to [`execute`](Self::execute). Each is
    /// the last segment of a path.
    fn list_commands(&self) -> &'static [&'static str] {
        &[]
    }

    /// Executes one of the [listed](Self::list_commands) commands, with the `key` of the request.
    ///
    /// # Errors
    ///
    /// Fails if the command does not apply, for example to an unknown `key`. The admin service then
    /// responds with 404, the component's name and the error message.
    fn execute(&self, command: &str, key: Option<&str>) -> Result<(), BoxError> {
        let _ = key;
        Err(format!("does not implement `{command}`").into())
    }
}

impl dyn Component {
    /// Returns this component as a `C`, or `None` if it has another type.
    ///
    /// This is the only conversion from a `dyn Component` to a concrete type. It serves operations
    /// that the trait cannot declare, because their types belong to one layer or to the user's keys.
    pub(crate) fn downcast<C: Component>(self: &Arc<Self>) -> Option<Arc<C>> {
        (self.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }
}
