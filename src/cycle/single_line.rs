//! Keeps formatted text on one line, whatever a node's name or error contains.

use std::fmt::{self, Write};

/// A writer that escapes line breaks and other control characters.
pub(super) struct SingleLine<'a, 'b>(pub(super) &'a mut fmt::Formatter<'b>);

impl Write for SingleLine<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|character| {
            if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
                write!(self.0, "{}", character.escape_default())
            } else {
                self.0.write_char(character)
            }
        })
    }
}
