//! Writing a black box file.

use std::fs;
use std::path::Path;

use tower_ballast::cycle::{Record, Scheduler, node_fn};
use tower_ballast::persist::{BlackBoxFile, PersistErrorKind};
use tower_ballast::{FailurePolicy, Tier};

use crate::common::{EventRecorder, secs, wait_until_blocking};
use crate::support::*;

pub fn lines(storage: &TempStateFile) -> Vec<String> {
    BlackBoxFile::read(&storage.path).unwrap().iter().map(Record::to_string).collect()
}

pub fn ticks(path: &Path) -> Vec<u64> {
    BlackBoxFile::read(path).unwrap().iter().map(|record| record.tick_id).collect()
}

pub async fn record_a_shutdown(storage: &TempStateFile) {
    Scheduler::new().blackbox_file(BlackBoxFile::open(&storage.path, 1).unwrap()).shutdown().await;
}

/// Creates a scheduler that records a distinct error of length `bytes` per tick in a 1 MB file.
pub fn create_failing_scheduler(path: &Path, bytes: usize) -> (Scheduler, BlackBoxFile) {
    let file = BlackBoxFile::open(path, 1).unwrap();
    let mut robot = Scheduler::new().blackbox_file(file.clone());
    robot
        .add(node_fn("cam", move |tick| Err(format!("{:x<bytes$}", tick.id()).into())))
        .done()
        .unwrap();
    (robot, file)
}

/// Of both halves.
pub fn size(storage: &TempStateFile) -> u64 {
    [&storage.path, &storage.sibling_path("1")]
        .iter()
        .flat_map(fs::metadata)
        .map(|metadata| metadata.len())
        .sum()
}

