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
use super::disk::{Disk, Garbage};
use super::journal::files::{self, Prepare};
use super::journal::{Change, Journal};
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

impl Logs {
    /// Blocks. All that it finds is durable afterwards. Damage to a segment shows in [`Log::damage`];
    /// damage to the journal or the checkpoints, which concern every log, is an error.
    pub fn open(fs: Arc<dyn Fs>, dir: &Path, options: Options, now: Now) -> Result<Logs, Error> {
        let disk = Arc::new(Disk::new(fs.clone(), dir, options.max_open_files));
        let (journal_dir, checkpoint_dir) = (dir.join("journal"), dir.join(Store::DIR));
        let found =
            checkpoint::load(&EntryLog::open_read_only(fs.clone(), &checkpoint_dir)?, &checkpoint_dir)?;
        let (listing, mut generations) = (Listing::read(&disk)?, files::list(&*fs, &journal_dir)?);
        let is_blank = found.is_none();
        if is_blank && !(listing.files.is_empty() && generations.is_empty()) {
            return Err(Error::damaged(&checkpoint_dir, "it is empty or missing, but there are logs"));
        }
        let mut last = found.unwrap_or(Checkpoint { complete: true, ..Checkpoint::default() });
        let has_journal = !last.clean && last.journal.generation > 0;
        let ops = if has_journal {
            files::read(&*fs, &journal_dir, &generations, last.journal)?
        } else {
            Vec::new()
        };

        // From here on files change.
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
            let mut replay = Replay::new(&disk, &mut table, &options, now);
            for op in ops.into_iter().filter(|op| op.sequence > last.sequence) {
                sequence = op.sequence;
                if let Change::Roll { serial, .. } = op.change {
                    last_serial = last_serial.max(serial);
                }
                replay.apply(op)?;
            }
            replay.finish()?;
        }
        collect_strays(&mut table, Listing::read(&disk)?, &last.set_aside);

        let generation = generations.last().copied().unwrap_or(0).max(last.journal.generation) + 1;
        let can_recycle =
            generations.first().is_some_and(|&first| !has_journal || first < last.journal.generation);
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
            schedule: Schedule::new(store),
            upkeep: Upkeep::default(),
            compactions: Default::default(),
            sequence,
            last_serial,
            stopped_cleanly: last.clean,
        };
        logs.checkpoint_here(false, now)?;
        for id in logs.ids().collect::<Vec<_>>() {
            // The replayed batches are slices of whole journal files, which they would keep in memory.
            logs.table.update(id, |log| log.pipeline = None);
            logs.schedule_expiry(id);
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
        let damage =
            missing.map(|segment| format!("{:?} is missing", disk.path(&segment.file, FileKind::Log)));
        table.load(id, log);
        if let Some(damage) = damage {
            table.change(id, |log| log.mark_damaged(damage));
        }
    }
    table
}

/// Disposes of the files that belong to no log: a crash came before their removal, or before the
/// journal knew of them. Those of a damaged log may hold the only copy of something, and are set aside.
fn collect_strays(table: &mut Table, listing: Listing, set_aside: &[u64]) {
    let mut strays = listing.files;
    table.setting_aside.extend(set_aside.iter().filter(|serial| strays.contains_key(serial)));
    let segments = table.ids().filter_map(|id| table.get(id)).flat_map(|log| &log.segments);
    for file in segments.map(|segment| &segment.file).chain(table.garbage.iter().map(|garbage| &garbage.file))
    {
        strays.remove(&file.serial);
    }
    for (serial, file) in strays {
        if table.get(file.partition).is_some_and(|log| log.damage.is_some()) {
            table.setting_aside.insert(serial);
        }
        table.garbage.push(Garbage { file, set_aside: table.setting_aside.contains(&serial) });
    }
}
