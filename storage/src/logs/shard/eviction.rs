//! Leaving a log's oldest records to the object store. The owner must know that the store has them.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use raftline_proto::{Offset, PartitionId};

use super::LogShard;
use crate::Error;
use crate::logs::disk::Fate;
use crate::logs::journal::Change;

/// A disk is low with less than this part free, or less than this many times its reserve.
const LOW_PART: u64 = 16;
const LOW_RESERVES: u64 = 4;

impl LogShard {
    pub fn may_evict(&self) -> bool {
        self.store.options.may_evict
    }

    /// Whether what the object store has should leave the disk, whatever the local retention says.
    pub fn is_low(&self) -> bool {
        let (published, reserve) = (&self.store.published, self.store.options.disk_reserve);
        published.available_bytes.load(Relaxed)
            < (published.total_bytes.load(Relaxed) / LOW_PART).max(reserve.saturating_mul(LOW_RESERVES))
    }

    /// Raises the local start, as far as the high watermark, and leaves the start. Damage before it is forgotten.
    pub fn evict(&mut self, id: PartitionId, local_start: Offset) {
        let log = self.get(id);
        let (local_start, was_damaged) = (local_start.min(log.high_watermark), log.damage.is_some());
        if local_start > log.start {
            let removed = self.record(id, Change::Evict(local_start), |log| log.evict(local_start));
            self.table.discard(removed, Fate::Removed);
            if was_damaged {
                self.checkpoint_now();
            }
        }
    }

    /// Ends the open segment if it has this many bytes, so that it can be evicted.
    pub fn seal_from(&mut self, id: PartitionId, bytes: u64) {
        if self.get(id).open_segment().is_some_and(|open| open.size >= bytes) {
            self.record(id, Change::Seal, crate::Log::seal);
        }
    }

    /// As [`restart_at`](Self::restart_at) `local_start`, for a log that starts earlier. A crash may leave it empty at `start`.
    pub fn restart_after_evicted(
        &mut self,
        id: PartitionId,
        start: Offset,
        local_start: Offset,
        producers: Bytes,
    ) -> Result<(), Error> {
        self.restart_at(id, start.min(local_start), producers)?;
        if start < local_start {
            self.record(id, Change::Skip(local_start), |log| log.skip_to(local_start));
        }
        Ok(())
    }

    /// Raises the start, as far as the local start. A [guess](crate::Log::start_is_guessed) is no longer one.
    pub fn settle_start(&mut self, id: PartitionId, start: Offset) {
        let log = self.get(id);
        let start = start.clamp(log.start(), log.start);
        if start > log.start() || log.start_is_guessed() {
            self.record(id, Change::AdvanceEvicted(start), |log| log.set_evicted(start, false));
        }
    }
}
