//! One led partition, lent to whatever changes its log. Every change is offered to the followers here.

use raftline_proto::batch::{Batch, Marker};
use raftline_proto::{Error, ErrorCode, Now, Offset, PartitionId};
use raftline_storage::Log;

use super::effect::Effect;
use super::host::{Host, log_config};
use super::leader::Leader;
use super::leader_stream::LeaderStreams;

pub(super) struct LeaderLog<'a> {
    pub id: PartitionId,
    pub leader: &'a mut Leader,
    pub host: &'a mut Host,
    pub streams: &'a mut LeaderStreams,
}

impl LeaderLog<'_> {
    pub fn log(&self) -> &Log {
        self.host.logs.get(self.id)
    }

    /// Returns the new end.
    pub fn append(&mut self, batch: Batch, now: Now) -> Offset {
        let (end, bytes) = (batch.header().end_offset(), batch.header().len);
        self.host.logs.append(self.id, batch, log_config(&self.leader.settings), now);
        self.leader.on_append(end, bytes, now);
        self.offer_to_followers();
        end
    }

    /// A full disk does not hold a marker up, because readers wait for it.
    pub fn append_marker(&mut self, marker: Marker, now: Now) -> Offset {
        self.append(marker.to_batch(now.unix_ms).stamp(self.log().end(), self.leader.epoch), now)
    }

    /// A truncation can leave the end of a log among offsets that compaction has emptied. Followers
    /// advance only by batches, so they could not reach that end until somebody wrote after it.
    pub fn cover_bare_end(&mut self, now: Now) {
        let end = self.log().end();
        if self.leader.bare_end.take() == Some(end) && !self.leader.is_copy() && !self.leader.is_refilling {
            self.append(Batch::empty(end, self.leader.epoch), now);
        }
    }

    /// Returns whether the start has moved.
    pub fn advance_start(&mut self, start: Offset) -> bool {
        let moves = start > self.log().start();
        if moves {
            self.host.logs.advance_start(self.id, start);
            self.offer_to_followers();
            self.host.effects.push(Effect::Changed(self.id));
        }
        moves
    }

    pub fn offer_to_followers(&mut self) {
        self.streams.offer(self.host, self.id, self.leader);
    }

    pub fn refuse<T>(&self, code: ErrorCode, why: &str) -> Result<T, Error> {
        Err(self.host.cannot_write(self.id, code, why))
    }

    /// Fails while the log lacks records that the object store has.
    pub fn require_whole_log(&self) -> Result<(), Error> {
        if self.leader.is_refilling {
            return self
                .refuse(ErrorCode::Unavailable, "its leader is taking its records from the object store");
        }
        Ok(())
    }

    pub fn require_disk_space(&self) -> Result<(), Error> {
        if self.host.logs.is_full() {
            return self
                .refuse(ErrorCode::DiskFull, &format!("the disk of broker {} is almost full", self.host.id));
        }
        Ok(())
    }

    /// Fails while the ISR is below `min.insync.replicas`.
    pub fn require_min_isr(&self) -> Result<(), Error> {
        if self.leader.can_commit() {
            return Ok(());
        }
        Err(not_enough_replicas(self.host, self.id, self.leader.in_sync(), self.leader.min_in_sync))
    }
}

pub(super) fn not_enough_replicas(host: &Host, id: PartitionId, in_sync: usize, minimum: usize) -> Error {
    let why = format!("{in_sync} of its replicas are in sync, and min.insync.replicas is {minimum}");
    host.cannot_write(id, ErrorCode::NotEnoughReplicas, &why)
        .with_help("bring its other brokers back; `raftline topic describe` shows which they are")
}
