//! Normalizes the key of a command for breakers whose keys are origins.

use serde_json::Value;

use super::error::FleetError;
use super::protocol::BreakerId;
use crate::service::origin::parse_origin;

/// Returns `id` with its key as an origin. Fails if the key has no scheme, or has a path, a query
/// or user info. The error omits the key, which may contain a password.
pub(super) fn normalize_origin_key(id: &BreakerId) -> Result<BreakerId, FleetError> {
    let origin = match serde_json::from_str(&id.key) {
        // The key of the requests that have no host.
        Ok(Value::Null) => return Ok(id.clone()),
        Ok(Value::String(key)) => parse_origin(&key).ok(),
        _ => None,
    };
    let origin = origin.ok_or_else(|| {
        FleetError::new(format!(
            "`key` of {:?} must be an origin such as \"https://example.com\", with a scheme and no path",
            id.name
        ))
    })?;
    BreakerId::new(&id.name, origin)
}
