//! Classifies and describes the caller's errors, whose type the layers do not know.

use std::any::{Any, type_name};
use std::error::Error as StdError;
use std::fmt::Debug;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::nested::{capture_state, find_nested_state};
use crate::classify::Classifier;
use crate::error::class::{Class, Verdict};
use crate::error::redact::Redacted;
use crate::error::text::truncate_text;
use crate::error::{BoxError, Error, chain};

/// Downcasts a value to one concrete error type, and returns it as a standard error.
pub(super) type ErrorCast = fn(&dyn Any) -> Option<&(dyn StdError + 'static)>;
type ExactHook = Arc<dyn Fn(&dyn Any) -> Option<Verdict> + Send + Sync>;

/// The error types whose source chain is accessible without a hook that names them.
const BUILT_IN_CASTS: [ErrorCast; 5] = [
    |error| Some(&**error.downcast_ref::<anyhow::Error>()?),
    |error| Some(&**error.downcast_ref::<BoxError>()?),
    |error| Some(&**error.downcast_ref::<Box<dyn StdError>>()?),
    cast_to::<io::Error>,
    cast_to::<Error>,
];

fn cast_to<E: StdError + 'static>(error: &dyn Any) -> Option<&(dyn StdError + 'static)> {
    Some(error.downcast_ref::<E>()?)
}

#[derive(Clone, Default)]
pub(super) struct Hooks {
    exact: Vec<ExactHook>,
    in_chain: Classifier,
    casts: Vec<ErrorCast>,
    has_logged_mismatch: Arc<AtomicBool>,
}

impl Hooks {
    pub(super) fn add_exact<E: 'static>(
        &mut self,
        hook: impl Fn(&E) -> Verdict + Send + Sync + 'static,
    ) {
        self.exact.push(Arc::new(move |error| error.downcast_ref().map(&hook)));
    }

    pub(super) fn add_in_chain<E: StdError + 'static>(
        &mut self,
        hook: impl Fn(&E) -> Verdict + Send + Sync + 'static,
    ) {
        self.in_chain = std::mem::take(&mut self.in_chain).error(hook);
        self.casts.push(cast_to::<E>);
    }

    /// Returns the function that converts `error` to a standard error, if one is known.
    pub(super) fn find_cast(&self, error: &dyn Any) -> Option<ErrorCast> {
        BUILT_IN_CASTS.iter().chain(&self.casts).copied().find(|cast| cast(error).is_some())
    }

    /// Returns an `Error` with the class and the text of `error`, for the layers to process.
    #[cold]
    pub(super) fn convert_error<E: Debug + 'static>(
        &self,
        error: &E,
        pipeline_name: &str,
    ) -> Error {
        let standard = self.find_cast(error).and_then(|cast| cast(error));
        let causes = || standard.into_iter().flat_map(chain);
        let (text, nested) = match standard {
            Some(standard) => {
                let mut messages: Vec<_> = causes().map(ToString::to_string).collect();
                // An `io::Error` has the same text as the error that it wraps.
                messages.dedup();
                (messages.join(": "), find_nested_state(standard))
            }
            None => capture_state(|| format!("{error:?}")),
        };
        let text = truncate_text(&Redacted(text).to_string());
        let mut converted = Error::from_text(text, nested.as_ref());
        // A rejection by an inner breaker or limiter says nothing about this pipeline's dependency,
        // so a catch-all hook must not turn it into a failure.
        if nested.is_some_and(|nested| nested.class() == Class::Ignored) {
            return converted;
        }
        let exact = self.exact.iter().find_map(|hook| hook(error));
        let verdict =
            exact.or_else(|| causes().find_map(|cause| self.in_chain.run_error_hooks(cause)));
        match verdict {
            Some(verdict) => converted.set_class(verdict),
            None if !self.exact.is_empty() && !self.has_logged_mismatch.swap(true, Relaxed) => {
                tracing::warn!(target: "tower_ballast", name = pipeline_name, error_type = type_name::<E>(), "no `classify` hook takes this error type; use `classify_error` to search a source chain");
            }
            None => {}
        }
        converted
    }
}
