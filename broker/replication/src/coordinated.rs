//! A led log as a coordinator uses it: every call names the leadership that it is meant for.
//!
//! A coordinator's memory reflects the log as of one epoch. If the broker has lost the partition and
//! won it back, others may have written in between, and the coordinator must load again.

use raftline_proto::batch::ValidBatch;
use raftline_proto::{Error, ErrorCode, LeaderEpoch, Now, Offset, PartitionId};

use super::{Acks, Replicas, VerificationGuard};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leadership {
    pub partition: PartitionId,
    pub epoch: LeaderEpoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogBounds {
    pub start: Offset,
    pub high_watermark: Offset,
    pub end: Offset,
}

impl Replicas {
    /// Fails once the leadership is over. [`Effect::Readable`](super::Effect::Readable) tells of
    /// that, and of each move of the high watermark.
    pub fn bounds(&self, of: Leadership) -> Result<LogBounds, Error> {
        if self.leader(of.partition)?.0.epoch != of.epoch {
            let name = self.image.partition_name(of.partition);
            return Err(Error::new(ErrorCode::NotLeader, format!("epoch {} of {name} is over", of.epoch)));
        }
        let log = self.logs.get(of.partition);
        Ok(LogBounds { start: log.start(), high_watermark: log.high_watermark(), end: log.end() })
    }

    /// Returns the end of the batch, which commits when the high watermark reaches it within this
    /// leadership. After an error nothing was appended.
    pub fn append_under(
        &mut self,
        of: Leadership,
        batch: ValidBatch,
        guard: Option<VerificationGuard>,
        now: Now,
    ) -> Result<Offset, Error> {
        self.bounds(of)?;
        let (_, end) = self.append(of.partition, batch, Acks::All, guard, now)?;
        self.advance_high_watermark(of.partition, now);
        Ok(end)
    }
}
