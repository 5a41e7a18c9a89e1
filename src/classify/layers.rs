//! Sets a classifier on one or more layers.

use super::classifier::Classifier;

impl<R: ?Sized> Classifier<R> {
    /// Sets this classifier on each layer in the tuple `layers`, replacing their hooks. The tuple
    /// lists the outermost layer first, and the result is itself a layer.
    pub fn layers<L: TakesClassifier<R>>(&self, layers: L) -> L::Output {
        layers.take_classifier(self)
    }
}

/// A layer, or a tuple of layers, that [`Classifier::layers`] accepts.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not take this classifier",
    note = "`Classifier::layers` takes a tuple of two to six tower-ballast layers"
)]
#[allow(unnameable_types, reason = "the trait is sealed")]
pub trait TakesClassifier<R: ?Sized> {
    /// The type of the layers after the classifier is set.
    type Output;

    /// Replaces the classifier of each layer.
    fn take_classifier(self, classifier: &Classifier<R>) -> Self::Output;
}

macro_rules! impl_takes_classifier_for_tuple {
    ($($layer:ident $index:tt),+) => {
        impl<R: ?Sized, $($layer: TakesClassifier<R>),+> TakesClassifier<R> for ($($layer,)+) {
            type Output = ($($layer::Output,)+);

            fn take_classifier(self, classifier: &Classifier<R>) -> Self::Output {
                ($(self.$index.take_classifier(classifier),)+)
            }
        }
    };
}

impl_takes_classifier_for_tuple!(A 0, B 1);
impl_takes_classifier_for_tuple!(A 0, B 1, C 2);
impl_takes_classifier_for_tuple!(A 0, B 1, C 2, D 3);
impl_takes_classifier_for_tuple!(A 0, B 1, C 2, D 3, E 4);
impl_takes_classifier_for_tuple!(A 0, B 1, C 2, D 3, E 4, F 5);

/// Defines the methods `classify_error` and `classify_response` for a `$layer<R, $other>` that has
/// a `setup.classifier` field and a `classifier` method.
macro_rules! classifier_shorthands {
    ($layer:ident, $other:ident) => {
        /// Shorthand for [`Classifier::error`].
        #[must_use]
        pub fn classify_error<E: std::error::Error + 'static, V: Into<crate::Verdict>>(
            self,
            hook: impl Fn(&E) -> V + Send + Sync + 'static,
        ) -> Self {
            let classifier = self.setup.classifier.clone().error(hook);
            self.classifier(classifier)
        }

        /// Shorthand for [`Classifier::response`]. The other layers of the stack need the hook too.
        #[must_use]
        pub fn classify_response<T, V: Into<crate::Verdict>>(
            self,
            hook: impl Fn(&T) -> V + Send + Sync + 'static,
        ) -> $layer<T, $other> {
            let classifier = self.setup.classifier.clone().response(hook);
            self.classifier(classifier)
        }
    };
}
pub(crate) use classifier_shorthands;
