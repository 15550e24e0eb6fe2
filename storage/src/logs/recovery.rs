//! Opening the logs, after a clean stop or a crash.
//!
//! What recovery reads may be only in the page cache. So it ends with a checkpoint and a new journal
//! generation, and until that checkpoint is durable it destroys nothing that a second recovery needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use prost::Message;
use raftline_proto::Now;

use super::checkpoint::{self, Checkpoint, Store};
use super::disk::{Disk, Fate};
use super::journal::files::{self, Prepare};
use super::journal::{Change, Journal};
use super::rebuild::Rebuild;
use super::replay::Replay;
use super::schedule::Schedule;
use super::scrub::Scrub;
use super::state::{FileKind, SegmentFile};
use super::table::Table;
use super::upkeep::Upkeep;
use super::{Log, Logs, Options};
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

impl Logs {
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
        let disk = Arc::new(Disk::new(fs.clone(), dir, options.max_open_files));
        let (journal_dir, checkpoint_dir) = (dir.join("journal"), dir.join(Store::DIR));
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

        // From here on files change.
        if !has_checkpoint {
            Store::erase(&disk)?;
        }
        let mut store = Store::open(&disk, options.checkpoint_file_bytes, last.encoded_len() as u64)?;
        if is_blank {
            store.save(&disk, &last)?;
        }
        fs::create_dirs(&*fs, &disk.logs)?;
        fs::create_dirs(&*fs, &journal_dir)?;
        // The last generation's name must be durable before the next has one, or a crash could leave a hole.
        fs.sync_dir(&journal_dir).context("sync", &journal_dir)?;
        let mut table = load(&disk, &mut last, &listing);
        let mut sequence = last.sequence;
        let mut last_serial = last.last_serial.max(listing.files.keys().copied().max().unwrap_or(0));
        if has_journal {
            let mut replay = Replay::new(&disk, &mut table, now);
            for op in ops.into_iter().filter(|op| op.sequence > last.sequence) {
                sequence = op.sequence;
                if let Change::Roll { serial, .. } = op.change {
                    last_serial = last_serial.max(serial);
                }
                replay.apply(op)?;
            }
            replay.finish(rebuilds)?;
        }
        if rebuilds {
            let salt = has_checkpoint.then_some(last.journal.salt);
            let mut ops = files::read_intact_rounds(&*fs, &journal_dir, &generations, salt)?;
            ops.retain(|op| op.sequence > sequence);
            sequence = ops.last().map_or(sequence, |op| op.sequence);
            let is_new = |file: &Arc<SegmentFile>| {
                file.serial > last.last_serial && listing.logs.contains(&file.serial)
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
        }
        for id in table.dirty.clone() {
            table.update(id, |log| {
                log.producers.limit(options.max_producers);
                (log.durable_start, log.durable_end) = (log.start, log.end);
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
        let mut logs = Logs {
            scrub: Scrub::new(&table, &options, now),
            options,
            disk,
            table,
            empty: Log::default(),
            journal: Journal::new(journal_dir, file, generations, salt),
            schedule: Schedule::new(store, !has_checkpoint),
            upkeep: Upkeep::default(),
            compactions: Default::default(),
            sequence,
            last_serial,
            stopped_cleanly: last.clean,
            allows_cuts: last.allows_cuts,
        };
        logs.checkpoint_here(false, now)?;
        for id in logs.ids().collect::<Vec<_>>() {
            // The replayed batches are slices of whole journal files, which they would keep in memory.
            logs.table.update(id, |log| log.pipeline = None);
            logs.upkeep.schedule_expiry(&mut logs.table, id);
        }
        let damaged: Vec<_> = logs.ids().filter_map(|id| Some((id, logs.get(id).damage()?))).collect();
        if let [(id, damage), others @ ..] = &damaged[..] {
            tracing::error!(partition = %id, more = others.len(), "{damage}");
        }
        Ok(logs)
    }
}

fn load(disk: &Disk, checkpoint: &mut Checkpoint, listing: &Listing) -> Table {
    let mut table = Table::default();
    for stored in std::mem::take(&mut checkpoint.logs) {
        let (id, log) = (stored.id(), stored.load());
        let missing = log.segments.iter().find(|segment| !listing.logs.contains(&segment.file.serial));
        let damage = missing.map(|segment| disk.missing(&segment.file));
        table.load(id, log);
        if let Some(damage) = damage {
            table.change(id, |log| log.mark_damaged(damage));
        }
    }
    table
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
