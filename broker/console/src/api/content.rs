//! A record's bytes as the page shows them: as text if they are that, or else in hexadecimal.

use std::fmt::Write;

use raftline_proto::v1;
use serde_json::{Value, json};

/// How much of a key or a value fits in a row.
const BRIEF_BYTES: usize = 300;
/// The most text that an open record has, over all its parts. A download has the rest.
const WHOLE_BYTES: usize = 16 << 20;
const MAX_HEADERS: usize = 10_000;

/// A row of a list.
pub fn brief(record: &v1::Record) -> Value {
    let start = |bytes: &[u8]| content(bytes, &mut { BRIEF_BYTES });
    json!({
        "partition": record.partition,
        "offset": record.offset,
        "unix_ms": record.unix_ms,
        "key": record.key.as_deref().map(start),
        "value": record.value.as_deref().map(start),
    })
}

pub fn whole(record: &v1::Record) -> Value {
    let mut room = WHOLE_BYTES;
    let key = record.key.as_deref().map(|bytes| content(bytes, &mut room));
    let headers = record.headers.iter().take(MAX_HEADERS).map(|header| {
        let name = take(&header.name, &mut room);
        json!({ "name": name, "value": header.value.as_deref().map(|bytes| content(bytes, &mut room)) })
    });
    let headers: Value = headers.collect();
    let value = record.value.as_deref().map(|bytes| content(bytes, &mut room));
    json!({ "key": key, "value": value, "headers": headers, "header_count": record.headers.len() })
}

/// As much of the start of `text` as there is `room` for.
fn take<'a>(text: &'a str, room: &mut usize) -> &'a str {
    let start = &text[..text.floor_char_boundary(*room)];
    *room -= start.len();
    start
}

fn content(bytes: &[u8], room: &mut usize) -> Value {
    let is_text =
        |text: &&str| !text.contains(|c: char| c.is_control() && !c.is_whitespace() && c != '\u{1b}');
    let (text, shown, binary) = match str::from_utf8(bytes).ok().filter(is_text) {
        Some(text) => {
            let start = take(text, room);
            (start.to_owned(), start.len(), false)
        }
        None => {
            let shown = bytes.len().min(*room / 3);
            *room -= shown * 3;
            let mut hex = String::new();
            bytes[..shown].iter().for_each(|byte| _ = write!(hex, "{byte:02x} "));
            hex.pop();
            (hex, shown, true)
        }
    };
    json!({ "text": text, "binary": binary, "bytes": bytes.len(), "cut": shown < bytes.len() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters_and_other_bytes_are_shown_in_hexadecimal() {
        let long = content("\u{20ac}".repeat(2000).as_bytes(), &mut 100);
        assert_eq!(
            long,
            json!({ "text": "\u{20ac}".repeat(33), "binary": false, "bytes": 6000, "cut": true })
        );
        let binary = content(b"\0\x01a", &mut 100);
        assert_eq!(binary, json!({ "text": "00 01 61", "binary": true, "bytes": 3, "cut": false }));
    }

    #[test]
    fn the_parts_of_an_open_record_share_one_limit() {
        let (key, value) = (Some("k".repeat(10).into()), Some("v".repeat(WHOLE_BYTES).into()));
        let shown = whole(&v1::Record { key, value, ..Default::default() });
        assert_eq!([&shown["key"]["cut"], &shown["value"]["cut"]], [false, true]);
        assert_eq!(shown["value"]["text"].as_str().map(str::len), Some(WHOLE_BYTES - 10));
    }
}
