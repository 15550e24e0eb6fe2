//! Encodes records into a batch.

use bytes::{BufMut, BytesMut};

use super::header::{self, MAGIC, at, put};
use super::{Compression, HEADER_LEN, ProducerStamp, RecordHeader, varint};

#[derive(Debug)]
pub struct BatchBuilder {
    /// Room for the header, then the uncompressed records.
    buffer: BytesMut,
    count: u32,
    first_timestamp: i64,
    max_timestamp: i64,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl BatchBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut buffer = BytesMut::with_capacity(bytes.max(HEADER_LEN));
        buffer.put_bytes(0, HEADER_LEN);
        Self { buffer, count: 0, first_timestamp: -1, max_timestamp: -1 }
    }

    /// The size of the batch so far, before compression.
    pub fn size(&self) -> usize {
        self.buffer.len()
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// What [`push`](Self::push) would add to [`size`](Self::size).
    pub fn size_of(
        &self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[RecordHeader],
    ) -> usize {
        let len = self.record_len(timestamp, key, value, headers);
        varint::len(len as i64) + len
    }

    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[RecordHeader],
    ) {
        let len = self.record_len(timestamp, key, value, headers);
        let timestamp_delta = self.timestamp_delta(timestamp);
        if self.count == 0 {
            (self.first_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        let out = &mut self.buffer;
        out.reserve(varint::len(len as i64) + len);
        varint::put(out, len as i64);
        out.put_u8(0);
        varint::put(out, timestamp_delta);
        varint::put(out, self.count.into());
        put_field(out, key);
        put_field(out, value);
        varint::put(out, headers.len() as i64);
        for header in headers {
            put_field(out, Some(&header.key));
            put_field(out, header.value.as_deref());
        }
        self.count += 1;
        self.max_timestamp = self.max_timestamp.max(timestamp);
    }

    /// Encodes the batch, which must hold a record. Records that the codec would only make larger
    /// stay uncompressed, so the result never exceeds [`size`](Self::size).
    pub fn finish(self, compression: Compression, producer: Option<ProducerStamp>) -> BytesMut {
        assert!(self.count > 0, "a batch holds at least one record");
        let mut batch = self.buffer;
        if let Some(smaller) = compression.shrink(&batch[HEADER_LEN..]) {
            batch = BytesMut::with_capacity(HEADER_LEN + smaller.len());
            batch.put_bytes(0, HEADER_LEN);
            batch.put_slice(&smaller);
            put(&mut batch, at::ATTRIBUTES, (compression as u16).to_be_bytes());
        }
        put(&mut batch, at::LEADER_EPOCH, (-1i32).to_be_bytes());
        put(&mut batch, at::MAGIC, [MAGIC]);
        put(&mut batch, at::LAST_OFFSET_DELTA, (self.count - 1).to_be_bytes());
        put(&mut batch, at::FIRST_TIMESTAMP, self.first_timestamp.to_be_bytes());
        put(&mut batch, at::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        put(&mut batch, at::RECORD_COUNT, self.count.to_be_bytes());
        set_producer(&mut batch, producer);
        batch
    }

    fn timestamp_delta(&self, timestamp: i64) -> i64 {
        if self.count == 0 { 0 } else { timestamp.wrapping_sub(self.first_timestamp) }
    }

    fn record_len(
        &self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[RecordHeader],
    ) -> usize {
        let headers_len: usize = headers
            .iter()
            .map(|header| field_len(Some(&header.key)) + field_len(header.value.as_deref()))
            .sum();
        1 + varint::len(self.timestamp_delta(timestamp))
            + varint::len(self.count.into())
            + field_len(key)
            + field_len(value)
            + varint::len(headers.len() as i64)
            + headers_len
    }
}

/// Replaces the producer of a finished batch, and its checksum with it.
pub fn set_producer(batch: &mut [u8], producer: Option<ProducerStamp>) {
    let (id, epoch, sequence) = producer.map_or((-1, -1, -1), |p| (p.id.0, p.epoch, p.base_sequence));
    put(batch, at::PRODUCER_ID, id.to_be_bytes());
    put(batch, at::PRODUCER_EPOCH, epoch.to_be_bytes());
    put(batch, at::BASE_SEQUENCE, sequence.to_be_bytes());
    header::seal(batch);
}

fn field_len(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint::len(bytes.len() as i64) + bytes.len())
}

fn put_field(out: &mut BytesMut, field: Option<&[u8]>) {
    varint::put(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.put_slice(field.unwrap_or_default());
}
