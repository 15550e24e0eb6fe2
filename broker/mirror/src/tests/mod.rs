//! Each rule alone. The simulator runs them together, against a source that it plays.

mod comparison;
mod cursor;
mod settings;
mod topics;

use raftline_proto::batch::{Batch, BatchBuilder, Compression, Marker, ValidBatch, Writer};
use raftline_proto::{LeaderEpoch, Offset, ProducerId};

use crate::Reading;

const WRITER: Writer = Writer { id: ProducerId(7), epoch: 0 };

/// Records as `key=value`, or `key` for a tombstone.
fn unstamped(records: &str) -> ValidBatch {
    let mut builder = BatchBuilder::default();
    for record in records.split(' ') {
        let (key, value) = record.split_once('=').map_or((record, None), |(key, value)| (key, Some(value)));
        builder.push(1, Some(key.as_bytes()), value.map(str::as_bytes), &[]);
    }
    ValidBatch::new(&builder.finish(Compression::None, None), usize::MAX).unwrap()
}

fn batch(base: u64, records: &str) -> Batch {
    unstamped(records).stamp(Offset(base), LeaderEpoch(0))
}

fn within(base: u64, records: &str) -> Batch {
    unstamped(records).within(WRITER).stamp(Offset(base), LeaderEpoch(0))
}

fn marker(base: u64, commits: bool) -> Batch {
    Marker { writer: WRITER, commits, serial: 0 }.to_batch(1).stamp(Offset(base), LeaderEpoch(0))
}

/// At most `count` batches of a log that starts at 0.
fn read(log: &[Batch], from: Offset, count: usize) -> Reading {
    let batches =
        log.iter().filter(|batch| batch.header().end_offset() > from).take(count).cloned().collect();
    let end = log.last().map_or(Offset(0), |last| last.header().end_offset());
    Reading { end, batches, had_room: true, ..Default::default() }
}
