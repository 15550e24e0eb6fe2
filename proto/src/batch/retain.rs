//! Removes records from a batch, for compaction.

use bytes::{BufMut, BytesMut};

use super::header::{self, CODEC_MASK, MAGIC, at, put};
use super::record::RawRecord;
use super::{Batch, BatchError, HEADER_LEN, Header, set_producer};
use crate::{LeaderEpoch, Offset};

impl Batch {
    /// What compaction would leave of a batch of one record: it takes up `offset` and holds nothing.
    pub fn empty(offset: Offset, epoch: LeaderEpoch) -> Batch {
        Batch::blank(offset, 0, epoch)
    }

    /// A batch of nobody's that takes up the same offsets, and holds nothing.
    pub fn emptied(&self) -> Batch {
        Batch::blank(self.header.base_offset, self.header.last_offset_delta, self.header.leader_epoch)
    }

    fn blank(offset: Offset, last_offset_delta: u32, epoch: LeaderEpoch) -> Batch {
        let mut bytes = BytesMut::zeroed(HEADER_LEN);
        put(&mut bytes, at::LAST_OFFSET_DELTA, last_offset_delta.to_be_bytes());
        put(&mut bytes, at::BASE_OFFSET, offset.0.to_be_bytes());
        put(&mut bytes, at::LEADER_EPOCH, epoch.0.to_be_bytes());
        put(&mut bytes, at::MAGIC, [MAGIC]);
        put(&mut bytes, at::FIRST_TIMESTAMP, (-1i64).to_be_bytes());
        put(&mut bytes, at::MAX_TIMESTAMP, (-1i64).to_be_bytes());
        set_producer(&mut bytes, None);
        Batch { header: Header::parse(&bytes).expect("the header was just written"), bytes: bytes.freeze() }
    }

    /// The batch without the records for which `keep`, given offset, key and value, says no.
    ///
    /// It keeps its span of offsets, its epoch and its producer, even if no record is left. It keeps
    /// its codec too, unless what is left is smaller without one.
    pub fn retain(
        &self,
        mut keep: impl FnMut(Offset, Option<&[u8]>, Option<&[u8]>) -> bool,
    ) -> Result<Batch, BatchError> {
        let (header, body) = (&self.header, self.body()?);
        let (mut rest, mut kept, mut max_timestamp) = (&body[..], Vec::new(), None);
        while !rest.is_empty() {
            let before = rest;
            let record = RawRecord::take(&mut rest, |_, _| {})?;
            if keep(header.base_offset + u64::from(record.offset_delta), record.key, record.value) {
                kept.push(&before[..before.len() - rest.len()]);
                max_timestamp =
                    max_timestamp.max(Some(header.first_timestamp.wrapping_add(record.timestamp_delta)));
            }
        }
        if kept.len() == header.record_count as usize {
            return Ok(self.clone());
        }
        let records = kept.concat();
        let compressed = if kept.is_empty() { None } else { header.compression.shrink(&records) };
        let mut bytes = BytesMut::from(&self.bytes[..HEADER_LEN]);
        bytes.put_slice(compressed.as_ref().unwrap_or(&records));
        if compressed.is_none() {
            bytes[at::ATTRIBUTES + 1] &= !CODEC_MASK as u8;
        }
        if !header.log_append_time {
            put(&mut bytes, at::MAX_TIMESTAMP, max_timestamp.unwrap_or(-1).to_be_bytes());
        }
        put(&mut bytes, at::RECORD_COUNT, (kept.len() as u32).to_be_bytes());
        header::seal(&mut bytes);
        Ok(Batch { header: Header::parse(&bytes)?, bytes: bytes.freeze() })
    }
}
