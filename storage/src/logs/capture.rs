//! A shard's part in a checkpoint: copies of its changed logs, as they were at the cut.
//!
//! Under the shard's lock only the copies are made. A job then writes the logs' batches and encodes their state.

use std::sync::Arc;

use raftline_proto::PartitionId;

use super::disk::{Disk, Tail};
use super::state::stored::StoredLog;
use super::state::{Log, Producers, Segment, Write};
use crate::Error;

/// Batches and producers. With fewer, a checkpoint of many small logs would crawl on a busy machine.
const ITEMS_PER_YIELD: usize = 512;

#[derive(Debug, Default)]
pub struct Capture {
    /// These come first, since a log may have been begun again.
    pub deleted: Vec<PartitionId>,
    /// Each with its producers, and whether those omit the unchanged ones.
    logs: Vec<(StoredLog, Producers, bool)>,
    pub writes: Vec<Write>,
    /// To be synced once the writes are done.
    pub segments: Vec<Segment>,
    pub tails: Vec<Tail>,
    producers: usize,
}

/// What a checkpoint stores and syncs for some logs.
#[derive(Debug)]
pub struct Part {
    pub logs: Vec<StoredLog>,
    pub segments: Vec<Segment>,
    pub tails: Vec<Tail>,
    /// How many those logs have, stored here or not.
    pub producers: usize,
}

impl Capture {
    /// Returns roughly how many items it had to look at.
    pub fn add(&mut self, id: PartitionId, log: &mut Log, may_omit_producers: bool) -> usize {
        let writes = self.writes.len();
        self.writes.extend(live_writes(log));
        for segment in log.segments.iter_mut().filter(|segment| segment.dirty) {
            segment.dirty = false;
            self.segments.push(segment.clone());
        }
        log.producers.trim(log.high_watermark);
        let (producers, omits_some) = log.producers.capture(log.end, may_omit_producers);
        self.logs.push((StoredLog::new(id, Some(log)), producers, omits_some));
        log.changed_for = None;
        self.producers += log.producers.len();
        self.writes.len() - writes + log.segments.len() + log.producers.len()
    }

    /// Blocks. No producer waits for it, so now and then it gives its core to any thread that wants one.
    pub fn run(self, disk: &Disk) -> Result<Part, Error> {
        let mut items = 0;
        let mut on_done = |count: usize| {
            items += count;
            if items >= ITEMS_PER_YIELD {
                items = 0;
                std::thread::yield_now();
            }
        };
        for writes in self.writes.chunk_by(|a, b| a.file.partition == b.file.partition) {
            disk.write(writes)?;
            on_done(writes.len());
        }
        let deleted = self.deleted.into_iter().map(|id| StoredLog::new(id, None));
        let logs = self.logs.into_iter().map(|(log, producers, omits)| {
            on_done(producers.len());
            log.with_producers(&producers, omits)
        });
        Ok(Part {
            logs: deleted.chain(logs).collect(),
            segments: self.segments,
            tails: self.tails,
            producers: self.producers,
        })
    }
}

/// The unwritten entries of the segments that are still part of the log.
pub fn live_writes(log: &Log) -> impl Iterator<Item = Write> {
    let is_live = |write: &&Write| {
        let at = log.segments.binary_search_by_key(&write.file.base, |segment| segment.file.base);
        at.is_ok_and(|at| Arc::ptr_eq(&log.segments[at].file, &write.file))
    };
    log.pipeline.iter().flat_map(|pipeline| &pipeline.unwritten).filter(is_live).cloned()
}
