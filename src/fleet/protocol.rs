//! The requests and responses of `exchange.lua` and `commands.lua`.
//!
//! An instance never sends a time from its own clock. It sends only durations, and timestamps that
//! it received from Redis. The serialized names are part of protocol version 1 and must not change.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::error::FleetError;

/// A breaker's name, and its key as JSON text.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct BreakerId {
    pub(super) name: String,
    pub(super) key: String,
}

impl BreakerId {
    pub(super) fn new(name: &str, key: impl Serialize) -> Result<Self, FleetError> {
        let key = serde_json::to_value(key)
            .map_err(|error| FleetError::new(format!("failed to serialize `key`: {error}")))?;
        let key = if key == "" { Value::Null } else { key };
        Ok(Self { name: name.to_owned(), key: key.to_string() })
    }

    pub(super) fn from_json(json: &[u8]) -> Option<Self> {
        let (name, key): (String, Value) = serde_json::from_slice(json).ok()?;
        Some(Self { name, key: key.to_string() })
    }

    /// Returns `["name",key]`, which identifies the breaker in Redis.
    pub(super) fn to_json(&self) -> String {
        format!("[{},{}]", Value::from(&*self.name), self.key)
    }
}

/// What has happened to a breaker on one instance since its last report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ReportKind {
    #[default]
    #[serde(rename = "nothing")]
    Unchanged,
    /// The breaker tripped, or its probe failed. This is a vote for a fleet outage.
    Failed,
    /// A probe is running. This renews the lease.
    Probing,
    /// The probe timed out or ended without a result, or the breaker sends no probes.
    #[serde(rename = "passed")]
    LeaseReleased,
    /// The breaker closed.
    Recovered,
    /// The breaker is open because of an earlier `Fleet::force_open`, which Redis may have lost.
    #[serde(rename = "held")]
    StillForced,
    /// A call of `Fleet::force_open`.
    Force,
    /// A call of `Fleet::reset`.
    Reset,
}

/// A `Fleet::force_open` or a `Fleet::reset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Command {
    pub(super) forced: bool,
    /// Milliseconds on Redis's clock. It increases with each command for a breaker.
    pub(super) issued_at: u64,
}

/// The command log in Redis, as `commands.lua` returns it after a merge.
pub(super) struct LogSnapshot {
    pub(super) digest: String,
    pub(super) entries: Vec<LogEntry>,
}

pub(super) struct LogEntry {
    pub(super) id: BreakerId,
    pub(super) command: Command,
    /// True if this merge added, replaced or renewed the entry.
    pub(super) is_updated: bool,
}

/// The request to `exchange.lua`: the state of one breaker on one instance.
#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Report {
    #[serde(rename = "deed")]
    pub(super) kind: ReportKind,
    /// The latest command that the instance knows for the breaker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) command: Option<Command>,
    /// The ID of the fleet outage that the breaker follows, or 0.
    #[serde(rename = "outage")]
    pub(super) outage_id: u64,
    /// The time since the local breaker opened or was last forced open.
    #[serde(serialize_with = "serialize_millis")]
    pub(super) age: Duration,
    #[serde(rename = "hold", serialize_with = "serialize_millis")]
    pub(super) remaining_cooldown: Duration,
    #[serde(rename = "longest_cooldown", serialize_with = "serialize_millis")]
    pub(super) max_cooldown: Duration,
    #[serde(rename = "cooldowns")]
    pub(super) cooldown_count: u32,
    /// True if the breaker has calls that it could use as probes.
    #[serde(rename = "wants_turn")]
    pub(super) requests_lease: bool,
    /// The redacted text of the failure, in a `Failed` report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cause: Option<String>,
    #[serde(skip)]
    pub(super) is_open: bool,
}

fn serialize_millis<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    /// This exceeds the TTL of every record, and is small enough for Lua's numbers.
    const MAX_DURATION: Duration = Duration::from_secs(1 << 20);
    serializer.serialize_u128((*duration).min(MAX_DURATION).as_micros().div_ceil(1000))
}

/// The response of `exchange.lua`: the shared state of the breaker, for the reporting instance.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Response {
    /// The ID of the current fleet outage, or 0.
    #[serde(rename = "outage")]
    pub(super) outage_id: u64,
    /// True if the outage in `Report::outage_id` has ended.
    #[serde(rename = "recovered")]
    pub(super) has_outage_ended: bool,
    /// True if `Fleet::reset` was called after the local breaker opened.
    #[serde(rename = "reset")]
    pub(super) was_reset: bool,
    #[serde(rename = "forced")]
    pub(super) is_forced: bool,
    /// The latest command for the breaker.
    pub(super) command: Option<Command>,
    #[serde(rename = "hold_ms")]
    pub(super) remaining_cooldown_ms: u64,
    #[serde(rename = "cooldowns")]
    pub(super) cooldown_count: u32,
    #[serde(rename = "has_turn")]
    pub(super) owns_lease: bool,
    /// The cause in the latest `Failed` report that had one.
    pub(super) cause: Option<String>,
    /// True if the record or the index contained invalid data and was replaced.
    #[serde(rename = "damaged")]
    pub(super) had_invalid_data: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn report_serializes_with_the_names_of_protocol_version_1() {
        let report = Report {
            kind: ReportKind::Failed,
            command: Some(Command { forced: false, issued_at: 1 }),
            outage_id: 2,
            age: Duration::from_millis(3),
            remaining_cooldown: Duration::from_millis(4),
            max_cooldown: Duration::from_millis(5),
            cooldown_count: 6,
            requests_lease: true,
            cause: None,
            is_open: true,
        };
        let expected = concat!(
            r#"{"deed":"failed","command":{"forced":false,"issued_at":1},"outage":2,"age":3,"#,
            r#""hold":4,"longest_cooldown":5,"cooldowns":6,"wants_turn":true}"#,
        );
        assert_eq!(serde_json::to_string(&report).unwrap(), expected);

        let kinds = [ReportKind::Unchanged, ReportKind::LeaseReleased, ReportKind::StillForced];
        assert_eq!(serde_json::to_string(&kinds).unwrap(), r#"["nothing","passed","held"]"#);
    }
}
