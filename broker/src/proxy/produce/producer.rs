//! Turns requests into batches with sequence numbers. No I/O, clock or randomness.
//!
//! A retry is recognised by the partitions, so it must become the same batches at any broker and at
//! any later time. Therefore all that decides where a record goes, whether it is refused and where
//! a batch ends is in the request or in the [`Producer`], which the caller keeps.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use raftline_metadata::Topic;
use raftline_proto::batch::{BatchBuilder, HEADER_LEN, ProducerStamp, RecordHeader};
use raftline_proto::limits::{BATCH_OVERHEAD_BYTES, MAX_BATCH_BYTES, MAX_PARTITIONS_PER_TOPIC};
use raftline_proto::v1::NewRecord;
use raftline_proto::{Error, ErrorCode, ProducerId, partition_of_key};

use crate::metadata::no_such_partition;

/// Covers the rules in this file as well as the fields: changing either changes what a retry becomes.
const VERSION: u32 = 1;

/// The most that framing adds. The exact size would depend on the time, which a retry may not repeat.
const RECORD_FRAMING_BYTES: usize = 32;
const HEADER_FRAMING_BYTES: usize = 8;

#[derive(Clone, PartialEq, Message)]
pub struct Producer {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(int64, tag = "2")]
    id: i64,
    #[prost(bytes = "bytes", tag = "3")]
    pub topic_id: Bytes,
    #[prost(uint32, tag = "4")]
    partitions: u32,
    #[prost(uint32, tag = "5")]
    max_batch_bytes: u32,
    #[prost(bool, tag = "6")]
    needs_keys: bool,
    /// The partition for the next records that have no key.
    #[prost(uint32, tag = "7")]
    turn: u32,
    /// The next sequence number in each partition that has been written to.
    #[prost(btree_map = "uint32, int32", tag = "8")]
    sequences: BTreeMap<u32, i32>,
}

pub struct Draft {
    pub partition: u32,
    pub stamp: ProducerStamp,
    pub records: BatchBuilder,
    room: usize,
}

/// A record's batch, as an index into the drafts, and its place in that batch.
pub type Place = Result<(usize, u32), Error>;

impl Producer {
    pub fn new(id: ProducerId, topic: &Topic) -> Self {
        // Ids count up, so short-lived producers begin at different partitions.
        let turn = (id.0.unsigned_abs() % topic.partitions.len() as u64) as u32;
        let mut producer =
            Self { version: VERSION, id: id.0, topic_id: topic.id.to_bytes(), turn, ..Self::default() };
        producer.follow(topic);
        producer
    }

    pub fn from_token(token: &[u8]) -> Result<Self, Error> {
        let invalid = |why: &str| {
            Error::new(ErrorCode::InvalidRequest, format!("the producer {why}"))
                .with_help("pass it on unchanged from OpenProducer or the last response")
        };
        match Self::decode(token) {
            Ok(producer) if producer.version > VERSION => {
                Err(invalid("comes from a newer release of raftline"))
            }
            Ok(producer) if producer.is_sound() => Ok(producer),
            _ => Err(invalid("is not one that a broker gave out")),
        }
    }

    fn is_sound(&self) -> bool {
        self.version == VERSION
            && self.id >= 0
            && self.partitions <= MAX_PARTITIONS_PER_TOPIC
            && self.turn < self.partitions
            && self.max_batch_bytes as usize <= MAX_BATCH_BYTES
            && self.sequences.iter().all(|(&partition, &next)| partition < self.partitions && next >= 0)
    }

    pub fn token(&self) -> Bytes {
        self.encode_to_vec().into()
    }

    /// Takes up changes to the topic. Only for a state with which no request has been sent.
    pub fn follow(&mut self, topic: &Topic) {
        // This broker's metadata may be older than that of the last, and partitions are never removed.
        self.partitions = self.partitions.max(topic.partitions.len() as u32);
        self.max_batch_bytes = topic.settings.max_batch_bytes as u32;
        self.needs_keys = topic.settings.compacts;
    }

    /// Steers records with no key past partitions with no leader. Only for a producer that no caller keeps.
    pub fn avoid_leaderless(&mut self, topic: &Topic) {
        let mut turns = (self.turn..self.partitions).chain(0..self.turn);
        let has_leader = |&index: &u32| topic.partition(index).is_some_and(|one| one.leader.is_some());
        self.turn = turns.find(has_leader).unwrap_or(self.turn);
    }

