//! Matches the parameter type of a response hook to the response type of a service.

/// The response type of a [`Classifier`](crate::Classifier) that has no response hook. Such a
/// classifier is compatible with every service.
#[derive(Debug)]
// This type is unsized, so no response can have it and the `AsResponse` impls cannot overlap.
pub struct AnyResponse(#[expect(dead_code)] [()]);

/// Implemented if a response hook that takes `&Self` can classify a response of type `Res`.
#[diagnostic::on_unimplemented(
    message = "the response hook takes `&{Self}`, but the service returns `{Res}`",
    note = "give `Classifier::response` a closure over the service's response type"
)]
#[allow(unnameable_types, reason = "the trait is sealed")]
pub trait AsResponse<Res> {
    /// Returns the part of `response` to pass to the hook, or `None` to skip the hook.
    fn as_response(response: &Res) -> Option<&Self>;
}

impl<Res> AsResponse<Res> for Res {
    #[inline]
    fn as_response(response: &Res) -> Option<&Self> {
        Some(response)
    }
}

impl<Res> AsResponse<Res> for AnyResponse {
    #[inline]
    fn as_response(_: &Res) -> Option<&Self> {
        None
    }
}
