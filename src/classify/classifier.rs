//! The user's hooks that determine which results are failures.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use super::as_response::{AnyResponse, AsResponse};
use crate::error::Error;
use crate::error::class::{Class, Verdict};

type ErrorHook = Arc<dyn Fn(&(dyn StdError + 'static)) -> Option<Verdict> + Send + Sync>;
type ResponseHook<R> = Arc<dyn Fn(&R) -> Verdict + Send + Sync>;

/// Assigns a [`Class`] to the result of each call. `R` is the parameter type of the response hook,
/// or [`AnyResponse`] if there is none.
///
/// Without hooks, a response is `Success` and an error is `Transient`.
///
/// An error stores its class for the outer layers, so only the innermost layer needs an error hook.
/// A response cannot store a class, so **each layer needs the response hook**.
/// [`layers`](Self::layers) sets the hooks on a whole stack.
///
/// ```
/// use std::io;
/// use tower::ServiceBuilder;
/// use tower_ballast::{BreakerConfig, CircuitBreaker, CircuitBreakerLayer, Class, Classifier};
/// use tower_ballast::{LastGoodLayer, RetryBudget, RetryBudgetLayer};
///
/// let classifier = Classifier::new()
///     .error(|error: &io::Error| match error.kind() {
///         io::ErrorKind::NotFound => Class::Declined,
///         _ => Class::Transient,
///     })
///     .response(|text: &String| if text.is_empty() { Class::Transient } else { Class::Success });
///
/// let files = ServiceBuilder::new()
///     .layer(classifier.layers((
///         LastGoodLayer::keyed(|path: &String| path.clone()),
///         CircuitBreakerLayer::new(CircuitBreaker::new("files", BreakerConfig::network())),
///         RetryBudgetLayer::new(RetryBudget::network()),
///     )))
///     .service_fn(|path: String| tokio::fs::read_to_string(path));
/// ```
pub struct Classifier<R: ?Sized = AnyResponse> {
    error_hooks: Vec<ErrorHook>,
    response_hook: Option<ResponseHook<R>>,
}

impl Classifier {
    /// Creates a classifier with no hooks.
    pub fn new() -> Self {
        Self::default()
    }
}

impl<R: ?Sized> Classifier<R> {
    /// Adds a hook that classifies errors of type `E` anywhere in the source chain.
    ///
    /// Call this method once for each error type. If several hooks match, the outermost matching
    /// error in the source chain determines the class.
    #[must_use]
    pub fn error<E, V>(self, hook: impl Fn(&E) -> V + Send + Sync + 'static) -> Self
    where
        E: StdError + 'static,
        V: Into<Verdict>,
    {
        self.any_error(move |error| error.downcast_ref().map(&hook))
    }

    /// Adds a hook for errors whose type cannot be named, such as boxed strings. `hook` is called
    /// with each error in the source chain until it returns `Some`.
    #[must_use]
    pub fn any_error<V: Into<Verdict>>(
        mut self,
        hook: impl Fn(&(dyn StdError + 'static)) -> Option<V> + Send + Sync + 'static,
    ) -> Self {
        self.error_hooks.push(Arc::new(move |error| hook(error).map(Into::into)));
        self
    }

    /// Sets the hook that classifies responses, replacing any previous response hook.
    ///
    /// A response that is classified as a failure is retried and counted like an error. The caller
    /// still receives that response if no retry or fallback replaces it.
    #[must_use]
    pub fn response<T: ?Sized, V: Into<Verdict>>(
        self,
        hook: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Classifier<T> {
        let hook: ResponseHook<T> = Arc::new(move |response| hook(response).into());
        Classifier { error_hooks: self.error_hooks, response_hook: Some(hook) }
    }

    /// Classifies `result`. The verdict on an error is also stored in the error.
    pub(crate) fn classify_result<Res>(&self, result: &mut Result<Res, Error>) -> Verdict
    where
        R: AsResponse<Res>,
    {
        match result {
            Ok(response) => self.classify_response_value(response),
            Err(error) => self.classify_error_value(error),
        }
    }

    /// Classifies `error` and returns it. Passing the error by reference would force the caller's
    /// `Result` out of registers and onto the stack, on the success path too.
    #[inline(never)]
    pub(crate) fn classify_owned_error(&self, mut error: Error) -> Error {
        self.classify_error_value(&mut error);
        error
    }

    /// Returns the verdict of the response hook, or `Success` if there is no hook.
    #[inline]
    pub(crate) fn classify_response_value<Res>(&self, response: &Res) -> Verdict
    where
        R: AsResponse<Res>,
    {
        match (R::as_response(response), &self.response_hook) {
            (Some(response), Some(hook)) => hook(response),
            _ => Class::Success.into(),
        }
    }

    /// Runs the error hooks unless `error` is already classified, and returns its verdict.
    pub(crate) fn classify_error_value(&self, error: &mut Error) -> Verdict {
        if !self.error_hooks.is_empty() {
            error.classify(|cause| self.run_error_hooks(cause));
        }
        error.verdict()
    }

    /// Returns the first verdict of an error hook on `error` itself, ignoring its sources.
    pub(crate) fn run_error_hooks(&self, error: &(dyn StdError + 'static)) -> Option<Verdict> {
        self.error_hooks.iter().find_map(|hook| hook(error))
    }

    /// Returns an equivalent classifier whose response hook takes exactly `Res`.
    pub(crate) fn for_response<Res>(&self) -> Classifier<Res>
    where
        R: AsResponse<Res> + 'static,
    {
        let response_hook = self.response_hook.clone().map(|hook| -> ResponseHook<Res> {
            Arc::new(move |response| R::as_response(response).map_or(Class::Success.into(), &*hook))
        });
        Classifier { error_hooks: self.error_hooks.clone(), response_hook }
    }
}

impl<R: ?Sized> Default for Classifier<R> {
    fn default() -> Self {
        Self { error_hooks: Vec::new(), response_hook: None }
    }
}

impl<R: ?Sized> Clone for Classifier<R> {
    fn clone(&self) -> Self {
        Self { error_hooks: self.error_hooks.clone(), response_hook: self.response_hook.clone() }
    }
}

impl<R: ?Sized> fmt::Debug for Classifier<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Classifier")
            .field("error_hooks", &self.error_hooks.len())
            .field("response_hook", &self.response_hook.is_some())
            .finish()
    }
}
