//! Keyed breakers across a restart.

use std::net::SocketAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tower_ballast::CircuitState::{Closed, HalfOpen, Open};
use tower_ballast::{CircuitBreakers, Key};

use crate::support::*;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Shard {
    zone: String,
    number: u8,
}

#[track_caller]
fn assert_key_restored<K: Key + Serialize + DeserializeOwned>(tripped: K, forced: K, well: K) {
    let storage = TempStateFile::new();
    let hosts = storage.restore(create_keyed_breakers());
    trip_key(&hosts, tripped.clone());
    hosts.force_open(&forced);
    trip_key(&hosts, well.clone());
    hosts.reset(&well);
    drop(hosts);

    let hosts = storage.restore(create_keyed_breakers());
    assert_eq!([&tripped, &forced, &well].map(|key| hosts.state(key)), [Open, Open, Closed]);
    assert_approx_eq(hosts.snapshot(&tripped).retry_after, HOUR);
    assert_eq!((hosts.snapshot(&forced).retry_after, hosts.len()), (None, 2));
}

#[test]
fn each_key_has_its_own_state_whatever_its_type() {
    let address = |text: &str| text.parse::<SocketAddr>().unwrap();
    let shard = |number| Shard { zone: "eu".into(), number };
    assert_key_restored(String::new(), "null".into(), "\"\"".into());
    assert_key_restored("línea\n\0\"\\".to_owned(), "🦀".into(), " ".into());
    assert_key_restored(u64::MAX, 0, 1);
    assert_key_restored(None, Some(-1), Some(1));
    assert_key_restored((1, 'a'), (1, 'b'), (2, 'a'));
    assert_key_restored(address("127.0.0.1:1"), address("[::1]:1"), address("127.0.0.1:2"));
    assert_key_restored(shard(1), shard(2), shard(3));
}

#[track_caller]
fn assert_key_omitted<K: Key + Serialize + DeserializeOwned>(odd: K, plain: K) {
    let storage = TempStateFile::new();
    let hosts = storage.restore(create_keyed_breakers());
    hosts.force_open(&odd);
    hosts.force_open(&plain);
    assert_eq!(hosts.state(&odd), Open);
    drop(hosts);
    let hosts = storage.restore(create_keyed_breakers());
    assert_eq!((hosts.state(&plain), hosts.len()), (Open, 1));
}

#[test]
fn a_key_that_cannot_be_read_back_does_not_affect_other_keys() {
    assert_key_omitted("x".repeat(5000), "x".into());
    assert_key_omitted(Some(None), Some(Some(1)));
    for depth in [125, 127, 200] {
        assert_key_omitted((0..depth).fold(json!(1), |inner, _| json!([inner])), json!([1]));
    }
}

#[test]
fn a_reset_lasts_when_the_type_of_the_keys_has_gained_a_field() {
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    struct Replica {
        zone: String,
        number: u8,
        copy: Option<u8>,
    }

    let (storage, key) =
        (TempStateFile::new(), Replica { zone: "eu".into(), number: 1, copy: None });
    storage.restore(create_keyed_breakers()).force_open(&Shard { zone: "eu".into(), number: 1 });
    let hosts = storage.restore(create_keyed_breakers());
    assert_eq!(hosts.state(&key), Open);
    hosts.reset(&key);
    drop(hosts);
    assert_eq!(storage.restore(create_keyed_breakers()).state(&key), Closed);
}

#[test]
fn keys_of_another_type_wait_for_a_rollback() {
    let storage = TempStateFile::new();
    storage.restore(create_keyed_breakers()).force_open(&"a".to_owned());
    let numbered = storage.restore(create_keyed_breakers());
    numbered.force_open(&1);
    assert_eq!(numbered.len(), 1);
    drop(numbered);
    assert_eq!(storage.restore(create_keyed_breakers()).state(&"a".to_owned()), Open);
}

#[test]
fn a_smaller_table_takes_every_manual_hold_and_no_more_trips_than_fit() {
    let storage = TempStateFile::new();
    let hosts = storage.restore(create_keyed_breakers());
    (0..5).for_each(|key| trip_key(&hosts, key));
    (5..9).for_each(|key| hosts.force_open(&key));
    drop(hosts);
    let small = CircuitBreakers::with_capacity("hosts", hour_cooldown_config().build().unwrap(), 2)
        .unwrap();
    let small = storage.restore(small);
    assert!((5..9).all(|key| small.state(&key) == Open) && small.len() <= 6);
}

#[test]
fn a_key_that_is_out_of_use_lapses_however_often_the_process_starts() {
    let storage = TempStateFile::new();
    let hosts = storage.restore(create_keyed_breakers());
    trip_key(&hosts, 1);
    hosts.force_open(&2);
    drop(hosts);
    for (minutes, state) in [(70, HalfOpen), (25, HalfOpen), (30, Closed)] {
        storage.advance_clock(minutes * 60_000);
        let hosts = storage.restore(create_keyed_breakers());
        assert_eq!([1, 2].map(|key| hosts.state(&key)), [state, Open]);
    }
}

#[test]
fn a_full_table_is_restored() {
    let storage = TempStateFile::new();
    let hosts = storage.restore(create_keyed_breakers());
    (0..10_000).for_each(|key| trip_key(&hosts, key));
    drop(hosts);
    let hosts = storage.restore(create_keyed_breakers());
    assert!((0..10_000).all(|key| hosts.state(&key) == Open));
}
