//! A damaged black box yields every intact record and a count of the damaged lines.

use std::fs;
use std::ops::Range;

use tower_ballast::cycle::Record;
use tower_ballast::persist::BlackBoxFile;

use crate::blackbox::{lines, record_a_shutdown};
use crate::blackbox_format::{LINES, SAMPLE};
use crate::support::*;

/// The byte range of each record in `SAMPLE`, without its newline.
fn find_record_ranges() -> Vec<Range<usize>> {
    let newlines: Vec<_> = SAMPLE.match_indices('\n').map(|(index, _)| index).collect();
    newlines.windows(2).map(|pair| pair[0] + 1..pair[1]).collect()
}

#[track_caller]
fn assert_contents(storage: &TempStateFile, expected_lines: &[&str], damaged_line_count: usize) {
    assert_eq!(lines(storage), expected_lines);
    let contents = BlackBoxFile::read_contents(&storage.path).unwrap();
    assert_eq!(contents.records.iter().map(Record::to_string).collect::<Vec<_>>(), expected_lines);
    assert_eq!(contents.damaged_line_count, damaged_line_count);
}

#[test]
fn a_zeroed_block_at_any_offset_loses_only_the_records_that_it_overlaps() {
    let (storage, record_ranges) = (TempStateFile::new(), find_record_ranges());
    for block_length in [1, 16, 200] {
        for start in 0..SAMPLE.len() {
            let end = SAMPLE.len().min(start + block_length);
            let mut bytes = SAMPLE.as_bytes().to_vec();
            bytes[start..end].fill(0);
            fs::write(&storage.path, bytes).unwrap();
            let is_intact = |range: &Range<usize>| range.end <= start || end <= range.start;
            let intact =
                LINES.into_iter().zip(&record_ranges).filter(|(_, range)| is_intact(range));
            assert_contents(&storage, &intact.map(|(line, _)| line).collect::<Vec<_>>(), 1);
        }
    }
}

#[tokio::test]
async fn a_damaged_file_is_continued_and_keeps_its_bytes() {
    let without_transition = [&LINES[..2], &LINES[3..]].concat();
    let mut invalid_utf8 = SAMPLE.as_bytes().to_vec();
    invalid_utf8[SAMPLE.find("transition").unwrap()] = 0xff;
    let cases: [(Vec<u8>, &[&str], usize); 9] = [
        (invalid_utf8, &without_transition, 1),
        (SAMPLE.replace("\"transition\"", "\"transit").into(), &without_transition, 1),
        (SAMPLE.replace("\"transition\"", "\"unknown\"").into(), &without_transition, 1),
        (SAMPLE.replace("\"transition\"", "\n\n\"unknown\"").into(), &without_transition, 2),
        (SAMPLE.replace("tower-ballast", "tower-bellast").into(), &LINES, 1),
        (SAMPLE.replace('\n', "").into(), &LINES, 1),
        (SAMPLE.split_once('\n').unwrap().1.into(), &LINES, 1),
        ([SAMPLE.as_bytes(), &[0; 4096]].concat(), &LINES, 1),
        (vec![0; 4096], &[], 1),
    ];
    for (bytes, expected_lines, damaged_line_count) in cases {
        let storage = TempStateFile::with_contents(&bytes);
        assert_contents(&storage, expected_lines, damaged_line_count);
        record_a_shutdown(&storage).await;
        let expected_lines = [expected_lines, &["tick 0: shut down"]].concat();
        assert_contents(&storage, &expected_lines, damaged_line_count);
        assert!(fs::read(&storage.path).unwrap().starts_with(&bytes));
    }
}

#[tokio::test]
async fn a_zeroed_or_empty_half_does_not_hide_the_other_half() {
    for (bytes, damaged_line_count) in [(&[0; 4096][..], 1), (&[], 0)] {
        for (older, newer) in [(bytes, SAMPLE.as_bytes()), (SAMPLE.as_bytes(), bytes)] {
            let storage = TempStateFile::with_contents(newer);
            fs::write(storage.sibling_path("1"), older).unwrap();
            assert_contents(&storage, &LINES, damaged_line_count);
            record_a_shutdown(&storage).await;
            let expected_lines = [&LINES[..], &["tick 0: shut down"]].concat();
            assert_contents(&storage, &expected_lines, damaged_line_count);
        }
    }
}

#[test]
fn an_unrecognizable_half_is_counted_as_damage_when_the_other_half_is_a_black_box() {
    for (older, newer) in [("a\nb\n", SAMPLE), (SAMPLE, "a\nb\n")] {
        let storage = TempStateFile::with_contents(newer);
        fs::write(storage.sibling_path("1"), older).unwrap();
        assert_contents(&storage, &LINES, 2);
    }
}

#[test]
fn a_torn_last_line_is_not_counted_as_damage() {
    let last_record = find_record_ranges().pop().unwrap();
    for length in last_record {
        assert_contents(&TempStateFile::with_contents(&SAMPLE[..length]), &LINES[..6], 0);
    }
}
