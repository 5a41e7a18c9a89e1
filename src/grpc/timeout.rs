//! The `grpc-timeout` field: up to eight digits, and a unit.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

const GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const MAX_VALUE: u64 = 99_999_999;
const UNITS: [(char, Duration); 6] = [
    ('n', Duration::from_nanos(1)),
    ('u', Duration::from_micros(1)),
    ('m', Duration::from_millis(1)),
    ('S', Duration::from_secs(1)),
    ('M', Duration::from_mins(1)),
    ('H', Duration::from_hours(1)),
];

/// Returns the `grpc-timeout` in `headers`, or `None` if it is missing or malformed.
pub(super) fn read_header(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(GRPC_TIMEOUT)?.to_str().ok()?;
    let (digits, unit) =
        UNITS.iter().find_map(|&(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
    let well_formed = digits.len() <= 8 && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| well_formed).map(|count: u32| unit * count)
}

/// Sets `grpc-timeout` to `time`, rounded down, and returns the rounded value.
pub(super) fn write_header(headers: &mut HeaderMap, time: Duration) -> Duration {
    let in_unit = |(name, unit): (char, Duration)| {
        let count = u64::try_from(time.as_nanos() / unit.as_nanos()).ok()?;
        (count <= MAX_VALUE).then_some((count, name, unit))
    };
    let (count, name, unit) =
        UNITS.into_iter().find_map(in_unit).unwrap_or((MAX_VALUE, UNITS[5].0, UNITS[5].1));
    let value = HeaderValue::try_from(format!("{count}{name}")).expect("digits and a letter");
    // If the header map is full, send the call without the header instead of failing.
    let _ = headers.try_insert(GRPC_TIMEOUT, value);
    unit * count as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &'static str) -> Option<Duration> {
        read_header(&HeaderMap::from_iter([(GRPC_TIMEOUT, HeaderValue::from_static(text))]))
    }

    #[test]
    fn only_eight_digits_and_a_unit_are_read() {
        assert_eq!(parse("250m"), Some(Duration::from_millis(250)));
        assert_eq!(parse("99999999H"), Some(Duration::from_secs(99_999_999 * 3600)));
        for malformed in ["", "S", "5", "5s", "+5S", "-5S", "1.5S", "123456789n", " 5S"] {
            assert_eq!(parse(malformed), None, "{malformed}");
        }
    }

    #[test]
    fn what_is_written_reads_back_and_is_never_longer() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let time = Duration::from_nanos(random.u64(..) >> random.u32(..64));
            let mut headers = HeaderMap::new();
            let written = write_header(&mut headers, time);
            assert_eq!(read_header(&headers), Some(written));
            assert!(written <= time && written >= time.mul_f64(0.9999));
        }
    }
}
