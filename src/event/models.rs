//! Models for `loom`: the counts behind the metrics.

#![cfg(feature = "metrics")]

use std::sync::Arc;

use super::counts::{Count, Counts};
use crate::sync::model::{check, race};

#[test]
fn each_call_is_taken_once() {
    check(|| {
        let counts = Arc::new(Counts::default());
        counts.start();
        let add = |counts: &Counts| counts.add(Count::Success);
        let ((), early) =
            race(&counts, add, move |counts| (add(counts), counts.take(Count::Success)).1);
        assert_eq!(early + counts.take(Count::Success), 2);
    });
}
