//! The parts that need no cluster. The simulator drives the rest.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use raftline_proto::batch::{Batch, BatchBuilder, Compression, ValidBatch};
use raftline_proto::{Error, ErrorCode, LeaderEpoch, Offset, PartitionId, TopicId};

use super::*;
use crate::manifest::EpochStart;
use crate::objects::NewObject;

#[derive(Default)]
struct Memory(Mutex<BTreeMap<String, Bytes>>);

impl Store for Memory {
    fn url(&self) -> &str {
        "memory:"
    }

    fn put<'a>(&'a self, name: &'a str, parts: Vec<Bytes>) -> Pending<'a, ()> {
        self.0.lock().insert(name.into(), parts.concat().into());
        async { Ok(()) }.boxed()
    }

    fn get<'a>(&'a self, name: &'a str, range: Option<Range<u64>>) -> Pending<'a, Bytes> {
        let all = self.0.lock()[name].clone();
        let Range { start, end } = range.unwrap_or(0..u64::MAX);
        async move { Ok(all.slice(all.len().min(start as usize)..all.len().min(end as usize))) }.boxed()
    }

    fn list<'a>(&'a self, _: &'a str) -> Pending<'a, Vec<String>> {
        unreachable!("these tests list nothing")
    }

    fn delete(&self, _: Vec<String>) -> Pending<'_, ()> {
        unreachable!("these tests delete nothing")
    }

    fn open(&self, _: &str) -> Result<Arc<dyn Store>, Error> {
        unreachable!("these tests have one store")
    }
}

fn at_once<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().unwrap()
}

/// With one record, whose time is ten times its offset.
fn batch(offset: u64) -> Batch {
    let mut builder = BatchBuilder::default();
    builder.push(10 * offset as i64, None, Some(b"value"), &[]);
    let valid = ValidBatch::new(&builder.finish(Compression::None, None), usize::MAX).unwrap();
    valid.stamp(Offset(offset), LeaderEpoch(3))
}

/// One object, with an index and a block for each two offsets up to 8. Only the offsets in `kept` have a batch.
fn stored(kept: &[u64]) -> (Arc<Memory>, Objects, Manifest) {
    let (store, mut object) = (Arc::new(Memory::default()), NewObject::new("data/one".into()));
    let blocks = [0, 2, 4, 6].map(|from| {
        let batches = kept.iter().filter(|at| (from..from + 2).contains(*at)).map(|at| (batch(*at), None));
        object.add_block(Offset(from)..Offset(from + 2), batches.collect(), 0)
    });
    let mut manifest = Manifest { settled: 8, ..Manifest::default() };
    manifest.splice(object.add_list(blocks.into(), 1), &[EpochStart { epoch: 3, start: 0 }]);
    at_once(object.put(&*store)).unwrap();
    (store.clone(), Objects { store, mounts: Vec::new() }, manifest)
}

fn fetch(objects: &Objects, manifest: &Manifest, from: u64) -> Result<Vec<Batch>, Error> {
    at_once(read::fetch(objects, manifest, Offset(from)..Offset(8), usize::MAX)).map(|found| found.batches)
}

#[test]
fn every_flipped_bit_and_every_cut_of_an_object_is_noticed() {
    let (store, objects, manifest) = stored(&[0, 1, 2, 3, 4, 5, 6, 7]);
    let good = store.0.lock()["data/one"].to_vec();
    let read_all =
        || [0, 2, 4, 6].into_iter().try_for_each(|from| fetch(&objects, &manifest, from).map(drop));
    read_all().unwrap();
    for at in 0..good.len() {
        let mut flipped = good.clone();
        flipped[at] ^= 1 << (at % 8);
        for bad in [flipped, good[..at].to_vec()] {
            store.0.lock().insert("data/one".into(), bad.into());
            let error = read_all().unwrap_err();
            assert!(
                error.code == ErrorCode::BadObject && error.message.contains("memory:/data/one"),
                "{error}"
            );
        }
    }
}

