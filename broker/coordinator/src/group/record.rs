//! The records of `__consumer_offsets`.
//!
//! Compaction compares keys byte for byte, so a key has a fixed layout: two bytes for its kind, then
//! for an offset or a share partition the topic id and partition, or for a member its id after its length, then the
//! group's name. A value is a format version and a protobuf message. A record with no value deletes its key.

use bytes::{Buf, BufMut};
use prost::Message;
use raftline_proto::internal::{
    QueueChange, StoredConsumer, StoredGroup, StoredOffset, StoredQueue, StoredWorker,
};
use raftline_proto::{Error, ErrorCode, LeaderEpoch, PartitionId, TopicId};

const FORMAT: u8 = 1;

// Kafka numbers its own kinds from zero, so a tool that reads its format will not mistake these.
const CONSUMER_KEY: &[u8; 2] = b"rc";
const GROUP_KEY: &[u8; 2] = b"rg";
const OFFSET_KEY: &[u8; 2] = b"ro";
const QUEUE_KEY: &[u8; 2] = b"rq";
const QUEUE_CHANGE_KEY: &[u8; 2] = b"rd";
const WORKER_KEY: &[u8; 2] = b"rw";

/// What a record takes beyond its names and metadata, roughly.
pub(super) const OVERHEAD_BYTES: usize = 100;

pub(super) enum Record {
    /// A member, by its id, of a group whose coordinator assigns.
    Consumer(String, Option<Box<StoredConsumer>>),
    Group(Option<Box<StoredGroup>>),
    Offset(PartitionId, Option<Committed>),
    /// A share group's progress in a partition, and a later change to that, with the number of its key.
    Queue(PartitionId, Option<Box<StoredQueue>>),
    QueueChange(PartitionId, u16, Option<Box<QueueChange>>),
    /// A member of a share group, by its id.
    Worker(String, Option<Box<StoredWorker>>),
}

pub(super) fn offset_size(group: &str, committed: &Committed) -> usize {
    OVERHEAD_BYTES + group.len() + committed.metadata.len()
}

impl Record {
    /// What it counts against limits.
    pub fn size(&self, group: &str) -> usize {
        match self {
            Record::Offset(_, Some(committed)) => offset_size(group, committed),
            Record::Consumer(id, Some(stored)) => {
                OVERHEAD_BYTES + group.len() + id.len() + stored.encoded_len()
            }
            Record::Group(Some(stored)) => OVERHEAD_BYTES + group.len() + stored.encoded_len(),
            Record::Queue(_, Some(stored)) => OVERHEAD_BYTES + group.len() + stored.encoded_len(),
            Record::QueueChange(_, _, Some(change)) => OVERHEAD_BYTES + group.len() + change.encoded_len(),
            Record::Worker(id, Some(stored)) => {
                OVERHEAD_BYTES + group.len() + id.len() + stored.encoded_len()
            }
            _ => OVERHEAD_BYTES + group.len(),
        }
    }

    pub fn encode(&self, group: &str) -> (Vec<u8>, Option<Vec<u8>>) {
        let (mut key, value) = match self {
            Record::Consumer(id, stored) => {
                (member_key(CONSUMER_KEY, id), stored.as_deref().map(encode_value))
            }
            Record::Worker(id, stored) => (member_key(WORKER_KEY, id), stored.as_deref().map(encode_value)),
            Record::Queue(id, stored) => (partition_key(QUEUE_KEY, id), stored.as_deref().map(encode_value)),
            Record::QueueChange(id, key, change) => (
                [&partition_key(QUEUE_CHANGE_KEY, id)[..], &key.to_be_bytes()].concat(),
                change.as_deref().map(encode_value),
            ),
            Record::Group(stored) => (GROUP_KEY.to_vec(), stored.as_deref().map(encode_value)),
            Record::Offset(id, committed) => {
                let stored = committed.as_ref().map(|committed| StoredOffset {
                    offset: committed.offset,
                    leader_epoch: committed.leader_epoch.map(|epoch| epoch.0),
                    metadata: committed.metadata.clone(),
                    commit_unix_ms: committed.unix_ms,
                    is_copy: committed.is_copy,
                });
                (partition_key(OFFSET_KEY, id), stored.as_ref().map(encode_value))
            }
        };
        key.put_slice(group.as_bytes());
        (key, value)
    }

