//! Lets a node read the scheduler's state: declare one of these keys as an optional input.
//!
//! The scheduler writes the keys, and each key holds its newest value. Only the two emergency keys
//! are ever removed. See the [guide](crate::guide::scheduler).

use std::any::TypeId;

use tokio::time::Instant;

use super::blackboard::Key;
use super::blackbox::Severity;
use super::summary::CycleFaultSummary;
use crate::breaker::CircuitState;
use crate::tier::Tier;

/// The summary of the last tick.
pub const SUMMARY: Key<CycleFaultSummary> = Key::new("cycle.summary");

/// Present while the scheduler is in emergency mode.
pub const EMERGENCY: Key<Emergency> = Key::new("circuit.EMERGENCY");

/// Present while the scheduler is in emergency mode, and renewed on each tick in which the safety
/// nodes do not all pass.
pub const EMERGENCY_STOP: Key<EmergencyStop> = Key::new("safety.EMERGENCY_STOP");

/// Returns the key `circuit.<node>.state`, which is written at each state change of the breaker.
pub fn state(node: &str) -> Key<CircuitStatus> {
    Key::named(format!("circuit.{node}.state"))
}

/// Returns the key `circuit.<node>.opened`, which is written when the breaker trips or a probe
/// fails.
pub fn opened(node: &str) -> Key<CircuitOpened> {
    Key::named(format!("circuit.{node}.opened"))
}

/// Returns the key `circuit.<node>.probing`, which is written when the breaker admits a probe.
pub fn probing(node: &str) -> Key<CircuitProbing> {
    Key::named(format!("circuit.{node}.probing"))
}

/// Returns the key `circuit.<node>.closed`, which is written when the breaker closes.
pub fn closed(node: &str) -> Key<CircuitClosed> {
    Key::named(format!("circuit.{node}.closed"))
}

/// Returns the type of the scheduler's key with this name, and the node that it refers to.
pub(super) fn find_topic(name: &str) -> Option<(TypeId, Option<&str>)> {
    match name {
        _ if name == SUMMARY.name() => Some((TypeId::of::<CycleFaultSummary>(), None)),
        _ if name == EMERGENCY.name() => Some((TypeId::of::<Emergency>(), None)),
        _ if name == EMERGENCY_STOP.name() => Some((TypeId::of::<EmergencyStop>(), None)),
        _ => {
            let (node, topic) = name.strip_prefix("circuit.")?.rsplit_once('.')?;
            let type_id = match topic {
                "state" => TypeId::of::<CircuitStatus>(),
                "opened" => TypeId::of::<CircuitOpened>(),
                "probing" => TypeId::of::<CircuitProbing>(),
                "closed" => TypeId::of::<CircuitClosed>(),
                _ => return None,
            };
            Some((type_id, Some(node)))
        }
    }
}

macro_rules! topic {
    ($(#[$doc:meta])* $name:ident: $severity:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)+ }

        impl $name {
            /// The severity of the event.
            pub const SEVERITY: Severity = Severity::$severity;
        }
    };
}

topic! {
    /// A node's breaker after its last transition.
    CircuitStatus: Info {
        /// The state of the breaker.
        state: CircuitState,
        /// The number of consecutive failures.
        failure_count: u32,
        /// The time of the trip, or `None` if the breaker is closed.
        opened_at: Option<Instant>,
    }
}

topic! {
    /// A node's breaker has opened.
    CircuitOpened: Warning {
        /// The name of the node.
        module: String,
        /// The error that opened the breaker, or `None` if it was forced open.
        last_error: Option<String>,
        /// The node's tier.
        tier: Option<Tier>,
        /// The tick in which the breaker opened.
        tick_id: u64,
    }
}

topic! {
    /// A node's breaker has admitted a probe.
    CircuitProbing: Info {
        /// The name of the node.
        module: String,
        /// The seconds since the trip.
        downtime_s: f64,
        /// The number of the probing round, counting from 1.
        attempt: u32,
    }
}

topic! {
    /// A node's breaker has closed.
    CircuitClosed: Info {
        /// The name of the node.
        module: String,
        /// The seconds since the trip.
        downtime_s: f64,
        /// The number of successful probes, which is 0 after a reset.
        probe_successes: u32,
    }
}

topic! {
    /// The scheduler is in emergency mode.
    Emergency: Critical {
        /// The safety nodes whose breakers are not closed.
        open_safety_circuits: Vec<String>,
        /// The tick in which that list last changed.
        tick_id: u64,
    }
}

topic! {
    /// A request that all actuators stop.
    EmergencyStop: Critical {
        /// `safety_circuit_open`, or `requested` after `Control::emergency_stop`.
        reason: &'static str,
        /// The tick that published this value.
        tick_id: u64,
    }
}