#[test]
fn a_sound_block_in_the_place_of_another_is_refused() {
    let ((store, objects, manifest), (other, ..)) = (stored(&[0, 2]), stored(&[1, 3]));
    *store.0.lock() = other.0.lock().clone();
    assert_eq!(fetch(&objects, &manifest, 0).unwrap_err().code, ErrorCode::BadObject);
}

#[test]
fn a_fetch_in_a_compaction_gap_takes_the_consumer_past_it() {
    let (_, objects, manifest) = stored(&[0, 5]);
    assert_eq!(fetch(&objects, &manifest, 1).unwrap(), [batch(5)]);
    assert_eq!(fetch(&objects, &manifest, 6).unwrap(), [Batch::empty(Offset(7), LeaderEpoch(3))]);
}

#[test]
fn offsets_that_no_entry_has_are_an_error_and_never_a_gap() {
    let (_, objects, mut manifest) = stored(&[0, 1, 2, 3, 4, 5, 6, 7]);
    manifest.entries = [0..2, 4..6].map(|part| manifest.entries[0].within(part).unwrap()).into();
    for from in [2, 6] {
        assert_eq!(
            fetch(&objects, &manifest, from).unwrap_err().message,
            read::unlisted(Offset(from)).message
        );
    }
}

#[test]
fn a_lookup_by_time_keeps_to_the_offsets_that_are_asked_for() {
    let (_, objects, manifest) = stored(&[0, 1, 2, 3, 4, 5, 6, 7]);
    let find =
        |unix_ms| at_once(read::find_time(&objects, &manifest, Offset(1)..Offset(7), unix_ms)).unwrap();
    assert_eq!([find(0), find(25), find(61)], [Some((Offset(1), 10)), Some((Offset(3), 30)), None]);
    let newest = at_once(read::find_newest(&objects, &manifest, Offset(1)..Offset(7), 0));
    assert_eq!(newest.unwrap(), Some((Offset(6), 60)));
}

#[test]
fn an_entry_replaces_exactly_its_own_offsets() {
    let (_, _, mut manifest) = stored(&[]);
    manifest.splice(Entry { from: 3, end: 5, ..Entry::default() }, &[]);
    let ranges = |manifest: &Manifest| Vec::from_iter(manifest.entries.iter().map(|it| it.from..it.end));
    assert_eq!(ranges(&manifest), [0..3, 3..5, 5..8]);
    manifest.advance_start(Offset(4));
    manifest.truncate(Offset(6));
    assert_eq!((manifest.start, ranges(&manifest), manifest.settled), (4, vec![3..5, 5..6], 6));
}

#[test]
fn a_catalog_reads_back_and_one_of_a_newer_format_is_refused_as_such() {
    let mut catalog = Catalog::default();
    catalog.manifests.insert(PartitionId::new(TopicId::from_u128(1), 2), stored(&[1]).2.into());
    let mut bytes = catalog.encode().to_vec();
    assert_eq!(Catalog::decode(bytes.clone().into(), "c").unwrap(), catalog);
    bytes[8] += 1;
    bytes.truncate(bytes.len() - 4);
    bytes.extend(raftline_proto::batch::crc32c(&bytes).to_le_bytes());
    assert_eq!(Catalog::decode(bytes.into(), "c").unwrap_err().code, ErrorCode::UnsupportedFormat);
}

#[test]
fn only_the_names_that_a_round_gives_belong_to_it() {
    let round = Round { office: 12, number: 3, tag: 0xabc };
    for name in [round.catalog_name(), round.object_name(4, 5), round.mount() + "data/anything"] {
        assert_eq!(Round::of(&name), Some(round));
    }
    for name in ["data/notes.txt", "data/12-3-abc", "probes/broker-1", ""] {
        assert_eq!(Round::of(name), None);
    }
}
