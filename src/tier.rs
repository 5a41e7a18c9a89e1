//! The roles of the nodes of a control loop. Each layer defines its presets in its `presets.rs`.

/// The role of a node in a control loop, which selects its retry and breaker presets.
///
/// | Tier | Attempts | Deadline | Failure threshold | Cooldown | Success threshold |
/// |---|--:|--:|--:|--:|--:|
/// | `Safety` | 1 | 50 ms | 2 | 60 s | 3 |
/// | `Knowledge` | 3 | 200 ms | 5 | 30 s | 2 |
/// | `Perception` | 2 | 150 ms | 7 | 20 s | 2 |
/// | `Planning` | 2 | 100 ms | 10 | 15 s | 1 |
/// | `Execution` | 2 | 100 ms | 10 | 10 s | 1 |
///
/// ```
/// use tower_ballast::{CircuitBreaker, CircuitBreakerLayer, RetryBudgetLayer, Tier};
///
/// let breaker = CircuitBreaker::new("camera", Tier::Perception.breaker_config());
/// let layers = tower::ServiceBuilder::new()
///     .layer(CircuitBreakerLayer::new(breaker))
///     .layer(RetryBudgetLayer::new(Tier::Perception.retry_budget()));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub enum Tier {
    /// Safety checks, which must pass before any other node runs.
    Safety = 0,
    /// Nodes that maintain memory and world models.
    Knowledge = 1,
    /// Nodes that read sensors and interpret their data.
    Perception = 2,
    /// Nodes that select the next action.
    Planning = 3,
    /// Nodes that execute the selected action.
    Execution = 4,
}
