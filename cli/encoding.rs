//! Reads text as people save it. A UTF-8 byte-order mark is dropped and UTF-16 becomes UTF-8. Any
//! other bytes pass through untouched.

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    /// Go by the byte-order mark
    Auto,
    /// Take every byte as it is, a byte-order mark too
    Bytes,
    #[value(name = "utf-16le")]
    Utf16Le,
    #[value(name = "utf-16be")]
    Utf16Be,
}

/// Waits for the first bytes.
pub fn decoded<'a>(input: impl Read + 'a, choice: Choice) -> Box<dyn Read + 'a> {
    let mut input = BufReader::new(input);
    let encoding = match choice {
        Choice::Bytes => return Box::new(input),
        // The library waits for the three bytes of a mark, which would hold back a first line that is shorter.
        Choice::Auto if matches!(input.fill_buf(), Ok([b'\n'] | [_, b'\n'])) => return Box::new(input),
        Choice::Auto => None,
        Choice::Utf16Le => Some(encoding_rs::UTF_16LE),
        Choice::Utf16Be => Some(encoding_rs::UTF_16BE),
    };
    Box::new(
        DecodeReaderBytesBuilder::new().encoding(encoding).utf8_passthru(true).strip_bom(true).build(input),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8], choice: Choice) -> Vec<u8> {
        let mut text = Vec::new();
        decoded(std::io::Cursor::new(bytes.to_vec()), choice).read_to_end(&mut text).unwrap();
        text
    }

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn marked_text_becomes_plain_utf8() {
        let marked = "\u{feff}caf\u{e9} \u{1f980}\r\n\u{4e0a}\u{feff}";
        for bytes in [marked.into(), utf16(marked, u16::to_le_bytes), utf16(marked, u16::to_be_bytes)] {
            assert_eq!(decode(&bytes, Choice::Auto), marked.as_bytes()[3..]);
            assert_eq!(decode(&bytes, Choice::Bytes), bytes);
        }
    }

    #[test]
    fn utf16_with_no_mark_is_converted_if_it_is_chosen() {
        assert_eq!(decode(&utf16("one\n", u16::to_le_bytes), Choice::Utf16Le), b"one\n");
        assert_eq!(decode(&utf16("one\n", u16::to_be_bytes), Choice::Utf16Be), b"one\n");
    }

    #[test]
    fn other_bytes_are_kept() {
        let every_byte: Vec<u8> = (0..=255).collect();
        for bytes in [&b""[..], b"\xef", b"\xff", b"caf\xe9\n", b"a\0b\0c\0\n\0", &every_byte] {
            assert_eq!(decode(bytes, Choice::Auto), bytes);
        }
    }
}
