//! What may be sent to a terminal.

use std::borrow::Cow;
use std::io::{self, IsTerminal};

/// Whether what goes to stderr may have colour.
pub fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Characters that a terminal acts on, or that reorder the text around them.
pub fn is_unsafe(c: char) -> bool {
    (c.is_control() && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters other than tab, and bytes that are not UTF-8.
pub fn escape(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains(is_unsafe)
    {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                c if !is_unsafe(c) => text.push(c),
                c if c.is_ascii() => text.extend((c as u8).escape_ascii().map(char::from)),
                c => text.extend(c.escape_unicode()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text.into()
}
