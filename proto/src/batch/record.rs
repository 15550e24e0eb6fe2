//! The records inside a batch.

use bytes::Bytes;

use super::{BatchError, Header, varint};
use crate::Offset;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordHeader {
    /// UTF-8 by convention. Nothing enforces that, so readers must not rely on it.
    pub key: Bytes,
    pub value: Option<Bytes>,
}

/// One record. Its bytes are slices of its batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: Offset,
    /// Milliseconds since the Unix epoch, or -1 if the producer gave none.
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<RecordHeader>,
}

/// A record as it lies in an uncompressed body, checked but not copied.
pub(super) struct RawRecord<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: u32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

impl<'a> RawRecord<'a> {
    /// Takes the next record off `body`, passing each of its headers to `on_header`.
    #[inline]
    pub fn take(
        body: &mut &'a [u8],
        mut on_header: impl FnMut(&'a [u8], Option<&'a [u8]>),
    ) -> Result<Self, BatchError> {
        let record = take_bytes(body)?.ok_or(BatchError::Malformed("a record has a negative length"))?;
        let (_attributes, mut rest) =
            record.split_first().ok_or(BatchError::Malformed("a record is empty"))?;
        let timestamp_delta = varint::take(&mut rest)?;
        let offset_delta = u32::try_from(varint::take(&mut rest)?)
            .map_err(|_| BatchError::Malformed("a record's offset is outside its batch"))?;
        let key = take_bytes(&mut rest)?;
        let value = take_bytes(&mut rest)?;
        let headers = u32::try_from(varint::take(&mut rest)?)
            .map_err(|_| BatchError::Malformed("a record's header count is negative"))?;
        for _ in 0..headers {
            let key = take_bytes(&mut rest)?.ok_or(BatchError::Malformed("a record header has no name"))?;
            on_header(key, take_bytes(&mut rest)?);
        }
        if !rest.is_empty() {
            return Err(BatchError::Malformed("a record is longer than its fields"));
        }
        Ok(Self { timestamp_delta, offset_delta, key, value })
    }
}

#[inline]
fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, BatchError> {
    let Ok(len) = usize::try_from(varint::take(input)?) else { return Ok(None) };
    input.split_off(..len).map(Some).ok_or(BatchError::Malformed("a length in a record runs past its end"))
}

/// The records of one batch. It ends after the first error.
#[derive(Debug)]
pub struct Records {
    header: Header,
    body: Bytes,
    position: usize,
}

impl Records {
    pub(super) fn new(header: Header, body: Bytes) -> Self {
        Self { header, body, position: 0 }
    }

    /// All of them, as they are encoded. Each key, value and header lies in this whole.
    pub fn encoded(&self) -> &[u8] {
        &self.body
    }

    fn read(&mut self) -> Result<Record, BatchError> {
        let body = &self.body;
        let share = |part: &[u8]| body.slice_ref(part);
        let mut rest = &body[self.position..];
        let mut headers = Vec::new();
        let raw = RawRecord::take(&mut rest, |key, value| {
            headers.push(RecordHeader { key: share(key), value: value.map(share) });
        })?;
        self.position = body.len() - rest.len();
        Ok(Record {
            offset: self.header.base_offset + u64::from(raw.offset_delta),
            timestamp: if self.header.log_append_time {
                self.header.max_timestamp
            } else {
                self.header.first_timestamp.wrapping_add(raw.timestamp_delta)
            },
            key: raw.key.map(share),
            value: raw.value.map(share),
            headers,
        })
    }
}

impl Iterator for Records {
    type Item = Result<Record, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.position < self.body.len())
            .then(|| self.read().inspect_err(|_| self.position = self.body.len()))
    }
}
