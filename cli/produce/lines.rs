//! Splits input into lines, holding no more than the longest allowed line and one read.

use std::io::Read;

use bytes::{Bytes, BytesMut};

use crate::encoding::Decoder;
use crate::failure::Failure;

#[derive(Debug, PartialEq, Eq)]
pub enum LineError {
    TooLong,
    Unreadable(Failure),
}

pub struct Lines<R> {
    decoder: Decoder<R>,
    max_line_bytes: usize,
    /// The start of a line whose end is still to come.
    rest: BytesMut,
}

impl<R: Read> Lines<R> {
    pub fn new(decoder: Decoder<R>, max_line_bytes: usize) -> Self {
        Lines { decoder, max_line_bytes, rest: BytesMut::new() }
    }

    /// All the whole lines that have arrived, as soon as there is one. `None` at the end.
    ///
    /// An error concerns the line after those returned so far. A line that passes the limit only in
    /// the read that completes it is returned, so the caller checks lengths too.
    pub fn next_block(&mut self) -> Result<Option<Block>, LineError> {
        loop {
            let searched = self.rest.len();
            // One more byte may be the CR of a CRLF.
            if searched > self.max_line_bytes + 1 {
                return Err(LineError::TooLong);
            }
            if !self.decoder.read_into(&mut self.rest).map_err(LineError::Unreadable)? {
                return Ok((searched > 0).then(|| Block(self.rest.split().freeze())));
            }
            if let Some(last) = memchr::memrchr(b'\n', &self.rest[searched..]) {
                return Ok(Some(Block(self.rest.split_to(searched + last + 1).freeze())));
            }
        }
    }
}

/// Some whole lines. It yields each without its LF or CRLF.
#[derive(Debug)]
pub struct Block(Bytes);

impl Iterator for Block {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let Some(end) = memchr::memchr(b'\n', &self.0) else {
            return (!self.0.is_empty()).then(|| std::mem::take(&mut self.0));
        };
        let mut line = self.0.split_to(end + 1);
        line.truncate(if line.ends_with(b"\r\n") { end - 1 } else { end });
        Some(line)
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;
    use crate::encoding::Choice;
    use crate::encoding::tests::Trickle;

    fn split(input: impl Read, max_line_bytes: usize) -> (Vec<Bytes>, Option<LineError>) {
        let mut reader = Lines::new(Decoder::new(input, Choice::Auto), max_line_bytes);
        let mut lines = Vec::new();
        loop {
            match reader.next_block() {
                Ok(Some(block)) => lines.extend(block),
                end => return (lines, end.err()),
            }
        }
    }

    #[test]
    fn only_line_ends_are_dropped() {
        let cases: [(&str, &[&str]); 6] = [
            ("", &[]),
            ("\n", &[""]),
            ("a\r\n\r\n\nb", &["a", "", "", "b"]),
            ("a\rb\r\r\n", &["a\rb\r"]),
            (" a\t\n", &[" a\t"]),
            ("\u{feff}", &[]),
        ];
        for (input, expected) in cases {
            assert_eq!(split(input.as_bytes(), 100).0, expected, "{input:?}");
            assert_eq!(split(Trickle(input.as_bytes()), 100).0, expected, "{input:?}");
        }
    }

    #[test]
    fn the_limit_does_not_count_the_line_end() {
        assert_eq!(split(Trickle(b"abc\r\n"), 3), (vec![Bytes::from("abc")], None));
    }

    #[test]
    fn an_endless_line_is_refused_after_the_lines_before_it() {
        let input = b"first\n".chain(io::repeat(b'x'));
        assert_eq!(split(input, 1 << 20), (vec![Bytes::from("first")], Some(LineError::TooLong)));
    }
}
