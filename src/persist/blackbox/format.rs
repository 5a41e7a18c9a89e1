//! The format of a black box file: a header, and then a line of JSON for each record. Version 1
//! readers ignore unknown fields, so only a new `event` or a changed field needs a new version.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::cycle::{BlackBoxEvent, Record, Severity};
use crate::persist::disk::Header;
use crate::persist::error::{PersistError, PersistErrorKind};
use crate::persist::unix_millis::UnixMillis;

pub(super) const HEADER: Header<&str> = Header { format: "tower-ballast-blackbox", version: 1 };

/// The first bytes of every encoded record. They cannot occur inside a JSON string.
const RECORD_PREFIX: &[u8] = br#"{"time":"#;
/// A file that begins with this many zero bytes is an erased black box, not a file of another kind.
const ERASED_PREFIX_LENGTH: usize = 512;

#[derive(Serialize, Deserialize)]
struct Line {
    time: UnixMillis,
    tick: u64,
    #[serde(flatten)]
    event: SerializedEvent,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    repeats: Option<Repeats>,
}

/// A line with this field replaces the earlier line of the same record.
#[derive(Serialize, Deserialize)]
struct Repeats {
    count: u64,
    last_tick: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum SerializedEvent {
    NodeError {
        name: String,
        error: String,
        #[serde(with = "SerializedSeverity")]
        severity: Severity,
    },
    Transition {
        name: String,
        change: String,
        /// Present for a veto, whose `change` is `vetoed`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    EmergencyBegan {
        open_safety_circuits: Vec<String>,
    },
    EmergencyEnded,
    FatalStop {
        name: String,
    },
    Shutdown,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Severity", rename_all = "snake_case")]
enum SerializedSeverity {
    Info,
    Warning,
    Error,
    Critical,
}

impl From<BlackBoxEvent> for SerializedEvent {
    fn from(event: BlackBoxEvent) -> Self {
        match event {
            BlackBoxEvent::NodeError { name, error, severity } => {
                Self::NodeError { name, error, severity }
            }
            BlackBoxEvent::Veto { name, reason } => {
                Self::Transition { name, change: "vetoed".to_owned(), reason: Some(reason) }
            }
            BlackBoxEvent::Transition { name, change } => {
                Self::Transition { name, change, reason: None }
            }
            BlackBoxEvent::EmergencyBegan { open_safety_circuits } => {
                Self::EmergencyBegan { open_safety_circuits }
            }
            BlackBoxEvent::EmergencyEnded => Self::EmergencyEnded,
            BlackBoxEvent::FatalStop { name } => Self::FatalStop { name },
            BlackBoxEvent::Shutdown => Self::Shutdown,
        }
    }
}

impl From<SerializedEvent> for BlackBoxEvent {
    fn from(event: SerializedEvent) -> Self {
        match event {
            SerializedEvent::NodeError { name, error, severity } => {
                Self::NodeError { name, error, severity }
            }
            SerializedEvent::Transition { name, reason: Some(reason), .. } => {
                Self::Veto { name, reason }
            }
            SerializedEvent::Transition { name, change, reason: None } => {
                Self::Transition { name, change }
            }
            SerializedEvent::EmergencyBegan { open_safety_circuits } => {
                Self::EmergencyBegan { open_safety_circuits }
            }
            SerializedEvent::EmergencyEnded => Self::EmergencyEnded,
            SerializedEvent::FatalStop { name } => Self::FatalStop { name },
            SerializedEvent::Shutdown => Self::Shutdown,
        }
    }
}

/// Identifies the versions of one record, which differ only in their repeats.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct RecordId(SystemTime, u64, BlackBoxEvent);

impl RecordId {
    pub(super) fn new(record: &Record) -> Self {
        Self(record.time, record.tick_id, record.event.clone())
    }
}

/// Replaces each record with its last version, at the position of its first.
pub(super) fn merge_repeats(records: Vec<Record>) -> Vec<Record> {
    let mut merged = Vec::new();
    let mut indexes = HashMap::new();
    for record in records {
        let id = RecordId::new(&record);
        match indexes.get(&id) {
            Some(&index) if record.repeat_count > 0 => merged[index] = record,
            _ => {
                indexes.insert(id, merged.len());
                merged.push(record);
            }
        }
    }
    merged
}

pub(super) fn encode_line(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

pub(super) fn encode_record(record: &Record) -> serde_json::Result<Vec<u8>> {
    encode_line(&Line {
        time: UnixMillis::from_system_time(record.time),
        tick: record.tick_id,
        event: record.event.clone().into(),
        repeats: (record.repeat_count > 0)
            .then_some(Repeats { count: record.repeat_count, last_tick: record.last_tick_id }),
    })
}

/// The contents of the active file or of the rotated file.
pub(super) struct ParsedFile {
    pub(super) records: Vec<Record>,
    pub(super) damaged_line_count: usize,
    /// The length in bytes, without a last line that a crash left incomplete.
    pub(super) length: usize,
    /// An error if nothing identifies the file as a black box, so that it must not be written to.
    pub(super) format_check: Result<(), PersistError>,
}

/// Reads every intact record. The only error is a header with a later version.
pub(super) fn parse_file(path: &Path, bytes: &[u8]) -> Result<ParsedFile, PersistError> {
    let header_check = match check_header(path, bytes) {
        Err(error) if error.kind() == PersistErrorKind::Newer => return Err(error),
        result => result,
    };
    let length = find_incomplete_line(bytes).unwrap_or(bytes.len());
    let lines = bytes[..length].split(|byte| *byte == b'\n').skip(header_check.is_ok().into());
    let mut records = Vec::new();
    let mut damaged_line_count = 0;
    for line in lines.filter(|line| !line.trim_ascii().is_empty()) {
        match serde_json::from_slice(line).ok().and_then(Line::into_record) {
            Some(record) => records.push(record),
            None => {
                records.extend(recover_records(line));
                damaged_line_count += 1;
            }
        }
    }
    if header_check.is_err() && !bytes.is_empty() {
        // Count a missing header as a damaged line.
        damaged_line_count = damaged_line_count.max(1);
    }
    // Truncation empties a file, and a power failure can zero its blocks.
    let is_erased = bytes.iter().take(ERASED_PREFIX_LENGTH).all(|byte| *byte == 0);
    let format_check = if is_erased || !records.is_empty() { Ok(()) } else { header_check };
    Ok(ParsedFile { records, damaged_line_count, length, format_check })
}

fn check_header(path: &Path, bytes: &[u8]) -> Result<(), PersistError> {
    let first_line = HEADER.check_prefix(path, bytes)?.split(|byte| *byte == b'\n').next();
    serde_json::from_slice::<Header<String>>(first_line.unwrap_or_default())
        .map(drop)
        .map_err(|_| PersistError::damaged(path, "line 1 must contain only the header"))
}

/// Returns the offset of the last line if it is valid JSON that ends early, as during a write.
fn find_incomplete_line(bytes: &[u8]) -> Option<usize> {
    let offset = bytes.iter().rposition(|byte| *byte == b'\n')? + 1;
    let error = serde_json::from_slice::<Line>(&bytes[offset..]).err()?;
    error.is_eof().then_some(offset)
}

/// Returns the intact records in a damaged line, which exist if the damage overwrote a newline.
fn recover_records(line: &[u8]) -> impl Iterator<Item = Record> {
    let suffixes = (0..line.len()).map(|offset| &line[offset..]);
    suffixes.filter(|suffix| suffix.starts_with(RECORD_PREFIX)).filter_map(|suffix| {
        Line::deserialize(&mut serde_json::Deserializer::from_slice(suffix)).ok()?.into_record()
    })
}

impl Line {
    fn into_record(self) -> Option<Record> {
        let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.time.0))?;
        let repeats = self.repeats.unwrap_or(Repeats { count: 0, last_tick: self.tick });
        Some(Record {
            tick_id: self.tick,
            time,
            event: self.event.into(),
            repeat_count: repeats.count,
            last_tick_id: repeats.last_tick,
        })
    }
}
