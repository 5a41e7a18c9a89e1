//! The format of a state file. Any change to the format requires a new version.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::disk::Header;
use super::error::PersistError;
use super::unix_millis::{UnixMillis, to_clamped_millis};
use crate::breaker::{Forced, SavedOpenState};
use crate::policy::Restarts;

/// The entry of a key whose cooldown ended this long ago is removed.
const OPEN_BREAKER_IDLE_TTL: Duration = Duration::from_hours(1);

/// Version 2 adds the optional fields `emergency_stops` and `cause` to version 1.
const HEADER: Header<&str> = Header { format: "tower-ballast-state", version: 2 };

/// The contents of a state file, including entries that no live component owns.
#[derive(Clone, Default)]
pub(super) struct Document {
    /// The open breakers, indexed by name and then by the key's JSON text.
    pub(super) breakers: BTreeMap<String, BTreeMap<String, BreakerEntry>>,
    pub(super) restarts: BTreeMap<String, RestartEntry>,
    /// The names of the schedulers that are in an emergency.
    emergencies: BTreeSet<String>,
    /// The subset of `emergencies` that is latched, so that only a reset ends the emergency.
    emergency_stops: BTreeSet<String>,
}

/// The JSON form of a [`Document`], in which keys are JSON values instead of text.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SerializedDocument {
    format: String,
    version: u64,
    breakers: BTreeMap<String, Vec<(Value, BreakerEntry)>>,
    restarts: BTreeMap<String, RestartEntry>,
    emergencies: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    emergency_stops: BTreeSet<String>,
}

impl Document {
    pub(super) fn from_json(path: &Path, json: &[u8]) -> Result<Self, PersistError> {
        let SerializedDocument { breakers, restarts, emergencies, emergency_stops, .. } =
            serde_json::from_slice(HEADER.check_prefix(path, json)?)
                .map_err(|error| PersistError::damaged(path, error))?;
        let index_by_key_text = |entries: Vec<(Value, _)>| {
            entries.into_iter().map(|(key, entry)| (key.to_string(), entry)).collect()
        };
        let breakers = breakers
            .into_iter()
            .map(|(name, entries)| (name, index_by_key_text(entries)))
            .collect();
        let mut document = Self { breakers, restarts, emergencies, emergency_stops };
        document.remove_expired_entries();
        Ok(document)
    }

    pub(super) fn into_json(self) -> serde_json::Result<Vec<u8>> {
        let version = self.get_min_version();
        let mut breakers = BTreeMap::new();
        for (name, entries) in self.breakers {
            let entries = entries
                .into_iter()
                .map(|(key, entry)| Ok((serde_json::from_str(&key)?, entry)))
                .collect::<serde_json::Result<_>>()?;
            breakers.insert(name, entries);
        }
        serde_json::to_vec_pretty(&SerializedDocument {
            format: HEADER.format.to_owned(),
            version,
            breakers,
            restarts: self.restarts,
            emergencies: self.emergencies,
            emergency_stops: self.emergency_stops,
        })
    }

    /// Returns the lowest version that can store the document, so that a rollback can read it.
    fn get_min_version(&self) -> u64 {
        let mut entries = self.breakers.values().flat_map(BTreeMap::values);
        let has_cause = entries.any(|entry| entry.cause.is_some());
        if has_cause || !self.emergency_stops.is_empty() { HEADER.version } else { 1 }
    }

    /// Removes expired entries, so that short-lived keys cannot grow the file without limit.
    pub(super) fn remove_expired_entries(&mut self) {
        let now = UnixMillis::now();
        for entries in self.breakers.values_mut() {
            entries.retain(|key, entry| match entry.open_mode {
                OpenMode::Cooldown { until, .. } if key != "null" => {
                    now.duration_since(until) < OPEN_BREAKER_IDLE_TTL
                }
                _ => true,
            });
        }
        self.breakers.retain(|_, entries| !entries.is_empty());
        self.restarts.retain(|_, entry| now < entry.expires_at);
    }
}

#[cfg(feature = "cycle")]
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SavedEmergency {
    Active,
    Latched,
}

#[cfg(feature = "cycle")]
impl Document {
    pub(super) fn get_emergency(&self, name: &str) -> Option<SavedEmergency> {
        if self.emergency_stops.contains(name) {
            return Some(SavedEmergency::Latched);
        }
        self.emergencies.contains(name).then_some(SavedEmergency::Active)
    }