    /// Returns the record with the name of its group.
    pub fn decode<'a>(key: &'a [u8], value: Option<&[u8]>) -> Result<(&'a str, Record), Error> {
        let (name, record) = match key.split_first_chunk() {
            Some((CONSUMER_KEY, rest)) => {
                let (id, name) = split_member(rest)?;
                (name, Record::Consumer(id, decode_boxed(value)?))
            }
            Some((WORKER_KEY, rest)) => {
                let (id, name) = split_member(rest)?;
                (name, Record::Worker(id, decode_boxed(value)?))
            }
            Some((QUEUE_KEY, rest)) => {
                let (id, name) = split_partition(rest)?;
                (name, Record::Queue(id, decode_boxed(value)?))
            }
            Some((QUEUE_CHANGE_KEY, rest)) => {
                let (id, mut rest) = split_partition(rest)?;
                let key = rest.try_get_u16().map_err(|_| malformed())?;
                (rest, Record::QueueChange(id, key, decode_boxed(value)?))
            }
            Some((GROUP_KEY, name)) => (name, Record::Group(decode_boxed(value)?)),
            Some((OFFSET_KEY, rest)) => {
                let (id, rest) = split_partition(rest)?;
                let committed = value.map(decode_value).transpose()?.map(|stored: StoredOffset| Committed {
                    offset: stored.offset,
                    leader_epoch: stored.leader_epoch.map(LeaderEpoch),
                    metadata: stored.metadata,
                    unix_ms: stored.commit_unix_ms,
                    is_copy: stored.is_copy,
                });
                (rest, Record::Offset(id, committed))
            }
            _ => return Err(unknown_kind()),
        };
        Ok((str::from_utf8(name).map_err(|_| malformed())?, record))
    }
}

fn member_key(kind: &[u8; 2], id: &str) -> Vec<u8> {
    [&kind[..], &(id.len() as u16).to_be_bytes(), id.as_bytes()].concat()
}

fn partition_key(kind: &[u8; 2], id: &PartitionId) -> Vec<u8> {
    [&kind[..], &id.topic.0, &id.index.to_be_bytes()].concat()
}

fn split_member(mut key: &[u8]) -> Result<(String, &[u8]), Error> {
    let length = key.try_get_u16().map_err(|_| malformed())?;
    let (id, rest) = key.split_at_checked(length.into()).ok_or_else(malformed)?;
    Ok((str::from_utf8(id).map_err(|_| malformed())?.to_owned(), rest))
}

fn split_partition(key: &[u8]) -> Result<(PartitionId, &[u8]), Error> {
    let (topic, mut rest) = key.split_first_chunk().ok_or_else(malformed)?;
    Ok((PartitionId::new(TopicId(*topic), rest.try_get_u32().map_err(|_| malformed())?), rest))
}

fn decode_boxed<M: Message + Default>(value: Option<&[u8]>) -> Result<Option<Box<M>>, Error> {
    Ok(value.map(decode_value).transpose()?.map(Box::new))
}

pub fn encode_value(message: &impl Message) -> Vec<u8> {
    let mut value = vec![FORMAT];
    message.encode(&mut value).expect("a vector grows as needed");
    value
}

/// Decoding from a slice copies, so nothing that is kept pins a batch.
pub fn decode_value<M: Message + Default>(value: &[u8]) -> Result<M, Error> {
    match value.split_first().ok_or_else(malformed)? {
        (&FORMAT, message) => M::decode(message).map_err(|_| malformed()),
        (format, _) => {
            Err(newer(format!("a record has format {format}, and this release reads format {FORMAT}")))
        }
    }
}

fn newer(message: String) -> Error {
    Error::new(ErrorCode::UnsupportedFormat, message).with_help("run the newer release that wrote it")
}

pub fn unknown_kind() -> Error {
    newer("a record is of a kind that this release does not know".into())
}

pub fn malformed() -> Error {
    Error::new(ErrorCode::InvalidRecord, "a record is malformed")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: String,
    pub unix_ms: i64,
    /// A mirror has copied it from its source.
    pub is_copy: bool,
}
