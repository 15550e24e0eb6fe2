//! What the index keeps in sled: a shard for each era of the history. Everything here blocks.
//!
//! | Key | Value |
//! |---|---|
//! | era | The manifest: how far the era is indexed, and the number of rows in each bucket |
//! | era, bucket, row | The next steps of the subjects that hash to the bucket, compressed |
//!
//! sled may lose a key in silence, so nothing is found by searching. The manifest says which rows
//! exist, and a missing one is an error. A missing manifest is an era that is not indexed. Each value
//! has a checksum that covers its key and the format.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use prost::Message;
use raftline_proto::MetadataOffset;
use raftline_proto::batch::crc32c;
use raftline_proto::v1::Step;

use super::Question;
use crate::history::replay::{At, Replay};
use crate::history::store::{Era, Store};
use crate::history::story;

/// An index of any other format is built again.
const FORMAT: u8 = 1;
const CACHE_BYTES: u64 = 4 << 20;
const BUCKETS: usize = 1024;
const STEPS_PER_ROW: usize = 256;
/// These bound one piece of work, and so the wait of a question behind it.
const STEPS_PER_TURN: usize = 32_768;
const REMOVALS_PER_TURN: usize = 4096;
/// Exists while sled reads its files at the start. If that hung or killed the process, it is still there.
const OPENING: &str = "opening";

pub type Failure = Box<dyn std::error::Error>;

#[derive(Clone, Message)]
struct Manifest {
    /// The time of the era's first entry, which tells it from an era of another history.
    #[prost(int64, optional, tag = "1")]
    first_entry_ms: Option<i64>,
    /// The offset of the last entry that is indexed.
    #[prost(uint64, tag = "2")]
    through: u64,
    /// Empty while the shard is being removed.
    #[prost(uint32, repeated, tag = "3")]
    rows: Vec<u32>,
}

#[derive(Message)]
struct Row {
    #[prost(message, repeated, tag = "1")]
    lines: Vec<Line>,
}

#[derive(Clone, Message)]
struct Line {
    #[prost(string, tag = "1")]
    subject: String,
    #[prost(message, required, tag = "2")]
    step: Step,
}

impl Manifest {
    fn fits(&self, era: &Era) -> bool {
        self.rows.len() == BUCKETS
            && self.first_entry_ms == era.first_entry_ms
            && self.through <= era.last.offset.0
    }
}

pub struct Shards {
    db: sled::Db,
    store: Arc<Mutex<Store>>,
    /// By the offset of the era's base.
    manifests: BTreeMap<u64, Manifest>,
    /// Where the last turn ended, so that the next need not load a base.
    replay: Option<Replay>,
}

/// If it fails, so does the next open, which reports that.
pub fn remove(dir: &Path) {
    let _ = fs::remove_dir_all(dir).or_else(|_| fs::remove_file(dir));
}

