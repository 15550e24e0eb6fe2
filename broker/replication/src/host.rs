//! What every part of the replicas works on: the shard's logs, the metadata, and the effects that are due.

use std::sync::Arc;

use raftline_archive::Catalog;
use raftline_metadata::{Image, Settings};
use raftline_proto::{BrokerId, Error, ErrorCode, Offset, PartitionId};
use raftline_storage::{Durability, LogConfig, LogShard};

use super::admit;
use super::common::Common;
use super::effect::Effect;
use super::log_summary::{Event, LogSummary};

/// What a broker knows of its object store.
#[derive(Clone)]
pub struct Archive {
    pub catalog: Arc<Catalog>,
    /// The active controller has said that the catalog counts. One that was only found in the store may yet be dropped.
    pub counts: bool,
    /// Less than this is not worth leaving to the store.
    pub least_bytes: u64,
}

pub(super) struct Host {
    pub id: BrokerId,
    pub image: Image,
    pub logs: LogShard,
    /// `None` without an object store, and until it has been read.
    pub archive: Option<Archive>,
    pub effects: Vec<Effect>,
    pub common: Arc<Common>,
    /// How many batches wait for their answers.
    pub waiting: usize,
    pub log_summary: LogSummary,
}

impl Host {
    /// Why this broker does not act as the leader of `id`.
    pub fn not_leading(&self, id: PartitionId) -> Error {
        // A soft-deleted topic still has leaders, which a transaction's markers must go on to find.
        if self.image.stored_topic(id.topic).is_none() {
            return admit::missing_topic(&self.image, id.topic);
        }
        let (me, name) = (self.id, self.image.partition_name(id));
        match (self.image.partition(id).map(|(_, partition)| partition.leader), self.logs.get(id).damage()) {
            (Some(Some(leader)), Some(damage)) if leader == me => Error::new(
                ErrorCode::DamagedLog,
                format!("the log of {name} on broker {me} is damaged: {damage}"),
            ),
            (Some(None), _) => Error::new(ErrorCode::NotLeader, format!("partition {name} has no leader")),
            _ => Error::new(ErrorCode::NotLeader, format!("broker {me} does not lead {name}")),
        }
    }

    /// Fails if clients may no longer read or write the partition, although it is kept.
    pub fn check_not_deleted(&self, id: PartitionId) -> Result<(), Error> {
        if self.image.is_restorable(id.topic) {
            Err(admit::missing_topic(&self.image, id.topic))
        } else {
            Ok(())
        }
    }

    /// Refuses `action` on a mirror's copy. The leader learns of a promotion a moment after the image has it.
    pub fn check_not_a_copy(&self, id: PartitionId, is_copy: bool, action: &str) -> Result<(), Error> {
        if !is_copy {
            return Ok(());
        }
        self.image
            .stored_topic(id.topic)
            .map_or(Ok(()), |topic| self.image.check_not_a_copy(topic, action))?;
        Err(self.cannot_write(id, ErrorCode::Unavailable, "its promotion is under way"))
    }

    /// Raises the high watermark, and tells the partition's readers if it may have any.
    pub fn commit(&mut self, id: PartitionId, until: Offset, has_readers: bool) {
        if has_readers {
            let log = self.logs.get(id);
            // The end of a transaction shows its readers more than the batches that have just been committed.
            let old = log.high_watermark();
            let bytes = log.bytes_in(old..until).filter(|_| log.last_stable() == old);
            self.effects.push(bytes.map_or(Effect::Changed(id), |bytes| Effect::Committed(id, bytes)));
        }
        self.logs.set_high_watermark(id, until);
    }

    pub fn cannot_write(&self, id: PartitionId, code: ErrorCode, why: &str) -> Error {
        Error::new(code, format!("cannot write to {}: {why}", self.image.partition_name(id)))
    }

    /// Has an event logged, with the name of the partition and then `detail`.
    pub fn note(&mut self, event: Event, id: PartitionId, detail: std::fmt::Arguments<'_>) {
        self.log_summary.note(event, || format!("{}{detail}", self.image.partition_name(id)));
    }

    /// Whether the log's last record is from before the quorum was last recovered.
    pub fn predates_recovery(&self, id: PartitionId) -> bool {
        self.logs.get(id).last_epoch().is_some_and(|last| last < self.image.recovery_epoch().leader_epoch)
    }
}

pub(super) fn log_config(settings: &Settings) -> LogConfig {
    LogConfig {
        durability: match settings.durability {
            raftline_metadata::Durability::Fsync => Durability::Fsync,
            raftline_metadata::Durability::Replicated => Durability::Replicated,
        },
        segment_bytes: settings.segment_bytes,
        segment_age: settings.segment_age,
        is_copy: false,
        compacts: settings.compacts,
    }
}