    pub(super) fn set_emergency(&mut self, name: &str, emergency: Option<SavedEmergency>) {
        self.emergencies.remove(name);
        self.emergency_stops.remove(name);
        self.emergencies.extend(emergency.map(|_| name.to_owned()));
        if emergency == Some(SavedEmergency::Latched) {
            self.emergency_stops.insert(name.to_owned());
        }
    }
}

/// The stored state of one breaker that is open or half-open.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BreakerEntry {
    opened_at: UnixMillis,
    #[serde(rename = "hold")]
    open_mode: OpenMode,
    #[serde(rename = "cooldowns")]
    cooldown_count: u32,
    #[serde(rename = "failures")]
    failure_count: u32,
    /// The redacted text of the failure that tripped the breaker, or of the last failed probe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) cause: Option<String>,
}

/// The condition that keeps a breaker open.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum OpenMode {
    Cooldown { until: UnixMillis, length_ms: u64 },
    ManualReset,
    Forced,
}

impl BreakerEntry {
    /// Returns `None` if `Fleet::force_open` opened the breaker, because `Fleet::reset` may clear
    /// that state while this process is not running.
    pub(super) fn from_open_state(state: SavedOpenState, cause: Option<String>) -> Option<Self> {
        let now = UnixMillis::now();
        let open_mode = match (state.forced, state.hold) {
            (Some(Forced::ByFleet), _) => return None,
            (Some(Forced::Locally), _) => OpenMode::Forced,
            (None, None) => OpenMode::ManualReset,
            (None, Some(remaining)) => OpenMode::Cooldown {
                until: now.saturating_add(remaining),
                length_ms: to_clamped_millis(state.cooldown.max(remaining)),
            },
        };
        Some(Self {
            opened_at: now.saturating_sub(state.downtime),
            open_mode,
            cooldown_count: state.cooldowns,
            failure_count: state.failures,
            cause,
        })
    }

    pub(super) fn to_open_state(&self) -> SavedOpenState {
        let now = UnixMillis::now();
        let (remaining, cooldown) = match self.open_mode {
            OpenMode::Cooldown { until, length_ms } => {
                let length = Duration::from_millis(length_ms);
                // Limit the remaining time to `length`, in case the system clock was set back.
                (Some(until.duration_since(now).min(length)), length)
            }
            OpenMode::ManualReset | OpenMode::Forced => (None, Duration::MAX),
        };
        SavedOpenState {
            downtime: now.duration_since(self.opened_at),
            hold: remaining,
            cooldown,
            cooldowns: self.cooldown_count,
            failures: self.failure_count,
            forced: matches!(self.open_mode, OpenMode::Forced).then_some(Forced::Locally),
        }
    }

    /// If the cooldown has ended, keeps the end time from `previous`. Otherwise each update would
    /// move the end time to the present, and the entry of an unused key would never expire.
    pub(super) fn preserve_cooldown_end(mut self, previous: &Self) -> Self {
        if let OpenMode::Cooldown { until, .. } = &mut self.open_mode
            && let OpenMode::Cooldown { until: previous_until, .. } = previous.open_mode
            && *until <= UnixMillis::now()
        {
            *until = previous_until.min(*until);
        }
        self
    }

    /// Compares with a tolerance, because converting the same monotonic instant to wall-clock time
    /// gives a slightly different result each time.
    pub(super) fn is_equivalent_to(&self, previous: &Self) -> bool {
        const TOLERANCE_MS: u64 = 10;
        let is_same_mode = match (self.open_mode, previous.open_mode) {
            (OpenMode::Cooldown { until, .. }, OpenMode::Cooldown { until: other, .. }) => {
                until.0.abs_diff(other.0) <= TOLERANCE_MS
            }
            (mode, other) => discriminant(&mode) == discriminant(&other),
        };
        is_same_mode
            && self.cooldown_count == previous.cooldown_count
            && self.failure_count == previous.failure_count
            && self.cause == previous.cause
    }

    /// Returns whether the cooldown is under a second, so that losing the entry has little effect.
    pub(super) fn has_short_cooldown(&self) -> bool {
        matches!(self.open_mode, OpenMode::Cooldown { length_ms: ..1000, .. })
    }
}

/// The stored restart count of one failure handler.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RestartEntry {
    count: u32,
    #[serde(rename = "forgiven_at")]
    expires_at: UnixMillis,
}

impl RestartEntry {
    pub(super) fn from_restarts(restarts: Restarts) -> Self {
        let expires_at = UnixMillis::now().saturating_add(restarts.expires_in);
        Self { count: restarts.count, expires_at }
    }

    pub(super) fn to_restarts(self) -> Restarts {
        let remaining = self.expires_at.duration_since(UnixMillis::now());
        Restarts { count: self.count, expires_in: remaining }
    }
}
