//! The records that a consumer does not get: markers, and those of transactions that have not committed.

use std::collections::BTreeMap;

use raftline_proto::batch::Batch;
use raftline_proto::{Offset, ProducerId};
use raftline_storage::Log;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hidden {
    Aborted,
    /// Its transaction has no marker in these files.
    Undecided,
    CommitMarker,
    AbortMarker,
}

impl Hidden {
    pub fn name(self) -> &'static str {
        match self {
            Hidden::Aborted => "aborted",
            Hidden::Undecided => "undecided",
            Hidden::CommitMarker => "commit-marker",
            Hidden::AbortMarker => "abort-marker",
        }
    }
}

/// What has become of the transactions of one partition.
pub enum Outcomes<'a> {
    Log(&'a Log, raftline_storage::Aborted),
    /// Segments that are in no log have only their markers: whether each commits.
    Markers(BTreeMap<(ProducerId, Offset), bool>),
}

impl Outcomes<'_> {
    pub fn of_markers(batches: impl Iterator<Item = Batch>) -> Self {
        let marker =
            |batch: Batch| batch.marker().map(|it| ((it.writer.id, batch.header().base_offset), it.commits));
        Outcomes::Markers(batches.filter_map(marker).collect())
    }

    pub fn hides(&self, batch: &Batch) -> Option<Hidden> {
        let header = batch.header();
        if header.control {
            return Some(if batch.marker().is_some_and(|it| it.commits) {
                Hidden::CommitMarker
            } else {
                Hidden::AbortMarker
            });
        }
        let (producer, offset) = (header.producer.filter(|_| header.transactional)?.id, header.base_offset);
        let commits = match self {
            Outcomes::Log(log, _)
                if log.open_transaction(producer).is_some_and(|open| open.first <= offset) =>
            {
                None
            }
            Outcomes::Log(_, aborted) => Some(aborted.of(header).is_none()),
            Outcomes::Markers(markers) => markers
                .range((producer, offset)..=(producer, Offset(u64::MAX)))
                .next()
                .map(|(_, commits)| *commits),
        };
        commits.map_or(Some(Hidden::Undecided), |commits| (!commits).then_some(Hidden::Aborted))
    }
}
