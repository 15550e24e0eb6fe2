//! Writing objects, and reading the blocks, indexes and pages in them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use raftline_proto::batch::{Batch, Writer};
use raftline_proto::{Error, Offset, ProducerId};
use raftline_storage::{Aborted, Transaction};

use crate::catalog::Mount;
use crate::format::{damaged, frame, unframe};
use crate::manifest::{Entry, Place};
use crate::store::{Pending, Store};

/// No framed message is larger. A block ends with the batch that fills it, and that may have 64 MiB.
const MAX_FRAME_BYTES: u64 = 256 << 20;

#[derive(Message)]
struct StoredBlock {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    batches: Vec<Bytes>,
    /// A tail has none: whoever restores it learns them from its markers.
    #[prost(message, repeated, tag = "2")]
    aborted: Vec<StoredAborted>,
}

/// An aborted transaction with records in a block, wherever its marker is. So a read needs no other object.
#[derive(Message)]
struct StoredAborted {
    #[prost(int64, tag = "1")]
    producer: i64,
    #[prost(int32, tag = "2")]
    epoch: i32,
    #[prost(uint64, tag = "3")]
    first: u64,
    /// The base offset of its last batch in the block.
    #[prost(uint64, tag = "4")]
    last: u64,
}

#[derive(Message)]
pub(crate) struct StoredList {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Entry>,
}

#[derive(Message)]
pub(crate) struct StoredBytes {
    #[prost(bytes = "bytes", tag = "1")]
    pub bytes: Bytes,
}

/// What an entry leads to.
#[derive(Debug)]
pub enum Node {
    Block(Vec<Batch>, Aborted),
    List(Vec<Entry>),
}

/// A source of nodes, which may cache them.
pub trait Nodes: Send + Sync {
    fn load<'a>(&'a self, entry: &'a Entry) -> Pending<'a, Arc<Node>>;
}

/// A store, with the other stores that a catalog's imported objects are still in.
#[derive(Clone)]
pub struct Objects {
    pub store: Arc<dyn Store>,
    pub mounts: Vec<Mount>,
}

impl Objects {
    /// The store that has an object, and its name there.
    fn locate<'a>(&self, name: &'a str) -> Result<(Arc<dyn Store>, &'a str), Error> {
        let mounted = self.mounts.iter().filter_map(|mount| Some((mount, name.strip_prefix(&mount.prefix)?)));
        match mounted.min_by_key(|(_, rest)| rest.len()) {
            Some((mount, rest)) => Ok((self.store.open(&mount.url)?, rest)),
            None => Ok((self.store.clone(), name)),
        }
    }

    pub(crate) async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<(Bytes, String), Error> {
        let (store, name) = self.locate(name)?;
        Ok((store.get(name, range).await?, format!("{}/{name}", store.url())))
    }

    pub(crate) async fn message<M: Message + Default>(&self, place: &Place) -> Result<M, Error> {
        let name = place.name();
        let end =
            place.position.checked_add(place.len).filter(|_| (1..=MAX_FRAME_BYTES).contains(&place.len));
        let end = end.ok_or_else(|| damaged(&name, "its place in a manifest makes no sense"))?;
        let (bytes, url) = self.get(&name, Some(place.position..end)).await?;
        unframe(bytes, Some(place.checksum), &url)
    }

    async fn node(&self, entry: &Entry) -> Result<Node, Error> {
        let place = &entry.place;
        if entry.height > 0 {
            let StoredList { mut entries } = self.message(place).await?;
            for child in &mut entries {
                if child.height >= entry.height || child.from >= child.end {
                    return Err(damaged(&place.name(), "its list makes no sense"));
                } else if child.place.object.is_empty() {
                    child.place.object.clone_from(&place.object);
                }
                child.place.mount.insert_str(0, &place.mount);
            }
            return Ok(Node::List(entries));
        }
        let (block, mut aborted) = (self.message::<StoredBlock>(place).await?, Aborted::default());
        for StoredAborted { producer, epoch, first, last } in block.aborted {
            let writer = Writer { id: ProducerId(producer), epoch: epoch as i16 };
            aborted.insert(Offset(last), Transaction { writer, first: Offset(first) });
        }
        let batches = block.batches.into_iter().map(|mut bytes| Batch::split_from(&mut bytes));
        let batches = batches.collect::<Result<_, _>>().map_err(|error| damaged(&place.name(), error))?;
        Ok(Node::Block(batches, aborted))
    }
}

impl Nodes for Objects {
    fn load<'a>(&'a self, entry: &'a Entry) -> Pending<'a, Arc<Node>> {
        Box::pin(async move { self.node(entry).await.map(Arc::new) })
    }
}

/// An object that is being put together.
pub(crate) struct NewObject {
    name: String,
    parts: Vec<Bytes>,
    len: u64,
}

impl NewObject {
    pub fn new(name: String) -> NewObject {
        NewObject { name, parts: Vec::new(), len: 0 }
    }

    pub fn size(&self) -> u64 {
        self.len
    }

    pub fn add(&mut self, message: &impl Message) -> Place {
        let (bytes, checksum) = frame(message);
        let (position, len) = (self.len, bytes.len() as u64);
        self.len += len;
        self.parts.push(bytes);
        Place { mount: String::new(), object: self.name.clone(), position, len, checksum }
    }

    /// `batches` are all that the log has at `offsets`, each with its transaction if that was aborted.
    pub fn add_block(
        &mut self,
        offsets: Range<Offset>,
        batches: Vec<(Batch, Option<Transaction>)>,
        unix_ms: i64,
    ) -> Entry {
        let (from, end) = (offsets.start.0, offsets.end.0);
        let mut entry = Entry { from, end, max_timestamp: -1, newest_ms: -1, ..Entry::default() };
        let mut aborted = BTreeMap::new();
        for (batch, transaction) in &batches {
            let header = batch.header();
            entry.bytes += header.len as u64;
            entry.max_timestamp = entry.max_timestamp.max(header.max_timestamp);
            entry.newest_ms = entry.newest_ms.max(if header.has_untimed_record() { unix_ms } else { -1 });
            aborted.extend(
                transaction.map(|it| ((it.writer.id, it.writer.epoch, it.first), header.base_offset)),
            );
        }
        entry.newest_ms =
            Some(entry.newest_ms.max(entry.max_timestamp)).filter(|it| *it >= 0).unwrap_or(unix_ms);
        let aborted = aborted.into_iter().map(|((producer, epoch, first), last)| StoredAborted {
            producer: producer.0,
            epoch: epoch.into(),
            first: first.0,
            last: last.0,
        });
        let batches = batches.into_iter().map(|(batch, _)| batch.into_bytes()).collect();
        Entry { place: self.add(&StoredBlock { batches, aborted: aborted.collect() }), ..entry }
    }

    /// Adds a list of entries, and returns the entry for that.
    pub fn add_list(&mut self, mut entries: Vec<Entry>, height: u32) -> Entry {
        let above = Entry::above(&entries, height);
        entries.iter_mut().filter(|it| it.place.object == self.name).for_each(|it| it.place.object.clear());
        Entry { place: self.add(&StoredList { entries }), ..above }
    }

    pub async fn put(self, store: &dyn Store) -> Result<(), Error> {
        if self.parts.is_empty() { Ok(()) } else { store.put(&self.name, self.parts).await }
    }
}
