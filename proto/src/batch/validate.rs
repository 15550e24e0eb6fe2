//! The one check that a batch from a producer goes through.

use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};

use super::header::{self, CODEC_MASK, LOG_APPEND_TIME, at, put};
use super::record::RawRecord;
use super::{Batch, BatchError, Compression, HEADER_LEN, Header, ProducerStamp, Writer, set_producer};
use crate::{LeaderEpoch, Offset};

/// A batch from a producer whose every record has been read, and which has no offset yet.
#[derive(Clone, Debug)]
pub struct ValidBatch {
    header: Header,
    bytes: BytesMut,
    keyless: bool,
    min_timestamp: Option<i64>,
    largest_record: usize,
}

impl ValidBatch {
    /// Checks that `bytes` is exactly one well-formed batch of at most `limit` bytes.
    ///
    /// The batch is copied. Stamping needs that, and a stored batch then never pins the larger
    /// buffer in which it arrived.
    pub fn new(bytes: &[u8], limit: usize) -> Result<ValidBatch, BatchError> {
        if bytes.len() > limit {
            return Err(BatchError::TooLarge { size: bytes.len(), limit });
        }
        let mut header = Header::parse_verified(bytes)?;
        if header.len != bytes.len() {
            return Err(BatchError::Malformed("more bytes follow it; send one batch per partition"));
        }
        if header.control || header.log_append_time {
            return Err(BatchError::Malformed("it has an attribute that only a broker may set"));
        }
        if header.record_count != header.span() {
            return Err(BatchError::Malformed("its record count does not match its offsets"));
        }
        if header.producer.is_some_and(|producer| producer.epoch < 0 || producer.base_sequence < 0) {
            return Err(BatchError::Malformed("it has a producer id, but no epoch or sequence"));
        }
        let body = &bytes[HEADER_LEN..];
        let found = match header.compression {
            Compression::None => scan(&header, body)?,
            codec => scan(&header, &codec.check_framing(body).and_then(|()| codec.decompress(body))?)?,
        };
        let mut bytes = BytesMut::from(bytes);
        // Some producers leave this field unset, and retention and seeking by time depend on it.
        if header.max_timestamp != found.max_timestamp {
            header.max_timestamp = found.max_timestamp;
            put(&mut bytes, at::MAX_TIMESTAMP, found.max_timestamp.to_be_bytes());
            header::seal(&mut bytes);
        }
        let Scan { keyless, min_timestamp, largest_record, .. } = found;
        Ok(ValidBatch { header, bytes, keyless, min_timestamp, largest_record })
    }

    /// The header as it came; its offset and leader epoch mean nothing yet.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Whether any record has no key.
    pub fn has_keyless_record(&self) -> bool {
        self.keyless
    }

    /// From the earliest time of a record to the latest, unless no record has a time.
    pub fn timestamps(&self) -> Option<RangeInclusive<i64>> {
        Some(self.min_timestamp?..=self.header.max_timestamp)
    }

    /// The bytes of its largest record, uncompressed.
    pub fn largest_record(&self) -> usize {
        self.largest_record
    }

    /// Gives the records another codec. It fails if that makes the batch larger than `limit`.
    pub fn recompress(
        &mut self,
        codec: Compression,
        level: Option<i32>,
        limit: usize,
    ) -> Result<(), BatchError> {
        let body = codec.compress(&self.header.compression.decompress(&self.bytes[HEADER_LEN..])?, level);
        let size = HEADER_LEN + body.len();
        if size > limit {
            return Err(BatchError::TooLarge { size, limit });
        }
        // A new buffer, so that the old one's size is not kept in memory.
        let mut bytes = BytesMut::with_capacity(size);
        bytes.extend_from_slice(&self.bytes[..HEADER_LEN]);
        bytes.extend_from_slice(&body);
        bytes[at::ATTRIBUTES + 1] = bytes[at::ATTRIBUTES + 1] & !(CODEC_MASK as u8) | codec as u8;
        header::seal(&mut bytes);
        (self.bytes, self.header.len, self.header.compression) = (bytes, size, codec);
        Ok(())
    }

    /// Makes `unix_ms` the time of every record, whatever the producer gave.
    pub fn set_append_time(&mut self, unix_ms: i64) {
        (self.header.log_append_time, self.header.max_timestamp) = (true, unix_ms);
        self.bytes[at::ATTRIBUTES + 1] |= LOG_APPEND_TIME as u8;
        put(&mut self.bytes, at::MAX_TIMESTAMP, unix_ms.to_be_bytes());
        header::seal(&mut self.bytes);
    }

    pub(super) fn adopt(mut self, Writer { id, epoch }: Writer, attributes: u16) -> ValidBatch {
        self.bytes[at::ATTRIBUTES + 1] |= attributes as u8;
        set_producer(&mut self.bytes, Some(ProducerStamp { id, epoch, base_sequence: -1 }));
        ValidBatch { header: Header::parse(&self.bytes).expect("it was valid before"), ..self }
    }

    /// Gives the batch its place in a partition. Neither field is under the checksum.
    pub fn stamp(mut self, base_offset: Offset, leader_epoch: LeaderEpoch) -> Batch {
        put(&mut self.bytes, at::BASE_OFFSET, base_offset.0.to_be_bytes());
        put(&mut self.bytes, at::LEADER_EPOCH, leader_epoch.0.to_be_bytes());
        Batch { header: Header { base_offset, leader_epoch, ..self.header }, bytes: Bytes::from(self.bytes) }
    }
}

struct Scan {
    min_timestamp: Option<i64>,
    max_timestamp: i64,
    keyless: bool,
    largest_record: usize,
}

fn scan(header: &Header, mut body: &[u8]) -> Result<Scan, BatchError> {
    let mut found = Scan { min_timestamp: None, max_timestamp: i64::MIN, keyless: false, largest_record: 0 };
    for expected in 0..header.record_count {
        let before = body.len();
        let record = RawRecord::take(&mut body, |_, _| {})?;
        found.largest_record = found.largest_record.max(before - body.len());
        if record.offset_delta != expected {
            return Err(BatchError::Malformed("its records are not numbered in order"));
        }
        let timestamp = header.first_timestamp.wrapping_add(record.timestamp_delta);
        found.max_timestamp = found.max_timestamp.max(timestamp);
        if timestamp != -1 {
            found.min_timestamp = Some(found.min_timestamp.unwrap_or(timestamp).min(timestamp));
        }
        found.keyless |= record.key.is_none();
    }
    if !body.is_empty() {
        return Err(BatchError::Malformed("it holds more records than it declares"));
    }
    Ok(found)
}
