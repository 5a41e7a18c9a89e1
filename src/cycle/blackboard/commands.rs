//! Queues that deliver each command to each reader at most once.
//!
//! Every reader has an inbox of its own. A gate reviews commands in sequence, and a reader that
//! runs after the gate receives only those that the gate has approved.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::Duration;

use super::key::KeyName;
use super::rank::Rank;
use super::value::Value;
use crate::time::Timestamp;

/// The number of commands of one key that can wait for one reader.
const INBOX_CAPACITY: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct CommandReader {
    pub(crate) node_index: usize,
    pub(crate) rank: Rank,
    pub(crate) max_age: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DropReason {
    Expired,
    QueueFull,
    Rejected,
    Cancelled,
    Emergency,
    Shutdown,
}

impl fmt::Display for DropReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expired => f.write_str("the TTL or `max_age` was exceeded"),
            Self::QueueFull => write!(f, "{INBOX_CAPACITY} commands were already queued"),
            Self::Rejected => f.write_str("a gate vetoed or failed"),
            Self::Cancelled => f.write_str("the run was cancelled, and may have acted"),
            Self::Emergency => f.write_str("the scheduler is in emergency mode"),
            Self::Shutdown => f.write_str("the scheduler has stopped"),
        }
    }
}

/// Commands that one reader will never receive.
#[derive(Debug)]
pub(crate) struct DroppedCommands {
    pub(crate) node_index: usize,
    pub(crate) key: KeyName,
    pub(crate) count: usize,
    pub(crate) reason: DropReason,
}

/// The queues of all command keys, by blackboard slot.
#[derive(Debug, Default)]
pub(crate) struct Commands {
    queues: BTreeMap<usize, Queue>,
    dropped: Vec<DroppedCommands>,
}

#[derive(Debug, Default)]
struct Queue {
    /// By node index.
    inboxes: BTreeMap<usize, Inbox>,
    /// By node index.
    gates: BTreeMap<usize, Gate>,
    next_sequence: u64,
    /// The writer's last run failed or was skipped.
    is_writer_down: bool,
}

#[derive(Debug)]
struct Gate {
    rank: Rank,
    /// The gate has decided on every command with a lower sequence number.
    review_cursor: u64,
}

#[derive(Debug)]
struct Inbox {
    key: KeyName,
    reader: CommandReader,
    commands: VecDeque<Command>,
    /// The sequence number that the reader consumed last. A gate's review takes it.
    consumed_sequence: Option<u64>,
}

#[derive(Debug)]
struct Command {
    sequence: u64,
    value: Value,
    expiry: Timestamp,
}

impl Commands {
    /// Creates the inbox of `reader`, unless it exists.
    pub(crate) fn add_reader(&mut self, slot: usize, key: KeyName, reader: CommandReader) {
        let inbox = Inbox { key, reader, commands: VecDeque::new(), consumed_sequence: None };
        self.queues.entry(slot).or_default().inboxes.entry(reader.node_index).or_insert(inbox);
    }

    /// Makes the readers after `rank` wait for the [`review`](Self::review) of this node.
    pub(crate) fn add_gate(&mut self, slot: usize, node_index: usize, rank: Rank) {
        let gate = Gate { rank, review_cursor: 0 };
        self.queues.entry(slot).or_default().gates.entry(node_index).or_insert(gate);
    }

    /// Queues `value` for every reader, until `expiry`.
    pub(crate) fn push(&mut self, slot: usize, value: &Value, expiry: Timestamp) {
        let Some(queue) = self.queues.get_mut(&slot) else { return };
        let sequence = queue.next_sequence;
        queue.next_sequence += 1;
        let expiry = expiry.min(value.get_expiry());
        for inbox in queue.inboxes.values_mut() {
            if inbox.commands.len() < INBOX_CAPACITY {
                inbox.commands.push_back(Command { sequence, value: value.clone(), expiry });
            } else {
                self.dropped.push(inbox.describe_drop(1, DropReason::QueueFull));
            }
        }
    }

    pub(crate) fn set_writer_down(&mut self, slot: usize, is_writer_down: bool) {
        self.queues.entry(slot).and_modify(|queue| queue.is_writer_down = is_writer_down);
    }

    pub(crate) fn is_writer_down(&self, slot: usize) -> bool {
        self.queues[&slot].is_writer_down
    }

