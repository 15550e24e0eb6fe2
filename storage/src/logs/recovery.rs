//! Opening the logs, after a clean stop or a crash.
//!
//! What recovery reads may be only in the page cache. So it ends with a checkpoint and a new journal
//! generation, and until that checkpoint is durable it destroys nothing that a second recovery needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use prost::Message;
use raftline_proto::shards::MAX_SHARDS;
use raftline_proto::{Now, Offset, PartitionId};

use super::checkpoint::{self, Checkpoint, Checkpoints};
use super::checkpointer::Checkpointer;
use super::disk::{Disk, Fate};
use super::journal::files::{self, Prepare};
use super::journal::{Change, Journal};
use super::rebuild::Rebuild;
use super::replay::Replay;
use super::shard::LogShard;
use super::state::{Damage, FileKind, SegmentFile};
use super::store::{Recovered, Store};
use super::table::Table;
use super::{Log, Options};
use crate::error::Context;
use crate::{EntryLog, Error, Fs, fs};

/// The segment files in the directory, by serial.
#[derive(Default)]
struct Listing {
    files: BTreeMap<u64, Arc<SegmentFile>>,
    /// Those that are more than an index.
    logs: BTreeSet<u64>,
}

impl Listing {
    fn read(disk: &Disk) -> Result<Listing, Error> {
        let names = disk.fs.list(&disk.logs).optional("list", &disk.logs)?.unwrap_or_default();
        let mut listing = Listing::default();
        for (file, kind) in names.iter().filter_map(|name| SegmentFile::parse_name(name)) {
            listing.logs.extend((kind == FileKind::Log).then_some(file.serial));
            listing.files.insert(file.serial, file);
        }
        Ok(listing)
    }
}

/// What a recovery relies on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Basis {
    Everything,
    Checkpoints,
    Segments,
}

/// The logs of a data directory, just opened. The owner takes them apart.
#[derive(Debug)]
pub struct Logs {
    pub store: Arc<Store>,
    pub shards: Vec<LogShard>,
}

impl Logs {
    /// The shard that has `id`.
    pub fn shard(&self, id: PartitionId) -> &LogShard {
        &self.shards[id.shard(self.shards.len())]
    }

    pub fn get(&self, id: PartitionId) -> &Log {
        self.shard(id).get(id)
    }

    /// The partitions that have a log, in order.
    pub fn ids(&self) -> impl Iterator<Item = PartitionId> + use<> {
        BTreeSet::from_iter(self.shards.iter().flat_map(LogShard::ids)).into_iter()
    }

    /// Blocks. All that it finds is durable afterwards. Damage to a segment shows in [`Log::damage`];
    /// damage to the journal or the checkpoints, which concern every log, is an error.
    pub fn open(fs: Arc<dyn Fs>, dir: &Path, options: Options, now: Now) -> Result<Logs, Error> {
        Logs::recover(fs, dir, options, now, Basis::Everything)
    }

    /// Opens what [`open`](Self::open) refuses as damaged. Any log may then lack its latest changes, even synced ones.
    /// Without sound checkpoints it reads every segment.
    pub fn rebuild(fs: Arc<dyn Fs>, dir: &Path, options: Options, now: Now) -> Result<Logs, Error> {
        match Logs::recover(fs.clone(), dir, options.clone(), now, Basis::Checkpoints) {
            Err(Error::Damaged { .. }) => Logs::recover(fs, dir, options, now, Basis::Segments),
            outcome => outcome,
        }
    }

