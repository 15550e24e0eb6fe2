//! Reads text as people save it. A UTF-8 byte-order mark is dropped and UTF-16 becomes UTF-8. Any
//! other bytes pass through untouched.

use std::io::{self, Read};

use bytes::{Buf, BytesMut};

use crate::failure::{Failure, Result};

const READ_BYTES: usize = 128 << 10;
const SAMPLE_BYTES: usize = 4096;

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF16_LE_MARK: &[u8] = b"\xff\xfe";
const UTF16_BE_MARK: &[u8] = b"\xfe\xff";
const UTF32_MARKS: [&[u8]; 2] = [b"\xff\xfe\0\0", b"\0\0\xfe\xff"];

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

pub struct Decoder<R> {
    input: R,
    choice: Choice,
    /// Whether the start of the input has been examined, which also settles `Choice::Auto`.
    begun: bool,
    /// Read, but not decoded yet.
    pending: BytesMut,
    scratch: Vec<u8>,
    ended: bool,
}

impl<R: Read> Decoder<R> {
    pub fn new(input: R, choice: Choice) -> Self {
        let scratch = vec![0; READ_BYTES];
        Decoder { input, choice, begun: false, pending: BytesMut::new(), scratch, ended: false }
    }

    /// Appends some text, or returns false at the end. It waits for no more input than it must, and
    /// hands over all the text before a fault first.
    pub fn read_into(&mut self, text: &mut BytesMut) -> Result<bool> {
        if !self.begun {
            self.begin()?;
        }
        let before = text.len();
        loop {
            let is_valid = match self.choice {
                Choice::Utf16Le => decode_utf16(&mut self.pending, u16::from_le_bytes, text),
                Choice::Utf16Be => decode_utf16(&mut self.pending, u16::from_be_bytes, text),
                Choice::Auto | Choice::Bytes => {
                    text.unsplit(self.pending.split());
                    true
                }
            };
            if text.len() > before {
                return Ok(true);
            }
            if !is_valid || (self.ended && !self.pending.is_empty()) {
                return Err(Failure::new("the input starts as UTF-16, but has half a character here")
                    .help("if it is not text, `produce --encoding bytes` takes it as it is"));
            }
            if self.ended {
                return Ok(false);
            }
            self.fill()?;
        }
    }

    fn fill(&mut self) -> Result {
        let length = loop {
            match self.input.read(&mut self.scratch) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => break read.map_err(|error| Failure::new(format!("cannot read it: {error}")))?,
            }
        };
        self.pending.extend_from_slice(&self.scratch[..length]);
        self.ended = length == 0;
        Ok(())
    }

    fn begin(&mut self) -> Result {
        self.begun = true;
        let marks = [UTF8_MARK, UTF16_BE_MARK, UTF32_MARKS[0], UTF32_MARKS[1]];
        while !self.ended
            && marks.iter().any(|mark| mark.len() > self.pending.len() && mark.starts_with(&self.pending))
        {
            self.fill()?;
        }
        if self.choice == Choice::Auto {
            self.choice = detect(&self.pending)?;
        }
        let mark = match self.choice {
            Choice::Auto => UTF8_MARK,
            Choice::Bytes => b"",
            Choice::Utf16Le => UTF16_LE_MARK,
            Choice::Utf16Be => UTF16_BE_MARK,
        };
        if self.pending.starts_with(mark) {
            self.pending.advance(mark.len());
        }
        Ok(())
    }
}

/// `Choice::Auto` here means that there is nothing to convert.
fn detect(start: &[u8]) -> Result<Choice> {
    let unmarked = |name: &str| {
        Failure::new(format!("the input looks like {} with no byte-order mark", name.to_uppercase()))
            .help(format!("save it as UTF-8; `produce` also takes --encoding {name}, or --encoding bytes"))
    };
    if UTF32_MARKS.iter().any(|mark| start.starts_with(mark)) {
        Err(Failure::new("the input is UTF-32").help("save it as UTF-8, or use `iconv -f UTF-32 -t UTF-8`"))
    } else if start.starts_with(UTF16_LE_MARK) {
        Ok(Choice::Utf16Le)
    } else if start.starts_with(UTF16_BE_MARK) {
        Ok(Choice::Utf16Be)
    } else {
        // Shifted by a byte, one order looks much like the other: the likelier one is named.
        match (utf16_evidence(start, u16::from_le_bytes), utf16_evidence(start, u16::from_be_bytes)) {
            (0, 0) => Ok(Choice::Auto),
            (little, big) => Err(unmarked(if little >= big { "utf-16le" } else { "utf-16be" })),
        }
    }
}

