//! The interface through which a pool selects the endpoint of each attempt.

use std::time::Duration;

use crate::error::Error;
use crate::error::class::Class;
use crate::time::Timestamp;

/// Selects the endpoints of one call. Selection and retry are one decision, so that a retry can go
/// immediately to an endpoint that the call has not tried.
#[allow(unnameable_types, reason = "only the methods of a sealed trait use it")]
pub trait Router {
    /// Selects the endpoint of the next attempt, or returns an error if there is none.
    fn select_endpoint(&mut self) -> Result<(), Error>;

    /// Returns the name of the endpoint that was selected last.
    fn get_endpoint_name(&self) -> Option<&str>;

    /// Records the outcome of attempt `number`.
    fn record_outcome(&mut self, number: u32, class: Class);

    /// Ends all running attempts with `class`, or as cancelled if that is `None`.
    fn end_attempts(&mut self, class: Option<Class>);

    /// Returns whether a retry can go to an endpoint that this call has not tried.
    fn has_untried_endpoint(&self) -> bool;

    /// Returns the time after which the latest attempt is slow enough for a hedge, if one is possible.
    fn get_hedge_delay(&self) -> Option<Duration>;

    /// Takes a token from the pool's hedge budget. If there is none, returns the time after which
    /// to try again.
    fn try_withdraw_hedge(&mut self, now: Timestamp) -> Result<(), Duration>;
}
