//! Tracks why a circuit is open.

use std::sync::Arc;

use crate::breaker::circuit::Circuit;
use crate::error::Error;
use crate::event::{Cause, format_cause};

/// The input that may open a circuit.
#[derive(Clone, Copy)]
pub(super) enum Trigger<'a> {
    /// The outcome of a call.
    Call { error: Option<&'a Error>, cause: Option<Cause<'static>> },
    /// A command, with a description that names its source.
    Command(&'static str),
}

impl<'a> Trigger<'a> {
    pub(super) fn error(self) -> Option<&'a Error> {
        match self {
            Self::Call { error, .. } => error,
            Self::Command(_) => None,
        }
    }

    /// Returns the cause of the transition that opened `circuit` in `epoch`. The cause of a call is
    /// stored, so that a later command can repeat it. `circuit` must not be locked.
    pub(super) fn record_cause(self, circuit: &Circuit, epoch: u64) -> Option<Arc<str>> {
        match self {
            Self::Call { error, cause } => {
                let text = format_cause(error, cause).map(Arc::from);
                let mut state = circuit.state.lock();
                // The circuit may have closed while the error was formatted.
                if circuit.summary.load().epoch() == epoch {
                    state.cause.clone_from(&text);
                }
                text
            }
            Self::Command(description) => Some(match &circuit.state.lock().cause {
                Some(cause) => format!("{description} after: {cause}").into(),
                None => description.into(),
            }),
        }
    }
}
