//! The latest batches of each idempotent producer, by which a retry is recognised.
//!
//! A producer keeps its uncommitted batches and its last few committed ones. So a truncation rolls
//! the state back without reading the log, and the state outlives the data that it describes. Its markers
//! are kept likewise, but only the last committed one.

use std::ops::Range;
use std::path::Path;

use raftline_proto::batch::{Batch, Header, Marker};
use raftline_proto::limits::MAX_BATCHES_IN_FLIGHT;
use raftline_proto::{LeaderEpoch, Offset, ProducerId};

use super::producer::{Producer, Sent};
use super::stored_producers::StoredProducers;
use super::transactions::Transactions;
use crate::Error;
use crate::logs::versioned;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequence {
    New,
    Duplicate {
        base_offset: Offset,
        end: Offset,
    },
    OutOfOrder {
        expected: i32,
    },
    /// It is not its producer's first, and the log knows of no other. The earlier ones may be lost or on their way,
    /// or forgotten, or in an earlier topic of the same name.
    Unknown,
    StaleEpoch {
        current: i16,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerSummary {
    pub id: ProducerId,
    pub epoch: i16,
    /// The sequence number of its last record.
    pub last_sequence: i32,
    /// When this replica last appended a batch of it, or `i64::MAX` if the time was in doubt.
    pub last_unix_ms: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Producers {
    /// Ordered by id. A vector takes half the memory of a tree, and new ids come at its end.
    all: Vec<Producer>,
    /// The checkpoints hold the producers that end by this offset as they are. `None` after any other kind of change.
    stored_until: Option<Offset>,
    /// A leader's snapshot has accounted for the batches that end by this offset, up to this epoch.
    covered: (Offset, LeaderEpoch),
    /// `None` in a log that has never had one.
    pub transactions: Option<Box<Transactions>>,
}

impl Producers {
    /// Goes by the batches and markers at `offsets` alone.
    pub fn check(&self, header: &Header, offsets: Range<Offset>) -> Sequence {
        let Some(stamp) = header.producer else { return Sequence::New };
        let expect = |expected| match stamp.base_sequence == expected {
            true => Sequence::New,
            false => Sequence::OutOfOrder { expected },
        };
        if let Some((marker, _)) = self
            .last_marker(stamp.id, offsets.clone())
            .filter(|(marker, _)| stamp.epoch < marker.writer.epoch)
        {
            return Sequence::StaleEpoch { current: marker.writer.epoch };
        } else if stamp.base_sequence < 0 {
            // A broker writes it for the producer, and never twice.
            return Sequence::New;
        }
        let producer = self.get(stamp.id);
        // A snapshot may know of batches that this log does not hold yet.
        let latest = producer.into_iter().flat_map(|p| p.batches_until(offsets.end).iter().rev());
        let latest = latest.take_while(|sent| sent.end() > offsets.start);
        let Some(last) = latest.clone().next() else {
            return if stamp.base_sequence == 0 { Sequence::New } else { Sequence::Unknown };
        };
        if stamp.epoch < last.epoch {
            return Sequence::StaleEpoch { current: last.epoch };
        }
        if stamp.epoch > last.epoch {
            return expect(0);
        }
        match latest
            .take(MAX_BATCHES_IN_FLIGHT)
            .find(|sent| sent.stamp(stamp.id) == stamp && sent.span == header.span())
        {
            Some(sent) => Sequence::Duplicate { base_offset: sent.base_offset, end: sent.end() },
            None => expect(last.stamp(stamp.id).next_sequence(last.span)),
        }
    }

    pub fn last_marker(&self, id: ProducerId, offsets: Range<Offset>) -> Option<(Marker, Offset)> {
        self.get(id)?.markers_until(offsets.end).last().copied().filter(|(_, end)| *end > offsets.start)
    }

    pub fn append_time(&self, id: ProducerId, base_offset: Offset) -> Option<i64> {
        let sent = self.get(id)?.batches.iter().rfind(|sent| sent.base_offset == base_offset)?;
        Some(sent.append_ms).filter(|unix_ms| *unix_ms >= 0)
    }

    pub fn end_of(&self, id: ProducerId) -> Option<Offset> {
        self.get(id)?.end()
    }

    pub fn record(&mut self, batch: &Batch, committed: Offset, unix_ms: i64) {
        let header = batch.header();
        if header.base_offset < self.covered.0 && header.leader_epoch > self.covered.1 {
            // Only a forced election writes something else where the snapshot saw committed batches.
            self.truncate(header.base_offset);
        }
        let marker = batch.marker();
        let Some(stamp) = header.producer.filter(|_| header.control == marker.is_some()) else { return };
        if header.transactional {
            let transactions = self.transactions.get_or_insert_default();
            transactions.trim(committed);
            match marker {
                Some(marker) => transactions.on_marker(marker, header.base_offset),
                None => transactions.on_batch(stamp.writer(), header),
            }
        }
        if header.end_offset() <= self.covered.0 {
            return;
        }
        let at = self.position(stamp.id).unwrap_or_else(|at| {
            if self.all.len() == self.all.capacity() {
                self.all.reserve_exact(1 + self.all.len() / 8);
            }
            self.all.insert(at, Producer::new(stamp.id));
            at
        });
        let producer = &mut self.all[at];
        match marker {
            Some(marker) => producer.add_marker(marker, header.end_offset()),
            None => producer.batches.push(Sent::new(stamp, header)),
        }
        producer.last_seen_ms = unix_ms;
        producer.trim(committed);
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn truncate(&mut self, end: Offset) {
        self.covered.0 = self.covered.0.min(end);
        self.all.iter_mut().for_each(|producer| producer.truncate(end));
        self.retain(|producer| producer.end().is_some());
        self.transactions.iter_mut().for_each(|transactions| transactions.truncate(end));
    }

    /// Whether [`expire`](Self::expire) would change anything.
    pub fn has_times_outside(&self, cutoff_ms: i64, now_ms: i64) -> bool {
        self.all.iter().any(|producer| producer.last_seen_ms <= cutoff_ms || producer.last_seen_ms > now_ms)
    }

    /// Forgets the producers that were last seen by `cutoff_ms`. One with a time after `now_ms` counts as seen now.
    pub fn expire(&mut self, cutoff_ms: i64, now_ms: i64) {
        self.all.iter_mut().for_each(|producer| producer.last_seen_ms = producer.last_seen_ms.min(now_ms));
        self.retain(|producer| producer.last_seen_ms > cutoff_ms);
    }

    /// Above `limit`, forgets the longest silent: an eighth more than it must, so that it runs rarely.
    pub fn limit(&mut self, limit: usize) {
        if self.all.len() > limit {
            let mut order: Vec<_> = self.all.iter().map(Producer::end).collect();
            let newest_to_go = *order.select_nth_unstable(self.all.len() - limit + limit / 8 - 1).1;
            self.retain(|producer| producer.end() > newest_to_go);
        }
    }

    pub fn summaries(&self) -> impl Iterator<Item = ProducerSummary> {
        self.all.iter().filter_map(|&Producer { id, ref batches, last_seen_ms, .. }| {
            let last = batches.last()?;
            let last_sequence = last.stamp(id).next_sequence(last.span.saturating_sub(1));
            Some(ProducerSummary { id, epoch: last.epoch, last_sequence, last_unix_ms: last_seen_ms })
        })
    }

    pub fn base_offsets(&self) -> impl Iterator<Item = Offset> {
        let markers =
            self.all.iter().flat_map(Producer::markers).map(|(_, end)| Offset(end.0.saturating_sub(1)));
        self.all.iter().flat_map(|producer| &producer.batches).map(|sent| sent.base_offset).chain(markers)
    }

    /// If some producer was seen while the time was in doubt, its [time](raftline_proto::Now::birth_ms) comes first.
    pub fn longest_silent_ms(&self) -> Option<i64> {
        let times = || self.all.iter().map(|producer| producer.last_seen_ms);
        times().find(|unix_ms| *unix_ms == i64::MAX).or_else(|| times().min())
    }

    pub fn trim(&mut self, committed: Offset) {
        self.all.iter_mut().for_each(|producer| producer.trim(committed));
        self.transactions.iter_mut().for_each(|transactions| transactions.trim(committed));
    }

    /// The state as it was at `committed`, for a replica that will not see the batches before `start`.
    pub fn snapshot(&self, start: Offset, committed: Offset, epoch: LeaderEpoch) -> StoredProducers {
        let mut snapshot = self.clone();
        // Which of them this log remembers depends on its own compaction, so a copy learns them from its batches. An
        // open one may have no batch left, though. If the copy came to lead, it would then write no marker for the others.
        snapshot.transactions =
            self.transactions.as_ref().map(|all| Box::new(all.open_before(start, committed)));
        snapshot.truncate(committed);
        snapshot.trim(committed);
        snapshot.covered = (committed, epoch);
        snapshot.store()
    }

    /// A copy for a checkpoint of a log that ends at `end`, and whether it leaves out the producers that have not
    /// changed since the last such copy.
    pub fn capture(&mut self, end: Offset, may_leave_out: bool) -> (Producers, bool) {
        let since = self.stored_until.replace(end).filter(|_| may_leave_out);
        let all = self.all.iter().filter(|producer| producer.end() > since).cloned().collect();
        (Producers { all, transactions: self.transactions.clone(), ..*self }, since.is_some())
    }

    /// Notes that the checkpoints hold all of this, for a log that ends at `end`.
    pub fn into_stored(self, end: Offset) -> Producers {
        Producers { stored_until: Some(end), ..self }
    }

    pub fn store(&self) -> StoredProducers {
        StoredProducers {
            producers: self.all.iter().map(Producer::store).collect(),
            forgot_some: true,
            covered_until: self.covered.0.0,
            covered_epoch: self.covered.1.0,
            transactions: self.transactions.as_ref().map_or(Vec::new(), |all| all.store()),
        }
    }

    /// Reads what [`Log::producer_snapshot`] made. No bytes mean no producers.
    pub fn from_snapshot(bytes: &[u8]) -> Result<Producers, Error> {
        if bytes.is_empty() {
            return Ok(Producers::default());
        }
        versioned::decode(bytes, Path::new("the leader's producer snapshot")).map(Producers::load)
    }

    /// Of several entries for one producer, the last counts.
    pub fn load(stored: StoredProducers) -> Producers {
        let mut all: Vec<_> = stored.producers.into_iter().rev().map(Producer::load).collect();
        all.sort_by_key(|producer| producer.id);
        all.dedup_by_key(|producer| producer.id);
        all.retain(|producer| producer.end().is_some());
        all.shrink_to_fit();
        Producers {
            all,
            stored_until: None,
            transactions: (!stored.transactions.is_empty())
                .then(|| Box::new(Transactions::load(stored.transactions))),
            covered: (Offset(stored.covered_until), LeaderEpoch(stored.covered_epoch)),
        }
    }

    fn position(&self, id: ProducerId) -> Result<usize, usize> {
        self.all.binary_search_by_key(&id, |producer| producer.id)
    }

    fn get(&self, id: ProducerId) -> Option<&Producer> {
        Some(&self.all[self.position(id).ok()?])
    }

    fn retain(&mut self, keep: impl FnMut(&Producer) -> bool) {
        self.all.retain(keep);
        self.all.shrink_to(self.all.len() + self.all.len() / 4);
        self.stored_until = None;
    }
}
