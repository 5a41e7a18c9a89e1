//! The trait that a node implements.

use super::tick::Tick;
use crate::error::class::Class;
use crate::error::{BoxError, Error};

/// The result of a node's methods.
pub type NodeResult = Result<(), BoxError>;

/// One step of a control loop, such as a sensor, planner or actuator. Implement its methods as
/// `async fn`.
///
/// A tick that exceeds its deadline is cancelled at its next `.await`. A node whose methods block
/// must be added as [`blocking`](crate::cycle::NodeBuilder::blocking).
///
/// ```
/// use tower_ballast::cycle::{Key, Node, NodeResult, Tick};
///
/// const SPEED: Key<f64> = Key::new("speed");
///
/// struct Motor {
///     speed: f64,
/// }
///
/// impl Node for Motor {
///     fn name(&self) -> &str {
///         "motor"
///     }
///
///     async fn tick(&mut self, tick: &mut Tick) -> NodeResult {
///         self.speed = *tick.read(&SPEED)?;
///         Ok(())
///     }
///
///     async fn enter_safe_state(&mut self) -> NodeResult {
///         self.speed = 0.0;
///         Ok(())
///     }
/// }
/// ```
pub trait Node: Send + 'static {
    /// Returns the node's name, which must be unique within the scheduler.
    fn name(&self) -> &str;

    /// Runs before the first tick, and again for each restart. The node is not ticked until this
    /// succeeds.
    ///
    /// If `init` fails under a policy other than restart, a later tick calls it again. An emergency
    /// or a stop cancels it at its next `.await`.
    fn init(&mut self) -> impl Future<Output = NodeResult> + Send {
        async { Ok(()) }
    }

    /// Performs the work of one tick. A failed tick may already have had side effects, so an error
    /// is retried only if it is marked as [`transient`].
    fn tick(&mut self, tick: &mut Tick) -> impl Future<Output = NodeResult> + Send;

    /// Stops whatever the node controls. Implement it for every actuator.
    ///
    /// The scheduler calls this method once whenever it stops ticking the node, except between the
    /// runs that [`every`](crate::cycle::NodeBuilder::every) schedules. If the method fails, each
    /// later tick retries it. When the cause ends, ticks resume without a new `init`.
    fn enter_safe_state(&mut self) -> impl Future<Output = NodeResult> + Send {
        async { Ok(()) }
    }

    /// Returns `true` by default. Return `false` if `enter_safe_state` does nothing: the node is
    /// then not reported as unsafe while a blocking call keeps that method from running.
    fn has_safe_state(&self) -> bool {
        true
    }

    /// Runs once when the scheduler stops, after the safe state.
    fn shutdown(&mut self) -> impl Future<Output = NodeResult> + Send {
        async { Ok(()) }
    }
}

/// Marks a node's error as retryable within the same run: `sensor.read().map_err(transient)?`.
pub fn transient(error: impl Into<BoxError> + 'static) -> BoxError {
    let mut error = Error::from_inner(error);
    error.set_class(Class::Transient.into());
    error.into()
}
