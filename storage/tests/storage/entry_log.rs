//! The entry log against a model, with the power cut at every write and sync.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use raftline_storage::{EntryLog, Error, Fs, OsFs, SimFs};

const DIR: &str = "/raft";

fn open(fs: &SimFs) -> Result<EntryLog, Error> {
    EntryLog::open(fs.shared(), DIR, 200)
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Contents {
    first: u64,
    entries: Vec<Bytes>,
}

impl Contents {
    fn of(log: &EntryLog) -> Self {
        Self { first: log.first_index(), entries: log.read(0..u64::MAX, usize::MAX).unwrap() }
    }

    fn next(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    fn is_part_of(&self, whole: &Contents) -> bool {
        let rest = self.first.checked_sub(whole.first).and_then(|skip| whole.entries.get(skip as usize..));
        rest.is_some_and(|rest| rest.starts_with(&self.entries))
    }
}

/// What a crash may leave: a part of `all` that covers `kept_from..synced`, or a reset under way.
#[derive(Debug, Default)]
struct Model {
    all: Contents,
    kept_from: u64,
    synced: u64,
    resetting_to: Option<u64>,
}

fn work(fs: &SimFs, rng: &mut Rng, model: &mut Model) -> Result<(), Error> {
    let mut log = open(fs)?;
    for _ in 0..30 {
        let index = rng.u64(log.first_index()..=log.next_index());
        match rng.u8(..12) {
            0..6 => {
                let entry = |rng: &mut Rng| Bytes::from(vec![rng.u8(..); rng.usize(..90)]);
                let entries: Vec<_> = (0..rng.usize(..4)).map(|_| entry(rng)).collect();
                model.all.entries.extend(entries.clone());
                log.append(entries)?;
            }
            6..9 => {
                log.sync()?;
                model.synced = log.next_index();
            }
            9 => {
                model.synced = model.synced.min(index);
                log.truncate_from(index)?;
                model.all.entries.truncate((index - model.all.first) as usize);
            }
            10 => {
                model.kept_from = model.kept_from.max(index);
                log.drop_before(index)?;
            }
            _ => {
                let first = *model.resetting_to.insert(rng.u64(..50));
                log.reset(first)?;
                let all = Contents { first, entries: Vec::new() };
                *model = Model { all, kept_from: first, synced: first, resetting_to: None };
            }
        }
        assert!(Contents::of(&log).is_part_of(&model.all) && log.next_index() == model.all.next());
    }
    Ok(())
}

#[test]
fn every_synced_entry_survives_a_power_cut_at_any_write_or_sync() {
    for seed in 0..12 {
        for cut in 0.. {
            let (fs, mut model) = (SimFs::new(seed * 1000 + cut), Model::default());
            fs.halt_after(cut);
            let finished = work(&fs, &mut Rng::with_seed(seed), &mut model).is_ok();
            assert_eq!(finished, !fs.is_halted());
            if cut % 3 == 0 {
                fs.crash_process();
            } else {
                fs.cut_power();
            }
            fs.halt_after(cut % 7);
            drop(open(&fs));
            fs.cut_power();
            let found = Contents::of(&open(&fs).unwrap());
            let was_reset = found.entries.is_empty() && model.resetting_to == Some(found.first);
            let complete = found.first <= model.kept_from && found.next() >= model.synced;
            assert!(was_reset || (found.is_part_of(&model.all) && complete), "seed {seed}, cut {cut}");
            fs.cut_power();
            assert_eq!(Contents::of(&open(&fs).unwrap()), found);
            if finished {
                break;
            }
        }
    }
}

#[test]
fn damage_to_any_synced_entry_names_the_file_and_cuts_nothing() {
    let fs = SimFs::new(0);
    let mut log = open(&fs).unwrap();
    log.append([[7; 50]; 6]).and_then(|()| log.sync()).unwrap();
    for (name, (_, size)) in fs.list(Path::new(DIR)).unwrap().iter().zip(log.segments()) {
        for position in 28..size {
            let fs = fs.fork(position);
            fs.flip_byte(&Path::new(DIR).join(name), position).unwrap();
            let before = fs.operations();
            assert!(open(&fs).unwrap_err().to_string().contains(name));
            assert_eq!(fs.operations(), before);
        }
    }
}

#[test]
fn a_failed_sync_is_never_retried() {
    let fs = SimFs::new(0);
    let mut log = open(&fs).unwrap();
    log.append([b"entry"]).unwrap();
    fs.fail_sync_after(0);
    assert!(matches!(log.sync(), Err(Error::Io { action: "sync", .. })));
    assert!(matches!(log.sync(), Err(Error::Refused { why, .. }) if why.ends_with("disk failed to sync")));
}

#[test]
fn a_read_stops_at_its_byte_cap_but_returns_one_entry() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = EntryLog::open(Arc::new(OsFs), dir.path(), 200).unwrap();
    log.append((0..10).map(|i| [i; 100])).unwrap();
    let mut reader = EntryLog::open_read_only(Arc::new(OsFs), dir.path()).unwrap();
    assert_eq!(reader.read(1..9, 350).unwrap(), [1, 2, 3].map(|i| vec![i; 100]));
    assert_eq!(reader.read(9..20, 0).unwrap(), [vec![9; 100]]);
    assert!(reader.append([b"more"]).is_err());
}
