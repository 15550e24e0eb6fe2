//! The control batch that ends a producer's transaction in one partition.

use bytes::Buf;

use super::header::{self, CONTROL, TRANSACTIONAL, Writer, at};
use super::{Batch, BatchBuilder, Compression, ProducerStamp, ValidBatch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub writer: Writer,
    pub commits: bool,
    /// Numbers the transactions of a producer, and wraps. It is where Kafka keeps its coordinator's epoch.
    pub serial: i32,
}

impl ProducerStamp {
    pub fn writer(&self) -> Writer {
        Writer { id: self.id, epoch: self.epoch }
    }
}

impl Marker {
    pub fn to_batch(self, unix_ms: i64) -> ValidBatch {
        // The key and the value each start with a version of two bytes.
        let (key, value) =
            ([0, 0, 0, self.commits.into()], [&[0, 0][..], &self.serial.to_be_bytes()].concat());
        let mut builder = BatchBuilder::default();
        builder.push(unix_ms, Some(&key), Some(&value), &[]);
        let plain = ValidBatch::new(&builder.finish(Compression::None, None), usize::MAX);
        plain.expect("the builder makes valid batches").adopt(self.writer, TRANSACTIONAL | CONTROL)
    }
}

impl Batch {
    pub fn marker(&self) -> Option<Marker> {
        let writer = self.header().producer.filter(|_| self.header().control)?.writer();
        let record = self.records().ok()?.next()?.ok()?;
        let serial = record.value?.get(2..)?.try_get_i32().ok()?;
        Some(Marker { writer, commits: *record.key?.get(3)? == 1, serial })
    }
}

impl ValidBatch {
    /// For records that a broker writes within a client's transaction. They have no sequence number.
    #[must_use]
    pub fn within(self, writer: Writer) -> ValidBatch {
        self.adopt(writer, TRANSACTIONAL)
    }
}

/// Makes a finished batch part of its producer's transaction.
pub fn set_transactional(batch: &mut [u8]) {
    batch[at::ATTRIBUTES + 1] |= TRANSACTIONAL as u8;
    header::seal(batch);
}