/// The number of ASCII characters that `start` has as UTF-16, or zero if it is not evidently that.
/// It must decode to text, and that must be nearly all ASCII or else have lines and spaces.
fn utf16_evidence(start: &[u8], unit: fn([u8; 2]) -> u16) -> usize {
    let mut sample = BytesMut::from(&start[..start.len().min(SAMPLE_BYTES)]);
    let mut text = BytesMut::new();
    let is_valid = decode_utf16(&mut sample, unit, &mut text);
    let text = String::from_utf8_lossy(&text);
    let ascii = text.chars().filter(char::is_ascii).count();
    let is_text = is_valid && !text.contains(|c: char| c.is_control() && !c.is_whitespace());
    let mostly_ascii = ascii * 10 >= text.chars().count() * 9;
    let newline_bytes = start.iter().take(SAMPLE_BYTES).filter(|byte| **byte == b'\n').count();
    let has_lines = text.matches('\n').count() * 2 > newline_bytes;
    if is_text && ascii >= 3 && (mostly_ascii || has_lines) { ascii } else { 0 }
}

/// Moves the whole characters of `bytes` to `text`. Returns false if it stopped at a broken one.
fn decode_utf16(bytes: &mut BytesMut, unit: fn([u8; 2]) -> u16, text: &mut BytesMut) -> bool {
    let units = bytes.as_chunks().0;
    let mut taken = 0;
    let mut is_valid = true;
    for decoded in char::decode_utf16(units.iter().copied().map(unit)) {
        let Ok(c) = decoded else {
            // The last unit may be the first half of a pair whose second is still to be read.
            is_valid = taken + 1 == units.len();
            break;
        };
        text.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
        taken += c.len_utf16();
    }
    bytes.advance(taken * 2);
    is_valid
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Gives one byte per read, like the slowest of pipes.
    pub struct Trickle<'a>(pub &'a [u8]);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..1])
        }
    }

    fn decode(input: impl Read, choice: Choice) -> Result<Vec<u8>> {
        let (mut decoder, mut text) = (Decoder::new(input, choice), BytesMut::new());
        while decoder.read_into(&mut text)? {}
        Ok(text.into())
    }

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn marked_text_becomes_plain_utf8_however_it_arrives() {
        let marked = "\u{feff}caf\u{e9} \u{1f980}\r\n\u{4e0a}\u{feff}";
        for bytes in [marked.into(), utf16(marked, u16::to_le_bytes), utf16(marked, u16::to_be_bytes)] {
            assert_eq!(decode(&bytes[..], Choice::Auto).unwrap(), marked.as_bytes()[3..]);
            assert_eq!(decode(Trickle(&bytes), Choice::Auto).unwrap(), marked.as_bytes()[3..]);
            assert_eq!(decode(&bytes[..], Choice::Bytes).unwrap(), bytes);
        }
    }

    #[test]
    fn utf16_with_no_mark_is_refused_by_name_unless_it_is_chosen() {
        for text in
            ["one\ntwo\n", "no newline", "\u{434}\u{430} \u{43d}\u{435}\u{442}\n\u{44f} \u{442}\u{44b}\n"]
        {
            let (little, big) = (utf16(text, u16::to_le_bytes), utf16(text, u16::to_be_bytes));
            assert!(decode(&little[..], Choice::Auto).unwrap_err().message().contains("UTF-16LE"), "{text}");
            assert!(decode(&big[..], Choice::Auto).unwrap_err().message().contains("UTF-16BE"), "{text}");
            assert_eq!(decode(&little[..], Choice::Utf16Le).unwrap(), text.as_bytes());
        }
    }

    #[test]
    fn broken_utf16_and_utf32_are_refused() {
        for bytes in [&b"\xff\xfea\0b"[..], b"\xff\xfe\x00\xd8a\0", b"\xff\xfea\0\x00\xd8"] {
            assert!(decode(bytes, Choice::Auto).unwrap_err().message().contains("half a character"));
        }
        assert_eq!(
            decode(&b"\xff\xfe\0\0a\0\0\0"[..], Choice::Auto).unwrap_err().message(),
            "the input is UTF-32"
        );
    }

    #[test]
    fn other_bytes_are_kept() {
        let every_byte: Vec<u8> = (0..=255).collect();
        for bytes in [
            &b""[..],
            b"\xef",
            b"\xff",
            b"\0",
            b"caf\xe9\n",
            b"a\0b\nc\0d\n",
            b"abc\0def\0ghi\0",
            &every_byte,
        ] {
            assert_eq!(decode(bytes, Choice::Auto).unwrap(), bytes);
        }
    }
}
