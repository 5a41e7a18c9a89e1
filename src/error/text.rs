//! Truncates and escapes the error texts that are logged or stored.

const MAX_TEXT_BYTES: usize = 1024;
/// Replaces the removed text. The spaces keep the text after it out of a URL before it.
const TRUNCATION_MARKER: &str = " [...] ";

/// Shortens `text` to at most 1 KiB by removing its middle, because a source chain ends with its
/// root cause. `text` must be redacted already: the remainder of a URL is not recognized as one.
pub(crate) fn truncate_text(text: &str) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text.to_owned();
    }
    let part_length = (MAX_TEXT_BYTES - TRUNCATION_MARKER.len()) / 2;
    let prefix = &text[..text.floor_char_boundary(part_length)];
    let suffix = &text[text.ceil_char_boundary(text.len() - part_length)..];
    [prefix, TRUNCATION_MARKER, suffix].concat()
}

/// Escapes control characters and line separators, so that `text` cannot forge a log line.
pub(super) fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Applies [`escape_controls`], and then [`truncate_text`].
pub(crate) fn escape_text(text: &str) -> String {
    truncate_text(&escape_controls(text))
}