    /// Returns the oldest command for this reader, if every earlier gate has approved it.
    pub(crate) fn peek(
        &mut self,
        slot: usize,
        node_index: usize,
        now: Timestamp,
    ) -> Option<&Value> {
        let queue = self.queues.get_mut(&slot)?;
        let inbox = queue.inboxes.get_mut(&node_index)?;
        self.dropped.extend(inbox.remove_expired(now));
        let command = inbox.commands.front()?;
        let mut earlier_gates = queue.gates.values().filter(|gate| gate.rank < inbox.reader.rank);
        earlier_gates.all(|gate| command.sequence < gate.review_cursor).then_some(&command.value)
    }

    /// Removes the command that [`peek`](Self::peek) has just returned.
    pub(crate) fn consume(&mut self, slot: usize, node_index: usize) {
        let inbox = self.queues.get_mut(&slot).and_then(|queue| queue.inboxes.get_mut(&node_index));
        if let Some(inbox) = inbox {
            inbox.consumed_sequence = inbox.commands.pop_front().map(|command| command.sequence);
        }
    }

    pub(crate) fn report_cancelled(&mut self, slot: usize, node_index: usize) {
        let inbox = &self.queues[&slot].inboxes[&node_index];
        self.dropped.push(inbox.describe_drop(1, DropReason::Cancelled));
    }

    /// Applies the result of a gate's run. For a key that the gate reads, the result covers the
    /// command that the run consumed. For any other key, it covers every new command.
    pub(crate) fn review(&mut self, gate_index: usize, is_approved: bool) {
        for queue in self.queues.values_mut() {
            let Some(gate) = queue.gates.get_mut(&gate_index) else { continue };
            let own_inbox = queue.inboxes.get_mut(&gate_index);
            let reviewed = match own_inbox.map(|inbox| inbox.consumed_sequence.take()) {
                Some(Some(sequence)) => sequence..sequence + 1,
                Some(None) => continue,
                None => gate.review_cursor..queue.next_sequence,
            };
            // The gate never received the commands before `reviewed`, so they are rejected too.
            let rejected =
                gate.review_cursor..if is_approved { reviewed.start } else { reviewed.end };
            gate.review_cursor = reviewed.end;
            for inbox in queue.inboxes.values_mut().filter(|inbox| inbox.reader.rank > gate.rank) {
                let is_rejected = |command: &Command| rejected.contains(&command.sequence);
                self.dropped.extend(inbox.remove_if(DropReason::Rejected, is_rejected));
            }
        }
    }

    /// Empties the inboxes of the readers whose rank satisfies `filter`.
    pub(crate) fn discard(&mut self, reason: DropReason, filter: impl Fn(Rank) -> bool) {
        let inboxes = self.queues.values_mut().flat_map(|queue| queue.inboxes.values_mut());
        for inbox in inboxes.filter(|inbox| filter(inbox.reader.rank)) {
            self.dropped.extend(inbox.remove_if(reason, |_| true));
        }
    }

    /// Removes the expired commands, and returns every drop since the last call.
    pub(crate) fn take_dropped(&mut self, now: Timestamp) -> Vec<DroppedCommands> {
        let inboxes = self.queues.values_mut().flat_map(|queue| queue.inboxes.values_mut());
        self.dropped.extend(inboxes.filter_map(|inbox| inbox.remove_expired(now)));
        std::mem::take(&mut self.dropped)
    }
}

impl Inbox {
    fn remove_expired(&mut self, now: Timestamp) -> Option<DroppedCommands> {
        let max_age = self.reader.max_age;
        self.remove_if(DropReason::Expired, |command| {
            now >= command.expiry || command.value.get_age(now) > max_age
        })
    }

    fn remove_if(
        &mut self,
        reason: DropReason,
        predicate: impl Fn(&Command) -> bool,
    ) -> Option<DroppedCommands> {
        let previous_length = self.commands.len();
        self.commands.retain(|command| !predicate(command));
        let count = previous_length - self.commands.len();
        (count > 0).then(|| self.describe_drop(count, reason))
    }

    fn describe_drop(&self, count: usize, reason: DropReason) -> DroppedCommands {
        DroppedCommands { node_index: self.reader.node_index, key: self.key.clone(), count, reason }
    }
}
