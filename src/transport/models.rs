//! `loom` models of the byte budget and of the exclusive reader of an upload.

use std::sync::Arc;

use super::byte_budget::ByteBudget;
use super::upload::Upload;
use crate::sync::model::{check, race};

fn has_free_bytes(budget: &ByteBudget, bytes: usize) -> bool {
    let mut lease = budget.lease();
    lease.try_grow(bytes) && !lease.try_grow(1)
}

#[test]
fn the_last_bytes_are_leased_once() {
    check(|| {
        let take = |budget: &ByteBudget| {
            let mut lease = budget.lease();
            lease.try_grow(6).then_some(lease)
        };
        let (first, second) = race(&Arc::new(ByteBudget::new(10)), take, take);
        assert_ne!(first.is_some(), second.is_some());
    });
}

#[test]
fn dropped_leases_release_all_bytes() {
    check(|| {
        let budget = Arc::new(ByteBudget::new(10));
        race(&budget, |budget| budget.lease().try_grow(6), |budget| budget.lease().try_grow(3));
        assert!(has_free_bytes(&budget, 10));
    });
}

#[test]
fn two_attempts_agree_on_which_may_read() {
    check(|| {
        let claim = |upload: &Upload, attempt| {
            (upload.set_exclusive_reader(attempt), upload.exclusive_reader()).1
        };
        let (first, second) =
            race(&Arc::default(), move |upload| claim(upload, 1), move |upload| claim(upload, 2));
        assert!(first.is_some() && first == second);
    });
}

#[test]
fn a_losing_attempt_is_not_attributed_to_the_server() {
    check(|| {
        let assert_attributed = |upload: &Upload| {
            assert!(upload.exclusive_reader().is_none() || upload.is_blocked_on_caller())
        };
        race(&Arc::default(), |upload: &Upload| upload.declare_winner(1), assert_attributed);
    });
}
