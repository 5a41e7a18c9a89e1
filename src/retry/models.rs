//! Models for `loom`: the throttle's buckets.

use std::sync::Arc;

use super::throttle::{Bucket, KeyedBuckets, Lookup, Throttle};
use crate::sync::model::{check, race};

const CAPACITY_1: Throttle = Throttle::new(1.0, 1);
const CAPACITY_3: Throttle = Throttle::new(0.5, 3);

#[test]
fn last_token_is_withdrawn_once() {
    check(|| {
        let withdraw = |bucket: &Bucket| bucket.try_withdraw(CAPACITY_1);
        let (first, second) = race(&Arc::default(), withdraw, withdraw);
        assert_ne!(first, second);
    });
}

#[test]
fn concurrent_bucket_updates_are_not_lost() {
    check(|| {
        let bucket = Arc::new(Bucket::default());
        bucket.drain(CAPACITY_3);
        race(
            &bucket,
            |bucket| bucket.deposit(Some(CAPACITY_3)),
            |bucket| (bucket.try_withdraw(CAPACITY_3), bucket.drain(CAPACITY_3)),
        );
        assert_eq!(bucket.get_token_count(CAPACITY_3), 0.5);
    });
}

#[test]
fn concurrent_first_retries_of_a_key_share_one_bucket() {
    check(|| {
        let retry = |buckets: &KeyedBuckets<u8>| {
            let is_allowed = buckets.get(|| 0, Lookup::OrCreate).unwrap().try_withdraw(CAPACITY_1);
            assert!(buckets.get(|| 0, Lookup::IfDepleted).is_some());
            is_allowed
        };
        let (first, second) = race(&Arc::new(KeyedBuckets::new()), retry, retry);
        assert_ne!(first, second);
    });
}
