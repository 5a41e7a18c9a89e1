//! Users' code that panics, or calls back into the layer that runs it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use tokio::time::advance;
use tower::Layer;
use tower_ballast::testing::{Fault, Script, Step};
use tower_ballast::*;

use crate::support::*;

/// A function that panics the first time only.
fn panics_once() -> impl Fn() + Send + Sync {
    let done = AtomicBool::new(false);
    move || assert!(done.swap(true, Relaxed), "hook panics")
}

/// Runs `test` in paused time on its own thread, because a thread stuck on a lock fires no timer.
fn assert_no_deadlock(test: impl Future<Output = ()> + Send + 'static) {
    let (done, finished) = mpsc::channel();
    std::thread::spawn(move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(test);
        done.send(())
    });
    finished.recv_timeout(30 * SECOND).expect("the test ends without deadlock or panic");
}

#[tokio::test(start_paused = true)]
async fn every_layer_works_after_its_classifier_panicked() {
    for kind in Kind::ALL {
        let hook = panics_once();
        let classifier = Classifier::new().error(move |_: &Fault| {
            hook();
            Class::Transient
        });
        let script = Script::new([Step::fail(), Step::ok(1)]);
        let service = kind.wrap_with_classifier(classifier, box_test_service(script));
        let unwound = does_panic(call(&service)).await;
        assert_eq!(unwound, !matches!(kind, Kind::Policy), "{kind:?}");
        assert_eq!(call(&service).await.unwrap(), 1, "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_classifier_that_panics_on_a_probe_does_not_keep_the_slot() {
    let (breaker, hook) = (create_open_breaker(), panics_once());
    let layer = CircuitBreakerLayer::new(breaker.clone()).classify_response(move |_: &u32| {
        hook();
        Class::Success
    });
    let service = layer.layer(repeat_step(Step::ok(1)));
    advance(10 * SECOND).await;
    assert!(does_panic(call(&service)).await);
    advance(10 * SECOND).await;
    call(&service).await.unwrap();
    assert_eq!(breaker.state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn every_layer_works_after_its_request_hook_panicked() {
    let key = || {
        let hook = panics_once();
        move |(): &()| hook()
    };
    let (script, copy) = (repeat_step(Step::ok(1)), key());
    let shards = CircuitBreakers::new("shards", create_breaker_config());
    let remembering = LastGoodLayer::keyed(key()).layer(script.clone());
    for service in [
        box_test_service(CircuitBreakerLayer::keyed(shards, key()).layer(script.clone())),
        box_test_service(tower::ServiceExt::map_response(remembering, Served::into_inner)),
        box_test_service(
            create_retry_layer().clone_request(move |unit| Some(unit).map(&copy)).layer(script),
        ),
    ] {
        assert!(does_panic(call(&service)).await);
        assert_eq!(call(&service).await.unwrap(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_works_after_its_weigher_panicked() {
    let hook = panics_once();
    let layer = create_last_good_layer().max_weight(1, move |(), _| {
        hook();
        1
    });
    let service = layer.layer(Script::new([Step::ok(1), Step::ok(2), Step::fail()]));
    assert!(does_panic(call(&service)).await);
    call(&service).await.unwrap();
    assert_eq!(call(&service).await.unwrap().into_inner(), 2);
}

#[tokio::test(start_paused = true)]
async fn listeners_that_panic_affect_neither_the_call_nor_other_listeners() {
    let (remember, handler, breaker, retry) = (
        create_last_good_layer(),
        create_handler(FailurePolicy::Ignore),
        create_breaker(),
        create_retry_layer(),
    );
    let event_names = Arc::new(std::sync::Mutex::new(std::collections::BTreeSet::new()));
    macro_rules! listen {
        ($($source:ident),+) => {$(
            let listener_names = event_names.clone();
            $source.subscribe(|_| panic!("listener panics"));
            $source.subscribe(move |event| {
                listener_names.lock().unwrap().insert(event.name.to_owned());
            });
        )+};
    }
    listen!(remember, handler, breaker, retry);
    let layers =
        (remember, FailurePolicyLayer::new(handler), CircuitBreakerLayer::new(breaker), retry);
    let service = layers.layer(Script::new([Step::ok(1), Step::fail()]));
    for _ in 0..5 {
        assert_eq!(call(&service).await.unwrap().into_inner(), 1);
    }
    assert!(event_names.lock().unwrap().iter().eq(["camera", "last_good", "prices", "retry"]));
}

#[test]
fn any_hook_may_use_any_handle_of_its_stack() {
    assert_no_deadlock(async {
        let (shards, retry) =
            (CircuitBreakers::new("shards", create_breaker_config()), create_retry_layer());
        let (handler, store) =
            (create_handler(FailurePolicy::restart(1, MS)), LastGoodStore::new(4));
        let runs = Arc::new(AtomicUsize::new(0));
        let handles = (shards.clone(), handler.clone(), store.clone(), retry.clone(), runs.clone());
        let reenter = Arc::new(move |hook: u32| {
            let (shards, handler, store, retry, runs) = &handles;
            shards.set_config(create_breaker_config());
            drop((shards.snapshots(), shards.try_acquire(())));
            handler.set_policy(FailurePolicy::restart(1, MS)).unwrap();
            handler.subscribe(|_| ());
            store.forget(&());
            retry.set_budget(RetryBudget::default());
            runs.fetch_or(1 << hook, Relaxed);
        });
        macro_rules! hook {
            ($number:literal, $($type:ty)? => $result:expr) => {{
                let reenter = reenter.clone();
                move |$(_: $type)?| {
                    reenter($number);
                    $result
                }
            }};
        }
        let remember = LastGoodLayer::keyed(hook!(0, &() => ())).store(store);
        remember.subscribe(hook!(1, &Event<'_> => ()));
        handler.subscribe(hook!(2, &Event<'_> => ()));
        shards.subscribe(hook!(3, &Event<'_> => ()));
        retry.subscribe(hook!(4, &Event<'_> => ()));
        let handler = handler.on_restart(hook!(5, => async { Ok(()) }));
        let classifier = Classifier::new()
            .error(hook!(6, &Fault => Class::Transient))
            .response(hook!(7, &u32 => Class::Success));
        let layers = classifier.layers((
            remember.or_else(hook!(8, &() => 9)),
            FailurePolicyLayer::new(handler.on_safe_state(hook!(9, => ()))),
            CircuitBreakerLayer::keyed(shards.clone(), hook!(10, &() => ())),
            retry,
        ));
        let service = layers.layer(Script::new([Step::ok(1), Step::fail()]));

        assert_eq!(call(&service).await.unwrap().into_inner(), 1);
        assert_eq!(call(&service).await.unwrap().into_inner(), 9);
        advance(MS).await;
        assert_eq!(call(&service).await.unwrap_err().kind(), ErrorKind::Stopped);
        shards.try_acquire(()).unwrap().record(Class::Transient);
        assert_eq!(runs.load(Relaxed), (1 << 11) - 1, "every hook ran");
    });
}
