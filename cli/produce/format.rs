//! Turns one line into the parts of a record.

use bytes::Bytes;
use memchr::memmem::Finder;
use raftline_client::Header;

use crate::failure::Result;
use crate::output::count;
use crate::record_json::{self, Data};

/// At worst JSON spells a byte with six, as in `\u0000`.
const JSON_BYTES_PER_BYTE: usize = 6;
/// Room for the names of the fields, those of many headers too.
const JSON_FRAME_BYTES: usize = 1 << 20;

pub struct Parsed {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<Header>,
    pub timestamp: Option<i64>,
    pub partition: Option<u32>,
}

pub struct Format {
    kind: Kind,
    /// What every record gets.
    headers: Vec<Header>,
}

enum Kind {
    Value { first_has_cr: Option<bool> },
    KeyAndValue { separator: Box<Finder<'static>>, keyless: u64 },
    Json,
}

impl Format {
    pub fn new(json: bool, key_separator: Option<String>, headers: Vec<Header>) -> Format {
        let kind = match key_separator {
            Some(text) => Kind::KeyAndValue { separator: Finder::new(&text).into_owned().into(), keyless: 0 },
            None if json => Kind::Json,
            None => Kind::Value { first_has_cr: None },
        };
        Format { kind, headers }
    }

    /// No line that is longer than this can make a record within the limit.
    pub fn max_line_bytes(&self, max_record_bytes: usize) -> usize {
        match &self.kind {
            Kind::Value { .. } => max_record_bytes,
            Kind::KeyAndValue { separator, .. } => max_record_bytes + separator.needle().len(),
            Kind::Json => max_record_bytes * JSON_BYTES_PER_BYTE + JSON_FRAME_BYTES,
        }
    }

    /// `None` for a blank line between lines of JSON. In plain text that is an empty record.
    pub fn parse(&mut self, line: Bytes) -> Result<Option<Parsed>> {
        let mut record = Parsed {
            key: None,
            value: None,
            headers: self.headers.clone(),
            timestamp: None,
            partition: None,
        };
        match &mut self.kind {
            Kind::Value { first_has_cr } => {
                first_has_cr.get_or_insert_with(|| line.contains(&b'\r'));
                record.value = Some(line);
            }
            Kind::KeyAndValue { separator, keyless } => {
                let position = separator.find(&line);
                *keyless += u64::from(position.is_none());
                record.key = position.map(|position| line.slice(..position));
                record.value = Some(line.slice(position.map_or(0, |at| at + separator.needle().len())..));
            }
            Kind::Json if line.trim_ascii().is_empty() => return Ok(None),
            Kind::Json => {
                let read = record_json::Read::parse(&line)?;
                let bytes = |data: Option<Data>| data.map(|data| data.0);
                record.headers.extend(read.headers.into_iter().map(|header| match header.value {
                    Some(value) => Header::new(header.key.0, value.0),
                    None => Header::without_value(header.key.0),
                }));
                (record.key, record.value, record.timestamp, record.partition) =
                    (bytes(read.key), bytes(read.value), read.timestamp, read.partition);
            }
        }
        Ok(Some(record))
    }

    /// A sign, after all `lines`, that the input was not what the flags said.
    pub fn doubt(&self, lines: u64) -> Option<String> {
        match &self.kind {
            Kind::Value { first_has_cr: Some(true) } if lines == 1 => Some(
                "the input made one record, with CR in it: only LF and CRLF end a line; `tr '\\r' '\\n'` converts it"
                    .into(),
            ),
            Kind::KeyAndValue { separator, keyless: keyless @ 1.. } => Some(format!(
                "{} of {lines} had no {:?}, and went with no key",
                count(*keyless, "line"),
                String::from_utf8_lossy(separator.needle())
            )),
            _ => None,
        }
    }
}
