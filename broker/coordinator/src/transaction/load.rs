//! Transactional ids' metadata to and from their stored form.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::batch::Batch;
use raftline_proto::internal::StoredTransactionMetadata;
use raftline_proto::{Error, Now, PartitionId};

use super::wire::{result_from_wire, result_to_wire, writer_from_wire, writer_to_wire};
use super::{Coordinator, Phase, SWEEP_INTERVAL, TransactionMetadata, record};

/// Replays a partition of `__transaction_state`. Only it can make a [`Coordinator`] that has a past.
#[derive(Default)]
pub struct Loader {
    by_id: BTreeMap<Arc<str>, TransactionMetadata>,
}

impl Loader {
    pub(super) fn read(&mut self, batch: &Batch) -> Result<(), Error> {
        for record in batch.records()? {
            let record = record?;
            let blame = |error| Error { message: format!("at offset {}, {error}", record.offset), ..error };
            match record::decode(record.key.as_deref().unwrap_or_default(), record.value.as_deref())
                .map_err(blame)?
            {
                (name, Some(stored)) => {
                    self.by_id.insert(name.into(), TransactionMetadata::restore(stored).map_err(blame)?)
                }
                (name, None) => self.by_id.remove(name),
            };
        }
        Ok(())
    }

    /// Returns the coordinator, whose first effects are the markers that an earlier coordinator may not have finished
    /// writing.
    pub(super) fn finish(self, now: Now) -> Coordinator {
        let mut coordinator =
            Coordinator { next_sweep: now.uptime + SWEEP_INTERVAL, ..Coordinator::default() };
        for (name, mut metadata) in self.by_id {
            if let Phase::Open { since_ms, deadline, .. } = &mut metadata.phase {
                // The time is another broker's, so it may shorten the wait and never lengthen it.
                let age = Duration::from_millis(now.expiry_ms().saturating_sub(*since_ms).max(0) as u64);
                *deadline = now.uptime + metadata.timeout.saturating_sub(age);
            }
            coordinator.admit(name, metadata);
        }
        coordinator
    }
}

impl TransactionMetadata {
    pub(super) fn stored(&self) -> StoredTransactionMetadata {
        let mut stored = StoredTransactionMetadata {
            writer: Some(writer_to_wire(self.writer)),
            former: self.former.map(writer_to_wire),
            timeout_ms: self.timeout.as_millis() as u64,
            serial: self.serial,
            instance: self.instance,
            changed_unix_ms: self.changed_ms,
            ..Default::default()
        };
        match &self.phase {
            Phase::Idle { committed } => stored.committed = *committed,
            Phase::Open { partitions, since_ms, .. } | Phase::Ending { partitions, since_ms, .. } => {
                (stored.partitions, stored.since_unix_ms) = (PartitionId::to_refs(partitions), *since_ms);
            }
        }
        if let Phase::Ending { verdict, .. } = self.phase {
            stored.verdict = Some(result_to_wire(verdict));
        }
        stored
    }

    fn restore(stored: StoredTransactionMetadata) -> Result<TransactionMetadata, Error> {
        let (partitions, since_ms): (BTreeSet<_>, _) =
            (PartitionId::from_refs(&stored.partitions)?, stored.since_unix_ms);
        Ok(TransactionMetadata {
            writer: writer_from_wire(stored.writer.unwrap_or_default()),
            former: stored.former.map(writer_from_wire),
            timeout: Duration::from_millis(stored.timeout_ms),
            serial: stored.serial,
            instance: stored.instance,
            phase: match stored.verdict {
                Some(verdict) => Phase::Ending {
                    partitions,
                    since_ms,
                    verdict: result_from_wire(verdict),
                    waiting: Vec::new(),
                },
                None if partitions.is_empty() => Phase::Idle { committed: stored.committed },
                None => Phase::Open { partitions, since_ms, deadline: Duration::ZERO },
            },
            changed_ms: stored.changed_unix_ms,
            written: 0,
        })
    }
}
