//! An instance's replica of the command log, which `commands.lua` keeps in Redis.
//!
//! Each report carries the latest command that the instance knows for its breaker, and the newer of
//! that and the one in Redis wins. Any instance therefore restores a command that Redis has lost,
//! and none applies a command older than one that it has seen.

use std::collections::HashMap;
use std::time::Duration;

use super::protocol::{BreakerId, Command, LogSnapshot};
use crate::time::Timestamp;

/// A merge renews the forces in the log, which otherwise expire after a day.
const MERGE_INTERVAL: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct CommandLog {
    commands: HashMap<BreakerId, Command>,
    /// The digest of the log in Redis after the last merge.
    digest: String,
    next_merge_at: Timestamp,
}

impl CommandLog {
    pub(super) fn get(&self, id: &BreakerId) -> Option<Command> {
        self.commands.get(id).copied()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&BreakerId, &Command)> {
        self.commands.iter()
    }

    /// Stores the command from a breaker's record, and schedules a merge if it is a different one.
    pub(super) fn insert(&mut self, id: BreakerId, command: Command) {
        if self.commands.insert(id, command) != Some(command) {
            self.next_merge_at = Timestamp::MIN;
        }
    }

    /// `digest` is the current digest of the log in Redis.
    pub(super) fn needs_merge(&self, digest: &str, now: Timestamp) -> bool {
        digest != self.digest || now >= self.next_merge_at
    }

    /// Replaces the replica with the result of a merge. Returns the breakers whose command changed
    /// on either side, since their record or their local state may be out of date.
    pub(super) fn replace(&mut self, snapshot: LogSnapshot, now: Timestamp) -> Vec<BreakerId> {
        let LogSnapshot { digest, entries } = snapshot;
        let changed_ids = entries
            .iter()
            .filter(|entry| entry.is_updated || self.get(&entry.id) != Some(entry.command))
            .map(|entry| entry.id.clone())
            .collect();
        let commands = entries.into_iter().map(|entry| (entry.id, entry.command)).collect();
        *self = Self { commands, digest, next_merge_at: now + MERGE_INTERVAL };
        changed_ids
    }
}
