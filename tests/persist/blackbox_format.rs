//! What a black box file holds, and which files are refused.

use std::fs;
use std::time::{Duration, SystemTime};

use tower_ballast::persist::BlackBoxFile;
use tower_ballast::persist::PersistErrorKind::{self, Damaged, Io, Newer};

use crate::blackbox::{lines, record_a_shutdown};
use crate::common::assert_contains_all;
use crate::support::*;

pub const SAMPLE: &str = include_str!("blackbox-v1.jsonl");
pub const LINES: [&str; 7] = [
    "tick 7: cam failed (warning): no lens\\n\"é\"",
    "tick 8: guard failed (critical): blind",
    "tick 8: guard: opened",
    "tick 8: emergency began: guard",
    "tick 611: emergency ended",
    "tick 612: fatal stop: motor",
    "tick 612: shut down",
];

#[tokio::test]
async fn the_sample_of_version_1_is_read_and_continued_however_it_was_saved() {
    for text in [SAMPLE.to_owned()].into_iter().chain(create_editor_variants(SAMPLE)) {
        let storage = TempStateFile::with_contents(text);
        assert_eq!(lines(&storage), LINES);
        let time = BlackBoxFile::read(&storage.path).unwrap()[6].time;
        assert_eq!(time, SystemTime::UNIX_EPOCH + Duration::from_millis(1_750_000_060_502));
        record_a_shutdown(&storage).await;
        assert_eq!(lines(&storage), [&LINES[..], &["tick 0: shut down"]].concat());
    }
}

#[tokio::test]
async fn a_torn_last_line_is_skipped_and_then_replaced() {
    let ends: Vec<_> = SAMPLE.match_indices('}').map(|(at, _)| at + 1).collect();
    let mid_character = SAMPLE.find('é').unwrap() + 1;
    for length in (ends[0]..ends[2] + 2).step_by(17).chain([mid_character, ends[1] - 1]) {
        let whole = &LINES[..ends[1..].iter().filter(|end| **end <= length).count()];
        let storage = TempStateFile::with_contents(&SAMPLE.as_bytes()[..length]);
        assert_eq!(lines(&storage), whole);
        record_a_shutdown(&storage).await;
        assert_eq!(lines(&storage), [whole, &["tick 0: shut down"]].concat());
    }
}

#[test]
fn zeros_that_a_power_loss_left_at_the_end_are_skipped() {
    assert_eq!(
        lines(&TempStateFile::with_contents([SAMPLE.as_bytes(), &[0; 4096]].concat())),
        LINES
    );
}

#[track_caller]
fn assert_refused(contents: &str, kind: PersistErrorKind, cause: &str) {
    for (bad, good) in [("saved.json", "saved.json.1"), ("saved.json.1", "saved.json")] {
        let storage = TempStateFile::new();
        let halves = [(bad, contents), (good, SAMPLE)];
        let halves = halves.map(|(name, text)| (storage.directory.path().join(name), text));
        halves.iter().for_each(|(path, text)| fs::write(path, text).unwrap());
        let error = BlackBoxFile::open(&storage.path, 1).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_contains_all(&error, &[bad, cause]);
        assert!(halves.iter().all(|(path, text)| fs::read_to_string(path).unwrap() == *text));
        if kind == Damaged {
            fs::remove_file(&halves[1].0).unwrap();
        }
        assert_eq!(BlackBoxFile::read(&storage.path).unwrap_err(), error);
    }
}

#[test]
fn a_half_of_another_format_or_a_newer_version_is_refused_and_left_as_it_is() {
    assert_refused("my notes", Damaged, "line 1");
    assert_refused(include_str!("state-v1.json"), Damaged, "tower-ballast-state");
    assert_refused(&SAMPLE.replace("\"version\":1", "\"version\":2"), Newer, "version is 2");
}

#[test]
fn reading_a_file_that_is_not_there_is_an_error_and_makes_none() {
    let storage = TempStateFile::new();
    let error = BlackBoxFile::read(&storage.path).unwrap_err();
    assert_eq!(error.kind(), Io(std::io::ErrorKind::NotFound));
    assert_eq!(storage.directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_file_with_no_record_is_refused_unless_its_first_line_is_the_header() {
    let header = SAMPLE.lines().next().unwrap();
    for contents in [header.replace('}', "\n}"), format!("\n{header}")] {
        assert_refused(&contents, PersistErrorKind::Damaged, "line 1");
    }
}
