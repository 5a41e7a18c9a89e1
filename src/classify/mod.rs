//! Assigns a [`Class`](crate::Class) to the result of each call, using the user's hooks.

mod as_response;
mod classifier;
mod layers;

pub use as_response::{AnyResponse, AsResponse};
pub use classifier::Classifier;
pub use layers::TakesClassifier;
pub(crate) use layers::classifier_shorthands;
