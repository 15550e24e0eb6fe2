//! What one log remembers of one producer. A broker may hold millions of these, so each takes 64 bytes.

use raftline_proto::batch::{Header, Marker, ProducerStamp, Writer};
use raftline_proto::limits::MAX_BATCHES_IN_FLIGHT;
use raftline_proto::{Offset, ProducerId};
use smallvec::SmallVec;

use super::stored_producers::{StoredBatch, StoredMarker, StoredProducer};

/// Bounds a producer whose batches do not commit. A truncation past them all forgets the producer.
const MAX_BATCHES: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub base_offset: Offset,
    /// The time that the leader gave its records, or -1.
    pub append_ms: i64,
    base_sequence: i32,
    pub span: u32,
    pub epoch: i16,
}

impl Sent {
    pub fn new(ProducerStamp { epoch, base_sequence, .. }: ProducerStamp, header: &Header) -> Sent {
        let append_ms = if header.log_append_time { header.max_timestamp } else { -1 };
        Sent { base_offset: header.base_offset, append_ms, base_sequence, span: header.span(), epoch }
    }

    pub fn stamp(&self, id: ProducerId) -> ProducerStamp {
        ProducerStamp { id, epoch: self.epoch, base_sequence: self.base_sequence }
    }

    pub fn end(&self) -> Offset {
        self.base_offset + u64::from(self.span)
    }
}

/// It has a batch or a marker.
#[derive(Clone, Debug)]
pub struct Producer {
    pub id: ProducerId,
    pub last_seen_ms: i64,
    /// Oldest first.
    pub batches: SmallVec<[Sent; 1]>,
    /// Oldest first, each with its end.
    #[expect(
        clippy::box_collection,
        reason = "few producers have any, and a pointer is a third of a vector"
    )]
    markers: Option<Box<Vec<(Marker, Offset)>>>,
}

const _: () = assert!(size_of::<Producer>() <= 64);

impl Producer {
    pub fn new(id: ProducerId) -> Producer {
        Producer { id, last_seen_ms: 0, batches: SmallVec::new(), markers: None }
    }

    pub fn batches_until(&self, end: Offset) -> &[Sent] {
        &self.batches[..self.batches.partition_point(|sent| sent.end() <= end)]
    }

    pub fn markers(&self) -> &[(Marker, Offset)] {
        self.markers.as_ref().map_or(&[], |markers| markers)
    }

    pub fn markers_until(&self, end: Offset) -> &[(Marker, Offset)] {
        &self.markers()[..self.markers().partition_point(|(_, own)| *own <= end)]
    }

    pub fn add_marker(&mut self, marker: Marker, end: Offset) {
        self.markers.get_or_insert_default().push((marker, end));
    }

    pub fn end(&self) -> Option<Offset> {
        self.batches.last().map(Sent::end).max(self.markers().last().map(|(_, end)| *end))
    }

    pub fn trim(&mut self, committed: Offset) {
        if self.batches.len() > MAX_BATCHES_IN_FLIGHT {
            let surplus = self.batches_until(committed).len().saturating_sub(MAX_BATCHES_IN_FLIGHT);
            self.batches.drain(..surplus.max(self.batches.len().saturating_sub(MAX_BATCHES)));
        }
        let surplus = self.markers_until(committed).len().saturating_sub(1);
        if let Some(markers) = &mut self.markers {
            markers.drain(..surplus.max(markers.len().saturating_sub(MAX_BATCHES)));
        }
    }

    pub fn truncate(&mut self, end: Offset) {
        self.batches.truncate(self.batches_until(end).len());
        let kept = self.markers_until(end).len();
        self.markers.iter_mut().for_each(|markers| markers.truncate(kept));
    }

    pub fn store(&self) -> StoredProducer {
        let batch = |sent: &Sent| StoredBatch {
            epoch: sent.epoch.into(),
            base_sequence: sent.base_sequence,
            span: sent.span,
            base_offset: sent.base_offset.0,
            append_ms: Some(sent.append_ms).filter(|unix_ms| *unix_ms >= 0),
        };
        let marker = |&(Marker { writer, commits, serial }, end): &(Marker, Offset)| StoredMarker {
            epoch: writer.epoch.into(),
            commits,
            serial,
            end: end.0,
        };
        StoredProducer {
            markers: self.markers().iter().map(marker).collect(),
            id: self.id.0,
            batches: self.batches.iter().map(batch).collect(),
            last_seen_ms: self.last_seen_ms,
        }
    }

    pub fn load(stored: StoredProducer) -> Producer {
        let id = ProducerId(stored.id);
        let batches = stored.batches.iter().map(|batch| Sent {
            epoch: batch.epoch as i16,
            base_sequence: batch.base_sequence,
            span: batch.span,
            base_offset: Offset(batch.base_offset.min(i64::MAX as u64)),
            append_ms: batch.append_ms.unwrap_or(-1),
        });
        let markers = stored.markers.iter().map(|&StoredMarker { epoch, commits, serial, end }| {
            (Marker { writer: Writer { id, epoch: epoch as i16 }, commits, serial }, Offset(end))
        });
        let markers = (!stored.markers.is_empty()).then(|| Box::new(markers.collect()));
        Producer { id, last_seen_ms: stored.last_seen_ms, batches: batches.collect(), markers }
    }
}
