//! Files as people save them.

use std::time::Duration;

use tower_ballast::settings::Settings;
use tower_ballast::{Backoff, ConfigError};

use crate::common::{ms, secs};
use crate::support::parse_toml_and_json;

const TOML: &str = include_str!("sample.toml");
const JSON: &str = include_str!("sample.json");

fn load(name: &str, bytes: impl AsRef<[u8]>) -> Result<String, ConfigError> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(name), bytes).unwrap();
    Settings::load(directory.path().join(name)).map(|settings| format!("{settings:?}"))
}

#[test]
fn line_ends_a_byte_order_mark_and_the_format_make_no_difference() {
    let clean = load("a.toml", TOML).unwrap();
    assert!(clean.contains("1.5s") && clean.contains("120s") && clean.contains("caméra"));
    for (name, text) in [("a.toml", TOML), ("a.conf", TOML), ("a.json", JSON), ("A.JSON", JSON)] {
        let windows = text.replace('\n', "\r\n");
        for saved in [text, text.trim_end(), &windows, &format!("\u{feff}{windows}")] {
            assert_eq!(load(name, saved).as_ref(), Ok(&clean));
        }
    }
}

#[test]
fn durations_are_parsed_in_humantime_format() {
    for (text, duration) in [
        ("250ms", ms(250)),
        ("250 ms", ms(250)),
        ("1.5s", ms(1500)),
        ("0.25 s", ms(250)),
        ("2 min", secs(120)),
        ("2\u{a0}min", secs(120)),
        ("2m", secs(120)),
        (" 30 seconds ", secs(30)),
        ("1m 30s", secs(90)),
        ("1h30m", secs(5400)),
        ("500us", Duration::from_micros(500)),
        ("500µs", Duration::from_micros(500)),
        ("0s", Duration::ZERO),
    ] {
        for read in parse_toml_and_json(&format!("'{text}'")) {
            assert_eq!(read, Ok(Backoff::fixed(duration)), "{text}");
        }
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_cause() {
    let utf16: Vec<_> =
        format!("\u{feff}{TOML}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (error, cause) in [
        (load("it.toml", utf16), "UTF-8"),
        (load("it.toml", "\u{feff}\r\n"), "empty"),
        (load("it.toml", JSON), "TOML"),
        (load("it.toml", "[retry"), "line 1"),
    ] {
        let error = error.unwrap_err();
        assert!(error.field().ends_with("it.toml") && error.to_string().contains(cause), "{error}");
    }
    assert_eq!(Settings::load("missing.toml").unwrap_err().field(), "missing.toml");
}
