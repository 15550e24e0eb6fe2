//! What the uploader, and whoever reads the object store, ask of the replicas.

use std::ops::Range;

use raftline_archive::{Piece, Standing};
use raftline_proto::batch::Batch;
use raftline_proto::{Error, ErrorCode, Now, Offset, PartitionId};
use raftline_storage::Read;

use super::Replicas;
use crate::effect::Effect;
use crate::host::Archive;
use crate::led::Leadership;
use crate::refill::{self, Refill};
use crate::tiers;

impl Replicas {
    /// Call [`work`](Self::work) afterwards.
    pub fn on_catalog(&mut self, archive: Archive) {
        self.host.archive = Some(archive);
        // The store may now have what a damaged log needs.
        let damaged = self.inactive.keys().filter(|id| self.host.logs.get(**id).damage().is_some());
        self.chores.to_reconcile.extend(damaged);
    }

    /// `None` unless this broker leads the partition, and the uploader has business with it.
    pub fn standing(&mut self, id: PartitionId, now: Now) -> Option<Standing> {
        tiers::settle_start(&mut self.host, id);
        tiers::standing(&self.host, id, self.led.get(id)?, now)
    }

    /// Plans a read of committed records. The piece has no batches yet. A read that compaction overtakes is stale.
    pub fn read_for_upload(
        &self,
        of: Leadership,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Result<(Read, Piece), Error> {
        let (id, log) = (of.partition, self.logs().get(of.partition));
        self.bounds(of)?;
        if offsets.start < log.local_start() {
            let message =
                format!("retention has overtaken the upload of {}", self.host.image.partition_name(id));
            return Err(Error::new(ErrorCode::OffsetOutOfRange, message));
        }
        let piece = Piece {
            batches: Vec::new(),
            aborted: log.aborted(),
            compacted_until: log.compacted_until(),
            tombstones_removed_until: log.tombstones_removed_until(),
        };
        Ok((self.logs().read(id, offsets.start, offsets.end, max_bytes), piece))
    }

    /// The leaderships whose logs are being refilled.
    pub fn refilling(&mut self) -> Vec<Leadership> {
        self.refilling.retain(|id| self.led.get(*id).is_some_and(|leader| leader.is_refilling));
        let led = |id: &PartitionId| Some(Leadership { partition: *id, epoch: self.led.get(*id)?.epoch });
        self.refilling.iter().filter_map(led).collect()
    }

    /// What to read from the object store next, if anything can be read now.
    pub fn next_refill(&mut self, of: Leadership, now: Now) -> Result<Option<Refill>, Error> {
        self.bounds(of)?;
        let refill = self.as_leader(of.partition, |led| refill::wanted(led, now)).flatten();
        self.advance_high_watermark(of.partition, now);
        refill
    }

    pub fn refill(
        &mut self,
        of: Leadership,
        refill: &Refill,
        batches: Vec<Batch>,
        now: Now,
    ) -> Result<(), Error> {
        self.bounds(of)?;
        self.as_leader(of.partition, |led| refill::append(led, refill, batches, now)).flatten()
    }

    /// A read of the object store has ended, which fetches may be waiting for.
    pub fn on_evicted_read(&mut self, id: PartitionId) {
        self.host.effects.push(Effect::Changed(id));
    }
}
