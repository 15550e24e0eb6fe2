//! Records as an application gives and gets them.

use std::sync::Arc;

use bytes::Bytes;
use raftline_proto::v1;

use crate::TopicPartition;

/// A named value that travels with a record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// UTF-8 by convention, which nothing enforces. A name may repeat.
    pub key: Bytes,
    /// `None` is not the same as empty.
    pub value: Option<Bytes>,
}

impl Header {
    /// A header with a value.
    pub fn new(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        Self { key: key.into(), value: Some(value.into()) }
    }

    /// A header that is only a name.
    pub fn without_value(key: impl Into<Bytes>) -> Self {
        Self { key: key.into(), value: None }
    }
}

/// A record to send. It borrows its bytes, which the producer copies straight into a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct ProducerRecord<'a> {
    /// The name of the topic.
    pub topic: &'a str,
    /// `None` leaves the choice to the [`Partitioner`](crate::Partitioner).
    pub partition: Option<u32>,
    /// Milliseconds since the Unix epoch. `None` is the time of sending.
    pub timestamp: Option<i64>,
    /// By default, records with the same key go to the same partition, and so keep their order.
    pub key: Option<&'a [u8]>,
    /// `None` is not the same as empty: in a compacted topic it deletes the key.
    pub value: Option<&'a [u8]>,
    /// The headers, in order.
    pub headers: &'a [Header],
}

impl<'a> ProducerRecord<'a> {
    /// A record for `topic`, with no key or value yet.
    pub fn new(topic: &'a str) -> Self {
        Self { topic, partition: None, timestamp: None, key: None, value: None, headers: &[] }
    }

    /// Sets the key.
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: Some(key.as_ref()), ..self }
    }

    /// Sets the value.
    pub fn value(self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { value: Some(value.as_ref()), ..self }
    }

    /// Sets the headers.
    pub fn headers(self, headers: &'a [Header]) -> Self {
        Self { headers, ..self }
    }

    /// Sends the record to this partition, whatever its key.
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Sets the record's time, in milliseconds since the Unix epoch.
    pub fn timestamp(self, unix_ms: i64) -> Self {
        Self { timestamp: Some(unix_ms), ..self }
    }

    /// The bytes of the key, the value and the headers: what
    /// [`Producer::max_record_bytes`](crate::Producer::max_record_bytes) limits.
    pub fn size(&self) -> usize {
        let len = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        let headers = self.headers.iter().map(|header| header.key.len() + len(header.value.as_deref()));
        len(self.key) + len(self.value) + headers.sum::<usize>()
    }
}

/// A record that was read. Its bytes are slices of a larger buffer, so copy what is kept for long.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerRecord {
    /// The name of the topic.
    pub topic: Arc<str>,
    /// The record's partition.
    pub partition: u32,
    /// The record's offset in it. Offsets rise, but not always by one.
    pub offset: u64,
    /// Milliseconds since the Unix epoch, or -1 if the producer gave none.
    pub timestamp: i64,
    /// The key, if the record has one.
    pub key: Option<Bytes>,
    /// `None` is not the same as empty: in a compacted topic it deletes the key.
    pub value: Option<Bytes>,
    /// The headers, in order.
    pub headers: Vec<Header>,
}

impl ConsumerRecord {
    /// The partition that the record is from.
    pub fn topic_partition(&self) -> TopicPartition {
        TopicPartition::new(self.topic.clone(), self.partition)
    }

    pub(crate) fn from_wire(topic: Arc<str>, record: v1::Record) -> Self {
        let v1::Record { partition, offset, unix_ms: timestamp, key, value, headers, .. } = record;
        let headers = headers.into_iter().map(|it| Header { key: it.name.into(), value: it.value }).collect();
        Self { topic, partition, offset, timestamp, key, value, headers }
    }
}
