//! The records of the black box, and their memory usage and log volume.

use std::cell::Cell;

use tower_ballast::cycle::{BlackBoxEvent, Scheduler, Severity, node_fn};
use tower_ballast::{Class, Classifier, FailurePolicy, Tier};

use crate::common::{assert_contains_all, secs};
use crate::support::{Fixture, node};

#[tokio::test(start_paused = true)]
async fn a_panic_is_one_anomaly_with_its_name_message_severity_and_tick() {
    assert!(Scheduler::new().get_blackbox().is_none());
    let mut fixture = Fixture::with_policy(node("cam", "SSSSSSPS"), FailurePolicy::Ignore);
    fixture.run_ticks(9).await;
    let [anomaly] = &fixture.get_blackbox().unwrap().anomalies()[..] else { panic!("not one") };
    let BlackBoxEvent::NodeError { name, error, severity } = &anomaly.event else {
        panic!("{anomaly:?}")
    };
    assert_eq!((&**name, *severity, anomaly.tick_id), ("cam", Severity::Error, 7));
    assert_contains_all(error, &["boom"]);
}

#[tokio::test(start_paused = true)]
async fn transitions_and_stops_are_recorded_with_their_ticks() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "FFS")).tier(Tier::Safety).done().unwrap();
    fixture.add_scripted(node("motor", "F")).failure_policy(FailurePolicy::Fatal).done().unwrap();
    fixture.run_to_fatal_stop(secs(60)).await;
    let change =
        |change: &str| BlackBoxEvent::Transition { name: "guard".into(), change: change.into() };
    let records = fixture
        .get_blackbox()
        .unwrap()
        .records()
        .filter(|record| !matches!(record.event, BlackBoxEvent::NodeError { .. }));
    assert_eq!(
        records.map(|record| (record.tick_id, record.event.clone())).collect::<Vec<_>>(),
        [
            (2, change("opened")),
            (2, BlackBoxEvent::EmergencyBegan { open_safety_circuits: vec!["guard".into()] }),
            (3, change("probing")),
            (5, change("closed")),
            (5, BlackBoxEvent::EmergencyEnded),
            (6, BlackBoxEvent::FatalStop { name: "motor".into() }),
            (6, BlackBoxEvent::Shutdown),
        ]
    );
}

#[test]
fn its_real_memory_stays_within_its_size_and_it_counts_what_it_drops() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    for letters in [1, 300, 5_000] {
        let mut fixture = Fixture::new();
        fixture
            .add(node_fn("cam", move |tick| {
                Err(format!("{} {}", tick.id(), "€".repeat(letters)).into())
            }))
            .done()
            .unwrap();
        runtime.block_on(fixture.run_ticks(1));
        let heap = allocation_counter::measure(|| drop(runtime.block_on(fixture.run_ticks(9_999))));
        // The allocator keeps 8 bytes before each block, and rounds up to 16.
        let real = heap.bytes_current + 23 * heap.count_current;
        assert!((800_000..=1_000_000).contains(&real), "{real} bytes");
        let blackbox = fixture.get_blackbox().unwrap();
        assert_eq!(blackbox.dropped() + blackbox.records().count() as u64, 10_000);
        assert_eq!(blackbox.records().next().unwrap().tick_id, blackbox.dropped() + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_hour_of_failures_takes_few_log_lines() {
    thread_local!(static LINES: Cell<u32> = const { Cell::new(0) });
    let count_line = || {
        LINES.set(LINES.get() + 1);
        std::io::sink()
    };
    // Global, since a test thread with no subscriber would switch the call sites off for all.
    tracing_subscriber::fmt().with_writer(count_line).init();
    let mut fixture = Fixture::with_policy(node("cam", "F"), FailurePolicy::Ignore);
    for tick in 0..18_000 {
        fixture.tick_at(tick * 200).await;
    }
    assert!((60..=65).contains(&LINES.get()), "{} lines", LINES.get());
    assert_eq!(fixture.errors("cam").len(), 18_000);

    // A veto logs one line, however many ticks it lasts.
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "V")).tier(Tier::Safety).done().unwrap();
    LINES.set(0);
    fixture.run_ticks(100).await;
    assert_eq!(LINES.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn its_anomalies_can_be_read_during_a_run() {
    let mut fixture = Fixture::with_policy(node("cam", "SFS"), FailurePolicy::Ignore);
    let control = fixture.control();
    let watch = async {
        tokio::time::sleep(secs(5)).await;
        let anomalies = control.anomalies();
        control.stop();
        anomalies.iter().map(|record| record.tick_id).collect::<Vec<_>>()
    };
    assert_eq!(tokio::join!(fixture.run(secs(1)), watch).1, [2]);
}

#[tokio::test(start_paused = true)]
async fn an_error_of_any_class_is_recorded_once() {
    use Class::{Declined, Ignored, Permanent, Throttled, Transient};
    for class in [Transient, Throttled, Permanent, Declined, Ignored] {
        let (mut fixture, classifier) =
            (Fixture::new(), Classifier::new().any_error(move |_| Some(class)));
        fixture.add_scripted(node("cam", "F")).classifier(classifier).done().unwrap();
        assert!(fixture.run_ticks(1).await.failed.contains_key("cam"));
        assert_eq!(fixture.errors("cam").len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_minute_of_identical_failures_is_one_record() {
    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "F")).tier(Tier::Safety).done().unwrap();
    for tick in 0..5_999 {
        fixture.tick_at(tick * 10).await;
    }
    let lines: Vec<_> = fixture.control().anomalies().iter().map(ToString::to_string).collect();
    let expected = [
        "tick 1: guard failed (critical): broken (5998 more until tick 5999)",
        "tick 2: guard: opened",
        "tick 2: emergency began: guard",
    ];
    assert_eq!(lines, expected);
}

#[tokio::test(start_paused = true)]
async fn failures_with_distinct_texts_do_not_evict_the_start_of_the_emergency() {
    let mut fixture = Fixture::new();
    let guard = node_fn("guard", |tick| Err(format!("no echo in tick {}", tick.id()).into()));
    fixture.add(guard).tier(Tier::Safety).done().unwrap();
    fixture.run_ticks(10_000).await;
    let blackbox = fixture.get_blackbox().unwrap();
    assert!(blackbox.dropped() > 0 && blackbox.bytes() <= 1_000_000);
    let tick_ids: Vec<_> = blackbox.records().map(|record| record.tick_id).collect();
    assert!(tick_ids.starts_with(&[1, 2, 2, 2]) && tick_ids.ends_with(&[9_999, 10_000]));
}

#[tokio::test(start_paused = true)]
async fn a_veto_and_the_sources_of_an_error_are_recorded() {
    #[derive(Debug)]
    struct ReadError(std::io::Error);

    impl std::fmt::Display for ReadError {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("read failed")
        }
    }

    impl std::error::Error for ReadError {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }

    let mut fixture = Fixture::new();
    fixture.add_scripted(node("guard", "SV")).tier(Tier::Safety).done().unwrap();
    let cam = node_fn("cam", |_| Err(ReadError(std::io::Error::other("bus off")).into()));
    fixture.add(cam).done().unwrap();
    fixture.run_ticks(3).await;
    let lines: Vec<_> = fixture.control().anomalies().iter().map(ToString::to_string).collect();
    let expected = [
        "tick 1: cam failed (error): read failed: bus off",
        "tick 2: guard vetoed: too close (1 more until tick 3)",
    ];
    assert_eq!(lines, expected);
}
