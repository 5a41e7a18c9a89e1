//! Settings for one request.

use std::time::Duration;

use tokio::time::Instant;

use crate::time::Timestamp;

/// A request extension that changes how this one request is retried.
///
/// ```
/// use std::time::Duration;
/// use tower_ballast::http::Overrides;
///
/// // A search is a POST, but running it twice does no harm.
/// let overrides = Overrides::new().repeatable(true).deadline(Duration::from_secs(2));
/// let request = http::Request::post("http://localhost/search").extension(overrides).body(());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Overrides {
    pub(super) max_attempts: Option<u32>,
    pub(super) deadline: Option<Duration>,
    pub(super) deadline_at: Option<Timestamp>,
    pub(super) attempt_timeout: Option<Duration>,
    pub(super) repeatable: Option<bool>,
}

impl Overrides {
    /// Creates a value that overrides no setting.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the total number of attempts. With 1, the request is never retried. The first attempt
    /// is always made.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self { max_attempts: Some(attempts), ..self }
    }

    /// Sets the timeout for the response head, across all attempts. It may be shorter or longer
    /// than the budget's deadline. A timeout counts as a failure of the origin only if successful
    /// requests take far less time than `deadline`.
    #[doc(alias = "timeout")]
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Sets the instant by which the response head must arrive, to propagate the deadline of an
    /// upstream caller. `instant` can only shorten the deadline of the budget or of
    /// [`deadline`](Self::deadline). If it has passed, no attempt is made. Both `std` and Tokio
    /// instants are accepted.
    pub fn deadline_at(self, instant: impl Into<Instant>) -> Self {
        Self { deadline_at: Some(Timestamp::from_instant(instant.into())), ..self }
    }

    /// Sets the timeout of each attempt, replacing the budget's `attempt_timeout` or `hedge_after`.
    /// A timeout counts as a failure of the origin only if successful requests take far less time.
    pub fn attempt_timeout(self, timeout: Duration) -> Self {
        Self { attempt_timeout: Some(timeout), ..self }
    }

    /// Sets whether the server may process the request twice, regardless of its method and headers.
    /// A non-repeatable request is still retried if the server provably did not process it.
    #[doc(alias = "idempotent")]
    pub fn repeatable(self, repeatable: bool) -> Self {
        Self { repeatable: Some(repeatable), ..self }
    }

    /// Returns the time from now until `deadline_at`.
    pub(super) fn get_time_to_deadline(&self) -> Option<Duration> {
        self.deadline_at.map(|deadline| deadline - Timestamp::now())
    }
}

/// A request extension in which a client adapter describes data that the layers cannot observe.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ClientHints {
    /// The length in bytes of a body that is carried outside the request.
    pub(super) body_bytes: usize,
    /// True if a pool has replaced the URI, so that the adapter's own copy of it is obsolete.
    pub(super) has_new_uri: bool,
}

impl ClientHints {
    /// Sets `body_bytes`, unless no layer would use it: last-good needs it only for a safe method,
    /// and the deadline is extended only for a large upload.
    #[cfg(feature = "reqwest")]
    pub(super) fn declare_body<B>(request: &mut http::Request<B>, body_bytes: usize) {
        let is_large = body_bytes >= crate::transport::replay::SMALL_CHUNK_BYTES;
        if is_large || (body_bytes > 0 && request.method().is_safe()) {
            request.extensions_mut().insert(Self { body_bytes, has_new_uri: false });
        }
    }
}
