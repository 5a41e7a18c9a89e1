//! While no key is in trouble, a call is admitted with no look at the table.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

use tower_ballast::{BreakerConfig, CircuitBreakers, Class, Window};

use crate::common::{secs, threshold_3_config};

thread_local!(static HASHED: Cell<bool> = const { Cell::new(false) });

#[derive(Clone, Debug, PartialEq, Eq)]
struct Shard(u8);

impl Hash for Shard {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        HASHED.set(true);
        self.0.hash(hasher);
    }
}

fn record(shards: &CircuitBreakers<Shard>, key: u8, class: Class) {
    shards.try_acquire(Shard(key)).unwrap().record(class);
}

fn admission_hashes_key(shards: &CircuitBreakers<Shard>, key: u8) -> bool {
    HASHED.set(false);
    let _permit = shards.try_acquire(Shard(key)).unwrap();
    HASHED.get()
}

#[test]
fn keys_are_looked_up_only_while_one_has_a_streak() {
    for config in [BreakerConfig::default(), BreakerConfig::network()] {
        let shards = CircuitBreakers::new("shards", config);
        record(&shards, 1, Class::Transient);
        assert!(admission_hashes_key(&shards, 1));
        record(&shards, 1, Class::Success);
        assert!(!admission_hashes_key(&shards, 1));
    }
}

#[test]
fn a_key_that_was_forgotten_in_its_streak_causes_no_more_lookups() {
    let shards = CircuitBreakers::with_capacity("shards", BreakerConfig::default(), 1).unwrap();
    record(&shards, 1, Class::Transient);
    record(&shards, 2, Class::Transient);
    record(&shards, 2, Class::Success);
    assert!(!admission_hashes_key(&shards, 2));
}

#[test]
fn under_a_rate_rule_keys_are_looked_up_only_while_one_is_open() {
    let (config, ten) = (threshold_3_config(), Window::Calls(10));
    for config in [config.failure_rate(0.5, ten, 10), config.slow_call_rate(secs(9), 0.5, ten, 10)]
    {
        let shards = CircuitBreakers::new("shards", config.build().unwrap());
        record(&shards, 1, Class::Transient);
        assert!(!admission_hashes_key(&shards, 1));
        shards.force_open(&Shard(2));
        assert!(admission_hashes_key(&shards, 1));
    }
}