pub async fn run(robot: &mut Scheduler, ticks: usize) {
    for _ in 0..ticks {
        assert_eq!(robot.tick().await.unwrap().failed.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_file_holds_what_the_memory_does() {
    let storage = TempStateFile::new();
    let file = BlackBoxFile::open(&storage.path, 1).unwrap();
    let mut robot = Scheduler::new().blackbox(1).blackbox_file(file);
    let guard = node_fn("guard", |tick| if tick.id() < 3 { Err("a\nb\0".into()) } else { Ok(()) });
    robot.add(guard).tier(Tier::Safety).done().unwrap();
    let motor = node_fn("motor", |_| Err("stalled".into()));
    robot.add(motor).failure_policy(FailurePolicy::Fatal).done().unwrap();
    robot.run(secs(30)).await.unwrap_err();

    let in_memory: Vec<_> = robot.get_blackbox().unwrap().records().collect();
    drop(robot);
    let on_disk = BlackBoxFile::read(&storage.path).unwrap();
    assert!(on_disk.len() == in_memory.len() && on_disk.len() >= 9, "{on_disk:?}");
    for (read, kept) in on_disk.iter().zip(&in_memory) {
        assert_eq!(read.to_string(), kept.to_string());
        assert_eq!(kept.time.duration_since(read.time).unwrap().as_millis(), 0);
    }
}

#[tokio::test]
async fn a_record_can_be_read_with_no_flush_while_the_file_is_in_use() {
    let storage = TempStateFile::new();
    let (mut robot, _) = create_failing_scheduler(&storage.path, 1);
    run(&mut robot, 1).await;
    wait_until_blocking(|| {
        BlackBoxFile::read(&storage.path).is_ok_and(|records| records.len() == 1)
    });
    assert_eq!(BlackBoxFile::open(&storage.path, 1).unwrap_err().kind(), PersistErrorKind::InUse);
    drop(robot);
    assert_eq!(BlackBoxFile::open(&storage.path, 0).unwrap().dropped(), 0);
}

#[tokio::test]
async fn it_stays_within_its_limit_and_holds_the_newest_records_with_no_gap() {
    let storage = TempStateFile::new();
    let (mut robot, file) = create_failing_scheduler(&storage.path, 1000);
    for round in 1..=8 {
        run(&mut robot, 230).await;
        let meanwhile = BlackBoxFile::read(&storage.path).unwrap_or_default();
        assert!(meanwhile.is_sorted_by(|one, next| one.tick_id + 1 == next.tick_id));
        file.flush().unwrap();
        let (ticks, least) = (ticks(&storage.path), if round < 2 { 0 } else { 498_000 });
        assert!(ticks.iter().copied().eq(ticks[0]..=round * 230));
        assert!((least..=1_000_000).contains(&size(&storage)), "{}", size(&storage));
    }
    assert!(ticks(&storage.path)[0] > 900 && file.dropped() == 0);
}

#[tokio::test]
async fn many_short_lives_stay_within_the_limit_too() {
    let storage = TempStateFile::new();
    for _ in 0..5 {
        run(&mut create_failing_scheduler(&storage.path, 1000).0, 300).await;
    }
    assert!((498_000..=1_000_000).contains(&size(&storage)), "{}", size(&storage));
}

#[tokio::test]
async fn a_crash_in_the_middle_of_a_rotation_loses_nothing() {
    let storage = TempStateFile::new();
    run(&mut create_failing_scheduler(&storage.path, 1).0, 2).await;
    fs::rename(&storage.path, storage.sibling_path("1")).unwrap();
    assert_eq!(ticks(&storage.path), [1, 2]);
    record_a_shutdown(&storage).await;
    assert_eq!(ticks(&storage.path), [1, 2, 0]);
}

#[tokio::test]
async fn it_continues_when_the_file_is_deleted_emptied_or_saved_by_an_editor() {
    let resave = |path: &Path| {
        let text = fs::read_to_string(path).unwrap();
        fs::remove_file(path).and_then(|()| fs::write(path, &create_editor_variants(&text)[1]))
    };
    type FileMutation = fn(&Path) -> std::io::Result<()>;
    let meddlers: [(FileMutation, &[u64]); 3] = [
        (|path| fs::remove_file(path), &[3]),
        (|path| fs::write(path, ""), &[3]),
        (resave, &[1, 2, 3]),
    ];
    for (meddle, expected) in meddlers {
        let storage = TempStateFile::new();
        let (mut robot, file) = create_failing_scheduler(&storage.path, 1);
        run(&mut robot, 2).await;
        file.flush().unwrap();
        meddle(&storage.path).unwrap();
        run(&mut robot, 1).await;
        file.flush().unwrap();
        assert_eq!(ticks(&storage.path), expected);
    }
}

#[tokio::test]
async fn a_full_disk_is_reported_once_and_the_newest_records_wait_for_it() {
    let (storage, recorder) = (TempStateFile::new(), EventRecorder::default());
    let (mut robot, file) = create_failing_scheduler(&storage.path, 1);
    file.subscribe(recorder.listener());
    storage.block_writes();
    run(&mut robot, 10_050).await;
    assert!(file.flush().is_err());
    recorder.wait_for_kind_names(&["save_failed"]);

    storage.unblock_writes();
    recorder.wait_for_kind_names(&["save_failed", "save_resumed"]);
    assert_eq!((file.dropped(), ticks(&storage.path).last()), (50, Some(&10_050)));
}

#[tokio::test]
async fn a_record_that_would_evict_the_others_is_counted_and_left_out() {
    let storage = TempStateFile::new();
    let (mut robot, file) = create_failing_scheduler(&storage.path, 1);
    robot.add(node_fn("n".repeat(600_000), |_| Err("no".into()))).done().unwrap();
    robot.tick().await.unwrap();
    file.flush().unwrap();
    assert_eq!((lines(&storage).len(), file.dropped()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn repeats_take_few_lines_and_are_read_as_one_record() {
    let storage = TempStateFile::new();
    let file = BlackBoxFile::open(&storage.path, 1).unwrap();
    let mut robot = Scheduler::new().blackbox_file(file.clone());
    let guard = node_fn("guard", |tick| {
        tick.veto("too close");
        Ok(())
    });
    robot.add(guard).tier(Tier::Safety).done().unwrap();
    for _ in 0..6_000 {
        robot.tick().await.unwrap();
    }
    file.flush().unwrap();
    assert_eq!(lines(&storage), ["tick 1: guard vetoed: too close (5999 more until tick 6000)"]);
    assert!(size(&storage) < 3_000, "{} bytes", size(&storage));
}
