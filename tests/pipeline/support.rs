use std::cell::Cell;
use std::time::Duration;

use tower_ballast::Pipeline;

use crate::common::{three_attempt_budget, threshold_3_config};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum QueryError {
    #[error("no such row")]
    MissingRow,
    #[error("connection reset")]
    ConnectionReset,
}

impl QueryError {
    pub fn get_class(&self) -> tower_ballast::Class {
        match self {
            Self::MissingRow => tower_ballast::Class::Declined,
            Self::ConnectionReset => tower_ballast::Class::Transient,
        }
    }
}

/// Creates a pipeline that makes three attempts 1 ms apart, and opens after three failed calls.
pub fn create_pipeline() -> Pipeline {
    let budget = three_attempt_budget().backoff(Duration::from_millis(1));
    Pipeline::new("database")
        .retry_budget(budget.build().unwrap())
        .breaker_config(threshold_3_config().build().unwrap())
}

/// Increments `attempt_count` and returns `ConnectionReset`.
pub fn fail_attempt(attempt_count: &Cell<u32>) -> Result<(), QueryError> {
    attempt_count.update(|count| count + 1);
    Err(QueryError::ConnectionReset)
}
