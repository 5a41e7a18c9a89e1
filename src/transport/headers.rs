//! Helpers for headers that are retained after their request or response is dropped.

use http::{HeaderMap, HeaderName, HeaderValue};

/// Returns an upper bound for the heap memory that a copy of `headers` uses.
pub(crate) fn estimate_header_bytes(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 128).sum()
}

/// Copies `fields` into allocations of their own. A received value is a slice of the connection's
/// read buffer, so a clone would keep that whole buffer alive.
pub(crate) fn copy_headers<'a>(
    fields: impl IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) -> HeaderMap {
    let copy_field = |(name, value): (&HeaderName, &HeaderValue)| {
        let mut copy = HeaderValue::from_bytes(value.as_bytes()).ok()?;
        copy.set_sensitive(value.is_sensitive());
        Some((name.clone(), copy))
    };
    fields.into_iter().filter_map(copy_field).collect()
}

/// All values of one header field, each followed by a newline. A value cannot contain a newline, so
/// the encoding is unambiguous.
pub(crate) type FieldValues = Vec<u8>;

pub(crate) fn join_field_values(headers: &HeaderMap, name: &HeaderName) -> FieldValues {
    headers
        .get_all(name)
        .iter()
        .flat_map(|line| [line.as_bytes(), b"\n"])
        .flatten()
        .copied()
        .collect()
}
