//! `Pipeline` beside `backon` with `failsafe` and a timeout.
//!
//! Each protects the same closure. Both are borrowed, as they are from a `static`.

use backon::{ExponentialBuilder, Retryable};
use failsafe::futures::CircuitBreaker;
use tower::{Service, service_fn};
use tower_ballast::{Class, Pipeline};

use super::peer::TIMEOUT;
use super::{BALLAST, BARE};
use crate::cases::Case;
use crate::harness::Candidate;
use crate::leaf::{Leaf, LeafError};
use crate::mix;

pub fn create_case() -> Case {
    let ballast = Candidate::new(BALLAST, |leaf: Leaf| {
        let pipeline = Pipeline::new("bench").classify(|_: &LeafError| Class::Transient);
        let pipeline: &Pipeline = Box::leak(Box::new(pipeline));
        service_fn(move |request| pipeline.run(move || { leaf }.call(request)))
    });
    let peer = Candidate::new("backon, failsafe, timeout", |leaf: Leaf| {
        let machine: &mix::Machine = Box::leak(Box::new(mix::create_machine()));
        service_fn(move |request| {
            let attempts = (move || { leaf }.call(request)).retry(ExponentialBuilder::default());
            machine.call(async move {
                tokio::time::timeout(TIMEOUT, attempts).await.unwrap_or(Err(LeafError))
            })
        })
    });
    ("pipeline".into(), vec![ballast, peer, Candidate::new(BARE, |leaf| leaf)])
}
