//! Splits input into lines, holding no more than the longest allowed line and one read.

use std::io::{BufRead, BufReader, ErrorKind, Read};

use bytes::{Bytes, BytesMut};

use crate::failure::Failure;

const READ_BYTES: usize = 128 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum LineError {
    TooLong,
    Unreadable(Failure),
}

pub struct Lines<R> {
    input: BufReader<R>,
    max_line_bytes: usize,
    /// The start of a line whose end is still to come.
    rest: BytesMut,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R, max_line_bytes: usize) -> Self {
        Lines { input: BufReader::with_capacity(READ_BYTES, input), max_line_bytes, rest: BytesMut::new() }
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
            match self.input.fill_buf() {
                Ok([]) => return Ok((searched > 0).then(|| Block(self.rest.split().freeze()))),
                Ok(read) => self.rest.extend_from_slice(read),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    return Err(LineError::Unreadable(Failure::new(format!("cannot read it: {error}"))));
                }
            }
            self.input.consume(self.rest.len() - searched);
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

    /// Gives one byte per read, like the slowest of pipes.
    struct Trickle<'a>(&'a [u8]);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..1])
        }
    }

    fn split(input: impl Read, max_line_bytes: usize) -> (Vec<Bytes>, Option<LineError>) {
        let mut reader = Lines::new(input, max_line_bytes);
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
        let cases: [(&str, &[&str]); 5] = [
            ("", &[]),
            ("\n", &[""]),
            ("a\r\n\r\n\nb", &["a", "", "", "b"]),
            ("a\rb\r\r\n", &["a\rb\r"]),
            (" a\t\n", &[" a\t"]),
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
