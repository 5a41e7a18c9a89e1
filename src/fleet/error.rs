//! The error type of a fleet.

use std::fmt;

use super::redirect::Redirect;

/// Redis was unreachable or rejected a command, or the key of a command is invalid. The message
/// contains no credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FleetError {
    message: String,
    /// Set if a cluster node rejected the command because the namespace's slot is elsewhere.
    pub(super) redirect: Option<Redirect>,
}

impl FleetError {
    pub(super) fn new(message: String) -> Self {
        Self { message, redirect: None }
    }
}

impl fmt::Display for FleetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for FleetError {}