impl Shards {
    pub fn open(dir: &Path, store: Arc<Mutex<Store>>) -> Result<Shards, Failure> {
        // Not its ancestors: a data directory that was removed must stay so.
        fs::create_dir(dir).or_else(|error| if dir.is_dir() { Ok(()) } else { Err(error) })?;
        fs::File::create_new(dir.join(OPENING)).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => io::Error::other("the last attempt to open it did not end"),
            _ => error,
        })?;
        let db = sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        let mut shards = Shards { db, store, manifests: BTreeMap::new(), replay: None };
        let mut next = 0u64;
        while let Some(key) = shards.db.range(next.to_be_bytes()..).keys().next().transpose()? {
            let era = u64::from_be_bytes(*key.first_chunk().ok_or("it has a stray key")?);
            shards.manifests.insert(era, shards.get(&era.to_be_bytes())?);
            next = era.checked_add(1).ok_or("it has a stray key")?;
        }
        fs::remove_file(dir.join(OPENING))?;
        Ok(shards)
    }

    /// Newest first. `None` if the era needs more than one turn of work.
    pub fn answer(&mut self, question: &Question) -> Result<Option<Vec<Step>>, Failure> {
        let Question { subject, base, until, wanted } = question;
        let Some(era) = self.eras().into_iter().find(|era| era.base.offset == *base) else { return Ok(None) };
        if self.through(&era).is_some_and(|through| through < until.0) {
            self.extend(&era)?;
        }
        if self.through(&era).is_none_or(|through| through < until.0) {
            return Ok(None);
        }
        let (subject, mut steps) = (subject.to_string(), Vec::new());
        let bucket = bucket(&subject);
        for row in (0..self.manifests.get(&base.0).map_or(0, |manifest| manifest.rows[bucket])).rev() {
            let lines = self.get::<Row>(&row_key(base.0, bucket, row))?.lines.into_iter().rev();
            let found = lines.filter(|line| line.subject == subject && line.step.offset <= until.0);
            steps.extend(found.map(|line| line.step).take(wanted - steps.len()));
            if steps.len() == *wanted {
                break;
            }
        }
        Ok(Some(steps))
    }

    /// Takes a turn at matching the history. Returns false if there was nothing to do.
    pub fn work(&mut self) -> Result<bool, Failure> {
        let eras = self.eras();
        let is_stale = |(base, manifest): &(&u64, &Manifest)| {
            !eras.iter().any(|era| era.base.offset.0 == **base && manifest.fits(era))
        };
        // The era in which the replay stands is the cheapest to go on with, and the newest the most wanted.
        let at = self.replay.as_ref().map(|replay| replay.offset().0);
        let behind = eras.iter().filter(|era| self.through(era) < Some(era.last.offset.0));
        let next = behind.max_by_key(|era| (self.through(era) == at, era.base.offset));
        if let Some((&base, _)) = self.manifests.iter().find(is_stale) {
            self.shrink(base)?;
        } else if let Some(era) = next {
            self.extend(era)?;
        } else {
            self.db.flush()?;
            return Ok(false);
        }
        Ok(true)
    }

    /// Those that have entries.
    fn eras(&self) -> Vec<Era> {
        self.store.lock().eras().iter().filter(|era| era.first_entry_ms.is_some()).copied().collect()
    }

    /// How far an era is indexed. `None` if a stale shard is in its place.
    fn through(&self, era: &Era) -> Option<u64> {
        match self.manifests.get(&era.base.offset.0) {
            Some(manifest) => manifest.fits(era).then_some(manifest.through),
            None => Some(era.base.offset.0),
        }
    }

    /// Indexes some more of an era. The manifest is written last, so a crash leaves only spare rows.
    fn extend(&mut self, era: &Era) -> Result<(), Failure> {
        let base = era.base.offset.0;
        let mut manifest = match self.manifests.get(&base) {
            Some(manifest) => manifest.clone(),
            None => {
                let blank =
                    Manifest { first_entry_ms: era.first_entry_ms, through: base, rows: vec![0; BUCKETS] };
                self.put(&base.to_be_bytes(), &blank)?;
                self.manifests.insert(base, blank.clone());
                blank
            }
        };
        let from = MetadataOffset(manifest.through);
        let kept = self.replay.take().filter(|replay| replay.offset() == from);
        // A replay that was kept loses its place if the history is replaced.
        let read = kept.and_then(|kept| read(kept, from, era).ok()).map_or_else(
            || read(Replay::start(self.store.clone(), Some(At::Offset(era.base.offset)))?, from, era),
            Ok,
        );
        let (mut replay, buckets) = match read {
            Err(_) if !self.eras().iter().any(|own| own.base == era.base && own.index == era.index) => {
                return Ok(());
            }
            read => read?,
        };
        for (bucket, lines) in buckets {
            for lines in lines.chunks(STEPS_PER_ROW) {
                self.put(&row_key(base, bucket, manifest.rows[bucket]), &Row { lines: lines.to_vec() })?;
                manifest.rows[bucket] += 1;
            }
        }
        manifest.through = replay.offset().0;
        self.put(&base.to_be_bytes(), &manifest)?;
        self.manifests.insert(base, manifest);
        replay.share_memory();
        self.replay = Some(replay);
        Ok(())
    }

    /// Removes some of a shard. Its manifest is voided first, and goes last.
    fn shrink(&mut self, base: u64) -> Result<(), Failure> {
        self.put(&base.to_be_bytes(), &Manifest::default())?;
        self.manifests.insert(base, Manifest::default());
        let keys = self.db.scan_prefix(base.to_be_bytes()).keys().skip(1).take(REMOVALS_PER_TURN);
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        keys.iter().try_for_each(|key| self.db.remove(key).map(drop))?;
        if keys.len() < REMOVALS_PER_TURN {
            self.db.remove(base.to_be_bytes())?;
            self.manifests.remove(&base);
        }
        Ok(())
    }

    fn put(&self, key: &[u8], message: &impl Message) -> Result<(), Failure> {
        let packed = lz4_flex::compress_prepend_size(&message.encode_to_vec());
        self.db.insert(key, [&checksum(key, &packed), &packed[..]].concat())?;
        Ok(())
    }

    fn get<M: Message + Default>(&self, key: &[u8]) -> Result<M, Failure> {
        let value = self.db.get(key)?.ok_or("a key is missing")?;
        let sound = value.split_first_chunk().filter(|(sum, packed)| **sum == checksum(key, packed));
        let (_, packed) = sound.ok_or("a value is damaged, or of another format")?;
        Ok(M::decode(&lz4_flex::decompress_size_prepended(packed)?[..])?)
    }
}

type Buckets = BTreeMap<usize, Vec<Line>>;

/// The steps of one turn, from the entry after `from` on.
fn read(mut replay: Replay, from: MetadataOffset, era: &Era) -> Result<(Replay, Buckets), Failure> {
    while replay.offset() < from {
        replay.advance()?;
    }
    let (mut buckets, mut count) = (Buckets::new(), 0);
    while replay.offset() < era.last.offset && count < STEPS_PER_TURN {
        for (subject, step) in story::advance(&mut replay, None)? {
            let subject = subject.to_string();
            buckets.entry(bucket(&subject)).or_default().push(Line { subject, step });
            count += 1;
        }
    }
    if replay.offset() > era.last.offset {
        return Err("the history changed while it was read".into());
    }
    Ok((replay, buckets))
}

fn bucket(subject: &str) -> usize {
    crc32c(subject.as_bytes()) as usize % BUCKETS
}

fn row_key(base: u64, bucket: usize, row: u32) -> Vec<u8> {
    [&base.to_be_bytes()[..], &(bucket as u16).to_be_bytes(), &row.to_be_bytes()].concat()
}

fn checksum(key: &[u8], packed: &[u8]) -> [u8; 4] {
    crc32c(&[&[FORMAT], key, packed].concat()).to_le_bytes()
}
