//! Finds the error of an inner pipeline or layer, so that outer retries do not multiply its attempts.
//!
//! A downcast cannot find a `CallError<E>`, because the outer code does not know `E`. Instead, a
//! `CallError` stores its state in a thread-local variable when its `source` or its `Debug` output is
//! requested. That also works through a wrapper, such as a `#[error(transparent)]` variant.

use std::cell::Cell;
use std::error::Error as StdError;

use crate::error::{Error, chain};

thread_local! {
    static REPORTED_STATE: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Stores the state of `error`, unless an outer error has already stored its own.
pub(super) fn report_state(error: &Error) {
    _ = REPORTED_STATE.try_with(|state| state.set(state.take().or(Some(error.copy_state()))));
}

/// Returns the result of `inspect`, and the state of the first `CallError` that it visited.
pub(super) fn capture_state<T>(inspect: impl FnOnce() -> T) -> (T, Option<Error>) {
    let take_state = || REPORTED_STATE.try_with(Cell::take).ok().flatten();
    take_state();
    (inspect(), take_state())
}

/// Returns the state of the first `Error` or `CallError` in the source chain of `error`.
pub(crate) fn find_nested_state(error: &(dyn StdError + 'static)) -> Option<Error> {
    let (layer_error, reported) =
        capture_state(|| chain(error).find_map(<dyn StdError>::downcast_ref));
    reported.or_else(|| layer_error.map(Error::copy_state))
}