    fn recover(fs: Arc<dyn Fs>, dir: &Path, options: Options, now: Now, basis: Basis) -> Result<Logs, Error> {
        assert!((1..=MAX_SHARDS).contains(&options.shards), "there cannot be {} shards", options.shards);
        let disk = Arc::new(Disk::new(fs.clone(), dir, options.max_open_files));
        let (journal_dir, checkpoint_dir) = (dir.join("journal"), dir.join(Checkpoints::DIR));
        let has_checkpoint = basis != Basis::Segments;
        let found = match has_checkpoint {
            true => {
                checkpoint::load(&EntryLog::open_read_only(fs.clone(), &checkpoint_dir)?, &checkpoint_dir)?
            }
            false => None,
        };
        let (listing, mut generations) = (Listing::read(&disk)?, files::list(&*fs, &journal_dir)?);
        let is_blank = found.is_none() && has_checkpoint;
        if is_blank && !(listing.files.is_empty() && generations.is_empty()) {
            return Err(Error::damaged(&checkpoint_dir, "it is empty or missing, but there are logs"));
        }
        let mut last = found.unwrap_or(Checkpoint { complete: true, ..Checkpoint::default() });
        let has_journal = !last.clean && last.journal.generation > 0;
        let mut ops = Vec::new();
        let read = if has_journal {
            files::read(&*fs, &journal_dir, &generations, last.journal, &mut ops)
        } else {
            Ok(())
        };
        let rebuilds = match read {
            Err(Error::Damaged { .. }) if basis == Basis::Checkpoints => true,
            read => read.map(|()| !has_checkpoint)?,
        };

        let checkpoint_bytes = last.encoded_len() as u64;
        let mut table = load(&disk, &mut last, &listing)?;

        // From here on files change.
        if !has_checkpoint {
            Checkpoints::erase(&disk)?;
        }
        let mut checkpoints = Checkpoints::open(&disk, options.checkpoint_file_bytes, checkpoint_bytes)?;
        if is_blank {
            checkpoints.save(&disk, last.clone(), 0)?;
        }
        fs::create_dirs(&*fs, &disk.logs)?;
        fs::create_dirs(&*fs, &journal_dir)?;
        // The last generation's name must be durable before the next has one, or a crash could leave a hole.
        fs.sync_dir(&journal_dir).context("sync", &journal_dir)?;
        // The last change that each log has had from the journal.
        let mut replayed = BTreeMap::new();
        let mut last_serial = last.last_serial.max(listing.files.keys().copied().max().unwrap_or(0));
        if has_journal {
            let mut replay = Replay::new(&disk, &mut table, now);
            for op in ops.into_iter().filter(|op| op.sequence > last.sequence) {
                replayed.insert(op.partition, op.sequence);
                if let Change::Roll { serial, .. } = op.change {
                    last_serial = last_serial.max(serial);
                }
                replay.apply(op)?;
            }
            replay.finish(rebuilds)?;
        }
        let mut sequence = replayed.values().copied().fold(last.sequence, u64::max);
        if rebuilds {
            let salt = has_checkpoint.then_some(last.journal.salt);
            let mut ops = files::read_intact_rounds(&*fs, &journal_dir, &generations, salt)?;
            ops.retain(|op| op.sequence > replayed.get(&op.partition).copied().unwrap_or(last.sequence));
            sequence = ops.iter().map(|op| op.sequence).fold(sequence, u64::max);
            let is_new = |file: &Arc<SegmentFile>| {
                file.serial > last.last_settled_serial.unwrap_or(last.last_serial)
                    && listing.logs.contains(&file.serial)
            };
            let files = strays(&table, listing.files.clone()).filter(is_new).collect();
            Rebuild {
                disk: &disk,
                table: &mut table,
                last_serial: &mut last_serial,
                has_checkpoint,
                now,
                journaled: BTreeMap::new(),
            }
            .run(files, ops)?;
            for id in Vec::from_iter(table.ids().filter(|_| options.may_evict)) {
                table.change(id, |log| log.set_evicted(Offset(0), true));
            }
        }
        for id in table.changed().to_vec() {
            table.update(id, |log| {
                log.producers.limit(options.max_producers);
                (log.durable_start, log.durable_end) = (log.start(), log.end);
            });
        }
        collect_strays(&mut table, Listing::read(&disk)?, &last.set_aside);

        let generation = generations.last().copied().unwrap_or(0).max(last.journal.generation) + 1;
        let can_recycle = !rebuilds
            && generations.first().is_some_and(|&first| !has_journal || first < last.journal.generation);
        let obsolete = generations.drain(..usize::from(can_recycle)).collect();
        let capacity = options.journal_file_bytes / 16;
        let file = Prepare { dir: journal_dir.clone(), generation, capacity, obsolete }.run(&*fs)?;
        let salt = (now.unix_ms as u64).rotate_left(32) ^ now.uptime.as_nanos() as u64;
        let found = Recovered {
            disk,
            journal: Journal::new(journal_dir, file, generations, salt),
            checkpointer: Checkpointer::new(checkpoints, !has_checkpoint),
            sequence,
            last_serial,
            stopped_cleanly: last.clean,
            is_version_2: last.is_version_2,
        };
        let logs = Logs::begin(Store::new(found, options, now), table, sequence, now)?;
        let damaged: Vec<_> = logs.ids().filter_map(|id| Some((id, logs.get(id).damage()?))).collect();
        if let [(id, damage), others @ ..] = &damaged[..] {
            tracing::error!(partition = %id, more = others.len(), "{damage}");
        }
        Ok(logs)
    }

