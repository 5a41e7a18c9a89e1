//! Random overlapping calls, compared with a plain model of the rules.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, advance};
use tower_ballast::LastGoodStore;
use tower_ballast::testing::Step;

use crate::common::ms;
use crate::support::{CallSummary, FAILED, Fixture, create_layer, declined};

const KEYS: u32 = 4;

#[derive(Clone, Copy)]
enum OutcomeKind {
    Success,
    Refusal,
    Failure,
}

/// For each key, the word of the newest call that has had one. A call's value is its number.
#[derive(Default)]
struct Model([(u64, Option<Instant>); KEYS as usize]);

impl Model {
    fn end(
        &mut self,
        key: u32,
        call: u64,
        outcome_kind: OutcomeKind,
        ttl: Duration,
    ) -> CallSummary {
        let (newest, stored_at) = &mut self.0[key as usize];
        let (word, answer) = match (outcome_kind, *stored_at) {
            (OutcomeKind::Success, _) => (Some(Instant::now()), CallSummary::Fresh(call)),
            (OutcomeKind::Refusal, _) => (None, FAILED),
            (OutcomeKind::Failure, Some(at)) if at.elapsed() < ttl => {
                return CallSummary::Stale(*newest, at.elapsed());
            }
            (OutcomeKind::Failure, _) => return FAILED,
        };
        if call > *newest {
            (*newest, *stored_at) = (call, word);
        }
        answer
    }

    fn len(&self) -> usize {
        self.0.iter().filter(|(_, stored_at)| stored_at.is_some()).count()
    }
}

#[tokio::test(start_paused = true)]
async fn overlapping_calls_follow_the_model() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let (ttl, store) = (ms(rng.u64(1..30)), LastGoodStore::new(KEYS as usize));
        let fixture = Fixture::new(&create_layer().ttl(ttl).store(store.clone()));
        let (mut model, mut under_way) = (Model::default(), Vec::new());
        for number in 1..=500 {
            let key = rng.u32(..KEYS);
            match rng.u8(..20) {
                0 => {
                    store.forget(&key);
                    model.0[key as usize] = (number, None);
                }
                1 if rng.bool() => {
                    store.clear();
                    model.0.fill((number, None));
                }
                1..4 => advance(ms(rng.u64(..5))).await,
                4..12 => {
                    let (outcome_kind, step) = match rng.u8(..5) {
                        0 => (OutcomeKind::Refusal, declined()),
                        1 | 2 => (OutcomeKind::Success, Step::ok(number)),
                        _ => (OutcomeKind::Failure, Step::fail()),
                    };
                    under_way.push((key, number, outcome_kind, fixture.start_call(key, step)));
                }
                _ if under_way.is_empty() => {}
                _ => {
                    let (key, call, outcome_kind, future) =
                        under_way.swap_remove(rng.usize(..under_way.len()));
                    let expected = model.end(key, call, outcome_kind, ttl);
                    assert_eq!(
                        CallSummary::from(future.await),
                        expected,
                        "seed {seed}, call {call}"
                    );
                }
            }
            assert_eq!(store.len(), model.len(), "seed {seed}, step {number}");
        }
    }
}
