//! Inspects the source chain of an error.

use std::error::Error as StdError;
use std::io;

/// Bounds each traversal of a source chain, which can be cyclic.
const MAX_CHAIN_LENGTH: usize = 32;

/// Iterates over `error` and its transitive sources, up to [`MAX_CHAIN_LENGTH`] errors.
pub(crate) fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| {
        // `io::Error::source` skips the error that it wraps.
        match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as _),
            None => error.source(),
        }
    })
    .take(MAX_CHAIN_LENGTH)
}

/// Returns whether `error` itself is a timeout of hyper, reqwest, Tower, Tokio or `std::io`.
pub(super) fn is_timeout_error(error: &(dyn StdError + 'static)) -> bool {
    #[cfg(feature = "http")]
    if error.downcast_ref().is_some_and(hyper::Error::is_timeout) {
        return true;
    }
    #[cfg(feature = "reqwest")]
    if error.downcast_ref().is_some_and(reqwest::Error::is_timeout) {
        return true;
    }
    error.is::<tower::timeout::error::Elapsed>()
        || error.is::<tokio::time::error::Elapsed>()
        || error.downcast_ref::<io::Error>().map(io::Error::kind) == Some(io::ErrorKind::TimedOut)
}