    /// Stores what recovery has found, and only then divides it among the shards.
    fn begin(store: Arc<Store>, table: Table, sequence: u64, now: Now) -> Result<Logs, Error> {
        let shard = |(index, table)| LogShard::new(index, &store, table, sequence, now);
        let empty = || (0..store.shards()).map(|_| Table::default());
        let mut shards: Vec<_> = [table].into_iter().chain(empty().skip(1)).enumerate().map(shard).collect();
        store.checkpoint_now();
        store.finish_checkpoint(&mut shards.iter_mut().collect::<Vec<_>>(), now)?;

        let mut tables: Vec<_> = empty().collect();
        for (id, mut log) in shards.swap_remove(0).into_table().into_logs() {
            // The replayed batches are slices of whole journal files, which they would keep in memory.
            (log.pipeline, log.expiry_is_scheduled) = (None, false);
            tables[id.shard(store.shards())].load(id, log);
        }
        let sequence = store.published.cut.load(Ordering::Relaxed);
        let shard = |(index, table)| LogShard::new(index, &store, table, sequence, now);
        let mut shards: Vec<_> = tables.into_iter().enumerate().map(shard).collect();
        shards.iter_mut().for_each(LogShard::report);
        Ok(Logs { store, shards })
    }
}

fn load(disk: &Disk, checkpoint: &mut Checkpoint, listing: &Listing) -> Result<Table, Error> {
    let mut table = Table::default();
    for stored in std::mem::take(&mut checkpoint.logs) {
        let id = stored.id();
        let log = stored
            .load()
            .map_err(|cause| Error::damaged(&disk.root.join(Checkpoints::DIR), cause.to_string()))?;
        let missing = log.segments.iter().filter(|segment| !listing.logs.contains(&segment.file.serial));
        let damage = Vec::from_iter(missing.map(|segment| Damage {
            at: Some(Offset(segment.end.0.saturating_sub(1))),
            ..disk.missing(&segment.file)
        }));
        table.load(id, Box::new(log));
        for damage in damage {
            table.change(id, |log| log.mark_damaged(damage));
        }
    }
    Ok(table)
}

/// Those of `files` that are neither in a log nor on their way out.
fn strays(
    table: &Table,
    mut files: BTreeMap<u64, Arc<SegmentFile>>,
) -> impl Iterator<Item = Arc<SegmentFile>> + use<> {
    let segments = table.ids().filter_map(|id| table.get(id)).flat_map(|log| &log.segments);
    for file in segments.map(|segment| &segment.file).chain(table.garbage.iter().map(|garbage| &garbage.file))
    {
        files.remove(&file.serial);
    }
    files.into_values()
}

/// Disposes of the files that belong to no log: a crash came before their removal, or before the
/// journal knew of them. Those of a damaged log may hold the only copy of something, and are set aside.
fn collect_strays(table: &mut Table, listing: Listing, set_aside: &[u64]) {
    let set_aside = BTreeSet::from_iter(set_aside);
    for file in strays(table, listing.files) {
        let is_damaged = table.get(file.partition).is_some_and(|log| log.damage.is_some());
        let fate = if is_damaged || set_aside.contains(&file.serial) { Fate::Kept } else { Fate::Removed };
        table.throw_out(file, fate);
    }
}
