//! Real processes. Each test runs this binary again, and plays its own child there.

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use tower_ballast::CircuitState::Open;
use tower_ballast::persist::{PersistErrorKind, StateFile};

use crate::blackbox::{create_failing_scheduler, record_a_shutdown, run, size, ticks};
#[cfg(feature = "cycle")]
use crate::common::{EventRecorder, secs, wait_until_blocking};
use crate::support::*;

const VARIABLE: &str = "BALLAST_TEST_CHILD_FILE";
const TOO_LARGE: PersistErrorKind = PersistErrorKind::Io(std::io::ErrorKind::FileTooLarge);
/// Writes past 8 blocks then fail half-way, as on a full disk.
const SMALL_DISK: &str = "trap '' XFSZ; ulimit -f 8";

/// The file to use, if this is the child.
fn as_child() -> Option<PathBuf> {
    std::env::var_os(VARIABLE).map(PathBuf::from)
}

struct Child(std::process::Child, Lines<BufReader<ChildStdout>>);

impl Child {
    /// Runs `test` in a new process, after the shell's `prelude`.
    fn spawn(test: &str, storage: &TempStateFile, prelude: &str) -> Self {
        let mut child = Command::new("sh")
            .args(["-c", &format!("{prelude}\nexec \"$@\" 2>&1"), "sh"])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", &format!("processes::{test}"), "--include-ignored", "--nocapture"])
            .env(VARIABLE, &storage.path)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, output)
    }

    /// Returns the next step that the child reports as saved.
    fn saved(&mut self) -> Option<u64> {
        self.1.find_map(|line| line.unwrap().rsplit_once("saved ")?.1.parse().ok())
    }

    /// Sends SIGKILL up to 20 ms after its first step, and returns the last that it said was saved.
    fn kill_at_random(mut self, random: &mut fastrand::Rng) -> u64 {
        let first = self.saved().expect("the child could not start");
        std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
        self.0.kill().unwrap();
        assert_eq!(self.0.wait().unwrap().signal(), Some(9));
        std::iter::from_fn(|| self.saved()).last().unwrap_or(first)
    }

    #[track_caller]
    fn assert_success(mut self) {
        let output = self.1.by_ref().map(Result::unwrap).collect::<Vec<_>>().join("\n");
        assert!(self.0.wait().unwrap().success() && output.contains("1 passed"), "{output}");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// Steps for a child, which end by themselves if its parent has died.
fn steps_from(first: u64) -> impl Iterator<Item = u64> {
    let start = Instant::now();
    (first..).take_while(move |_| start.elapsed() < secs(60))
}

/// Keeps 50 keys or 51 in a row forced open, and moves them up a key with each step.
fn slide_key_window(path: PathBuf) {
    let (file, hosts) = (StateFile::open(path).unwrap(), create_keyed_breakers::<u64>());
    let first = file.keep(&hosts).map(|_| hosts.snapshots()).unwrap();
    for step in steps_from(first.iter().map(|(key, _)| *key).min().unwrap()) {
        hosts.force_open(&(step + 50));
        hosts.reset(&step);
        if step % 3 == 0 {
            file.flush().unwrap();
            println!("saved {step}");
        }
    }
}

fn with_a_window() -> TempStateFile {
    let storage = TempStateFile::new();
    let hosts = storage.restore(create_keyed_breakers::<u64>());
    (0..50).for_each(|key| hosts.force_open(&key));
    storage
}

#[test]
#[ignore = "starts 200 processes"]
fn a_state_file_loads_after_each_of_200_kills() {
    if let Some(path) = as_child() {
        return slide_key_window(path);
    }
    let (storage, mut random) = (with_a_window(), fastrand::Rng::with_seed(200));
    let mut in_mid_write = 0;
    for kill in 0..200 {
        let child = Child::spawn("a_state_file_loads_after_each_of_200_kills", &storage, "");
        let saved = child.kill_at_random(&mut random);
        in_mid_write += usize::from(storage.sibling_path("tmp").exists());

        let all = storage.restore(create_keyed_breakers::<u64>()).snapshots();
        let mut keys: Vec<_> =
            all.iter().filter(|entry| entry.1.state == Open).map(|entry| entry.0).collect();
        keys.sort();
        let is_whole = matches!(keys.len(), 50 | 51) && keys.is_sorted_by(|a, b| a + 1 == *b);
        assert!(is_whole && keys[0] > saved, "kill {kill}, after step {saved}: {keys:?}");
    }
    println!("{in_mid_write} kills came in the middle of a write");
}

#[cfg(feature = "cycle")]
#[tokio::test]
#[ignore = "starts 200 processes"]
async fn a_black_box_is_readable_after_each_of_200_kills() {
    if let Some(path) = as_child() {
        let (mut robot, file) = create_failing_scheduler(&path, 1000);
        for tick in steps_from(1) {
            run(&mut robot, 1).await;
            if tick % 20 == 1 {
                file.flush().unwrap();
                println!("saved {tick}");
            }
        }
        return;
    }
    let (storage, mut random) = (TempStateFile::new(), fastrand::Rng::with_seed(200));
    for kill in 0..200 {
        let child = Child::spawn("a_black_box_is_readable_after_each_of_200_kills", &storage, "");
        let saved = child.kill_at_random(&mut random);
        let ticks = ticks(&storage.path);
        assert!(ticks.is_sorted_by(|one, next| one + 1 == *next || *next == 1), "kill {kill}");
        assert!(ticks.last() >= Some(&saved) && size(&storage) <= 1_000_000, "kill {kill}");
    }
    assert!(storage.sibling_path("1").exists());
}

#[test]
fn a_file_is_in_use_until_its_process_is_killed() {
    if let Some(path) = as_child() {
        return slide_key_window(path);
    }
    let storage = with_a_window();
    let mut child = Child::spawn("a_file_is_in_use_until_its_process_is_killed", &storage, "");
    child.saved().unwrap();
    assert_eq!(StateFile::open(&storage.path).unwrap_err().kind(), PersistErrorKind::InUse);
    drop(child);
    assert!(storage.restore(create_keyed_breakers::<u64>()).len() >= 50);
}

#[test]
fn a_process_that_another_thread_is_starting_does_not_hold_the_lock() {
    let storage = TempStateFile::new();
    std::thread::scope(|threads| {
        let starter =
            threads.spawn(|| (0..30).all(|_| Command::new("true").status().unwrap().success()));
        while !starter.is_finished() {
            drop(storage.open());
        }
        assert!(starter.join().unwrap());
    });
}

#[test]
fn a_write_that_fails_half_way_leaves_the_last_state_and_no_temporary_file() {
    let Some(path) = as_child() else {
        let test = "a_write_that_fails_half_way_leaves_the_last_state_and_no_temporary_file";
        let storage = TempStateFile::new();
        Child::spawn(test, &storage, SMALL_DISK).assert_success();
        assert!(!storage.sibling_path("tmp").exists());
        return assert_eq!(storage.restore(create_keyed_breakers()).state(&1000), Open);
    };
    let (file, hosts, recorder) =
        (StateFile::open(path).unwrap(), create_keyed_breakers(), EventRecorder::default());
    file.keep(&hosts).unwrap().subscribe(recorder.listener());
    (0..200).for_each(|key| trip_key(&hosts, key));
    recorder.wait_for_kind_names(&["save_failed"]);
    assert_eq!(file.flush().unwrap_err().kind(), TOO_LARGE);

    hosts.force_open(&1000);
    (0..200).for_each(|key| hosts.reset(&key));
    recorder.wait_for_kind_names(&["save_failed", "save_resumed"]);
    (0..200).for_each(|key| trip_key(&hosts, key));
}

#[cfg(feature = "cycle")]
#[tokio::test]
async fn a_black_box_that_filled_the_disk_in_mid_line_is_read_and_continued() {
    let Some(path) = as_child() else {
        let test = "a_black_box_that_filled_the_disk_in_mid_line_is_read_and_continued";
        let storage = TempStateFile::new();
        Child::spawn(test, &storage, SMALL_DISK).assert_success();
        record_a_shutdown(&storage).await;
        let ticks = ticks(&storage.path);
        return assert!(ticks.starts_with(&[1, 2, 3]) && ticks.ends_with(&[0]), "{ticks:?}");
    };
    let ((mut robot, file), recorder) =
        (create_failing_scheduler(&path, 1000), EventRecorder::default());
    file.subscribe(recorder.listener());
    for _ in 0..30 {
        run(&mut robot, 1).await;
        assert!(file.flush().err().is_none_or(|error| error.kind() == TOO_LARGE));
    }
    recorder.wait_for_kind_names(&["save_failed"]);
}

#[cfg(all(target_os = "linux", feature = "cycle"))]
#[tokio::test]
async fn no_thread_or_descriptor_outlives_its_file() {
    let Some(path) = as_child() else {
        let storage = TempStateFile::new();
        return Child::spawn("no_thread_or_descriptor_outlives_its_file", &storage, "")
            .assert_success();
    };
    let count = |what| std::fs::read_dir(format!("/proc/self/{what}")).unwrap().count();
    let before = ["task", "fd"].map(count);
    for _ in 0..10 {
        let (mut robot, _) = create_failing_scheduler(&path.with_extension("log"), 1);
        let hosts = create_keyed_breakers();
        StateFile::open(&path).unwrap().keep(&robot).unwrap().keep(&hosts).unwrap();
        hosts.force_open(&1);
        run(&mut robot, 1).await;
        assert!(count("task") >= before[0] + 2);
    }
    wait_until_blocking(|| ["task", "fd"].map(count) == before);
}
