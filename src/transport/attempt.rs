//! The extension that marks a retry.

/// An extension on the request and the response of every attempt after the first.
///
/// An earlier attempt may have taken effect although it failed. For example, a 404 with this
/// extension can mean that the first attempt of a DELETE was applied and its response was lost.
///
/// ```
/// use tower_ballast::http::Attempt;
///
/// fn get_attempt_number<B>(response: &http::Response<B>) -> u32 {
///     response.extensions().get::<Attempt>().map_or(1, |attempt| attempt.number)
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The number of the attempt: 2 for the first retry or hedged attempt.
    pub number: u32,
}

impl Attempt {
    /// Inserts the extension, unless `number` is that of a first attempt.
    pub(crate) fn insert_if_retry(extensions: &mut http::Extensions, number: u32) {
        if number > 1 {
            extensions.insert(Self { number });
        }
    }
}
