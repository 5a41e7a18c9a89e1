//! A pipeline as a named handle: statics, events, the registry, settings and the state file.

use std::cell::Cell;
use std::sync::LazyLock;

use tower_ballast::registry::Registry;
use tower_ballast::{ErrorKind, Pipeline};

use crate::common::{EventRecorder, three_attempt_budget};
use crate::support::{create_pipeline, fail_attempt};

fn run_failing_call(pipeline: &Pipeline) -> (ErrorKind, u32) {
    let error = pipeline.run_blocking(|| fail_attempt(&Cell::new(0))).unwrap_err();
    (error.kind(), error.attempts())
}

#[test]
fn threads_and_clones_share_the_breaker_of_a_static() {
    static DATABASE: LazyLock<Pipeline> = LazyLock::new(create_pipeline);
    for _ in 0..3 {
        std::thread::spawn(|| run_failing_call(&DATABASE)).join().unwrap();
    }
    assert_eq!(run_failing_call(&DATABASE.clone()), (ErrorKind::CircuitOpen, 0));
}

#[test]
fn set_budget_affects_clones() {
    let pipeline = create_pipeline();
    let clone = pipeline.clone();
    pipeline.set_budget(three_attempt_budget().max_attempts(1).build().unwrap());
    assert_eq!(run_failing_call(&clone).1, 1);
}

#[test]
fn listener_receives_each_retry() {
    let (pipeline, recorder) = (create_pipeline(), EventRecorder::default());
    pipeline.subscribe(recorder.listener());
    run_failing_call(&pipeline);
    assert_eq!(recorder.kind_names().iter().filter(|name| **name == "retrying").count(), 2);
}

#[test]
fn registry_lists_one_breaker_with_the_last_error() {
    let (pipeline, registry) = (create_pipeline(), Registry::new());
    registry.register(&pipeline);
    (0..3).for_each(|_| _ = run_failing_call(&pipeline));
    let breakers = registry.snapshot().breakers;
    assert_eq!((breakers.len(), breakers[0].name.as_str()), (1, "database"));
    assert!(breakers[0].last_error.as_ref().unwrap().contains("ConnectionReset"));
}

#[cfg(feature = "serde")]
#[test]
fn settings_apply_by_name() {
    let (pipeline, registry) = (create_pipeline(), Registry::new());
    registry.register(&pipeline);
    let text = "retry.database.max_attempts = 2\nbreaker.database.failure_threshold = 1";
    tower_ballast::settings::Settings::from_toml(text).unwrap().apply(&registry).unwrap();
    assert_eq!(run_failing_call(&pipeline), (ErrorKind::Exhausted, 2));
    assert_eq!(run_failing_call(&pipeline), (ErrorKind::CircuitOpen, 0));
}

#[cfg(feature = "persist")]
#[test]
fn state_file_restores_an_open_breaker() {
    let directory = tempfile::tempdir().unwrap();
    let run_process = |call_count| {
        let file = tower_ballast::persist::StateFile::open(directory.path().join("state")).unwrap();
        let pipeline = create_pipeline();
        file.keep(&pipeline).unwrap();
        (0..call_count).map(|_| run_failing_call(&pipeline).0).collect::<Vec<_>>()
    };
    assert_eq!(run_process(3)[0], ErrorKind::Exhausted);
    assert_eq!(run_process(1), [ErrorKind::CircuitOpen]);
}