    /// Puts the records into new batches at the end of `drafts`, and moves on past them.
    pub fn place<'a>(
        &mut self,
        records: impl IntoIterator<Item = &'a NewRecord>,
        unix_ms: i64,
        drafts: &mut Vec<Draft>,
    ) -> Vec<Place> {
        let mut open = BTreeMap::<u32, usize>::new();
        let place = |record: &NewRecord| {
            let (partition, size) = self.admit(record)?;
            let next = self.sequences.entry(partition).or_default();
            let stamp = ProducerStamp { id: ProducerId(self.id), epoch: 0, base_sequence: *next };
            *next = stamp.next_sequence(1);
            let index =
                open.get(&partition).copied().filter(|&at| drafts[at].room >= size).unwrap_or_else(|| {
                    let room = self.max_batch_bytes as usize - HEADER_LEN;
                    drafts.push(Draft { partition, stamp, records: BatchBuilder::default(), room });
                    open.insert(partition, drafts.len() - 1);
                    drafts.len() - 1
                });
            let headers = record.headers.iter();
            let headers: Vec<_> = headers
                .map(|one| RecordHeader { key: one.name.clone().into(), value: one.value.clone() })
                .collect();
            let draft = &mut drafts[index];
            draft.room -= size;
            let (key, value) = (record.key.as_deref(), record.value.as_deref());
            draft.records.push(record.unix_ms.unwrap_or(unix_ms), key, value, &headers);
            Ok((index, draft.records.count() - 1))
        };
        let places = records.into_iter().map(place).collect();
        self.turn = (self.turn + 1) % self.partitions;
        places
    }

    /// The record's partition, and the most that it takes in a batch.
    fn admit(&self, record: &NewRecord) -> Result<(u32, usize), Error> {
        let len = |field: &Option<Bytes>| field.as_ref().map_or(0, Bytes::len);
        let headers = record.headers.iter().map(|header| header.name.len() + len(&header.value));
        let size = len(&record.key) + len(&record.value) + headers.sum::<usize>();
        let framing = RECORD_FRAMING_BYTES + HEADER_FRAMING_BYTES * record.headers.len();
        let max_batch_bytes = self.max_batch_bytes as usize;
        let overhead = BATCH_OVERHEAD_BYTES.max(HEADER_LEN + framing);
        if size + overhead > max_batch_bytes {
            let limit = max_batch_bytes.saturating_sub(overhead);
            let message =
                format!("the record has {size} bytes, and the topic's max.message.bytes allows {limit}");
            return Err(Error::new(ErrorCode::RecordTooLarge, message));
        }
        if self.needs_keys && record.key.is_none() {
            return Err(Error::new(
                ErrorCode::InvalidRecord,
                "the topic is compacted, so every record needs a key",
            ));
        }
        if let Some(unix_ms @ ..0) = record.unix_ms {
            return Err(Error::new(ErrorCode::InvalidTimestamp, format!("the time {unix_ms} is negative")));
        }
        let partition = match (record.partition, &record.key) {
            (Some(index), _) if index >= self.partitions => {
                return Err(no_such_partition(index, self.partitions));
            }
            (Some(index), _) => index,
            (None, Some(key)) => partition_of_key(key, self.partitions),
            (None, None) => self.turn,
        };
        Ok((partition, size + framing))
    }
}

#[cfg(test)]
mod tests {
    use raftline_proto::batch::{Compression, ValidBatch};
    use raftline_proto::v1;

    use super::*;

    const LIMIT: usize = 2048;

    fn producer() -> Producer {
        Producer {
            version: VERSION,
            id: 7,
            partitions: 3,
            max_batch_bytes: LIMIT as u32,
            ..Producer::default()
        }
    }

    fn record(size: usize) -> NewRecord {
        NewRecord { value: Some(vec![b'x'; size].into()), ..NewRecord::default() }
    }

    #[test]
    fn a_repeat_at_another_time_becomes_the_same_batches_and_all_fit() {
        let records: Vec<_> = (0..500)
            .map(|n| NewRecord {
                key: (n % 3 == 0).then(|| n.to_string().into()),
                unix_ms: [None, Some(0), Some(i64::MAX)][n % 7 % 3],
                headers: vec![v1::RecordHeader::default(); n % 200],
                ..record(n % 90)
            })
            .collect();
        let attempt = |unix_ms| {
            let (mut producer, mut drafts) = (Producer::from_token(&producer().token()).unwrap(), Vec::new());
            let places = producer.place(&records, unix_ms, &mut drafts);
            let shapes = drafts.into_iter().map(|draft| {
                let batch =
                    ValidBatch::new(&draft.records.finish(Compression::None, Some(draft.stamp)), LIMIT);
                (draft.partition, draft.stamp, batch.unwrap().header().span())
            });
            (places, shapes.collect::<Vec<_>>(), producer)
        };
        let first = attempt(1);
        assert!(first.0.iter().all(Result::is_ok) && first.1.len() > 100);
        assert_eq!(first, attempt(1 << 50));
    }

    #[test]
    fn a_refused_record_takes_no_sequence_number() {
        let (mut producer, mut drafts) = (producer(), Vec::new());
        let (astray, early) =
            (NewRecord { partition: Some(3), ..record(1) }, NewRecord { unix_ms: Some(-1), ..record(1) });
        let places = producer.place(&[record(1), record(1025), astray, early, record(1024)], 0, &mut drafts);
        let codes: Vec<_> = places.into_iter().map(|place| place.map_err(|error| error.code)).collect();
        let refusals = [ErrorCode::RecordTooLarge, ErrorCode::UnknownPartition, ErrorCode::InvalidTimestamp];
        assert_eq!(codes, [&[Ok((0, 0))][..], &refusals.map(Err), &[Ok((0, 1))]].concat());
        assert_eq!(producer.sequences, [(0, 2)].into());
    }

    #[test]
    fn records_with_no_key_move_on_with_each_request() {
        let (mut producer, mut drafts) = (producer(), Vec::new());
        (0..4).for_each(|_| _ = producer.place(&[record(1), record(1)], 0, &mut drafts));
        let batches: Vec<_> =
            drafts.iter().map(|draft| (draft.partition, draft.stamp.base_sequence)).collect();
        assert_eq!(batches, [(0, 0), (1, 0), (2, 0), (0, 2)]);
    }

    #[test]
    fn a_damaged_or_newer_token_is_refused() {
        let refusal = |token: &[u8]| Producer::from_token(token).unwrap_err().message;
        assert!(refusal(b"hello").contains("not one that a broker gave out"));
        assert!(refusal(&Producer { partitions: 0, ..producer() }.token()).contains("not one"));
        assert!(refusal(&Producer { version: VERSION + 1, ..producer() }.token()).contains("newer release"));
    }
}
