//! What a mirror asks of the replicas.

use raftline_proto::internal::CopyState;
use raftline_proto::{Error, Now, Offset, PartitionId};
use raftline_storage::Read;

use super::Replicas;
use crate::effect::Ticket;
use crate::led::Leadership;
use crate::mirror::{self, Copied};
use crate::waiters::Acks;

impl Replicas {
    /// Appends what a mirror has read from its source. After an error nothing was appended. Either way exactly one
    /// [`Effect::Produced`](crate::Effect::Produced) follows, which says when the batches are committed.
    pub fn copy(&mut self, of: Leadership, copied: Copied, ticket: Ticket, now: Now) -> Result<(), Error> {
        let (id, offsets) = (of.partition, (copied.from, copied.until));
        let appended = (self.bounds(of).and_then(|_| self.host.check_not_deleted(id)))
            .and_then(|()| self.as_leader(id, |led| mirror::append(led, copied, now)).flatten());
        self.await_answer(id, appended.clone().map(|()| offsets), Acks::All, ticket, now);
        appended
    }

    /// Where a led log ends, and a read of its last batch, committed or not.
    pub fn last_batch(&self, of: Leadership) -> Result<(Offset, Read), Error> {
        let bounds = self.bounds(of)?;
        let last = Offset(bounds.end.0.saturating_sub(1));
        Ok(match bounds.start < bounds.end {
            true => (bounds.end, self.logs().read(of.partition, last, bounds.end, 0)),
            false => (bounds.end, Read::Ready(Vec::new())),
        })
    }

    /// `None` unless this broker leads the partition, and has all its records.
    pub fn copy_state(&self, id: PartitionId) -> Option<CopyState> {
        Some(mirror::state(id, self.led.get(id).filter(|leader| !leader.is_refilling)?, self.logs().get(id)))
    }
}
