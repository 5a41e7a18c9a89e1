//! Tracks the stale values from which a value derives, along their actual paths.

use tokio::time::Instant;

/// A stale value, and the set of nodes that it has passed through.
#[derive(Clone, Copy, Debug)]
struct StalePath {
    written: Instant,
    nodes: u32,
}

impl StalePath {
    fn outlasts(self, other: Self) -> bool {
        self.written <= other.written && self.nodes & !other.nodes == 0
    }
}

#[derive(Clone, Debug, Default)]
pub struct Provenance(Vec<StalePath>);

impl Provenance {
    /// Marks the value itself as stale.
    pub fn mark_stale(&mut self, writer: usize, written: Instant) {
        self.add(StalePath { written, nodes: 1 << writer });
    }

    /// Inherits the paths of `input`. A path that returns to a node has completed a feedback loop,
    /// and only then may its stale mark be cleared.
    pub fn inherit(&mut self, reader: usize, input: &Self) {
        for path in input.0.iter().filter(|path| path.nodes & (1 << reader) == 0) {
            self.add(StalePath { nodes: path.nodes | (1 << reader), ..*path });
        }
    }

    /// Returns the write time of the oldest stale source.
    pub fn oldest(&self) -> Option<Instant> {
        self.0.iter().map(|path| path.written).min()
    }

    fn add(&mut self, path: StalePath) {
        if !self.0.iter().any(|known| known.outlasts(path)) {
            self.0.retain(|known| !path.outlasts(*known));
            self.0.push(path);
        }
    }
}
